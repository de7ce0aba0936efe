package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"syscall"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/nomad-csi/nomad-csi/e2e/checker"
	"github.com/nomad-csi/nomad-csi/e2e/cluster"
	"github.com/nomad-csi/nomad-csi/e2e/jobs"
	"github.com/nomad-csi/nomad-csi/e2e/mockclient"
	"github.com/nomad-csi/nomad-csi/e2e/sandbox"
	"github.com/nomad-csi/nomad-csi/e2e/storage"
)

// partitions cuts off whichever node writes, again and again, with Nomad's default heartbeats and an
// ordinary job. Stock gets a busy cluster, since on a quiet one it would not move the volume for minutes.
func partitions(name string, withGuard bool) trial {
	const runs, each = 10, 10
	return trial{name: name, runs: runs, options: cluster.Options{Workers: 2, Guarded: withGuard, Heartbeats: defaultHeartbeats}, measure: func(c *lab) {
		c.RunPlugin(survivor, storage.Fuse.Flag())
		c.run(db)
		if withGuard {
			c.Watch("")
		}
		for range each {
			time.Sleep(rand.N(10 * time.Second)) // so that the cut falls anywhere between two heartbeats
			old := c.lastLine()
			other := map[string]string{victim: survivor, survivor: victim}[old.Node]
			cut := time.Now()
			c.Cut(old.Node, cluster.Silent)
			silent := c.AwaitSilent(c.NodeID(old.Node))
			c.Await("the job to move", func() bool {
				if !withGuard {
					c.stir()
				}
				return c.writesDB(other, cut)()
			})
			first, _ := c.FirstWrite("db", other, cut)
			time.Sleep(2 * time.Second)
			c.Heal(old.Node)
			c.Await("the old task to end", func() bool {
				alloc, _, err := c.API.Allocations().Info(old.Alloc, nil)
				return err == nil && alloc.TaskStates["write"].State == "dead"
			})
			c.AwaitNode(old.Node, nomad.NodeStatusReady)
			c.AwaitPlugin(cluster.Plugin, 0, 2)
			overlapping := len(slices.DeleteFunc(c.Lines("db"), func(l checker.Line) bool { return l.Alloc != old.Alloc || l.Time.Before(first.Time) }))
			reportTime("fault to down", silent.Sub(cut))
			reportTime("fault to writing", first.Time.Sub(cut))
			report("overlapping lines", float64(overlapping))
			c.False(withGuard && overlapping > 0)
		}
	}}
}

func BenchmarkGuardPartitions(b *testing.B) {
	b.Run("guard", func(b *testing.B) { measure(b, 10, partitions("with the guard", true)) })
	b.Run("stock", func(b *testing.B) { measure(b, 10, partitions("stock, busy", false)) })
}

// guardAtScale has a task on each volume, five times as many other mounts, and two changes of those a second.
func guardAtScale(volumes int) trial {
	const node = "worker-1"
	options := cluster.Options{Workers: 1, Guarded: true, Secure: true, Heartbeats: [2]time.Duration{10 * time.Second, time.Hour}, GuardWindow: 20 * time.Second}
	return trial{name: fmt.Sprintf("%3d volumes", volumes), runs: 1, options: options, measure: func(c *lab) {
		c.RunPlugin(node, storage.Share.Flag())
		for i := range volumes {
			c.Register(cluster.Volume{ID: fmt.Sprintf("db[%d]", i)})
		}
		for count := 10; count <= volumes; count += 10 {
			c.Submit(jobs.Writer{Name: "db", Volume: "db", PerAlloc: true, Count: count, Idle: true, Every: time.Minute})
			c.Await("the tasks", func() bool { return len(c.Allocs("db", "running")) == count })
		}
		c.succeeds(c.Run(cluster.Command{Argv: c.On(node, "sh", "-c", `mount -t tmpfs tmpfs /mnt && for i in $(seq "$0"); do mkdir /mnt/$i && mount -t tmpfs tmpfs /mnt/$i; done`, fmt.Sprint(5*volumes))}))
		_, err := cluster.Spawn("changes", nil, c.On(node, "sh", "-c", "while :; do umount /mnt/1; sleep 0.5; mount -t tmpfs tmpfs /mnt/1; sleep 0.5; done")...)
		c.NoError(err)

		// The last guard has seen all the tasks start, which is no part of this.
		c.EndGuard(node, syscall.SIGKILL)
		c.StartGuard(node, `window = "20s"`)
		time.Sleep(20 * time.Second)
		guard := c.GuardPid(node)
		observer := cluster.Children(guard)[0]
		loads := c.loads(guard, observer)
		report("guard, % of a core", loads[0])
		report("observer, % of a core", loads[1])

		c.Partition(node)
		c.AwaitGuardLog(node, saysProven)
		took, err := time.ParseDuration(regexp.MustCompile(`paused_for=(\S+)`).FindStringSubmatch(c.GuardLog(node))[1])
		c.NoError(err)
		reportTime("from the lease's end to the proof", took)
		report("guard in a pause, % of a core", c.loads(guard)[0])
		c.Heal(node)
		c.AwaitGuardLog(node, saysResumed)
		c.NotContains(c.GuardLog(node), saysKilled)

		var saved struct{ FeedDelay time.Duration }
		state, err := os.ReadFile(cluster.MarkPath(node) + ".state")
		c.NoError(errors.Join(err, json.Unmarshal(state, &saved)))
		report("latest feed, ms", float64(saved.FeedDelay.Microseconds())/1000)
		report("guard, peak MB", c.peakMB(guard))
		report("observer, peak MB", c.peakMB(observer))
	}}
}

func BenchmarkGuardFootprint(b *testing.B) {
	for _, volumes := range []int{20, 200} {
		b.Run(fmt.Sprint(volumes), func(b *testing.B) { measure(b, 1, guardAtScale(volumes)) })
	}
}

// BenchmarkManyGuards runs real guards for mock nodes. They have no mounts, and share one real agent.
func BenchmarkManyGuards(b *testing.B) {
	const guards = 100
	// The mock nodes send no heartbeats of their own, and all guards come from one address.
	options := cluster.Options{Workers: 1, Heartbeats: [2]time.Duration{10 * time.Second, time.Hour},
		ExtraConfig: "limits {\nrpc_max_conns_per_client = 0\nhttp_max_conns_per_client = 0\n}"}
	measure(b, 3, trial{name: "100 guards", runs: 3, options: options, measure: func(c *lab) {
		c.runPluginOnOneNode(storage.Share.Flag())
		nodes := c.addNodes(fleet{datacenters: 1, nodesEach: guards})
		time.Sleep(10 * time.Second)
		index := c.lastWrite()
		alone := c.loads(c.Server(0).Pid())[0]
		report("Raft writes, no guards", float64(c.lastWrite()-index))
		for _, node := range nodes {
			c.guardMockNode(node)
		}
		time.Sleep(15 * time.Second)
		index = c.lastWrite()
		report("leader, added % of a core", c.loads(c.Server(0).Pid())[0]-alone)
		report("Raft writes, with the guards", float64(c.lastWrite()-index))
		for id := range nodes {
			state, err := os.ReadFile(filepath.Join(sandbox.Dir, id, "guard.hcl.state"))
			c.NoError(err)
			c.Contains(string(state), `"Pause":null`, "a guard has no lease")
		}
	}})
}

func (c *lab) guardMockNode(node mockclient.Node) {
	dir := filepath.Join(sandbox.Dir, node.ID)
	c.NoError(node.WriteCredential(filepath.Join(dir, "client")))
	config := c.WriteFile(node.ID+".hcl", fmt.Sprintf(
		"nomad { address = \"http://127.0.0.1:4600\" }\nguard {\nwatchdog = \"none\"\nwindow = \"20s\"\ndata_dir = %q\nmark = %q\n}", dir, dir+"/guard.hcl"))
	guard, err := cluster.Spawn("guard-"+node.ID, nil, c.On(survivor, cluster.Product, "csi", "guard", "-config", config)...)
	c.NoError(err)
	c.AwaitLog(guard, "guarding this node")
}
