package doctor

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/nomad-csi/nomad-csi/api"
	"github.com/nomad-csi/nomad-csi/nomad/state"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

func TestAdviceForAnUnfencedWriterIsTheGuard(t *testing.T) {
	store := state.New()
	store.Update(now, func(txn *state.Txn) {
		txn.PutNode(&structs.Node{ID: "n1", Status: structs.NodeReady})
		txn.PutVolume(volumeOf(db, "n1", structs.AllocRunning))
	})
	require.Contains(t, onlyFinding(t, store, api.KindUnfencedWriter).Cure, "Run the guard")
}

func TestFindingsOnGuards(t *testing.T) {
	const window = 20 * time.Second
	armed := structs.Guard{Mode: structs.GuardWatchdog, Window: window}
	for says, c := range map[string]struct {
		second   structs.Guard
		status   structs.NodeStatus
		unread   string
		severity api.Severity
	}{
		"has no guard":              {structs.Guard{}, structs.NodeReady, "", api.Advice},
		"is unarmed":                {structs.Guard{Mode: structs.GuardUnarmed, Window: window}, structs.NodeReady, "", api.Advice},
		"assumes too long a window": {structs.Guard{Mode: structs.GuardWatchdog, Window: time.Minute}, structs.NodeReady, "", api.Critical},
		"has paused its writers":    {armed, structs.NodeDown, "", api.Advice},
		"cannot be checked":         {armed, structs.NodeReady, "denied", api.Advice},
	} {
		store := state.New()
		store.Update(now, func(txn *state.Txn) {
			hosts := map[string]structs.HostID{"nfs": "host"}
			txn.SetWindows(structs.Windows{Shortest: window, Unread: c.unread})
			txn.PutNode(&structs.Node{ID: "n1", Status: structs.NodeReady, Guard: armed, Hosts: hosts})
			txn.PutNode(&structs.Node{ID: "n2", Status: c.status, Guard: c.second, Hosts: hosts})
			txn.PutVolume(volumeOf(db, "n1", structs.AllocRunning))
		})
		finding := onlyFinding(t, store, api.KindGuard)
		require.Contains(t, finding.What, says)
		require.Equal(t, c.severity, finding.Severity)
	}
}
