package e2e

import (
	"fmt"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/nomad-csi/nomad-csi/api"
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
				allWrite := func() {
					since := time.Now()
					c.True(cluster.Within(4*cluster.Patience, func() bool {
						time.Sleep(time.Second)
						for _, disk := range disks {
							if _, writes := c.FirstWrite(disk, victim, since); !writes {
								return len(c.Damage()) > 0
							}
						}
						return true
					}), "a volume is stuck")
					c.Empty(c.Damage())
				}
				// The job has nowhere else to go, so every disk is attached to the same host again.
				job := jobs.Writer{Name: "parts", Volume: "part", PerAlloc: true, Count: fault.volumes, Only: victim, Strict: fault.strict}
				c.Submit(job)
				allWrite()
				c.Await("the servers to hear of it", func() bool { return len(c.Allocs("parts", "running")) == fault.volumes })
				watcher := c.watchFences(detachFences + askOnly)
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
