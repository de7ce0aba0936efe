package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/nomad-csi/nomad-csi/api"
	"github.com/nomad-csi/nomad-csi/e2e/checker"
	"github.com/nomad-csi/nomad-csi/e2e/cluster"
	"github.com/nomad-csi/nomad-csi/e2e/jobs"
	"github.com/nomad-csi/nomad-csi/e2e/storage"
)

// The scenarios in which a node, or its agent, comes back.

func TestRebootLeavesNoDiskBehind(t *testing.T) {
	scenario(t, twoWorkers, func(c *lab) {
		c.start(db)
		watcher := c.Watch("")
		c.AwaitLog(watcher, "remembered a plugin")
		c.killVictim("db")
		time.Sleep(3 * time.Second)
		c.PowerOn(victim)
		c.AwaitWriter("db", survivor)
		c.NotContains(watcher.Log(), "free-only")
	})
}

// isNomadsOwnPull knows a disk that the watcher never released. The client and the leader each detach such a
// one when the node is back, and nothing can keep the second detach from following the next attach.
func (c *lab) isNomadsOwnPull(v checker.Violation, watcher *cluster.Process) bool {
	allocs, _, err := c.API.Allocations().List(nil)
	c.NoError(err)
	return v.Harm == checker.PulledDisk && slices.ContainsFunc(allocs, func(a *nomad.AllocationListStub) bool {
		_, index, _ := strings.Cut(a.Name, "[")
		return strings.Contains(v.Detail, a.ID[:8]) && !strings.Contains(watcher.Log(), `releasing a claim: volume="part[`+index)
	})
}

// This runs apart from the other scenarios: starting so many tasks takes the cores for long enough to miss heartbeats.
func TestNodeReturnsWhileDetachesAreSlow(t *testing.T) {
	for name, fault := range map[string]struct {
		volumes        int
		each           time.Duration
		purged, strict bool
	}{
		"down":   {volumes: 24, each: 2 * time.Second},
		"purged": {volumes: 8, each: 5 * time.Second, purged: true},
		"strict": {volumes: 8, each: 5 * time.Second, strict: true},
	} {
		t.Run(name, func(t *testing.T) {
			scenario(t, twoWorkers, func(c *lab) {
				c.RunPlugin(survivor)
				var disks []string
				for i := range fault.volumes {
					disks = append(disks, fmt.Sprintf("part[%d]", i))
					c.Register(cluster.Volume{ID: disks[i]})
				}
				var watcher *cluster.Process
				c.anyDamage = true // each allWrite looks
				ours := func() []checker.Violation {
					return slices.DeleteFunc(c.Damage(), func(v checker.Violation) bool { return watcher != nil && c.isNomadsOwnPull(v, watcher) })
				}
				allWrite := func() {
					since := time.Now()
					c.True(cluster.Within(4*cluster.Patience, func() bool {
						time.Sleep(time.Second)
						for _, disk := range disks {
							if _, writes := c.FirstWrite(disk, victim, since); !writes {
								return len(ours()) > 0
							}
						}
						return true
					}), "a volume is stuck")
					c.Empty(ours())
				}
				// The job has nowhere else to go, so every disk is attached to the same host again.
				job := jobs.Writer{Name: "parts", Volume: "part", PerAlloc: true, Count: fault.volumes, Only: victim, Strict: fault.strict}
				c.Submit(job)
				allWrite()
				c.Await("the servers to hear of it", func() bool { return len(c.Allocs("parts", "running")) == fault.volumes })
				watcher = c.watchFences(detachFences + askOnly)
				c.AwaitLog(watcher, "remembered a plugin")

				c.Inject(storage.Detach, storage.Fault{Delay: fault.each})
				c.PowerOff(victim)
				c.AwaitLog(watcher, "releasing a claim")
				if fault.purged {
					c.Purge(victim)
				}
				time.Sleep(3 * time.Second)
				c.PowerOn(victim)
				allWrite()
				c.Await("the late detaches", func() bool {
					before, _ := c.Storage.Calls(storage.Detach) // an error gives none
					time.Sleep(fault.each + time.Second)
					after, _ := c.Storage.Calls(storage.Detach)
					return len(after) == len(before)
				})
				allWrite()
				c.NotContains(kinds(c.doctor()), api.KindMissingDisk)
			})
		})
	}
}

// Before 1.5.7 the allocation turns failed, with dead tasks, while its task writes on.
func TestAgentRestartPullsNoDisk(t *testing.T) {
	scenario(t, twoWorkers, func(c *lab) {
		c.start(db)
		watcher := c.Watch(detachFences)
		c.RestartAgent(victim)
		if !c.AtLeast("1.5.7") {
			c.AwaitAlloc("db", "failed")
		}
		time.Sleep(25 * time.Second) // well over the time that a client gets for its own release
		c.NotContains(watcher.Log(), "releasing")
		c.AwaitWriter("db", victim)
	})
}

func TestScalingInIsNoStorm(t *testing.T) {
	scenario(t, cluster.Options{Workers: 5}, func(c *lab) {
		c.start(db)
		watcher := c.Watch(detachFences)
		spare := []string{"worker-3", "worker-4", "worker-5"}
		for _, name := range spare {
			_, err := c.API.Nodes().UpdateDrain(c.NodeID(name), &nomad.DrainSpec{Deadline: -1}, false, nil)
			c.NoError(err)
		}
		for _, name := range spare {
			c.Await("the drain", func() bool {
				node, _, err := c.API.Nodes().Info(c.NodeID(name), nil)
				return err == nil && node.DrainStrategy == nil
			})
			c.PowerOff(name)
		}
		for _, name := range spare {
			c.AwaitNode(name, "down")
		}
		c.PowerOff(victim)
		c.AwaitWriter("db", survivor)
		c.NotContains(watcher.Log(), "storm")
	})
}
