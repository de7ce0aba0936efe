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
	ready := structs.Node{Status: structs.NodeReady, Guard: armed, Duty: structs.DutyGuards}
	for says, c := range map[string]struct {
		change   func(first, second *structs.Node)
		unread   string
		severity api.Severity
	}{
		"has no guard":              {func(_, n *structs.Node) { n.Guard = structs.Guard{} }, "", api.Advice},
		"is unarmed":                {func(_, n *structs.Node) { n.Guard.Mode = structs.GuardUnarmed }, "", api.Advice},
		"assumes too long a window": {func(_, n *structs.Node) { n.Guard.Window = time.Minute }, "", api.Critical},
		"has paused its writers":    {func(_, n *structs.Node) { n.Status = structs.NodeDown }, "", api.Advice},
		"though the node is ready":  {func(n, _ *structs.Node) { n.Duty = structs.DutyPaused }, "", api.Critical},
		"no guard is on duty":       {func(n, other *structs.Node) { n.Duty, other.Duty = structs.DutyIdle, structs.DutyIdle }, "", api.Warning},
		"does not count.":           {func(_, n *structs.Node) { n.Guard, n.MarkInMeta = structs.Guard{}, true }, "", api.Warning},
		"cannot be checked":         {func(_, _ *structs.Node) {}, "denied", api.Advice},
	} {
		store := state.New()
		store.Update(now, func(txn *state.Txn) {
			ready.Hosts = map[string]structs.HostID{"nfs": "host"}
			first, second := ready, ready
			first.ID, second.ID = "n1", "n2"
			c.change(&first, &second)
			txn.SetWindows(structs.Windows{Shortest: window, Unread: c.unread})
			txn.PutNode(&first)
			txn.PutNode(&second)
			txn.PutVolume(volumeOf(db, "n1", structs.AllocRunning))
		})
		finding := onlyFinding(t, store, api.KindGuard)
		require.Contains(t, finding.What, says)
		require.Equal(t, c.severity, finding.Severity)
	}
}

func onlyFinding(t *testing.T, store *state.Store, kind api.Kind) api.Finding {
	t.Helper()
	store.Update(now, func(txn *state.Txn) { txn.PutPlugin(&structs.Plugin{ID: "nfs"}) })
	findings := Examine(sceneOf(store, Everyone{}), Probes{}).Findings
	require.Len(t, findings, 1)
	require.Equal(t, kind, findings[0].Kind)
	return findings[0]
}
