// Package service runs the guard as a process: it checks the machine, takes over from an earlier
// guard, and answers signals.
package service

import (
	"time"

	"github.com/nomad-csi/nomad-csi/nomad/rpc"
)

// NoWatchdog is the setting for a guard that cannot reset its machine.
const NoWatchdog = "none"

// DefaultLockLimit outlasts the reboot of an only server, which a node cannot tell from being cut off.
const DefaultLockLimit = 3 * time.Minute

// Settings are all that a guard is told.
type Settings struct {
	// StateDir is the Nomad client's, with its ID and its plugins' directories.
	StateDir string
	// AllocDir is for the observer beside the guard.
	AllocDir string
	Watchdog string
	// Mark is the config file for the agent. The guard's own files are beside it.
	Mark string
	// Window is the operator's word, and AgentWindow what the local agent's config has, if that is a server.
	Window, AgentWindow time.Duration
	// PauseLimit and LockLimit are zero for none.
	PauseLimit, LockLimit time.Duration
	// AgentIsServer is by the agent's config.
	AgentIsServer bool
	Connection    rpc.Config
	// Reread gives the settings as the files have them now, for an agent with these arguments if they are known.
	Reread          func(agentArgs []string) (Settings, error)
	DryRun, LogJSON bool
}

// Asker is the operator at a test reset.
type Asker struct {
	Say     func(format string, args ...any)
	Confirm func(question string) error
}
