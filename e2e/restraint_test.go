package e2e

import (
	"testing"
	"time"

	"github.com/nomad-csi/nomad-csi/api"
	"github.com/nomad-csi/nomad-csi/e2e/cluster"
	"github.com/nomad-csi/nomad-csi/e2e/jobs"
	"github.com/nomad-csi/nomad-csi/e2e/storage"
)

// eager makes the watcher release whatever the rules let it, as soon as they do.
const eager = `plugin "san" {
  detach_fences = true
  release_after = "1s"
}
`

var slowToStop = jobs.Writer{Name: "slow", Volume: "slow", Prefer: survivor, ShutdownDelay: 35 * time.Second}

func TestPurgedJobThatIsShuttingDownHoldsTheRegion(t *testing.T) {
	scenario(t, twoWorkers, func(c *lab) {
		c.start(db)
		c.run(slowToStop)
		watcher := c.Watch(eager) // the stop time outlasts its release_after
		c.PurgeJob("slow")
		c.killVictim("db")
		c.AwaitLog(watcher, `reason=blocked`)
		c.Contains(watcher.Log(), `blocker="default/slow"`)
		c.fails(c.viaWatcher(cluster.Product, "volume", "detach", "db"), "Blocked by", `volume "slow"`)
		forced := c.viaWatcher(cluster.Product, "volume", "detach", "-force", "db")
		if c.purgeDeletesRunningAllocs() {
			c.fails(forced, "these other claims", `volume "slow"`, "Add -yes")
		} else {
			c.fails(forced, "still running")
		}
		c.staysQuiet()
		c.AwaitWriter("slow", survivor)
		if c.purgeDeletesRunningAllocs() {
			c.succeeds(c.viaWatcher(cluster.Product, "volume", "detach", "slow"), "Waiting for", "s left)", "Done")
		}

		c.AwaitWriter("db", survivor)
	})
}

func TestPoststopTaskKeepsItsDisk(t *testing.T) {
	scenario(t, twoWorkers, func(c *lab) {
		c.RunPlugin(survivor)
		watcher := c.Watch(eager)
		c.unknowable = true // the job is down, and the journals have its poststop task's lines
		c.run(jobs.Writer{Name: "db", Volume: "db", Prefer: victim, FailAfter: 2 * time.Second, Poststop: 25 * time.Second})
		c.AwaitAlloc("db", "failed")
		c.AwaitLog(watcher, "reason=tasks-alive")
		c.fails(c.Ours("volume", "detach", "-force", "-yes", "db", victim), "still alive")
		// Twice, to outlast the time that a client gets for its own release.
		c.staysQuiet()
		c.staysQuiet()
		c.AwaitWriter("db", victim)
		c.Await("the client's own release", func() bool { return c.Claims("db") == 0 })
	})
}

func TestCanaryWaitsItsTurn(t *testing.T) {
	scenario(t, twoWorkers, func(c *lab) {
		job := jobs.Writer{Name: "db", Volume: "db", Prefer: victim, Canary: true}
		c.start(job)
		watcher := c.Watch(eager)
		job.Revision++
		c.Submit(job)
		canary := c.finding(api.KindCanaryDeadlock)
		c.Equal([]string{"db"}, canary.Waiting)
		c.fails(c.Ours("volume", "detach", "-force", "-yes", "db", victim), "running on a ready node", "alloc stop")
		c.staysQuiet()
		c.NotContains(watcher.Log(), "releasing")
		c.Empty(c.Calls(storage.Detach, "db"))

		c.succeeds(c.shell(canary.Command))
		c.Await("the new version to run", func() bool {
			running := c.Allocs("db", "running")
			return len(running) == 1 && running[0].JobVersion > 0
		})
	})
}

func TestDryRunAndPauseWriteNothing(t *testing.T) {
	scenario(t, twoWorkers, func(c *lab) {
		c.start(db)
		watcher := c.Watch(eager, "-dry-run")
		c.killVictim("db")
		c.AwaitLog(watcher, "would release a claim")
		c.staysQuiet()
		c.NotContains(watcher.Log(), "remembered")
		if !c.hasVariables() {
			c.Contains(watcher.Log(), "has no Variables")
			c.fails(c.Ours("csi", "pause"), "no Variables")
			return
		}
		watcher.Kill()

		c.succeeds(c.Ours("csi", "pause"), "paused")
		c.AwaitLog(c.Watch(eager), "reason=paused")
		c.Empty(c.doctor("-fix", "-config", c.WriteFile("eager.hcl", eager)).Fixed)
		c.staysQuiet()
		c.succeeds(c.shell(c.finding(api.KindPaused).Command), "no longer paused")
		c.AwaitWriter("db", survivor)
	})
}
