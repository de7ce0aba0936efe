package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

func put(t *testing.T, path, content string) {
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
	require.NoError(t, os.WriteFile(path, []byte(content), map[bool]os.FileMode{true: 0o755, false: 0o644}[filepath.Base(filepath.Dir(path)) == "bin"]))
}

func TestSystemdTakesTheUnits(t *testing.T) {
	root := t.TempDir()
	units := root + "/usr/lib/systemd/system/"
	for _, program := range []string{"/usr/bin/nomad", "/usr/bin/nomad-csi", "/bin/sh"} {
		put(t, root+program, "")
	}
	put(t, units+"sysinit.target", "[Unit]\n")
	put(t, units+"nomad.service", "[Service]\nExecStart=/usr/bin/nomad agent\n")
	for name, dir := range map[string]string{"nomad-csi-guard.service": "", "nomad-csi-guard.conf": "nomad.service.d/", "nomad-csi.conf": "nomad.service.d/"} {
		unit, err := os.ReadFile("../deploy/" + name)
		require.NoError(t, err)
		put(t, units+dir+name, string(unit))
	}
	verify := func() string {
		// An unknown key is only a warning.
		output, err := exec.Command("systemd-analyze", "verify", "--root", root, "nomad-csi-guard.service", "nomad.service").CombinedOutput()
		require.NoError(t, err, string(output))
		return string(output)
	}
	require.Empty(t, verify())
	put(t, units+"nomad.service.d/mistake.conf", "[Service]\nExecStrat=\n")
	require.Contains(t, verify(), "ExecStrat", "the drop-ins are not read")
}

func TestPackageArmsNothingAndLeavesNoLink(t *testing.T) {
	isolated(t, func() {
		root := t.TempDir()
		put(t, "/run/systemd/system/running", "")
		put(t, root+"/bin/systemctl", "#!/bin/sh\necho \"$@\"\n")
		t.Setenv("PATH", root+"/bin:"+os.Getenv("PATH"))
		t.Setenv("DPKG_ROOT", root)
		link := root + "/etc/nomad.d/nomad-csi-guard.hcl"
		config := root + "/etc/nomad-csi/config.hcl"
		calls := func(script, action string) string {
			output, err := exec.Command("../deploy/scripts/"+script, action).CombinedOutput()
			require.NoError(t, err, string(output))
			return string(output)
		}
		for _, words := range []struct{ install, upgrade, remove string }{{"configure", "upgrade", "remove"}, {"2", "1", "0"}} {
			put(t, link, "")
			put(t, config, "")
			require.Empty(t, calls("prerm", words.upgrade)+calls("postrm", words.upgrade))
			require.Equal(t, "daemon-reload\ntry-restart nomad-csi-guard.service\n", calls("postinst", words.install))
			require.FileExists(t, link)
			info, err := os.Stat(config)
			require.NoError(t, err)
			require.EqualValues(t, 0o640, info.Mode(), "an upgrade closes the config of an earlier release")
			require.Equal(t, "disable --now nomad-csi-guard.service\ndaemon-reload\n", calls("prerm", words.remove)+calls("postrm", words.remove))
			require.NoFileExists(t, link)

			dropIn := root + "/etc/systemd/system/nomad.service.d/nomad-csi.conf"
			put(t, root+"/lib/systemd/system/nomad.service", "[Service]\nExecStart=/opt/nomad agent\n")
			put(t, dropIn, "ExecStart=\nExecStart=/usr/bin/nomad-csi agent -csi-config /c.hcl -config /x\nExecReload=/usr/bin/nomad-csi csi config reload $MAINPID\n")
			require.Contains(t, calls("postrm", words.remove), "now starts plain Nomad")
			require.Equal(t, "ExecStart=\nExecStart=/opt/nomad agent -config /x\n", textOf(t, dropIn))
		}
	})
}

func TestWithoutRootMakeSaysAtOnceWhatToDo(t *testing.T) {
	script, err := os.Open("../scripts/setup.sh")
	require.NoError(t, err)
	defer script.Close()
	setUp := exec.Command("setpriv", "--reuid=65534", "bash", "-s", "demo")
	setUp.Stdin, setUp.Dir = script, "/"
	output, err := setUp.CombinedOutput()
	require.Error(t, err)
	require.Contains(t, string(output), `sudo -E env "PATH=$PATH" make demo`)
}
