package cluster

import (
	"cmp"
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"
)

// Process is a program that the cluster started and that runs until it is killed.
type Process struct {
	cmd  *exec.Cmd
	log  string
	done chan struct{}
}

// Spawn starts a program whose output goes to the log of that name.
func Spawn(name string, env []string, argv ...string) (*Process, error) {
	p := &Process{cmd: exec.Command(argv[0], argv[1:]...), log: filepath.Join(LogDir, name+".log"), done: make(chan struct{})}
	log, err := os.OpenFile(p.log, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o644)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	p.cmd.Stdout, p.cmd.Stderr, p.cmd.Env = log, log, append(os.Environ(), env...)
	// In a session of its own, it does not get the Ctrl-C that is meant for a shell in the sandbox.
	p.cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if err := p.cmd.Start(); err != nil {
		return nil, err
	}
	go func() {
		_ = p.cmd.Wait() // the outcome is in ProcessState
		close(p.done)
	}()
	return p, nil
}

// Pid is the process ID.
func (p *Process) Pid() int { return p.cmd.Process.Pid }

// Signal sends a signal, if the process still runs.
func (p *Process) Signal(signal os.Signal) { _ = p.cmd.Process.Signal(signal) }

// SignalAll also reaches the processes that it has started.
func (p *Process) SignalAll(signal syscall.Signal) { _ = syscall.Kill(-p.Pid(), signal) }

// Wait waits for the process to end and returns its exit code.
func (p *Process) Wait() int {
	<-p.done
	return p.cmd.ProcessState.ExitCode()
}

// Kill is kill -9.
func (p *Process) Kill() {
	p.Signal(os.Kill)
	p.Wait()
}

// Running reports whether the process still runs.
func (p *Process) Running() bool {
	select {
	case <-p.done:
		return false
	default:
		return true
	}
}

// Log is all that the process, and earlier ones of its name, wrote.
func (p *Process) Log() string {
	text, _ := os.ReadFile(p.log) // Spawn made it
	return string(text)
}

// Result is what a command did.
type Result struct {
	Stdout, Stderr string
	Code           int
}

// Output is both streams.
func (r Result) Output() string { return r.Stdout + r.Stderr }

// Command is a program to run to its end.
type Command struct {
	Argv  []string
	Env   []string
	Stdin string
	// Patience is the usual one unless set.
	Patience time.Duration
}

// Run runs the command. One that cannot start has the code -1.
func (c Command) Run() Result {
	var stdout, stderr strings.Builder
	ctx, cancel := context.WithTimeout(context.Background(), cmp.Or(c.Patience, Patience))
	defer cancel()
	cmd := exec.CommandContext(ctx, c.Argv[0], c.Argv[1:]...)
	cmd.WaitDelay = time.Second
	cmd.Env = append(os.Environ(), c.Env...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(c.Stdin), &stdout, &stderr
	if err := cmd.Run(); err != nil && !errors.As(err, new(*exec.ExitError)) {
		return Result{Stderr: err.Error(), Code: -1}
	}
	return Result{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}

// Run runs a command against the cluster, and logs it.
func (c *Cluster) Run(command Command) Result {
	c.t.Helper()
	command.Env = slices.Concat(c.Env, command.Env)
	result := command.Run()
	c.t.Logf("$ %s %q: exit %d\n%s", filepath.Base(command.Argv[0]), command.Argv[1:], result.Code, result.Output())
	return result
}

// Stock runs the stock CLI.
func (c *Cluster) Stock(args ...string) Result {
	c.t.Helper()
	return c.Run(Command{Argv: append([]string{Nomad}, args...)})
}

// Ours runs nomad-csi.
func (c *Cluster) Ours(args ...string) Result {
	c.t.Helper()
	return c.Run(Command{Argv: append([]string{Product}, args...)})
}
