package e2e

import (
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/nomad-csi/nomad-csi/api"
	"github.com/nomad-csi/nomad-csi/e2e/checker"
	"github.com/nomad-csi/nomad-csi/e2e/cluster"
	"github.com/nomad-csi/nomad-csi/e2e/jobs"
	"github.com/nomad-csi/nomad-csi/e2e/storage"
)

// What the guards log, and tell the node.
const (
	saysPaused  = "guard paused the tasks"
	saysProven  = "the pause is proven"
	saysResumed = "guard resumed the tasks"
	saysKilled  = "guard killed the tasks"
)

var defaultHeartbeats = [2]time.Duration{10 * time.Second, 10 * time.Second}

// guarded has half of Nomad's usual window, which leaves a lease of 6 s.
func guarded(change ...func(*cluster.Options)) cluster.Options {
	options := cluster.Options{Workers: 2, Guarded: true, Heartbeats: [2]time.Duration{2 * time.Second, 8 * time.Second}}
	for _, f := range change {
		f(&options)
	}
	return options
}

func (c *lab) startOnShare(job jobs.Writer) { c.start(job, storage.Share.Flag()) }

// awaitNodeEvent waits until "nomad node status" would show the text.
func (c *lab) awaitNodeEvent(nodeID, text string) {
	c.Await(fmt.Sprintf("%q among the node's events", text), func() bool {
		node, _, err := c.API.Nodes().Info(nodeID, nil)
		return err == nil && slices.ContainsFunc(node.Events, func(e *nomad.NodeEvent) bool { return strings.Contains(e.Message, text) })
	})
}

func (c *lab) lastLine() checker.Line {
	lines := c.Lines("db")
	return lines[len(lines)-1]
}

// writesOn checks that the task that wrote a line is still the one that writes, and has never started again.
func (c *lab) writesOn(before checker.Line) {
	c.AwaitWriter(before.Disk, before.Node)
	// The task is writing, so a second read of the disk would have more lines.
	lines := c.Lines(before.Disk)
	now := lines[len(lines)-1]
	c.Equal(before.Alloc, now.Alloc)
	c.Equal(len(lines), now.Seq, "the task has started again")
}

// stirUntil makes Nomad free each lost claim by itself, as on a busy cluster.
func (c *lab) stirUntil(done func() bool) {
	c.Await("the end of the stirring", func() bool {
		c.stir()
		return done()
	})
}

func (c *lab) writesDB(node string, after time.Time) func() bool {
	return func() bool {
		_, ok := c.FirstWrite("db", node, after)
		return ok
	}
}

func (c *lab) mountsOf(node string) string {
	return cluster.Command{Argv: c.On(node, "cat", "/proc/self/mountinfo")}.Run().Stdout
}

// failsOver cuts the victim off until its job has moved, and brings it back.
func (c *lab) failsOver(link cluster.Link) {
	c.Cut(victim, link)
	c.AwaitWriter("db", survivor)
	c.Contains(c.GuardLog(victim), saysProven)
	c.Heal(victim)
	c.awaitNodeEvent(c.NodeID(victim), saysPaused)
	c.Await("the old mount to go", func() bool {
		mounts := c.mountsOf(victim)
		return !strings.Contains(mounts, "/per-alloc") && !strings.Contains(mounts, "/staging")
	})
	c.NotContains(c.GuardLog(victim), saysResumed)
}

func TestGuardMovesAShare(t *testing.T) {
	scenario(t, guarded(), func(c *lab) {
		c.startOnShare(db)
		watcher := c.Watch("")
		c.succeeds(c.Ours("volume", "status", "db"), "in use (guard: unarmed)")
		report := c.Ours("csi", "doctor", "-verbose")
		c.succeeds(report, `The guard of node "worker-2" is unarmed`)
		c.NotContains(report.Output(), "two writers")

		c.failsOver(cluster.Silent)
		c.Contains(watcher.Log(), "evidence=guard")
		for _, line := range []string{`nomad_csi_releases_total{evidence="guard"} 1`, `nomad_csi_guard_nodes{state="unarmed"} 2`} {
			c.Await(line, func() bool { return strings.Contains(c.get(watcherURL+"/v1/csi/metrics"), line) })
		}

		// The node is fit for volumes again.
		c.run(jobs.Writer{Name: "next", Volume: "next", Prefer: victim, Only: victim})
	})
}

func TestGuardOnASecuredCluster(t *testing.T) {
	scenario(t, guarded(func(o *cluster.Options) { o.Secure, o.Region = true, "eu" }), func(c *lab) {
		c.addNamespaces("team", "nomad-csi")
		c.RunPlugin(survivor, storage.Share.Flag())
		c.Register(cluster.Volume{ID: "db", Namespace: "team"})
		c.Submit(jobs.Writer{Name: "db", Volume: "db", Namespace: "team", Prefer: victim})
		c.AwaitWriter("db", victim)
		c.AwaitAlloc("db", "running")
		token := c.Token("watcher", c.leastPolicy())
		c.Watch("", "-token", token)
		c.NotContains(c.Ours("csi", "doctor", "-token", token).Output(), "cannot be checked")

		// The node's own credential must be enough to find that the claim has held.
		before := c.lastLine()
		c.KillServer(0)
		c.AwaitGuardLog(victim, saysProven)
		c.StartServer(0)
		c.AwaitGuardLog(victim, saysResumed)
		c.writesOn(before)
		c.awaitNodeEvent(c.NodeID(victim), saysResumed)

		c.Partition(victim)
		c.AwaitWriter("db", survivor)
		c.Heal(victim)
		c.awaitNodeEvent(c.NodeID(victim), "lost its claim")
	})
}

func TestGuardPausesDocker(t *testing.T) {
	scenario(t, guarded(func(o *cluster.Options) { o.Docker = true }), func(c *lab) {
		job := db
		job.Docker = true
		c.startOnShare(job)
		c.Watch("")
		c.failsOver(cluster.Refusing)
	})
}

// With no watcher at all, Nomad's own release comes at once on a busy cluster.
func TestGuardOnABusyCluster(t *testing.T) {
	t.Parallel()
	for name, options := range map[string]cluster.Options{"guarded": guarded(), "stock": twoWorkers} {
		t.Run(name, func(t *testing.T) {
			scenario(t, options, func(c *lab) {
				c.startOnShare(db)
				foretold := c.protection().Partition.Outcome
				c.Cut(victim, cluster.LosesRequests)
				c.stirUntil(c.writesDB(survivor, time.Now()))
				time.Sleep(time.Second)
				if c.Equal(!options.Guarded, foretold == api.OutcomeTwoWriters); !options.Guarded {
					c.expected = []checker.Harm{checker.TwoWriters}
				}
			})
		})
	}
}

func TestGuardPausesForLessThanTheServersWait(t *testing.T) {
	scenario(t, guarded(patientServers), func(c *lab) {
		c.startOnShare(db)
		c.Watch("")
		before := c.lastLine()

		c.Cut(victim, cluster.Silent)
		time.Sleep(time.Second)
		c.Heal(victim)
		time.Sleep(quiet)
		c.NotContains(c.GuardLog(victim), saysPaused)

		// The leader takes these heartbeats, and the guard cannot know that.
		c.Cut(victim, cluster.LosesReplies)
		c.AwaitGuardLog(victim, saysProven)
		paused := c.lastLine()
		// A guard that starts in a pause must not take itself for fresh.
		c.EndGuard(victim, syscall.SIGKILL)
		c.StartGuard(victim, "")
		time.Sleep(2 * time.Second)
		c.Equal(paused, c.lastLine())

		c.Heal(victim)
		c.writesOn(before)
		c.awaitNodeEvent(c.NodeID(victim), "no server took a heartbeat for 6s")
	})
}

// The node comes back with its allocation still unknown. With ACLs, the later releases hide the claim from the guard.
func TestGuardAndAStrictJobThatReturns(t *testing.T) {
	t.Parallel()
	for name, secure := range map[string]bool{"claim is read": false, "claim is hidden": true} {
		t.Run(name, func(t *testing.T) {
			scenario(t, guarded(func(o *cluster.Options) { o.Secure = secure }), func(c *lab) {
				job := strictDB
				job.Only = victim
				c.startOnShare(job)
				c.Watch("")
				before := c.lastLine()
				c.Partition(victim)
				c.AwaitAlloc("db", "unknown")
				// A guard with no watchdog is too little for a strict job.
				c.staysQuiet()
				c.Heal(victim)
				if secure && c.AtLeast("1.9.0") {
					c.AwaitGuardLog(victim, saysKilled)
				} else {
					c.writesOn(before)
				}
			})
		})
	}
}

func TestGuardUnderRandomPartitions(t *testing.T) {
	scenario(t, guarded(func(o *cluster.Options) { o.Workers = 3 }), func(c *lab) {
		c.RunPlugin(survivor, storage.Fuse.Flag())
		c.run(db)
		c.Watch("")
		seed := uint64(time.Now().UnixNano())
		t.Log("seed", seed)
		random := rand.New(rand.NewPCG(seed, 0))
		links := []cluster.Link{cluster.Refusing, cluster.Silent, cluster.LosesRequests, cluster.LosesReplies}
		for range 5 {
			// The lengths lie around the end of the lease, and around the leader's timer.
			node, end := c.lastLine().Node, time.Now().Add(time.Duration(3000+random.IntN(13000))*time.Millisecond)
			c.Cut(node, links[random.IntN(len(links))])
			c.stirUntil(func() bool { return time.Now().After(end) })
			c.Heal(node)
			healed := time.Now()
			c.Await("the job to write", func() bool { return c.lastLine().Time.After(healed) })
		}
	})
}

func TestGuardOutlivesTheAgent(t *testing.T) {
	scenario(t, guarded(), func(c *lab) {
		c.startOnShare(db)
		c.Watch("")
		c.StopAgent(victim)
		// That is longer than stock Nomad would have kept the node.
		c.False(cluster.Within(c.Window()+5*time.Second, func() bool { return len(c.Allocs("db", "lost")) > 0 }))
		c.NotContains(c.GuardLog(victim), saysPaused)
		c.AwaitWriter("db", survivor)
		c.Contains(c.GuardLog(victim), "the Nomad agent does not answer")
		// The guard still reaches the servers, and must not bring the node back.
		time.Sleep(3 * time.Second)
		node, _, err := c.API.Nodes().Info(c.NodeID(victim), nil)
		c.NoError(err)
		c.Equal(nomad.NodeStatusDown, node.Status)
	})
}

func TestGuardKeepsTasksFromALateMount(t *testing.T) {
	scenario(t, guarded(), func(c *lab) {
		c.RunPlugin(survivor, storage.Share.Flag())
		c.Watch("")
		c.Register(cluster.Volume{ID: "db"})
		c.Inject(storage.Mount, storage.Fault{Delay: 2 * c.Window(), Times: 1})
		c.Submit(db)
		c.Await("the claim", func() bool { return c.Claims("db") > 0 })
		time.Sleep(time.Second)
		c.Partition(victim)
		c.AwaitWriter("db", survivor)
		// The mount has reached the gate by now, and must not pass it when the pause ends.
		time.Sleep(c.Window())
		c.Heal(victim)
		c.Await("the pause to end", func() bool { return !strings.Contains(c.mountsOf(victim), "nomad-csi-guard") })
		c.False(cluster.Within(quiet, c.writesDB(victim, time.Time{})))
	})
}

func TestGuardKillsATaskThatOutlivesItsMount(t *testing.T) {
	scenario(t, guarded(), func(c *lab) {
		c.startOnShare(db)
		alloc := c.lastLine().Alloc
		c.succeeds(c.Run(cluster.Command{Argv: c.On(victim, "umount", c.mountOn(victim))}))
		c.awaitNodeEvent(c.NodeID(victim), saysKilled+" of allocation "+alloc[:8])
		c.AwaitAlloc("db", "failed")
	})
}

func TestGuardGivesUpALockAtItsPauseLimit(t *testing.T) {
	scenario(t, guarded(func(o *cluster.Options) { o.GuardSettings = `pause_limit = "25s"` }), func(c *lab) {
		job := db
		job.Keeps = true
		c.startOnShare(job)
		c.Watch("")
		c.Partition(victim)
		c.AwaitAlloc("db", "lost")
		c.AwaitAlloc("db", "running")
		c.Contains(c.Ours("csi", "doctor", "-verbose").Output(), "keeps its file locks")
		c.AwaitWriter("db", survivor)
		c.AwaitGuardLog(victim, "longer than pause_limit")
		first, _ := c.FirstWrite("db", survivor, time.Time{})
		lines := c.Lines("db")
		c.Greater(first.Time.Sub(lines[slices.Index(lines, first)-1].Time), 24*time.Second, "the paused task had no lock")
	})
}

func TestGuardLivesThroughElections(t *testing.T) {
	scenario(t, guarded(func(o *cluster.Options) { o.Servers, o.Heartbeats[1] = 3, 18*time.Second }), func(c *lab) {
		c.startOnShare(db)
		before := c.lastLine()
		for range 2 {
			leader := c.Leader()
			c.KillServer(leader)
			c.Leader()
			c.StartServer(leader)
			time.Sleep(5 * time.Second)
		}
		// A server that hangs is worse than a dead one: the others forward calls to it.
		hung := c.Server(c.Leader())
		hung.Signal(syscall.SIGSTOP)
		time.Sleep(14 * time.Second)
		hung.Signal(syscall.SIGCONT)
		c.writesOn(before)
		c.NotContains(c.GuardLog(victim), saysPaused)
	})
}

func TestGuardIsPutOnRestartedAndTakenOff(t *testing.T) {
	scenario(t, guarded(func(o *cluster.Options) { o.Guarded = false }), func(c *lab) {
		marked := func(wanted bool) {
			c.Await("the mark", func() bool {
				node, _, err := c.API.Nodes().Info(c.NodeID(victim), nil)
				return err == nil && (node.Meta["nomad-csi.guard"] != "") == wanted
			})
		}
		c.startOnShare(db)
		before := c.lastLine()
		c.succeeds(c.Ours("csi", "doctor", "-verbose"), "Run the guard")

		guard := func(settings string, flags ...string) []string {
			return c.On(victim, append([]string{cluster.Product, "csi", "guard", "-config", c.GuardConfig(victim, settings)}, flags...)...)
		}
		c.fails(c.Run(cluster.Command{Argv: guard(`window = "2s"`)}), "raise heartbeat_grace")
		armed := c.WriteFile("armed.hcl", fmt.Sprintf("guard {\ndata_dir = \"/run/lab/none\"\nmark = %q\n}", cluster.MarkPath(victim)))
		c.fails(c.Run(cluster.Command{Argv: c.On(victim, cluster.Product, "csi", "guard", "-config", armed)}), "this is a container")
		c.Contains(c.Run(cluster.Command{Argv: append([]string{"timeout", "-s", "INT", "3"}, guard("", "-dry-run")...)}).Output(), "dry-run: guarding this node")
		c.NoFileExists(cluster.MarkPath(victim))

		c.StartGuard(victim, `window = "20s"`)
		c.fails(c.Run(cluster.Command{Argv: guard("")}), "another guard runs here")
		c.RestartAgent(victim)
		marked(true)
		c.exits(2, c.Ours("csi", "doctor"), "assumes too long a window")

		c.Zero(c.EndGuard(victim, syscall.SIGTERM))
		c.NoFileExists(cluster.MarkPath(victim))
		c.StartGuard(victim, `window = "10s"`)
		c.Await("one guard", func() bool { return c.Guards(victim) == 1 })
		mark, err := os.ReadFile(cluster.MarkPath(victim))
		c.NoError(err)
		c.Contains(string(mark), "window=10s")

		// The mark is still up, so the guard stays.
		c.Zero(c.EndGuard(victim, syscall.SIGTERM))
		c.False(cluster.Within(c.Window()+3*time.Second, func() bool { return c.Guards(victim) == 0 }))
		c.RestartAgent(victim)
		marked(false)
		c.AwaitGuardLog(victim, "stood down")
		c.writesOn(before)
		c.NotContains(c.GuardLog(victim), saysPaused)
	})
}

func TestJobStopPurgesOnlyAfterItsWriter(t *testing.T) {
	scenario(t, twoWorkers, func(c *lab) {
		job := db
		job.ShutdownDelay = 8 * time.Second
		c.start(job)
		c.fails(c.Ours("job", "stop", "-purge", "db", "nothing"), "nothing was stopped")
		c.succeeds(c.Run(cluster.Command{Argv: []string{cluster.Product, "stop", "-purge", "d"}, Stdin: "n\n"}), "is not purged")

		stopped := make(chan cluster.Result, 1)
		go func() { stopped <- c.Ours("job", "stop", "-purge", "-detach", "db") }()
		// Had it been purged at once, this would pull the disk from its task. An older Nomad does that after any stop.
		if c.AtLeast("1.11.0") {
			c.stirUntil(func() bool { return len(stopped) > 0 })
		}
		c.succeeds(<-stopped, "It is purged once")
		purged := time.Now()
		c.fails(c.Stock("job", "status", "db"))
		c.False(cluster.Within(2*time.Second, c.writesDB(victim, purged)))
		c.fails(c.Ours("job", "stop", "-purge", "db"), "No job(s)")
	})
}
