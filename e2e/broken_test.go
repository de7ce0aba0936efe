package e2e

import (
	"fmt"
	"slices"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/nomad-csi/nomad-csi/e2e/checker"
	"github.com/nomad-csi/nomad-csi/e2e/cluster"
	"github.com/nomad-csi/nomad-csi/e2e/jobs"
	"github.com/nomad-csi/nomad-csi/e2e/storage"
)

// The scenarios in which Nomad leaves a job down, and does not know it or does nothing about it.

func (c *lab) awaitReplacement(job string, old ...*nomad.AllocationListStub) {
	c.Await("other allocations of "+job+" to write", func() bool {
		running, lines := c.Allocs(job, "running"), c.Lines(job)
		return len(running) == len(old) && !slices.ContainsFunc(running, func(a *nomad.AllocationListStub) bool {
			isOld := slices.ContainsFunc(old, func(o *nomad.AllocationListStub) bool { return o.ID == a.ID })
			return isOld || !slices.ContainsFunc(lines, func(l checker.Line) bool { return l.Alloc == a.ID && time.Since(l.Time) < time.Second })
		})
	})
}

func TestATaskThatHasLostItsDiskIsReplaced(t *testing.T) {
	scenario(t, twoWorkers, func(c *lab) {
		c.expected = []checker.Harm{checker.PulledDisk}
		c.start(jobs.Writer{Name: "db", Volume: "db", Prefer: victim, Only: victim})
		old := c.AwaitAlloc("db", "running")
		c.NoError(c.Storage.Detach("db", cluster.Host(victim)))

		watcher := c.Watch(`plugin "san" { replace_broken = false }`)
		c.AwaitLog(watcher, "has lost its disk")
		c.staysQuiet()
		watcher.Kill()

		c.Inject(storage.Detach, storage.Fault{Delay: 2 * time.Second})
		c.Watch("")
		c.awaitReplacement("db", old)
		c.awaitEligible(victim)
		if c.hasVariables() {
			c.Contains(fmt.Sprint(c.awaitStep("replaced-broken")), "does not list its disk")
		}
		detaches, attaches := c.Calls(storage.Detach, "db"), c.Calls(storage.Attach, "db")
		c.True(attaches[len(attaches)-1].Start.After(detaches[len(detaches)-1].End))
	})
}

func TestAllUsersOfADeadMountGoTogether(t *testing.T) {
	scenario(t, cluster.Options{Workers: 2, Observed: true, Secure: true}, func(c *lab) {
		c.expected = []checker.Harm{checker.PulledDisk, checker.PulledDisk}
		c.RunPlugin(survivor, storage.Fuse.Flag(), "-stage")
		c.Register(cluster.Volume{ID: "db", AccessMode: "multi-node-multi-writer"})
		c.Submit(jobs.Writer{Name: "db", Volume: "db", Only: victim, Count: 2, AccessMode: "multi-node-multi-writer", ShutdownDelay: 2 * time.Second})
		c.Await("both to run", func() bool { return len(c.Allocs("db", "running")) == 2 })
		old := c.Allocs("db", "running")
		c.Watch("")
		c.awaitObservers()

		c.NoError(c.Storage.DropMounts(cluster.Host(victim)))
		c.awaitReplacement("db", old...)
		c.Len(c.Calls("NodeUnstageVolume", "db"), 1)
		c.awaitEligible(victim)
	})
}

func TestAPluginsRestartAccusesNoMountThatWorks(t *testing.T) {
	scenario(t, observed, func(c *lab) {
		c.start(db, storage.Share.Flag())
		watcher := c.Watch("")
		c.awaitObservers()
		for _, plugin := range c.Allocs("san-node", "running") {
			c.succeeds(c.Stock("alloc", "restart", plugin.ID))
		}
		c.staysQuiet()
		c.staysQuiet()
		c.NotContains(watcher.Log(), "mount is dead")
		c.Zero(c.doctor().Unobserved)
	})
}

func TestAStrictJobOutlivesItsOnlyNodesReboot(t *testing.T) {
	scenario(t, twoWorkers, func(c *lab) {
		c.start(jobs.Writer{Name: "db", Volume: "db", Prefer: victim, Only: victim, Strict: true})
		c.Watch("")
		c.PowerOff(victim)
		c.AwaitAlloc("db", "unknown")
		c.PowerOn(victim)
		c.AwaitWriter("db", victim)
	})
}

func TestAFencedNodesReturnLeavesTheReplacementAlone(t *testing.T) {
	needs(t, "1.8.0", "choice of the allocation to keep")
	scenario(t, twoWorkers, func(c *lab) {
		job := strictDB
		job.Reconcile = "keep_original"
		c.start(job)
		c.watchFences(askOnly)
		c.Partition(victim)
		c.AwaitAlloc("db", "unknown")
		c.PowerOff(victim)
		c.AwaitWriter("db", survivor)
		replacement := c.AwaitAlloc("db", "running")
		c.PowerOn(victim)
		c.AwaitPlugin(cluster.Plugin, 1, 2)
		time.Sleep(quiet)
		now := c.AwaitAlloc("db", "running")
		c.Equal([]string{replacement.ID, "run"}, []string{now.ID, now.DesiredStatus})
	})
}

func aWatcherThatIsKilledInADetachCostsNoLongWait(t *testing.T) {
	t.Parallel()
	needs(t, "1.4.0", "Variables")
	for name, flags := range map[string][]string{"listed": nil, "not listed": {"-no-list"}} {
		t.Run(name, func(t *testing.T) {
			scenario(t, twoWorkers, func(c *lab) {
				c.start(strictDB, flags...)
				c.Inject(storage.Detach, storage.Fault{Delay: 10 * time.Second, Times: 1})
				c.Partition(victim)
				c.AwaitAlloc("db", "unknown")
				watcher := c.watchFences(askOnly)
				c.PowerOff(victim)
				c.AwaitLog(watcher, "method=detach-only")
				time.Sleep(2 * time.Second)
				watcher.Kill()
				c.Watch(askOnly)
				c.AwaitWriter("db", survivor) // which gives up long before the slot would lapse
				detaches := c.Calls(storage.Detach, "db")
				// The second is left out only if a listing has shown by then that the disk is gone.
				c.LessOrEqual(len(detaches), 2)
				c.True(len(detaches) == 1 || detaches[1].Start.After(detaches[0].End), "two detaches were under way at once")
			})
		})
	}
}
