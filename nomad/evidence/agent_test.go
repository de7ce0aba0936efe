//go:build unix

package evidence

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// script is an agent that logs its arguments and input, then runs the body with $action set.
func script(t *testing.T, body string) (agent *Agent, log func() string) {
	path := filepath.Join(t.TempDir(), "fence")
	source := "#!/bin/sh\ninput=$(cat)\necho \"$# $NOMAD_TOKEN\" $input >>$0.log\naction=${input##*action=}\n" + body + "\n"
	require.NoError(t, os.WriteFile(path, []byte(source), 0o700))
	return &Agent{Command: path, Options: map[string]string{"password": "hunter2"}, Timeout: time.Minute}, func() string {
		text, _ := os.ReadFile(path + ".log") // there is none if it never ran
		return string(text)
	}
}

func always() bool { return true }

func TestOnlyExitTwoWithTheWordsMeansOff(t *testing.T) {
	for body, want := range map[string]struct{ off, fails bool }{
		"echo Status: OFF; exit 2":    {off: true},
		"echo Status: ON":             {},
		"echo Status: OFF":            {},
		"echo Status: OFF; exit 1":    {fails: true},
		"echo bad option; exit 2":     {fails: true},
		"echo Status: OFFLINE;exit 2": {fails: true},
	} {
		agent, _ := script(t, body)
		off, err := agent.IsOff(t.Context(), "101")
		require.Equal(t, want.off, off, body)
		require.Equal(t, want.fails, err != nil, body)
	}
}

func TestPowerOffIsConfirmedAndGetsItsOptionsOnStdinOnly(t *testing.T) {
	t.Setenv("NOMAD_TOKEN", "not for the agent")
	agent, log := script(t, `[ "$action" = off ] || { echo Status: OFF; exit 2; }`)
	require.NoError(t, agent.PowerOff(t.Context(), "101", always))
	require.Equal(t, "0  password=hunter2 plug=101 action=off\n0  password=hunter2 plug=101 action=status\n", log())
}

func TestPowerOffIsRetriedOnlyWhileItIsWanted(t *testing.T) {
	agent, log := script(t, "echo Status: ON")
	agent.Retries = 5
	asked := 0
	err := agent.PowerOff(t.Context(), "101", func() bool { asked++; return asked == 1 })
	require.ErrorContains(t, err, "says that the machine is on")
	require.Equal(t, 2, strings.Count(log(), "action=off"))
}

func TestHangingAgentIsEnded(t *testing.T) {
	agent, _ := script(t, "sleep 600")
	agent.Timeout = 50 * time.Millisecond
	_, err := agent.IsOff(t.Context(), "101")
	require.ErrorContains(t, err, "gave no answer")
}

func TestNodeNameCannotAddOptionsOrMachines(t *testing.T) {
	agent, log := script(t, "")
	for _, plug := range []string{"worker\naction=reboot", "a,b", "worker\r", " worker", ""} {
		require.ErrorContains(t, agent.PowerOff(t.Context(), plug, always), "as one machine")
	}
	require.Empty(t, log())
}

func TestInvariant11OptionsStayOutOfErrors(t *testing.T) {
	agent, _ := script(t, "echo cannot log in: $input; exit 1")
	_, err := agent.IsOff(t.Context(), "101")
	require.ErrorContains(t, err, "cannot log in: password=<option>")
}

func TestAgentThatIgnoresThePlugIsNeverUsedForSeveralMachines(t *testing.T) {
	agent, log := script(t, `[ "$action" = metadata ] || { echo Status: OFF; exit 2; }
echo 'a warning <resource-agent><parameters><parameter name="plug"/><parameter name="port_as_ip"/></parameters></resource-agent>'`)
	agent.Shared = true
	_, err := agent.IsOff(t.Context(), "worker-2")
	require.ErrorIs(t, err, ErrIgnoresPlug)
	require.ErrorIs(t, agent.PowerOff(t.Context(), "worker-2", always), ErrIgnoresPlug)
	require.NotContains(t, log(), "plug=")

	agent.Options["port_as_ip"] = "1"
	off, err := agent.IsOff(t.Context(), "10.0.0.2")
	require.NoError(t, err)
	require.True(t, off)
}
