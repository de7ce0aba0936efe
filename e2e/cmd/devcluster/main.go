// Command devcluster runs the demo, or a cluster to play with. Either lives in a sandbox, so
// nothing is left behind however it ends.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"syscall"

	"github.com/nomad-csi/nomad-csi/e2e/cluster"
	"github.com/nomad-csi/nomad-csi/e2e/sandbox"
)

var modes = map[string]func(cluster.Tools){"demo": demo, "dev": dev}

func main() {
	err := errors.New("usage: devcluster demo|dev")
	switch {
	case len(os.Args) != 2 || modes[os.Args[1]] == nil:
	case sandbox.Inside():
		err = inside(modes[os.Args[1]])
	default:
		err = outside()
	}
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		os.Exit(exit.ExitCode())
	} else if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func outside() error {
	if err := sandbox.Check(); err != nil {
		return err
	}
	// A signal ends the work below, after which the clean-up here still runs.
	interrupted, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	terminated, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	dir, err := os.MkdirTemp("", "nomad-csi-dev-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	fmt.Println("Building...")
	tools, err := cluster.BuildTools(interrupted, dir)
	if err != nil {
		return err
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	var door *os.File
	if os.Args[1] == "dev" {
		door, err = openDoor()
	} else {
		err = getDemoTools(dir)
	}
	if err != nil {
		return err
	}
	defer fmt.Println("The cluster is gone, with all its processes and files.")
	cmd := exec.CommandContext(terminated, self, os.Args[1])
	cmd.Env = append(os.Environ(), tools.Setting())
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	cmd.ExtraFiles = []*os.File{door}
	return sandbox.Run(cmd)
}

func inside(scene func(cluster.Tools)) error {
	if err := sandbox.Prepare(); err != nil {
		return err
	}
	tools, err := cluster.InheritedTools()
	if err == nil {
		scene(tools)
	}
	return err
}

// console stands in for a test: a failure ends the program, and so the sandbox.
type console struct{}

func (console) Helper()                           {}
func (console) Logf(string, ...any)               {}
func (console) Errorf(format string, args ...any) { fmt.Fprintf(os.Stderr, format+"\n", args...) }
func (console) FailNow()                          { os.Exit(1) }
