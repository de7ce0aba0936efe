//go:build !linux

package sandbox

import "os/exec"

// Run needs Linux.
func Run(*exec.Cmd) error { return Check() }

// Prepare needs Linux.
func Prepare() error { return Check() }

// Machine needs Linux.
func Machine(argv ...string) []string { return argv }

// InNewNetwork needs Linux.
func InNewNetwork(func() error) error { return Check() }

// ThawKilled needs Linux.
func ThawKilled() {}
