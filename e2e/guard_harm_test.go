package e2e

import (
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nomad-csi/nomad-csi/e2e/cluster"
	"github.com/nomad-csi/nomad-csi/e2e/jobs"
	"github.com/nomad-csi/nomad-csi/e2e/storage"
)

func (c *lab) hasNoFailedAlloc(job string) {
	c.Empty(c.Allocs(job, "failed"))
	c.Empty(c.Allocs(job, "lost"))
}

// During the pause, one task is restarted by its check, and then an agent is.
func TestTasksAndAgentsStartDuringAPause(t *testing.T) {
	needs(t, "1.6.0", "restore of an allocation with a volume")
	scenario(t, guarded(), func(c *lab) {
		checked := jobs.Writer{Name: "web", Volume: "web", Prefer: survivor, Only: survivor, Checked: true}
		c.startOnShare(db)
		c.run(checked)
		before, web := c.lastLine(), c.AwaitAlloc("web", "running")
		c.KillServer(0)
		c.AwaitGuardLog(victim, saysProven)
		c.AwaitGuardLog(survivor, saysProven)
		paused := len(c.Lines("web"))
		c.RestartAgent(victim)
		c.Await("the restart", func() bool { return strings.Count(c.WorkerLog(survivor), "Command:/writer") > 1 })
		time.Sleep(c.Window())
		c.Len(c.Lines("web"), paused)

		c.StartServer(0)
		c.Leader()
		c.writesOn(before)
		c.Await("the restarted task", func() bool { return len(c.Lines("web")) > paused })
		c.Equal(web.ID, c.Lines("web")[paused].Alloc)
		time.Sleep(quiet)
		c.hasNoFailedAlloc("db")
		c.hasNoFailedAlloc("web")
	})
}

func TestAnOnlyServersMachineNeverPauses(t *testing.T) {
	needs(t, "1.6.0", "restore of an allocation with a volume")
	options := cluster.Options{Heartbeats: guarded().Heartbeats, ServerIsClient: true}
	scenario(t, options, func(c *lab) {
		const node = "server-1"
		guard := c.GuardServer(0)
		c.Submit(jobs.Plugin{Name: "san", ID: cluster.Plugin, Type: jobs.Node, Args: []string{storage.Fuse.Flag()}})
		c.AwaitPlugin(cluster.Plugin, 0, 1)
		c.run(jobs.Writer{Name: "db", Volume: "db", Prefer: node})
		c.AwaitLog(guard, "the region's only server")
		before := c.lastLine()
		c.KillServer(0)
		time.Sleep(3*c.Window() + time.Second)
		c.StartServer(0)
		c.Leader()
		c.AwaitPlugin(cluster.Plugin, 0, 1)
		c.writesOn(before)
		c.hasNoFailedAlloc("db")
		c.NotContains(guard.Log(), saysPaused)
	})
}

func TestGuardFollowsTheAgentsConfig(t *testing.T) {
	needs(t, "1.6.0", "restore of an allocation with a volume")
	scenario(t, guarded(func(o *cluster.Options) { o.Secure = true }), func(c *lab) {
		c.startOnShare(db)
		before := c.lastLine()
		c.Reconfigure(victim, "http = 4600", "http = 4601")
		c.RestartAgent(victim)
		c.AwaitGuardLog(victim, "following the agent's new config")

		// Only the agent's command line leads to this file.
		c.WriteFile(victim+".run/port.hcl", "ports { http = 4602 }")
		c.RestartAgent(victim)
		time.Sleep(3*c.Window() + time.Second)
		c.writesOn(before)
		c.NotContains(c.GuardLog(victim), saysPaused)
	})
}

func TestGuardLeavesTheAgentsSigningKeyOnRecord(t *testing.T) {
	needs(t, "1.11.0", "node identity")
	scenario(t, guarded(func(o *cluster.Options) { o.Workers, o.Secure = 1, true }), func(c *lab) {
		const node = "worker-1"
		key := func() string {
			var record struct{ IdentitySigningKeyID string }
			_, err := c.API.Raw().Query("/v1/node/"+c.NodeID(node), &record, nil)
			c.NoError(err)
			return record.IdentitySigningKeyID
		}
		c.AwaitGuardLog(node, "guard rests")
		before := key()
		c.NotEmpty(before)
		c.succeeds(c.Stock("operator", "root", "keyring", "rotate", "-now"))
		c.EndGuard(node, syscall.SIGKILL)
		c.StartGuard(node, `window = "10s"`)
		time.Sleep(quiet)
		c.Equal(before, key())
		c.Equal(2, strings.Count(c.GuardLog(node), "the servers have this guard's label"), "the second guard has reached no server")
	})
}

func TestAPausedTaskGivesItsLockUp(t *testing.T) {
	scenario(t, guarded(), func(c *lab) {
		job, lockless := db, jobs.Writer{Name: "web", Volume: "web", Prefer: victim, Only: victim}
		// Nothing outside the replacement shows that it waits for a lock.
		job.Keeps, c.unknowable = true, true
		c.startOnShare(job)
		c.run(lockless)
		c.Watch("")
		cut := time.Now()
		c.Partition(victim)
		time.Sleep(170 * time.Second)
		c.False(c.writesDB(survivor, cut)(), "the paused task had no lock")
		c.AwaitWriter("db", survivor)
		reportTime("from the cut to writing, behind a lock", time.Since(cut))
		c.AwaitGuardLog(victim, "had a file locked")
		c.Equal(1, strings.Count(c.GuardLog(victim), saysKilled))
	})
}
