package command

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/nomad-csi/nomad-csi/command/agent/config"
)

func TestThePackagedConfigIsReadWhenNoneIsNamed(t *testing.T) {
	t.Setenv(config.Setting, "")
	t.Setenv("NOMAD_ADDR", "")
	defer func(path string) { config.Packaged = path }(config.Packaged)
	config.Packaged = filepath.Join(t.TempDir(), "config.hcl")
	ui, output := capture(t)
	m := &meta{ui: ui}
	tokenFile := func() string {
		file, err := m.loadConfig()
		require.NoError(t, err)
		return file.Nomad.TokenFile
	}
	require.Empty(t, tokenFile())
	require.Empty(t, output())

	require.NoError(t, os.WriteFile(config.Packaged, []byte(`nomad { token_file = "/token" }`), 0o600))
	require.Equal(t, "/token", tokenFile())
	require.Contains(t, output(), config.Packaged)
	t.Setenv("NOMAD_ADDR", "https://elsewhere.example.com:4646")
	require.Empty(t, tokenFile(), "this cluster's token would go to another")

	require.NoError(t, os.WriteFile(config.Packaged, []byte("bad {"), 0o600))
	for _, name := range []string{"csi watch", "csi guard", "csi doctor"} {
		ui, output := capture(t)
		require.Equal(t, 1, commands(meta{ui: ui})[name].Run([]string{"-dry-run"}), name)
		require.Contains(t, output(), config.Packaged+":1:", name)
	}
}
