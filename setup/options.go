// Package setup brings one machine from plain Nomad to protected, and back.
package setup

import "os"

// GuardChoice says whether a client gets the guard.
type GuardChoice string

// The choices. None takes a guard off.
const (
	GuardIfNeeded GuardChoice = "auto"
	GuardAlways   GuardChoice = "on"
	GuardNever    GuardChoice = "off"
)

// Options are the operator's.
type Options struct {
	// Unit is found if empty.
	Unit         string
	Token        string
	Guard        GuardChoice
	Proxmox      Proxmox
	Undo, DryRun bool
}

// Proxmox is the API that a fence is to use. With no address, there is none.
type Proxmox struct {
	Address, User, Password string
	Insecure                bool
	// Guests are by node name, for those that cannot be found.
	Guests map[string]string
}

// Step is one part of a plan.
type Step struct {
	What, Why, Price string
	Files            []File
}

// Console is the operator.
type Console interface {
	// Show prints what was found, and what is to be done.
	Show(found []string, steps []Step)
	Confirm() error
	Progress(format string, args ...any)
	// Secret is empty where there is nobody to ask.
	Secret(prompt string) string
}

// Outcome is that of a run that has not failed.
type Outcome struct {
	// Partial means that other machines have yet to be set up.
	Changed, Partial bool
	// Left is what the operator has yet to do.
	Left []string
	// Token is one with which the cluster can be read.
	Token string
}

// finishSetting marks the run in the background that waits for the other machines' guards.
const finishSetting = "NOMAD_CSI_SETUP_FINISHES"

// Finishes reports whether this process is that run. The operator has agreed to its step already.
func Finishes() bool { return os.Getenv(finishSetting) != "" }
