// Package background runs this command again as a process that outlasts it.
package background

import (
	"io"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
	"time"
)

// Process writes to a file, so that it needs no terminal.
type Process struct {
	cmd *exec.Cmd
	log string
}

// Start passes the same arguments, and one more setting. The pattern names the file, as for os.CreateTemp.
func Start(pattern, setting string) (*Process, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	log, err := os.CreateTemp("", pattern)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	cmd := exec.Command(self, os.Args[1:]...)
	cmd.Env, cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = append(os.Environ(), setting), log, log, ownSession()
	return &Process{cmd, log.Name()}, cmd.Start()
}

// Pid is the process's ID.
func (p *Process) Pid() int { return p.cmd.Process.Pid }

// Log is the path of its output.
func (p *Process) Log() string { return p.log }

// Follow copies the output until the process ends, and then removes the file. An interrupt ends only the copying.
func (p *Process) Follow(to io.Writer) (code int, ended bool) {
	interrupts := make(chan os.Signal, 1)
	signal.Notify(interrupts, os.Interrupt, syscall.SIGTERM)
	log, err := os.Open(p.log)
	if err != nil {
		return 0, false
	}
	defer log.Close()
	exited := make(chan error, 1)
	go func() { exited <- p.cmd.Wait() }()
	for {
		select {
		case <-interrupts:
			return 0, false
		case <-exited:
			ended = true
		case <-time.After(100 * time.Millisecond):
		}
		if _, _ = io.Copy(to, log); ended { // a reader that has left misses nothing that matters
			_ = os.Remove(p.log)
			return p.cmd.ProcessState.ExitCode(), true
		}
	}
}

// Apart keeps the terminal's Ctrl-C from a command whose caller decides when it ends.
func Apart(cmd *exec.Cmd) { cmd.SysProcAttr = ownSession() }
