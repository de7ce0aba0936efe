package main

import (
	"cmp"
	"fmt"
	"math"
	"os"
	"os/exec"
	"os/signal"
	"time"

	"golang.org/x/term"

	"github.com/nomad-csi/nomad-csi/e2e/cluster"
	"github.com/nomad-csi/nomad-csi/e2e/sandbox"
)

const devGuide = `
The job "db" is writing to the volume "db" on worker-2. Try:

  nomad-csi volume status db
  machine off worker-2         (also: on, partition, heal, reinstall, purge)
  nomad-csi csi doctor
  nomad-csi volume detach -force db worker-2

The logs are in ` + cluster.LogDir + `.
`

func dev(tools cluster.Tools) {
	c := start(tools, cluster.Options{Workers: 3, DropIn: "# The defaults: with no evidence, a dead node's claim is held for five minutes."})
	c.WriteFile("bin/machine", fmt.Sprintf("#!/bin/sh\nprintf 'ip=%s\\naction=%%s\\nplug=%%s\\n' \"$1\" \"$2\" | fence_dev\n", cluster.PowerSwitch))
	fmt.Print(devGuide)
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
