// Package sandbox runs this program again inside network, mount and pid namespaces of its own.
// Nothing inside can reach the network, every cluster can use the same ports and paths, and when
// the program ends the kernel removes every process, mount and file that it made.
package sandbox

import (
	"errors"
	"os"
	"os/exec"
	"runtime"
)

// Dir is the scratch directory inside. It is short because Nomad puts sockets deep below it.
const Dir = "/run/lab"

const marker = "NOMAD_CSI_SANDBOX"

// Inside reports whether this process was started by Run.
func Inside() bool { return os.Getenv(marker) != "" }

// Check says what this machine lacks to run a sandbox.
func Check() error {
	if runtime.GOOS != "linux" || os.Geteuid() != 0 {
		return errors.New("the dev cluster needs Linux and root, for namespaces and mounts: " +
			`run it with sudo -E env "PATH=$PATH", or in a Linux VM. "make test-unit" needs neither`)
	}
	if _, err := exec.LookPath("unshare"); err != nil {
		return errors.New("the dev cluster needs the unshare program: install util-linux")
	}
	return nil
}
