package config

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestTheUsersConfigWinsOverSetups(t *testing.T) {
	dir, usual := t.TempDir(), Packaged
	t.Cleanup(func() { Packaged = usual })
	Packaged = filepath.Join(dir, "config.hcl")
	require.NoError(t, os.Mkdir(SetupDir(Packaged), 0o755))
	for name, text := range map[string]string{
		"config.hcl": `guard { watchdog = "softdog" }`, "other.hcl": "",
		"setup.d/guard.hcl": `guard { watchdog = "none" }`, "setup.d/agent.hcl": `guard { agent_config = ["/x"] }`,
		"setup.d/token.hcl": `nomad { token_file = "/t" }`, "setup.d/token": "no HCL",
	} {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	loaded, err := Load(Packaged)
	require.NoError(t, err)
	require.Equal(t, Guard{Watchdog: "softdog", AgentConfig: []string{"/x"}}, loaded.Guard)
	require.Equal(t, "/t", loaded.Nomad.TokenFile)

	other, err := Load(filepath.Join(dir, "other.hcl"))
	require.NoError(t, err)
	require.Empty(t, other.Nomad.TokenFile)

	require.NoError(t, os.WriteFile(filepath.Join(dir, "setup.d/token.hcl"), []byte("\nnomad { token = 1 }"), 0o600))
	_, err = Load(Packaged)
	require.ErrorContains(t, err, "setup.d/token.hcl:2")
}
