package main

import (
	"fmt"
	"slices"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/nomad-csi/nomad-csi/e2e/checker"
	"github.com/nomad-csi/nomad-csi/e2e/cluster"
	"github.com/nomad-csi/nomad-csi/e2e/jobs"
	"github.com/nomad-csi/nomad-csi/e2e/storage"
)

// start runs a cluster whose job "db" writes to the volume "db" on worker-2.
func start(tools cluster.Tools, options cluster.Options, pluginArgs ...string) *cluster.Cluster {
	fmt.Printf("Starting Nomad %s: a server, %d clients and a storage plugin (about 25 s)...\n", tools.Release, options.Workers)
	c := cluster.Start(console{}, tools, options)
	c.RunPlugin("worker-1", pluginArgs...)
	c.Register(cluster.Volume{ID: "db"})
	c.Submit(jobs.Writer{Name: "db", Volume: "db", Prefer: "worker-2"})
	c.AwaitWriter("db", "worker-2")
	c.AwaitAlloc("db", "running")
	fmt.Print("The job \"db\" is writing to its volume on worker-2.\n\n")
	return c
}

// timeline prints events by their time since a fault.
type timeline struct{ fault time.Time }

func (t timeline) event(at time.Time, what string) {
	fmt.Printf("  %5.2f s  %s\n", at.Sub(t.fault).Seconds(), what)
}

func requireNoDamage(c *cluster.Cluster) {
	require.Empty(console{}, c.Damage(), "the checker found damage")
}

func powerCut(tools cluster.Tools) {
	fmt.Print("\n== A machine dies. Its disk is in a cloud, and nomad-csi runs beside the server.\n")
	c := start(tools, cluster.Options{Workers: 2, DropIn: `plugin "san" { detach_fences = true }`})
	t := timeline{time.Now()}
	c.PowerOff("worker-2")
	t.event(t.fault, "worker-2 loses power")
	down := c.AwaitSilent(c.NodeID("worker-2"))
	t.event(down, "Nomad marks it down")
	c.Await("the detach", func() bool { return len(c.Calls(storage.Detach, "db")) > 0 })
	t.event(c.Calls(storage.Detach, "db")[0].Start, "nomad-csi has the disk detached")
	c.AwaitWriter("db", "worker-1")
	first, _ := c.FirstWrite("db", "worker-1", t.fault)
	t.event(first.Time, "the job writes to the same volume on worker-1")
	requireNoDamage(c)
	fmt.Printf("\nThe volume moved %.1f s after the node was marked down. No line was lost, and it never had two writers.\n", first.Time.Sub(down).Seconds())
}

// partition returns how many lines the old task wrote after the new one began. The cluster is a busy
// one: any write to a volume makes Nomad free a lost claim.
func partition(tools cluster.Tools, options cluster.Options) (c *cluster.Cluster, overlapping int) {
	options.Workers, options.Heartbeats = 2, [2]time.Duration{2 * time.Second, 8 * time.Second}
	c = start(tools, options, storage.Share.Flag())
	t := timeline{time.Now()}
	c.Partition("worker-2")
	t.event(t.fault, "worker-2 loses the server, and still reaches the share")
	if options.Guarded {
		c.AwaitGuardLog("worker-2", "the pause is proven")
		t.event(time.Now(), "its guard pauses the task, and flushes its writes")
	}
	t.event(c.AwaitSilent(c.NodeID("worker-2")), "Nomad marks it down")
	var first checker.Line
	c.Await("the job to move", func() (moved bool) {
		c.Register(cluster.Volume{ID: "unrelated"})
		first, moved = c.FirstWrite("db", "worker-1", t.fault)
		return moved
	})
	t.event(first.Time, "the job writes to the same volume on worker-1")
	time.Sleep(3 * time.Second)
	return c, len(slices.DeleteFunc(c.Lines("db"), func(line checker.Line) bool { return line.Node != "worker-2" || line.Time.Before(first.Time) }))
}

func partitionWithStock(tools cluster.Tools) {
	fmt.Print("\n== A machine is cut off. Its volume is on a file share, and the cluster is stock Nomad.\n")
	_, overlapping := partition(tools, cluster.Options{})
	require.Positive(console{}, overlapping, "the old task has stopped")
	fmt.Printf("\nTwo writers: in the next 3 s, the old task wrote %d lines among the new one's.\n", overlapping)
}

func partitionWithGuard(tools cluster.Tools) {
	fmt.Print("\n== The same, with a guard on each client.\n")
	c, overlapping := partition(tools, cluster.Options{Guarded: true, DropIn: "# the defaults"})
	requireNoDamage(c)
	fmt.Printf("\nOne writer: in the next 3 s, the old task wrote %d lines.\n", overlapping)
}
