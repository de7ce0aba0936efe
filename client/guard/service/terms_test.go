//go:build linux

package service

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/stretchr/testify/require"

	"github.com/nomad-csi/nomad-csi/client/guard"
	"github.com/nomad-csi/nomad-csi/client/guard/lease"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

const s = time.Second

func TestWhereTheWindowComesFrom(t *testing.T) {
	for name, c := range map[string]struct {
		settings         Settings
		servers          structs.Windows
		remembered, want time.Duration
	}{
		"nothing is known":             {want: 20 * s},
		"every server was read":        {servers: structs.Windows{Shortest: 40 * s}, remembered: 30 * s, want: 40 * s},
		"one server was not":           {servers: structs.Windows{Shortest: 40 * s, Unread: "denied"}, want: 20 * s},
		"a boot":                       {remembered: 16 * s, want: 16 * s},
		"the agent is a server":        {settings: Settings{AgentWindow: 17 * s}, remembered: 30 * s, want: 17 * s},
		"the setting":                  {settings: Settings{Window: 30 * s}, servers: structs.Windows{Shortest: 40 * s}, want: 30 * s},
		"the setting is plainly wrong": {settings: Settings{Window: 30 * s}, servers: structs.Windows{Shortest: 18 * s, Unread: "denied"}, want: 18 * s},
	} {
		require.Equal(t, c.want, termsFor(c.settings, c.servers, c.remembered).Window, name)
	}
}

func TestARestartKeepsThePromiseOfTheMark(t *testing.T) {
	up := guard.Saved{Device: "/dev/example", State: lease.State{Armed: true, Withdrawn: 5},
		Terms: lease.Terms{Guard: structs.Guard{Mode: structs.GuardWatchdog, Window: 20 * s}, ShortestTimeout: 2 * s}}
	for wanted, kept := range map[time.Duration]time.Duration{60 * s: 20 * s, 16 * s: 16 * s, 6 * s: 20 * s} {
		saved := carryOn(up, termsFor(Settings{Watchdog: NoWatchdog, Window: wanted}, structs.Windows{}, 0), false, hclog.NewNullLogger())
		require.Equal(t, structs.Guard{Mode: structs.GuardWatchdog, Window: kept}, saved.Terms.Guard)
		require.Equal(t, up.Device, saved.Device)
		require.Zero(t, saved.State.Withdrawn)
	}
}

// The next release must read this, or an upgrade would reset the machine.
func TestStateOfARunningGuardOpens(t *testing.T) {
	dir := t.TempDir()
	f := &files{mark: filepath.Join(dir, "guard.hcl"), boot: "b1", memoFile: &memoFile{}}
	require.NoError(t, os.WriteFile(f.statePath(), []byte(`{"Boot": "b1", "Device": "/dev/example", "Servers": ["10.0.0.1:4647"],
		"Terms": {"Mode": "watchdog", "Window": 20000000000, "ShortestTimeout": 2000000000},
		"State": {"Armed": true, "Renewed": 7, "AgentSeen": 8, "Holdings": [{"Path": "/p", "Alloc": "a", "Volume": "v", "Kind": "block"}],
			"Pause": {"Since": 9, "Frozen": 10, "Flushed": ["/p"], "Occupied": ["a"]}}}`), 0o600))
	saved, err := f.load()
	require.NoError(t, err)
	require.Equal(t, guard.Saved{
		Device: "/dev/example", Servers: []string{"10.0.0.1:4647"},
		Terms: lease.Terms{Guard: structs.Guard{Mode: structs.GuardWatchdog, Window: 20 * s}, ShortestTimeout: 2 * s},
		State: lease.State{Armed: true, Renewed: 7, AgentSeen: 8, Holdings: []lease.Holding{{Path: "/p", Alloc: "a", Volume: "v", Kind: lease.Block}},
			Pause: &lease.Pause{Since: 9, Frozen: 10, Flushed: []string{"/p"}, Occupied: []string{"a"}}},
	}, saved)

	f.boot = "b2"
	saved, err = f.load()
	require.NoError(t, err)
	require.Zero(t, saved, "a lease ends with its boot")
}
