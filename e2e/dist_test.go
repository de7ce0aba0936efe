//go:build packages

package e2e

import (
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// output runs a shell line, in which $1 and so on are the arguments.
func output(t *testing.T, line string, args ...string) string {
	said, err := exec.Command("bash", append([]string{"-euc", line, "line"}, args...)...).CombinedOutput()
	require.NoError(t, err, "%s\n%s", line, said)
	return string(said)
}

func released(t *testing.T, pattern string) string {
	found, _ := filepath.Glob("../dist/" + pattern) // the pattern is valid
	require.Len(t, found, 1, `run "make dist"`)
	return found[0]
}

func TestPackagesRunTheDemoOutsideTheCheckout(t *testing.T) {
	root := t.TempDir()
	// The scripts see a /run of their own, and so leave this machine's systemd alone.
	const dpkg = `unshare --mount sh -c 'mount -t tmpfs tmpfs /run && exec "$@"' dpkg dpkg --root "$1" --log /dev/null --force-script-chrootless `
	output(t, `mkdir -p "$1/var/lib/dpkg"; `+dpkg+`-i "$2"`, root, released(t, "*_"+runtime.GOARCH+".deb"))
	require.Equal(t, "640\n", output(t, `stat -c %a "$1/etc/nomad-csi/config.hcl"`, root))
	output(t, `"$1/usr/bin/nomad-csi" csi config validate "$1/etc/nomad-csi/config.hcl"`, root)
	require.Contains(t, output(t, `. "$1/usr/share/bash-completion/completions/nomad-csi"; complete -p nomad-csi`, root), "-C")

	deb, err := filepath.Abs(released(t, "*_"+runtime.GOARCH+".deb"))
	require.NoError(t, err)
	t.Setenv("NOMAD_CSI_PACKAGE", deb)
	require.Contains(t, output(t, "make -C .. demo"), "PASSED")
	output(t, dpkg+"-P nomad-csi", root)
	require.NoFileExists(t, root+"/usr/bin/nomad-csi")
}

func TestPackagesForARMRunAndTheRPMsMatch(t *testing.T) {
	for _, arch := range []struct{ deb, rpm, emulator string }{{"arm64", "aarch64", "qemu-aarch64"}, {"armhf", "armv7hl", "qemu-arm"}, {"amd64", "x86_64", "qemu-x86_64"}} {
		root, rpm := t.TempDir(), released(t, "*."+arch.rpm+".rpm")
		output(t, `dpkg -x "$1" "$2"`, released(t, "*_"+arch.deb+".deb"), root)
		require.Contains(t, output(t, `"$1" "$2/usr/bin/nomad-csi" volume validate -offline "$3"`, arch.emulator, root, volumeCases+"utf16.hcl"), "is valid")

		files := output(t, `rpm -qp --dump "$1"`, rpm)
		require.Contains(t, files, output(t, `sha256sum "$1/usr/bin/nomad-csi" | head -c 64`, root))
		require.Regexp(t, `/etc/nomad-csi/config.hcl .* 0100640 `, files)
		for _, path := range strings.Fields(output(t, `cd "$1"; find . -type f -not -path '*/zsh/*' | cut -c 2-`, root)) {
			require.Contains(t, files, path+" ")
		}
	}
}
