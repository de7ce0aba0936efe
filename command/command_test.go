package command

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/nomad-csi/nomad-csi/api"
	"github.com/nomad-csi/nomad-csi/helper/text"
)

// capture returns a console that writes both streams to a file, and a way to read that.
func capture(t *testing.T) (*console, func() string) {
	f, err := os.Create(filepath.Join(t.TempDir(), "output"))
	require.NoError(t, err)
	t.Cleanup(func() { f.Close() })
	return &console{in: f, out: f, err: f}, func() string {
		output, err := os.ReadFile(f.Name())
		require.NoError(t, err)
		return string(output)
	}
}

func TestStockLineKeepsWhatItDoesNotKnow(t *testing.T) {
	m := &meta{ui: &console{}}
	flags := m.flagSet()
	mode := flags.String(attachmentFlag, "", "")
	line := readStockLine(flags, strings.Fields("-namespace team -brand-new -secret a=b --attachment-mode=block-device -config c -t {{.ID}} -- -db"), attachmentFlag)
	require.Equal(t, "team", m.namespace)
	require.Equal(t, "block-device", *mode)
	require.True(t, line.machineReadable())
	require.Equal(t, strings.Fields("volume status -namespace team -brand-new -secret a=b -t {{.ID}} -- -db"), line.with("volume status", line.args...))
}

func TestNamesCannotDriveTheTerminal(t *testing.T) {
	const name = "db\x1b[2J\nCRITICAL forged"
	ui, output := capture(t)
	hold := api.Hold{VolumeID: name, NodeName: name, JobID: name, AllocID: "a", Why: name, Command: name}
	(&volumeStatus{meta{ui: ui}}).print(&api.VolumeClaims{Claims: []api.Hold{hold}, Blockers: []api.Hold{hold}})
	ui.reportRelease(&api.Release{Status: api.StatusHeld, Left: []api.Hold{hold}})
	(&csiDoctor{meta: meta{ui: ui}}).print(&api.Report{Fixed: []string{name}, Findings: []api.Finding{{What: name, Why: name, Command: name}}})
	require.Contains(t, output(), `db\x1b[2J\nCRITICAL`)
	require.NotContains(t, output(), "\x1b")
	require.NotContains(t, output(), "\nCRITICAL")
}

func TestOnlyTimersOnReadyNodesAreWaitedFor(t *testing.T) {
	ready, down := api.Hold{SecondsLeft: 7, NodeStatus: "ready"}, api.Hold{SecondsLeft: 7, NodeStatus: "down"}
	held := func(left ...api.Hold) *api.Release { return &api.Release{Status: api.StatusHeld, Left: left} }
	require.Equal(t, 7, countdown(held(ready)))
	require.Zero(t, countdown(held(ready, down)))
	require.Zero(t, countdown(held(api.Hold{NodeStatus: "ready"})))
}

func TestValidateExitCodes(t *testing.T) {
	const cases = "../nomad/volumespec/testdata/"
	huge := filepath.Join(t.TempDir(), "huge.hcl")
	require.NoError(t, os.WriteFile(huge, make([]byte, text.MaxSize+1), 0o600))
	for path, want := range map[string]struct {
		code int
		says string
	}{
		cases + "clean.hcl":       {0, "is valid"},
		cases + "unknown-key.hcl": {0, "unknown-key.hcl:6: warning: "},
		cases + "mode-typo.hcl":   {1, "mode-typo.hcl:9: error: "},
		cases + "absent.hcl":      {1, "give the path of a volume file"},
		huge:                      {1, "limit of 1 MiB"},
	} {
		ui, output := capture(t)
		require.Equal(t, want.code, (&volumeValidate{meta: meta{ui: ui}}).Run([]string{"-offline", path}), path)
		require.Contains(t, output(), want.says)
	}
}
