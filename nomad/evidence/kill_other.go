//go:build !unix

package evidence

import "os/exec"

// killWithChildren has no process groups to work with here, so a timeout ends only the agent.
func killWithChildren(*exec.Cmd) {}
