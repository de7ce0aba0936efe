// Package supervisor keeps a watcher running beside a stock agent.
package supervisor

import (
	"context"
	"os"
	"os/exec"
	"os/signal"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/hashicorp/go-hclog"
)

// Beside a server there are three processes. The one that was started becomes the stock agent, so
// it keeps its pid, signals and exit code. Its child is the supervisor, whose child is the watcher.
// All have the same command line, and roleSetting tells the two helpers who they are.
const roleSetting = "NOMAD_CSI_ROLE"

// Role is the part that a process plays beside an agent.
type Role string

// The roles. A process with none is to become the agent.
const (
	RoleSupervisor Role = "supervisor"
	RoleWatcher    Role = "watcher"
)

func (r Role) processName() string { return "nomad-csi-" + string(r) }

func (r Role) setting(agent int) string {
	return roleSetting + "=" + string(r) + ":" + strconv.Itoa(agent)
}

const (
	pollAgentEvery = 200 * time.Millisecond
	longestRestart = time.Minute
	stopGrace      = 5 * time.Second
)

// OwnRole returns this process's role, and the agent's pid.
func OwnRole() (Role, int) {
	role, pid, _ := strings.Cut(os.Getenv(roleSetting), ":")
	agent, _ := strconv.Atoi(pid) // with no role there is no pid
	return Role(role), agent
}

// Start starts this program again in a role.
func Start(ctx context.Context, role Role, agent int) (*exec.Cmd, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	cmd := exec.CommandContext(ctx, self, os.Args[1:]...)
	cmd.Args[0] = role.processName()
	cmd.Env = append(os.Environ(), role.setting(agent))
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = os.Stdout, os.Stderr, stopGrace
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	return cmd, cmd.Start()
}

// WhileAlive returns a context that ends when the agent does. A helper that was killed must not
// take the other with it, so each looks for itself.
func WhileAlive(role Role, agent int) context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	go func() {
		defer cancel()
		process, err := os.FindProcess(agent)
		for err == nil && process.Signal(syscall.Signal(0)) == nil && (role != RoleSupervisor || os.Getppid() == agent) {
			time.Sleep(pollAgentEvery)
		}
	}()
	return ctx
}

// Supervise keeps a watcher running until the context ends.
func Supervise(ctx context.Context, agent int, log hclog.Logger) {
	ctx, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
	defer stop()
	// The watcher gets a hangup of its own. Ours means that one which could not start may now.
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	for pause := time.Second; ; pause = min(2*pause, longestRestart) {
		started := time.Now()
		watcher, err := Start(ctx, RoleWatcher, agent)
		if err == nil {
			err = watcher.Wait()
		}
		if time.Since(started) > longestRestart {
			pause = time.Second
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(2 * pollAgentEvery): // it may have ended with the agent
		}
		log.Error("the watcher ended; the agent is not affected", "outcome", err, "restart_in", pause)
		select {
		case <-ctx.Done():
			return
		case <-hangups:
		case <-time.After(pause):
		}
	}
}
