// Package debian unpacks Debian's packages into the cache, for programs that must not be installed:
// their services would start, or they are for a guest.
package debian

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

// Dir is where a set of packages is, once Unpack has run.
func Dir(name string) string {
	cache, _ := os.UserCacheDir() // with none, the path is relative
	return filepath.Join(cache, "nomad-csi", "debian", name)
}

// Unpack fills Dir, unless an earlier run has.
func Unpack(name string, packages ...string) error {
	if _, err := os.Stat(Dir(name)); err == nil {
		return nil
	}
	if err := os.MkdirAll(filepath.Dir(Dir(name)), 0o755); err != nil {
		return err
	}
	work, err := os.MkdirTemp(filepath.Dir(Dir(name)), "download-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(work)
	const script = `apt-get download -qq "$@" && for file in *.deb; do dpkg -x "$file" root || exit; done`
	cmd := exec.Command("sh", append([]string{"-c", script, "unpack"}, packages...)...)
	cmd.Dir = work
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf(`getting Debian's packages %q (this needs Debian, and perhaps "apt-get update"): %w`+"\n%s", packages, err, out)
	}
	return os.Rename(filepath.Join(work, "root"), Dir(name))
}
