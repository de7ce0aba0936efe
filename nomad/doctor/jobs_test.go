package doctor

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/nomad-csi/nomad-csi/api"
	"github.com/nomad-csi/nomad-csi/nomad/mirror"
	"github.com/nomad-csi/nomad-csi/nomad/state"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

var db = structs.Key{Namespace: "default", ID: "db"}

// unreplaced is a region whose only allocation is an unknown one. Its node is nil if purged.
type unreplaced struct {
	mirror.Source
	node *structs.Node
}

func (unreplaced) Allocs(context.Context, int, ...structs.AllocStatus) ([]structs.AllocStub, error) {
	return []structs.AllocStub{{ID: "a1", Job: db}}, nil
}

func (unreplaced) Alloc(_ context.Context, _, id string) (*structs.Alloc, error) {
	return &structs.Alloc{ID: id, Job: db, NodeID: "n1", Status: structs.AllocUnknown,
		Group: structs.Group{Volumes: []structs.VolumeRequest{{Source: db.ID}}}}, nil
}

func (u unreplaced) Node(context.Context, structs.NodeID) (*structs.Node, error) { return u.node, nil }

func onlyFinding(t *testing.T, store *state.Store, kind api.Kind) api.Finding {
	t.Helper()
	store.Update(now, func(txn *state.Txn) { txn.PutPlugin(&structs.Plugin{ID: "nfs"}) })
	findings := Examine(sceneOf(store, Everyone{}), Probes{}).Findings
	require.Len(t, findings, 1)
	require.Equal(t, kind, findings[0].Kind)
	return findings[0]
}

func TestCureForAnUnreplacedAllocationDependsOnItsNode(t *testing.T) {
	for cure, node := range map[string]*structs.Node{
		"node out-of-service n1":                   {ID: "n1", Status: structs.NodeDisconnected},
		"alloc stop -detach -namespace default a1": nil,
	} {
		m := mirror.NewAt(unreplaced{node: node}, now)
		m.Store().Update(now, func(txn *state.Txn) { txn.PutVolume(&structs.Volume{Key: db, Disk: structs.Disk{Plugin: "nfs"}}) })
		require.NoError(t, m.Refresh(t.Context(), mirror.Pending))
		require.Contains(t, onlyFinding(t, m.Store(), api.KindUnreplacedAlloc).Command, cure)
	}
}
