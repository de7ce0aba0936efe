package main

import (
	"fmt"
	"time"

	"github.com/nomad-csi/nomad-csi/e2e/cluster"
	"github.com/nomad-csi/nomad-csi/e2e/jobs"
	"github.com/nomad-csi/nomad-csi/e2e/storage"
)

// start runs a cluster whose job "db" writes to the volume "db" on worker-2.
func start(tools cluster.Tools, workers int, config string) *cluster.Cluster {
	fmt.Printf("Starting Nomad %s: a server through nomad-csi, %d clients and a storage plugin (about 25 s)...\n", tools.Release, workers)
	c := cluster.Start(console{}, tools, cluster.Options{Workers: workers, DropIn: config})
	c.RunPlugin("worker-1")
	c.Register(cluster.Volume{ID: "db"})
	c.Submit(jobs.Writer{Name: "db", Volume: "db", Prefer: "worker-2"})
	c.AwaitWriter("db", "worker-2")
	c.AwaitAlloc("db", "running")
	return c
}

func demo(tools cluster.Tools) {
	c := start(tools, 2, `plugin "san" { detach_fences = true }`)
	fmt.Print("The job \"db\" is writing to its volume on worker-2.\n\n")

	cut := time.Now()
	event := func(at time.Time, what string) { fmt.Printf("  %5.2f s  %s\n", at.Sub(cut).Seconds(), what) }
	c.PowerOff("worker-2")
	event(cut, "worker-2 loses power")
	down := c.AwaitSilent(c.NodeID("worker-2"))
	event(down, "Nomad marks it down")
	c.Await("the detach", func() bool { return len(c.Calls(storage.Detach, "db")) > 0 })
	event(c.Calls(storage.Detach, "db")[0].Start, "nomad-csi has the disk detached")
	c.AwaitWriter("db", "worker-1")
	first, _ := c.FirstWrite("db", "worker-1", cut)
	event(first.Time, "the job writes to the same volume on worker-1")

	if damage := c.Damage(); len(damage) > 0 {
		console{}.Errorf("The checker found damage: %v", damage)
		console{}.FailNow()
	}
	fmt.Printf("\nThe volume moved %.1f s after the node was marked down. No line was lost, and it never had two writers.\n", first.Time.Sub(down).Seconds())
}
