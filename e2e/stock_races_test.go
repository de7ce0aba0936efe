package e2e

import (
	"fmt"
	"slices"
	"time"

	nomad "github.com/hashicorp/nomad/api"
	"google.golang.org/grpc/codes"

	"github.com/nomad-csi/nomad-csi/e2e/checker"
	"github.com/nomad-csi/nomad-csi/e2e/cluster"
	"github.com/nomad-csi/nomad-csi/e2e/jobs"
	"github.com/nomad-csi/nomad-csi/e2e/storage"
)

// fitfulDefects depend on timing or on the release, so only "make e2e-stock" runs them.
var fitfulDefects = map[string]func(c *lab) bool{
	"not-found-counts-as-detached": func(c *lab) bool {
		c.start(db)
		c.Inject(storage.Detach, storage.Fault{Code: codes.NotFound})
		c.StopJob("db")
		return cluster.Within(watchStockFor, func() bool { return c.Claims("db") == 0 }) && len(c.Hosts("db")) > 0
	},
	"late-detach-follows-an-attach": func(c *lab) bool {
		job := jobs.Writer{Name: "parts", Volume: "part", PerAlloc: true, Count: 8, Only: victim}
		c.RunPlugin(survivor)
		for i := range job.Count {
			c.Register(cluster.Volume{ID: fmt.Sprintf("part[%d]", i)})
		}
		c.Inject(storage.Detach, storage.Fault{Delay: 1500 * time.Millisecond})
		for ; job.Revision < 5 && len(c.Damage()) == 0; job.Revision++ {
			c.Submit(job)
			c.Await("the new version", func() bool {
				running := slices.DeleteFunc(c.Allocs(job.Name, "running"), func(a *nomad.AllocationListStub) bool { return a.JobVersion != uint64(job.Revision) })
				return len(running) == job.Count || len(c.Damage()) > 0
			})
			time.Sleep(watchStockFor)
		}
		return slices.ContainsFunc(c.Damage(), func(v checker.Violation) bool { return v.Harm == checker.PulledDisk })
	},
	"failed-while-its-task-runs": func(c *lab) bool {
		c.start(db)
		c.RestartAgent(victim)
		return cluster.Within(2*watchStockFor, func() bool { return len(c.Allocs("db", "failed")) > 0 }) && c.stillWrites()
	},
	"client-misses-a-purge": func(c *lab) bool {
		c.start(db, storage.Share.Flag())
		// The client is between two of its queries, as it is for a moment after each answer.
		c.Partition(victim)
		c.PurgeJob("db")
		time.Sleep(time.Second)
		c.Heal(victim)
		time.Sleep(2 * watchStockFor)
		c.AwaitNode(victim, nomad.NodeStatusReady)
		return c.stillWrites()
	},
	"drain-strands-the-disk": func(c *lab) bool {
		c.RunPlugin(victim)
		c.run(db)
		c.slowPlugin()
		c.succeeds(c.Stock(c.drainLine()...))
		return !cluster.Within(4*watchStockFor, c.writesDB(survivor, time.Now()))
	},
	"stopped-allocation-waits-on": func(c *lab) bool {
		c.start(db)
		ghost := c.scaleIntoGhost()
		time.Sleep(watchStockFor)
		c.StopJob("db")
		// It is still there after its stop, and takes the disk once that is free.
		return len(c.Allocs("db", "pending")) == 1 && c.Allocs("db", "pending")[0].ID == ghost &&
			cluster.Within(cluster.Patience, func() bool { return len(c.Calls(storage.Attach, "db")) > 1 })
	},
	"client-and-leader-both-detach": func(c *lab) bool {
		job := jobs.Writer{Name: "parts", Volume: "part", PerAlloc: true, Count: 6, Only: victim}
		c.RunPlugin(survivor)
		for i := range job.Count {
			c.Register(cluster.Volume{ID: fmt.Sprintf("part[%d]", i)})
		}
		c.Submit(job)
		c.Await("all to run", func() bool { return len(c.Allocs(job.Name, "running")) == job.Count })
		c.Inject(storage.Detach, storage.Fault{Delay: 1500 * time.Millisecond})
		c.Partition(victim)
		c.AwaitAlloc(job.Name, "lost")
		c.Heal(victim)
		time.Sleep(3 * watchStockFor)
		detaches, err := c.Storage.Calls(storage.Detach)
		c.NoError(err)
		return len(detaches) > job.Count
	},
	"dead-mount-goes-unnoticed": func(c *lab) bool {
		c.start(db, storage.Fuse.Flag())
		old := c.AwaitAlloc("db", "running").ID
		for _, plugin := range c.Allocs("san-node", "running") {
			c.succeeds(c.Stock("alloc", "restart", plugin.ID))
		}
		time.Sleep(2 * watchStockFor)
		return c.AwaitAlloc("db", "running").ID == old && !c.stillWrites()
	},
	"restore-forgets-running-tasks": func(c *lab) bool {
		c.start(db)
		c.forgetTheWriter()
		time.Sleep(2 * watchStockFor)
		return c.AwaitAlloc("db", "running").NodeName == victim && cluster.Within(quiet, c.writesDB(survivor, time.Now()))
	},
	"claim-retry-fails-the-allocation": func(c *lab) bool {
		c.start(strictDB)
		c.PowerOff(victim)
		waiting := c.AwaitAlloc("db", "pending").ID
		time.Sleep(time.Second)
		c.VanishServer((c.Leader() + 1) % 3)
		c.Use(c.Leader())
		return cluster.Within(cluster.Patience, func() bool {
			return slices.ContainsFunc(c.Allocs("db", "failed"), func(a *nomad.AllocationListStub) bool { return a.ID == waiting })
		})
	},
}

var stockOptions = map[string]cluster.Options{
	"stale-plugin-stays":               oneWorker,
	"client-misses-a-purge":            {Workers: 2, Heartbeats: [2]time.Duration{10 * time.Second, time.Minute}},
	"claim-retry-fails-the-allocation": {Servers: 3, Workers: 2},
}

func (c *lab) stillWrites() bool { return cluster.Within(quiet, c.writesDB(victim, time.Now())) }
