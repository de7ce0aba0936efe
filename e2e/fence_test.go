package e2e

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/nomad-csi/nomad-csi/api"
	"github.com/nomad-csi/nomad-csi/e2e/cluster"
	"github.com/nomad-csi/nomad-csi/e2e/jobs"
	"github.com/nomad-csi/nomad-csi/e2e/sandbox"
	"github.com/nomad-csi/nomad-csi/e2e/storage"
	"github.com/nomad-csi/nomad-csi/nomad/outage"
	"github.com/nomad-csi/nomad-csi/nomad/volumewatcher/decide"
)

// keepBusy writes to a volume all the time, until the sandbox ends.
func (c *lab) keepBusy() {
	go func() {
		for ; ; time.Sleep(time.Second) {
			c.stir()
		}
	}()
}

func TestStrictJobOnAFileShareGetsOneWriter(t *testing.T) {
	scenario(t, twoWorkers, func(c *lab) {
		c.start(strictDB, storage.Share.Flag())
		c.keepBusy()
		watcher := c.Watch(eager + cluster.Fence("include_disconnected = true"))
		c.AwaitLog(watcher, "ignoring detach_fences")
		c.Partition(victim)
		c.AwaitLog(watcher, "reason=strict")
		c.AwaitWriter("db", victim)

		c.AwaitWriter("db", survivor)
		c.False(c.PoweredOn(victim))
		c.Contains(watcher.Log(), "evidence=power")
	})
}

func TestUnknownAllocationWaitsForTheOperator(t *testing.T) {
	scenario(t, twoWorkers, func(c *lab) {
		c.start(strictDB)
		watcher := c.Watch(eager)
		c.fails(c.Ours("node", "out-of-service", "-yes", victim), "is ready")
		c.PowerOff(victim)
		c.AwaitLog(watcher, "reason=strict")
		c.stir()
		c.staysQuiet()
		c.Equal(1, c.Claims("db"))
		c.fails(c.Ours("node", "out-of-service", victim), "two writers", "Add -yes")

		// The detach comes first, and the claim stays while it fails.
		c.Inject(storage.Detach, storageRefuses)
		marked := make(chan cluster.Result)
		go func() { marked <- c.viaWatcher(cluster.Product, "node", "out-of-service", "-yes", victim) }()
		c.Await("two refused detaches", func() bool { return len(c.Calls(storage.Detach, "db")) > 1 })
		c.Empty(c.Calls(storage.Attach, "db")[1:])
		c.Inject(storage.Detach, storage.Fault{})
		c.succeeds(<-marked, "is out of service", "Released the claim")
		c.AwaitWriter("db", survivor)

		c.Contains(c.viaWatcher(cluster.Product, "csi", "doctor").Stdout, `Node "worker-2" is out of service`)
		c.succeeds(c.viaWatcher(cluster.Product, "node", "out-of-service", "-undo", victim))
		c.NotContains(c.viaWatcher(cluster.Product, "csi", "doctor").Stdout, "out of service")
		c.succeeds(c.viaWatcher(cluster.Product, "node", "out-of-service", "-yes", victim))
		c.PowerOn(victim)
		c.AwaitLog(watcher, "forgot an out-of-service record")
	})
}

func TestDoctorFindsTheStrictJobThatNomadNeverReplaces(t *testing.T) {
	scenario(t, twoWorkers, func(c *lab) {
		c.RunPlugin(victim, storage.Share.Flag())
		c.run(strictDB)
		c.PowerOff(victim)
		c.AwaitAlloc("db", "unknown")
		c.AwaitControllers(0)
		c.AwaitControllers(1)
		c.succeeds(c.Ours("volume", "detach", "-force", "-yes", "db", victim))
		// Whether the one try came before the controller was missed is a race inside Nomad.
		c.Await("a replacement, or the finding that there is none", func() bool {
			for _, finding := range c.doctor().Findings {
				if finding.Kind == api.KindUnreplacedAlloc {
					c.succeeds(c.shell(finding.Command))
				}
			}
			time.Sleep(time.Second)
			return len(c.Allocs("db", "running")) > 0
		})
	})
}

func TestOnlyAConfirmedOffReleases(t *testing.T) {
	scenario(t, twoWorkers, func(c *lab) {
		c.start(db)
		status := c.WriteFile("power", "off")
		config := func(command, action string) string {
			return fmt.Sprintf(`
plugin "*" { release_after = "1s" }
fence "test" {
  command = %q
  nodes   = [%q]
  action  = %q
  timeout = "10s"
  options = { status_file = %q, debug_file = %q }
}`, command, victim, action, status, sandbox.Dir+"/"+plantedSecret)
		}
		dummy := c.WriteFile("dummy.hcl", config(fenceDummy, "off"))
		c.Contains(c.finding(api.KindFence, "-config", dummy).What, "is off, but it is ready")
		c.WriteFile("power", "on")
		c.NotContains(kinds(c.doctor("-config", dummy)), api.KindFence)
		agent := c.WriteFile("fence_bad", "#!/bin/sh\nexit 1\n")
		c.Contains(c.finding(api.KindFence, "-config", c.WriteFile("bad.hcl", config(agent, "off"))).What, "does not answer")

		watcher := c.Watch(config(agent, "status"))
		c.killVictim("db")
		before := c.VolumeIndex()
		for _, bad := range []struct{ script, logged string }{
			{"cat; exit 1", "exit code 1"},
			{"echo Usage: fence_bad; exit 2", "exit code 2"},
			{"sleep 600", "gave no answer"},
			{"echo Status: ON; touch $0.asked", ""},
		} {
			c.NoError(os.Rename(c.WriteFile("next", "#!/bin/sh\n"+bad.script+"\n"), agent))
			c.AwaitLog(watcher, bad.logged)
		}
		c.Await("an answer of on", func() bool { _, err := os.Stat(agent + ".asked"); return err == nil })
		c.staysQuiet()
		c.Equal(before, c.VolumeIndex())
		c.NotContains(watcher.Log(), plantedSecret)
		if c.hasVariables() {
			c.fails(c.Ours("volume", "detach", "db"), "fence has not confirmed")
		}
		watcher.Kill()

		c.AwaitLog(c.Watch(config(fenceDummy, "off")), "evidence=power")
		power, err := os.ReadFile(status)
		c.NoError(err)
		c.Equal("off", strings.TrimSpace(string(power)))
		c.Await("the detach", func() bool { return len(c.Calls(storage.Detach, "db")) == 1 })
	})
}

func TestStormPowersNothingOff(t *testing.T) {
	scenario(t, threeWorkers, func(c *lab) {
		c.start(db)
		c.run(jobs.Writer{Name: "logs", Volume: "logs", Prefer: "worker-3"})
		watcher := c.Watch(`plugin "*" { release_after = "1s" }` + "\n" + cluster.Fence(""))
		c.Partition(victim)
		c.Partition("worker-3")
		c.AwaitLog(watcher, "reason=storm")
		c.finding(api.KindStorm)
		time.Sleep(decide.PowerOffDelay)
		c.staysQuiet()
		c.True(c.PoweredOn(victim))
		c.True(c.PoweredOn("worker-3"))
		c.Empty(c.Calls(storage.Detach, "db"))
	})
}

func TestReinstalledHostIsNeitherFencedNorDetached(t *testing.T) {
	scenario(t, twoWorkers, func(c *lab) {
		c.start(jobs.Writer{Name: "db", Volume: "db", Prefer: victim, Only: victim})
		watcher := c.Watch(cluster.Fence(""))
		c.AwaitLog(watcher, "remembered a plugin")
		c.succeeds(c.viaWatcher(cluster.Product, "csi", "pause"))
		old := c.NodeID(victim)
		c.Reinstall(victim)
		c.AwaitAlloc("db", "lost")
		c.AwaitPlugin(cluster.Plugin, 1, 2)
		time.Sleep(outage.PowerLifetime) // until a power-off would be due, and an "off" from during the reinstall is forgotten
		c.succeeds(c.viaWatcher(cluster.Product, "csi", "resume"))
		c.staysQuiet()
		c.True(c.PoweredOn(victim))
		c.NotContains(watcher.Log(), "powering off")

		// The name means the installation that holds the claim.
		_, _, err := c.API.Nodes().Purge(old, nil)
		c.NoError(err)
		c.Contains(c.viaWatcher(cluster.Product, "volume", "detach", "-force", "-yes", "db", victim).Stdout, "Released the claim")
		c.AwaitWriter("db", victim)
		c.staysQuiet()
		c.Empty(c.Calls(storage.Detach, "db"))
	})
}
