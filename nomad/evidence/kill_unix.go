//go:build unix

package evidence

import (
	"os/exec"
	"syscall"
)

// killWithChildren makes a timeout end the tools that the agent started too, so that no power-off
// arrives after we gave up on it.
func killWithChildren(cmd *exec.Cmd) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
}
