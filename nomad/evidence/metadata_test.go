//go:build unix

package evidence

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestDoubtsAboutARealAgentsOptions(t *testing.T) {
	for doubt, options := range map[string]map[string]string{
		"":                        {"ip": "pve", "password": "hunter2", "pve-node-auto": "1", "ssl": "0"},
		"without pve_node_auto":   {"ip": "pve", "password": "hunter2"},
		`nearest is "vmtype"`:     {"ip": "pve", "password": "hunter2", "pve_node": "one", "vm_type": "hunter2"},
		`switch "ssl_insecure"`:   {"ip": "pve", "password": "hunter2", "pve_node": "one", "ssl_insecure": "false"},
		"have to enter fence add": {"password": "hunter2", "pve_node": "one"},
	} {
		doubts := (&Agent{Command: "/usr/sbin/fence_pve", Options: options}).Doubts(t.Context(), "101")
		if doubt == "" {
			require.Empty(t, doubts)
			continue
		}
		require.Len(t, doubts, 1, "these tests need the fence-agents package")
		require.Contains(t, doubts[0], doubt)
		require.NotContains(t, doubts[0], "hunter2")
	}
}

func TestPowerOffOutlastsTheAgentsOwnWait(t *testing.T) {
	agent, _ := script(t, `echo '<resource-agent><parameters><parameter name="power_timeout"><content default="150"/></parameter></parameters></resource-agent>'`)
	require.Equal(t, time.Minute, agent.offTimeout(t.Context()), "the operator's timeout counts")
	agent.Timeout, agent.Options["delay"] = 0, "5"
	require.Equal(t, DefaultTimeout+155*time.Second, agent.offTimeout(t.Context()))
}

func TestDigestFollowsTheDeviceAndHoldsNoSecret(t *testing.T) {
	digest := func(ip, password string) string {
		return (&Agent{Command: "fence", Options: map[string]string{"ip": ip, "password": password, "api_token": password}}).Digest()
	}
	require.Equal(t, digest("a", "old"), digest("a", "new"))
	require.NotEqual(t, digest("a", "old"), digest("b", "old"))
}
