package e2e

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nomad-csi/nomad-csi/e2e/checker"
	"github.com/nomad-csi/nomad-csi/e2e/cluster"
	"github.com/nomad-csi/nomad-csi/e2e/jobs"
	"github.com/nomad-csi/nomad-csi/e2e/storage"
)

// watchStockFor is many times what the same steps take with a watcher.
const watchStockFor = 15 * time.Second

// defects are the scenarios with no watcher. Each has the name of its report in docs/contributing/upstream, and
// says whether this binary has the defect.
var defects = map[string]func(c *lab) bool{
	"detach-always-fails": func(c *lab) bool {
		c.start(db)
		c.killVictim("db")
		return c.Stock("volume", "detach", "db", c.NodeID(victim)).Code != 0
	},
	"dead-node-keeps-its-claims": func(c *lab) bool {
		c.start(db)
		c.killVictim("db")
		return !cluster.Within(watchStockFor, func() bool { return len(c.Calls(storage.Detach, "db")) > 0 })
	},
	"freed-volume-leaves-job-blocked": func(c *lab) bool {
		c.start(db)
		c.collectWhileStorageRefuses()
		c.recoverOnceClientsAreQuiet()
		c.Await("the detach", func() bool { return len(c.Hosts("db")) == 0 })
		return !cluster.Within(watchStockFor, func() bool { return len(c.Allocs("db", "running")) > 0 })
	},
	"storage-node-id-is-lost": func(c *lab) bool {
		c.start(db)
		c.killVictim("db")
		c.Purge(victim)
		c.stir()
		return c.staysAttachedToVictim()
	},
	"release-without-a-controller": func(c *lab) bool {
		c.startWithControllerOnVictim()
		c.stir()
		c.killVictim("db")
		c.AwaitPlugin(cluster.Plugin, 0, 1)
		c.NoError(c.API.CSIVolumes().Deregister("unrelated", false, nil))
		return cluster.Within(watchStockFor, func() bool { return c.Claims("db") == 0 }) && len(c.Hosts("db")) > 0
	},
	"stale-plugin-stays": func(c *lab) bool {
		c.abandon("old-name")
		c.NoError(c.API.System().GarbageCollect())
		return !cluster.Within(quiet, func() bool { return c.FindPlugin("old-name") == nil })
	},
	"status-hides-claims": func(c *lab) bool {
		c.start(db)
		holder := c.AwaitAlloc("db", "running").ID
		c.collectWhileStorageRefuses()
		return !strings.Contains(c.Stock("volume", "status", "db").Stdout, holder[:8])
	},
	"release-while-mounted": func(c *lab) bool {
		c.start(db)
		c.Inject(storage.Unmount, storageRefuses)
		c.StopJob("db")
		return cluster.Within(watchStockFor, func() bool { return len(c.Hosts("db")) == 0 })
	},
	"two-attachment-modes": func(c *lab) bool {
		c.RunPlugin(survivor)
		c.NoError(c.Storage.Create("disk-7"))
		return c.Stock("volume", "register", volumeCases+"two-attachment-modes.hcl").Code != 0
	},
	"delete-destroys-a-volume-in-use": func(c *lab) bool {
		c.RunPlugin(survivor)
		c.Register(cluster.Volume{ID: "db"})
		c.Submit(jobs.Writer{Name: "db", Volume: "db", ReadOnly: true})
		c.AwaitAlloc("db", "running")
		c.fails(c.Stock("volume", "delete", "db"))
		return !c.Storage.Exists("db")
	},
	"any-write-frees-every-past-claim": func(c *lab) bool {
		c.start(slowToStop)
		c.PurgeJob("slow")
		return c.suffers(checker.PulledDisk)
	},
	// The same cause as the last, on a file share, with a node that is only cut off.
	"two-writers": func(c *lab) bool {
		c.start(db, storage.Share.Flag())
		c.Partition(victim)
		c.AwaitAlloc("db", "lost")
		return c.suffers(checker.TwoWriters)
	},
}

func (c *lab) staysAttachedToVictim() bool {
	return !cluster.Within(watchStockFor, func() bool { return !slices.Contains(c.Hosts("db"), cluster.Host(victim)) })
}

// suffers makes the cluster busy, and reports whether the checker then finds the harm.
func (c *lab) suffers(harm checker.Harm) bool {
	c.keepBusy()
	found := cluster.Within(2*watchStockFor, func() bool { return len(c.Damage()) > 0 })
	if found {
		c.expected = []checker.Harm{harm}
	}
	return found
}

// TestStock fails on a binary that lacks a defect, since the scenario for our fix then proves
// nothing. With STOCK_REPORT set, it prints what it finds instead.
func TestStock(t *testing.T) {
	t.Parallel()
	reporting := os.Getenv("STOCK_REPORT") != ""
	wanted := maps.Clone(defects)
	if reporting {
		maps.Copy(wanted, fitfulDefects)
	}
	for name, has := range wanted {
		t.Run(name, func(t *testing.T) {
			options, special := stockOptions[name]
			if !special {
				options = twoWorkers
			}
			scenario(t, options, func(c *lab) {
				present := has(c)
				if c.anyDamage = fitfulDefects[name] != nil; reporting {
					fmt.Printf("%s%-34s %s\n", reportMark, name, map[bool]string{true: "has the defect", false: "does not have it"}[present])
					return
				}
				fixed := name == "stale-plugin-stays" && c.AtLeast("1.8.0") && !c.AtLeast("1.10.0")
				c.Equal(!fixed, present, "whether this binary has the defect")
			})
		})
	}
}
