//go:build soak

package e2e

import (
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/nomad-csi/nomad-csi/api"
	"github.com/nomad-csi/nomad-csi/e2e/cluster"
	"github.com/nomad-csi/nomad-csi/e2e/jobs"
	"github.com/nomad-csi/nomad-csi/e2e/storage"
)

const (
	soakClusters = 6
	soakFaults   = 17
	// soakPatience allows for a power-off and the client's longest retry, in a row.
	soakPatience = 5 * time.Minute
)

func soakSeed() uint64 {
	seed, _ := strconv.ParseUint(os.Getenv("SEED"), 10, 64) // unset is 0
	return seed
}

// TestSoak breaks clusters at random under the checker. The even ones have a strict job on a file
// share, where only the claim keeps a second writer out; the odd ones have disks that attach.
// Every node has a controller, as strict mode needs: see the limits in docs/explanation/limits.md.
func TestSoak(t *testing.T) {
	seed := soakSeed()
	for i := range soakClusters {
		t.Run(fmt.Sprint("cluster-", i), func(t *testing.T) {
			job, config := strictDB, cluster.Fence("include_disconnected = true")
			plugin := jobs.Plugin{Name: "san", ID: cluster.Plugin, Type: jobs.Monolith, Args: []string{storage.Share.Flag()}}
			if i%2 == 1 {
				job, plugin.Args, config = db, nil, config+detachFences
			}
			scenario(t, cluster.Options{Servers: 3, Workers: 2, ServerConfig: quickFailover, DropIn: config}, func(c *lab) {
				c.Submit(plugin)
				c.AwaitPlugin(cluster.Plugin, 2, 2)
				c.run(job)
				random, counts := rand.New(rand.NewPCG(seed, uint64(i))), map[string]int{}
				for range soakFaults {
					counts[c.chaos(random)]++
					c.Empty(c.Damage())
				}
				fmt.Printf("%s%s: seed %d, %d lines, faults %v\n", reportMark, t.Name(), seed, len(c.Lines("db")), counts)
			})
		})
	}
}

// writer waits for the job to write and to be known to run, on a node other than the one given.
func (c *lab) writer(not string) string {
	since, node, asked := time.Now(), "", time.Now()
	c.True(cluster.Within(soakPatience, func() bool {
		running := c.Allocs("db", "running")
		if len(running) > 0 {
			asked = time.Now()
		} else if time.Since(asked) > 30*time.Second {
			named := slices.ContainsFunc(c.doctor().Findings, func(f api.Finding) bool { return f.JobID == "db" || slices.Contains(f.Waiting, "db") })
			c.True(named || len(c.Allocs("db", "running")) > 0, "the doctor does not name a job that has waited 30 s")
			asked = time.Now()
			fmt.Printf("%sthe doctor was asked about a waiting job\n", reportMark)
		}
		if len(running) != 1 || running[0].NodeName == not || running[0].DesiredStatus != "run" {
			return false
		}
		node = running[0].NodeName
		lines := c.Lines("db")
		return lines[len(lines)-1].Alloc == running[0].ID && lines[len(lines)-1].Time.After(since)
	}), "the volume is stuck")
	return node
}

func (c *lab) chaos(random *rand.Rand) string {
	node := c.writer("")
	replace := func() {
		c.writer(node)
		c.PowerOff(node) // so that no task of the old allocation outlives the outage
		c.PowerOn(node)
		c.AwaitNode(node, "ready")
		c.AwaitPlugin(cluster.Plugin, 2, 2)
	}
	switch pick := random.IntN(12); {
	case pick < 2:
		c.PowerOff(node)
		replace()
		return "power cut"
	case pick < 3:
		c.Partition(node)
		replace()
		return "partition"
	case pick < 5:
		c.Partition(node)
		time.Sleep(time.Duration(200+random.IntN(600)) * time.Millisecond)
		c.Heal(node)
		time.Sleep(quiet)
		return "short partition"
	case pick < 6:
		c.PowerOff(node)
		c.Purge(node)
		replace()
		return "purge"
	case pick < 9:
		c.Inject(storage.Detach, storage.Fault{Code: codes.Aborted, Delay: time.Duration(random.IntN(1000)) * time.Millisecond, Times: 1 + random.IntN(3)})
		c.succeeds(c.Stock("alloc", "stop", "-detach", c.AwaitAlloc("db", "running").ID))
		return "plugin fault"
	}
	leader := c.Leader()
	c.KillServer(leader)
	c.Leader()
	c.StartServer(leader)
	c.Await("the server to rejoin", func() bool {
		health, _, err := c.API.Operator().AutopilotServerHealth(nil)
		return err == nil && health.FailureTolerance == 1
	})
	time.Sleep(quiet)
	return "leader kill"
}
