package config

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/nomad-csi/nomad-csi/nomad/notify"
)

func TestNotifyBlocks(t *testing.T) {
	load := func(body string) (*Config, error) {
		return Load(write(t, t.TempDir(), "config.hcl", "notify \"ops\" {\n"+body+"\n}"))
	}
	const url = "url = \" https://example.com/hunter2\"\n"
	got, err := load(url + `format = "Slack"`)
	require.NoError(t, err)
	require.Equal(t, []notify.Endpoint{{Name: "ops", URL: "https://example.com/hunter2", Format: notify.Slack, MinSeverity: notify.Info}}, got.Notify)
	for body, says := range map[string]string{
		`url = "example.com/hunter2"`:           "starts with https://",
		url + `format = "teams"`:                `"json", "slack" or "ntfy"`,
		url + `min_severity = "bad"`:            `"info", "warning" or "critical"`,
		url + `headers = { A = "hunter2\nB:" }`: "no line break",
		url + "}\nnotify \"ops\" {\n" + url:     "already",
	} {
		_, err := load(body)
		require.ErrorContains(t, err, says)
		require.NotContains(t, err.Error(), "hunter2")
	}
}
