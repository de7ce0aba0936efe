package e2e

import (
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/nomad-csi/nomad-csi/api"
	"github.com/nomad-csi/nomad-csi/e2e/cluster"
	"github.com/nomad-csi/nomad-csi/e2e/jobs"
	"github.com/nomad-csi/nomad-csi/e2e/storage"
)

// In these scenarios Nomad's own timers are longer than any test waits, so whatever moves is our doing.
var (
	neverNotices = [2]time.Duration{10 * time.Second, time.Hour}
	patient      = cluster.Options{Workers: 2, Heartbeats: neverNotices}
	askOnly      = cluster.Fence(`action = "status"`)
)

func withLongDelay(job jobs.Writer) jobs.Writer {
	job.RescheduleDelay = time.Hour
	return job
}

// watchFences waits until the watcher believes its fence about each worker.
func (c *lab) watchFences(config string, flags ...string) *cluster.Process {
	watcher := c.Watch(config, flags...)
	c.awaitVetting()
	return watcher
}

func (c *lab) awaitVetting() {
	c.Await("the fence to be asked", func() bool { return c.PowerAsks(victim) > 0 && c.PowerAsks(survivor) > 0 })
	time.Sleep(time.Second)
}

func (c *lab) nodeStatus(name string) string {
	node, _, err := c.API.Nodes().Info(c.NodeID(name), nil)
	if err != nil {
		return "gone"
	}
	return node.Status
}

func TestMachineThatIsOffMovesBeforeNomadNotices(t *testing.T) {
	scenario(t, patient, func(c *lab) {
		c.start(db)
		c.run(withLongDelay(jobs.Writer{Name: "strict", Volume: "strict", Prefer: victim, Strict: true}))
		watcher := c.watchFences(askOnly)
		asks, said := c.PowerAsks(victim), watcher.Log()
		time.Sleep(quiet)
		c.Equal(asks, c.PowerAsks(victim), "a healthy node costs questions to its fence")
		c.Equal(said, watcher.Log(), "the watcher logs each of its writes")

		// A machine that is only cut off is left alone.
		c.Cut(victim, cluster.Silent)
		c.AwaitLog(watcher, "a ready node does not answer")
		c.staysQuiet()
		c.Vanish(victim)
		c.AwaitWriter("db", survivor)
		c.AwaitWriter("strict", survivor)
		c.awaitNodeEvent(c.NodeID(victim), "nomad-csi marked this node down: the machine is off")
		log := watcher.Log()
		c.Less(strings.LastIndex(log, "releasing a claim"), strings.Index(log, "marked a node down"))
		c.Len(c.Calls(storage.Detach, "db"), 1)

		c.PowerOn(victim)
		c.run(jobs.Writer{Name: "next", Volume: "next", Prefer: victim, Only: victim})
	})
}

func TestOperatorsWordAboutAReadyNode(t *testing.T) {
	t.Parallel()
	for name, command := range map[string][]string{"out-of-service": {"node", "out-of-service", "-yes", victim}, "detach": {"volume", "detach", "-force", "-yes", "db", victim}} {
		t.Run(name, func(t *testing.T) {
			scenario(t, patient, func(c *lab) {
				c.start(db)
				c.run(jobs.Writer{Name: "logs", Volume: "logs", Prefer: victim})
				c.fails(c.Ours(command...), "ready")
				c.Equal(1, c.Claims("db"))
				c.Vanish(victim)
				c.succeeds(c.Ours(command...), `volume "logs"`, `Marked node "worker-2" down`)
				c.AwaitWriter("db", survivor)
				c.AwaitWriter("logs", survivor)
			})
		})
	}
}

func (c *lab) failoverPolicy() string {
	rules, err := os.ReadFile("../deploy/policy/failover.hcl")
	c.NoError(err)
	return string(rules)
}

func TestWhereNomadRefusesTheMark(t *testing.T) {
	needs(t, "1.4.0", "Variables")
	options := patient
	options.Secure = true
	scenario(t, options, func(c *lab) {
		c.addNamespaces("nomad-csi")
		c.start(db)
		// An old Nomad would take the mark from anyone, so there the refusal is ours.
		watcher := c.watchFences(askOnly, "-token", c.Token("least", c.leastPolicy()))
		c.Vanish(victim)
		c.AwaitLog(watcher, "the token may not mark a node down")
		c.Zero(c.Claims("db"))
		c.Equal(nomad.NodeStatusReady, c.nodeStatus(victim))
		watcher.Kill()

		token := c.Token("failover", c.leastPolicy(), c.failoverPolicy())
		word := []string{"node", "out-of-service", "-yes", "-token", token, victim}
		if c.AtLeast("1.9.0") {
			forbidden := slices.Insert(slices.Clone(word), 2, "-config", c.WriteFile("no-purge.hcl", "failover { purge_off_nodes = false }"))
			c.succeeds(c.Ours(forbidden...), "would not mark", "purge_off_nodes")
			c.Equal(nomad.NodeStatusReady, c.nodeStatus(victim))
			c.succeeds(c.Ours(word...), "Purged")
		} else {
			c.succeeds(c.Ours(word...), "down, so its jobs move now")
		}
		c.AwaitWriter("db", survivor)
	})
}

// killLeadersMachine has the victim and the leader lose power together, and returns the next leader.
func (c *lab) killLeadersMachine() *cluster.Process {
	c.VanishServer(c.Leader())
	c.Vanish(victim)
	return c.Server(c.Leader())
}

func TestLeadersMachineVanishes(t *testing.T) {
	scenario(t, cluster.Options{Servers: 3, Workers: 2, Heartbeats: neverNotices, DropIn: askOnly}, func(c *lab) {
		c.start(withLongDelay(db))
		c.awaitVetting()
		before, err := c.API.Agent().GetSchedulerWorkerConfig(nil)
		c.NoError(err)
		leader := c.killLeadersMachine()
		c.AwaitWriter("db", survivor)
		c.Contains(leader.Log(), "replaced the leader's scheduler workers")
		c.Use(c.Leader())
		after, err := c.API.Agent().GetSchedulerWorkerConfig(nil)
		c.NoError(err)
		c.Equal(before.NumSchedulers, after.NumSchedulers)
		c.ElementsMatch(before.EnabledSchedulers, after.EnabledSchedulers)

		// This is what a watcher leaves that dies between its two changes.
		_, err = c.API.Agent().SetSchedulerWorkerConfig(nomad.SchedulerWorkerPoolArgs{
			NumSchedulers: after.NumSchedulers, EnabledSchedulers: append(after.EnabledSchedulers, "_core")}, nil)
		c.NoError(err)
		c.Watch(`api { listen = "127.0.0.1:4700" }`)
		c.Await("the setting to be put back", func() bool {
			now, err := c.API.Agent().GetSchedulerWorkerConfig(nil)
			return err == nil && len(now.EnabledSchedulers) == len(before.EnabledSchedulers)
		})
	})
}

func TestLeadersGuardedMachineVanishes(t *testing.T) {
	options := cluster.Options{Servers: 3, Workers: 2, Guarded: true, Heartbeats: defaultHeartbeats, DropIn: "# the defaults"}
	scenario(t, options, func(c *lab) {
		c.startOnShare(withLongDelay(db))
		leader := c.killLeadersMachine()
		c.AwaitWriter("db", survivor)
		c.Contains(leader.Log(), "an ordinary heartbeat timer")
		c.Equal(nomad.NodeStatusReady, c.nodeStatus(survivor))
	})
}

func TestOnlyControllerVanishesWithTheJob(t *testing.T) {
	t.Parallel()
	for name, options := range map[string]cluster.Options{"ready": patient, "disconnected": twoWorkers} {
		t.Run(name, func(t *testing.T) {
			scenario(t, options, func(c *lab) {
				c.RunPlugin(victim)
				c.run(withLongDelay(db))
				c.run(withLongDelay(jobs.Writer{Name: "strict", Volume: "strict", Prefer: victim, Strict: true}))
				if name == "disconnected" {
					c.Partition(victim)
					c.AwaitAlloc("strict", "unknown")
				}
				c.watchFences(askOnly)
				c.Vanish(victim)
				c.AwaitWriter("db", survivor)
				c.AwaitWriter("strict", survivor)
			})
		})
	}
}

func TestUnknownAllocationIsReplacedTwice(t *testing.T) {
	scenario(t, twoWorkers, func(c *lab) {
		c.start(withLongDelay(strictDB), storage.Fuse.Flag())
		c.watchFences(askOnly)
		for _, next := range []string{"first", "second"} {
			// Before 1.8, Nomad may prefer the old allocation when its node is back.
			node := c.AwaitAlloc("db", "running").NodeName
			c.AwaitWriter("db", node)
			c.Partition(node)
			c.AwaitAlloc("db", "unknown")
			c.PowerOff(node)
			c.AwaitWriter("db", map[string]string{victim: survivor, survivor: victim}[node])
			c.PowerOn(node)
			// A plugin can count as healthy after a boot before it is, and a failed mount keeps its delay.
			c.run(jobs.Writer{Name: next, Volume: next, Prefer: node, Only: node})
			c.StopJob(next)
			c.AwaitAlloc(next, "complete")
			c.Await("one allocation", func() bool { return len(c.Allocs("db", "running")) == 1 && len(c.Allocs("db", "unknown")) == 0 })
		}
	})
}

func TestOnlyAnOperatorReplacesWhatMustNotBe(t *testing.T) {
	needs(t, "1.7.0", "prevent_reschedule_on_lost")
	scenario(t, patient, func(c *lab) {
		job := strictDB
		job.NoReplace = true
		c.start(job)
		watcher := c.watchFences(askOnly)
		c.Vanish(victim)
		c.AwaitLog(watcher, "marked a node down")
		c.False(cluster.Within(2*quiet, c.writesDB(survivor, time.Time{})))
		finding := c.finding(api.KindUnreplacedAlloc)
		c.Contains(finding.Why, "asks for none")
		c.succeeds(c.shell(strings.Replace(finding.Command, "out-of-service", "out-of-service -yes", 1)))
		c.AwaitWriter("db", survivor)
	})
}

func TestSkippedSystemJobIsEvaluated(t *testing.T) {
	scenario(t, twoWorkers, func(c *lab) {
		c.start(db)
		c.Submit(jobs.Writer{Name: "agent", Volume: "db", System: true, Only: survivor})
		c.Contains(c.finding(api.KindBlockedJob).What, `"agent"`)
		watcher := c.Watch("")
		c.StopJob("db")
		c.AwaitWriter("db", survivor)
		c.Contains(watcher.Log(), `job="agent"`)
	})
}

// An allocation that is told to stop before Nomad has missed its node turns lost, not unknown.
func TestJobUpdateEndsStrictMode(t *testing.T) {
	scenario(t, twoWorkers, func(c *lab) {
		job := strictDB
		job.Only = victim
		c.start(job)
		watcher := c.Watch("")
		c.PowerOff(victim)
		job.Revision++
		c.Submit(job)
		c.AwaitLog(watcher, "strict mode has ended")
		c.Contains(c.finding(api.KindHeldClaim).Why, "strict mode has ended")
	})
}
