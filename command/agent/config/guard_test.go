package config

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/nomad-csi/nomad-csi/client/guard/service"
	"github.com/nomad-csi/nomad-csi/helper/text/resaved"
	"github.com/nomad-csi/nomad-csi/nomad/rpc"
)

func TestGuardFindsItsAgent(t *testing.T) {
	dir, agent := t.TempDir(), t.TempDir()
	write(t, agent, "nomad.hcl", "data_dir = \"/opt/nomad/data\"\nregion = \"eu\"\ntls {\nhttp = true\nrpc = true\nca_file = \"/ca\"\n}")
	require.NoError(t, os.Symlink(filepath.Join(dir, "no mark yet"), filepath.Join(agent, "nomad-csi-guard.hcl")))
	source := "guard {\n  agent_config = [\"" + agent + "\"]\n  watchdog = \"None\"\n  pause_limit = \"never\"\n}\n"
	for form, source := range resaved.Forms(source) {
		config, err := Load(write(t, dir, "config.hcl", source))
		require.NoError(t, err, form)
		settings, err := config.Guard.Settings()
		require.NoError(t, err, form)
		require.Equal(t, service.Settings{
			StateDir: "/opt/nomad/data/client", AllocDir: "/opt/nomad/data/alloc", Watchdog: service.NoWatchdog, Mark: DefaultMark,
			Connection: rpc.Config{Address: "https://127.0.0.1:4646", ServerName: "client.eu.nomad", AnyServerName: true, Region: "eu", RPCTLS: new(true), CAFile: "/ca"},
		}, settings, form)
	}

	write(t, agent, "server.hcl", "server {\nenabled = true\nheartbeat_grace = \"30s\"\n}\nclient { state_dir = \"/state\" }")
	settings, err := Guard{AgentConfig: []string{agent}}.Settings()
	require.NoError(t, err)
	require.Equal(t, 40*time.Second, settings.AgentWindow)
	require.Equal(t, "/state", settings.StateDir)

	_, err = Guard{AgentConfig: []string{t.TempDir()}}.Settings()
	require.ErrorContains(t, err, "set agent_config or data_dir")
}

func TestGuardBlockIsChecked(t *testing.T) {
	for setting, says := range map[string]string{
		`watchdog = "off"`: `or "none"`, `mark = "/run/guard"`: "ends in .hcl", `window = "20"`: `like "90s"`, `pause_limit = "0"`: `or "never"`,
	} {
		_, err := Load(write(t, t.TempDir(), "config.hcl", "guard {\n"+setting+"\n}"))
		require.ErrorContains(t, err, "config.hcl:2: ", setting)
		require.ErrorContains(t, err, says, setting)
	}
}
