package e2e

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/nomad-csi/nomad-csi/api"
	"github.com/nomad-csi/nomad-csi/e2e/cluster"
	"github.com/nomad-csi/nomad-csi/e2e/jobs"
	"github.com/nomad-csi/nomad-csi/e2e/sandbox"
	"github.com/nomad-csi/nomad-csi/e2e/storage"
)

// patientServers wait far longer than the guard assumes, so a partition can heal after the pause with the claim intact.
func patientServers(o *cluster.Options) {
	o.Heartbeats[1], o.GuardWindow = 2*time.Minute, 10*time.Second
}

// mountOn is where a worker has a volume mounted for an allocation.
func (c *lab) mountOn(node string) string {
	found := c.Run(cluster.Command{Argv: c.On(node, "grep", "-o", "-m1", "/[^ ]*/per-alloc/[^ ]*", "/proc/self/mountinfo")})
	c.succeeds(found)
	return strings.TrimSpace(found.Stdout)
}

func TestGuardAccountsForEveryWriter(t *testing.T) {
	scenario(t, guarded(patientServers, func(o *cluster.Options) { o.Docker, o.Workers = true, 1 }), func(c *lab) {
		const node = "worker-1"
		job := dockerDB
		job.Chroot, job.Prefer = true, node
		c.RunPlugin(node, storage.Share.Flag())
		c.run(job)
		mount, files := c.mountOn(node), c.Storage.SharePath("db")
		c.run(jobs.Writer{Name: "web", Volume: "web", Prefer: node, Docker: true, Restarts: true})
		const loop = "while :; do echo line %s; sleep 0.1; done"
		c.NoError(os.MkdirAll(files+"/podman", 0o777))
		c.NoError(os.WriteFile(files+"/podman/data", nil, 0o666))
		c.NoError(os.MkdirAll(sandbox.Dir+"/podman-journal", 0o777))
		writers := map[string][]string{
			"podman/data": c.Podman(node, []string{mount + "/podman:/volume", sandbox.Dir + "/podman-journal:/journal"}),
			"namespace":   c.On(node, "unshare", "-m", "sh", "-c", `mount --bind "$0" /mnt && `+fmt.Sprintf(loop, ">>/mnt/namespace"), mount),
			"open-file":   c.On(node, "sh", "-c", `exec 3>>"$0/open-file"; `+fmt.Sprintf(loop, ">&3"), mount),
			"directory":   c.On(node, "sh", "-c", `cd "$0"; `+fmt.Sprintf(loop, ">>directory"), mount),
			"by-path":     c.On(node, "sh", "-c", fmt.Sprintf(loop, `>>"$0/by-path"`), mount),
		}
		sizes := func() map[string]int64 {
			sizes := map[string]int64{"chroot": int64(len(c.Lines("db")))}
			for name := range writers {
				if info, err := os.Stat(files + "/" + name); err == nil {
					sizes[name] = info.Size()
				}
			}
			return sizes
		}
		allWrite := func() {
			before := sizes()
			for _, name := range append(slices.Sorted(maps.Keys(writers)), "chroot") {
				c.Await(name+" to be written to", func() bool { return sizes()[name] > before[name] })
			}
		}
		for name, argv := range writers {
			_, err := cluster.Spawn("writer-"+strings.TrimSuffix(name, "/data"), nil, argv...)
			c.NoError(err)
		}
		allWrite()
		before := c.lastLine()

		c.Cut(node, cluster.Silent)
		c.AwaitGuardLog(node, saysProven)
		paused, web := sizes(), c.Lines("web")
		c.KillContainer(node, "write", web[0].Alloc)
		time.Sleep(2 * quiet)
		c.Equal(paused, sizes())
		c.Equal(web, c.Lines("web"), "a container that starts in the pause must wait")
		c.Heal(node)
		c.Await("it to start", func() bool { return len(c.Lines("web")) > len(web) })
		c.Equal(web[0].Alloc, c.Lines("web")[len(web)].Alloc)
		allWrite()
		c.writesOn(before)
	})
}

// Nomad lets the volume go at once, also if it could not unmount it.
func TestGuardEndsAContainerThatOutlivesItsEngine(t *testing.T) {
	scenario(t, guarded(func(o *cluster.Options) { o.Docker = true }), func(c *lab) {
		c.startOnShare(dockerDB)
		old := c.lastLine()
		c.Inject(storage.Unmount, storage.Fault{Code: codes.Aborted})
		c.KillEngine(victim)
		c.AwaitWriter("db", survivor)
		c.awaitNodeEvent(c.NodeID(victim), saysKilled+" of allocation "+old.Alloc[:8])
		c.False(cluster.Within(2*time.Second, c.writesDB(victim, time.Now())))
	})
}

func TestAForgedMarkIsNoEvidence(t *testing.T) {
	needs(t, "1.5.0", "dynamic node meta")
	scenario(t, guarded(), func(c *lab) {
		c.startOnShare(db)
		c.awaitNodeEvent(c.NodeID(victim), "guard guards")
		// The guard's last word stays among the node's events.
		c.EndGuard(victim, syscall.SIGKILL)
		c.NoError(os.Remove(cluster.MarkPath(victim)))
		c.RestartAgent(victim)
		c.Await("the forgery", func() bool {
			c.Stock("node", "meta", "apply", "-node-id", c.NodeID(victim), "nomad-csi.guard=mode=watchdog window=10s")
			return strings.Contains(c.Ours("csi", "doctor").Output(), `label on node "`+victim+`" does not count`)
		})
		watcher := c.Watch("")
		c.Partition(victim)
		c.AwaitAlloc("db", "lost")
		c.False(cluster.Within(c.Window()+2*time.Second, func() bool { return strings.Contains(watcher.Log(), "evidence=guard") }))
	})
}

func TestAGuardThatDiedAtRestGivesNoWord(t *testing.T) {
	scenario(t, guarded(), func(c *lab) {
		c.AwaitGuardLog(victim, "guard rests")
		c.EndGuard(victim, syscall.SIGKILL)
		c.startOnShare(db)
		c.Await("the doctor", func() bool { return strings.Contains(c.Ours("csi", "doctor").Output(), "no guard is on duty") })
		c.Equal(api.OutcomeTwoWriters, c.protection().Partition.Outcome)
		c.StartGuard(victim, `window = "10s"`)
		c.Await("its word", func() bool { return c.protection().Partition.Outcome != api.OutcomeTwoWriters })
	})
}

func TestGuardHidesNoAgentThatDoesNoWork(t *testing.T) {
	scenario(t, guarded(), func(c *lab) {
		c.startOnShare(db)
		c.Watch("")
		// The agent answers, and is left with no server. The guard has its own list.
		c.Reconfigure(victim, `"127.0.0.1:4647"`, `"127.0.0.1:1"`)
		c.RestartAgent(victim)
		c.AwaitWriter("db", survivor)
		c.Contains(c.GuardLog(victim), "the Nomad agent reaches no server")
		// It needs no agent to say so, and to give up what has gone elsewhere.
		c.awaitNodeEvent(c.NodeID(victim), saysPaused)
		c.awaitNodeEvent(c.NodeID(victim), "lost its claim")
	})
}

func TestAPauseOnAReadyNodeIsCritical(t *testing.T) {
	scenario(t, guarded(patientServers), func(c *lab) {
		c.startOnShare(db)
		before := c.lastLine()
		start := c.StopAgent(victim)
		c.awaitNodeEvent(c.NodeID(victim), saysPaused)
		c.exits(2, c.Ours("csi", "doctor"), "has paused the tasks that write to volumes")
		start()
		c.writesOn(before)
		c.Await("the finding to go", func() bool { return !strings.Contains(c.Ours("csi", "doctor").Output(), "has paused") })
	})
}
