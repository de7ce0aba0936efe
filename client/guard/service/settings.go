// Package service runs the guard as a process: it checks the machine, takes over from an earlier
// guard, and answers signals.
package service

import (
	"time"

	"github.com/nomad-csi/nomad-csi/nomad/rpc"
)

// NoWatchdog is the setting for a guard that cannot reset its machine.
const NoWatchdog = "none"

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
	PauseLimit          time.Duration
	Connection          rpc.Config
	DryRun              bool
}
