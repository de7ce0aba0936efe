package main

import (
	"cmp"
	"fmt"
	"math"
	"os"
	"os/exec"
	"os/signal"
	"strings"
	"time"

	"golang.org/x/term"

	"github.com/nomad-csi/nomad-csi/e2e/cluster"
	"github.com/nomad-csi/nomad-csi/e2e/jobs"
	"github.com/nomad-csi/nomad-csi/e2e/sandbox"
)

const devGuide = `Open http://%s/csi/ in a browser. It has no ACLs, so any user of this machine can run jobs through it.

worker-2 has a fence and worker-3 has none. To cause a fault:

  machine off worker-2         its volumes move by themselves
  machine off worker-3         its volume waits for you
  machine on worker-2          (also: partition, heal, reinstall, purge)

Then look at the page, or try "nomad-csi csi doctor" and "nomad-csi csi history".
The logs are in ` + cluster.LogDir + `.
`

// start runs a cluster whose job "db" writes to the volume "db" on worker-2.
func start(tools cluster.Tools, options cluster.Options) *cluster.Cluster {
	fmt.Printf("Starting Nomad %s: a server, %d clients and a storage plugin (about 25 s)...\n", tools.Release, options.Workers)
	c := cluster.Start(console{}, tools, options)
	c.RunPlugin("worker-1")
	c.Register(cluster.Volume{ID: "db"})
	c.Submit(jobs.Writer{Name: "db", Volume: "db", Prefer: "worker-2"})
	c.AwaitWriter("db", "worker-2")
	c.AwaitAlloc("db", "running")
	fmt.Print("The job \"db\" is writing to its volume on worker-2.\n\n")
	return c
}

func dev(tools cluster.Tools) {
	address := serveDoor()
	c := start(tools, cluster.Options{Workers: 3, DropIn: strings.Replace(cluster.Fence(""), `"worker-*"`, `"worker-[12]"`, 1)})
	c.Register(cluster.Volume{ID: "uploads"}, cluster.Volume{ID: "ledger"}, cluster.Volume{ID: "spare"})
	c.Submit(jobs.Writer{Name: "uploads", Volume: "uploads", Prefer: "worker-2"})
	c.Submit(jobs.Writer{Name: "ledger", Volume: "ledger", Prefer: "worker-3", Strict: true})
	c.AwaitAlloc("ledger", "running")
	c.WriteFile("bin/machine", fmt.Sprintf("#!/bin/sh\nprintf 'ip=%s\\naction=%%s\\nplug=%%s\\n' \"$1\" \"$2\" | fence_dev\n", cluster.PowerSwitch))
	fmt.Printf(devGuide, address)
	if !term.IsTerminal(int(os.Stdin.Fd())) {
		fmt.Printf("To get in, run this; to end the cluster, interrupt this program.\n\n  nsenter -a -t $(pgrep -n -x devcluster) env PATH=%s:$PATH sh\n", cluster.BinDir)
		time.Sleep(math.MaxInt64)
	}
	fmt.Print("This shell is inside the cluster's own network. Leaving it ends the cluster.\n\n")
	signal.Notify(make(chan os.Signal, 1), os.Interrupt) // Ctrl-C is now the shell's
	shell := exec.Command(cmp.Or(os.Getenv("SHELL"), "sh"))
	shell.Dir, shell.Env = sandbox.Dir, append(os.Environ(), c.Env...)
	shell.Stdin, shell.Stdout, shell.Stderr = os.Stdin, os.Stdout, os.Stderr
	_ = shell.Run() // its exit code is that of the user's last command
}
