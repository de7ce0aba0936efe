//go:build soak

package e2e

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/nomad-csi/nomad-csi/e2e/checker"
	"github.com/nomad-csi/nomad-csi/e2e/cluster"
	"github.com/nomad-csi/nomad-csi/e2e/jobs"
	"github.com/nomad-csi/nomad-csi/e2e/storage"
)

const (
	returnFaults = 8
	returnDisks  = 4
	slowDetach   = 2 * time.Second
	slowAttach   = 500 * time.Millisecond
)

// TestSoakWithNodesThatReturn has a node come back while its disks are still being moved. On the even
// clusters the job can run only there, so each disk is attached again to the host that it is being taken from.
func TestSoakWithNodesThatReturn(t *testing.T) {
	for i := range soakClusters {
		t.Run(fmt.Sprint("cluster-", i), func(t *testing.T) {
			scenario(t, cluster.Options{Workers: 3, Observed: true}, func(c *lab) {
				c.anyDamage = true // Nomad's own second detach can pull a disk, and the task must then be replaced
				c.RunPlugin("worker-3", map[bool][]string{true: {"-no-list"}}[i%3 == 2]...)
				var disks []string
				for n := range returnDisks {
					disks = append(disks, fmt.Sprintf("part[%d]", n))
					c.Register(cluster.Volume{ID: disks[n]})
				}
				c.Inject(storage.Detach, storage.Fault{Delay: slowDetach})
				c.Inject(storage.Attach, storage.Fault{Delay: slowAttach})
				job := jobs.Writer{Name: "parts", Volume: "part", PerAlloc: true, Count: returnDisks, Prefer: victim}
				if i%2 == 0 {
					job.Only = victim
				}
				c.Submit(job)
				watcher := c.Watch(detachFences)
				c.awaitAllWriting(disks)

				random, counts, longest := rand.New(rand.NewPCG(soakSeed(), uint64(i))), map[string]int{}, time.Duration(0)
				for range returnFaults {
					began := time.Now()
					counts[c.leaveAndReturn(random)]++
					longest = max(longest, c.awaitAllWriting(disks).Sub(began))
				}
				damage := c.Damage()
				c.False(slices.ContainsFunc(damage, func(v checker.Violation) bool { return v.Harm != checker.PulledDisk }), "the checker found %v", damage)
				fmt.Printf("%s%s: seed %d, faults %v, longest until all wrote %.0fs, disks pulled %d, tasks replaced %d\n", reportMark, t.Name(),
					soakSeed(), counts, longest.Seconds(), len(damage), strings.Count(watcher.Log(), "had lost its storage"))
			})
		})
	}
}

func (c *lab) leaveAndReturn(random *rand.Rand) string {
	node := victim
	if !slices.ContainsFunc(c.Allocs("parts", "running"), func(a *nomad.AllocationListStub) bool { return a.NodeName == victim }) {
		node = survivor
	}
	// Nomad marks it down after about 6 s, and the detaches take 8 s more.
	away := time.Duration(random.IntN(16000)) * time.Millisecond
	defer c.AwaitPlugin(cluster.Plugin, 1, 3)
	switch pick := random.IntN(4); pick {
	case 0:
		c.Partition(node)
		time.Sleep(away)
		c.Heal(node)
		return "partition"
	case 1:
		c.PowerOff(node)
		c.AwaitNode(node, "down")
		c.Purge(node)
		time.Sleep(away / 2)
		c.PowerOn(node)
		return "purge"
	}
	c.PowerOff(node)
	time.Sleep(away)
	c.PowerOn(node)
	return "reboot"
}

// awaitAllWriting returns since when every disk has been written, once that has outlasted any late detach.
func (c *lab) awaitAllWriting(disks []string) (since time.Time) {
	since = time.Now()
	c.True(cluster.Within(soakPatience, func() bool {
		time.Sleep(time.Second)
		running := c.Allocs("parts", "running")
		for _, disk := range disks {
			lines := c.Lines(disk)
			if len(running) != len(disks) || len(lines) == 0 || time.Since(lines[len(lines)-1].Time) > 2*time.Second {
				since = time.Now()
			}
		}
		return time.Since(since) > (returnDisks+1)*slowDetach
	}), "a task is left without its disk, or a volume is stuck")
	return since
}
