package state

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

func at(second int) time.Time { return time.Unix(int64(second), 0) }

func volumeWith(key structs.Key, claims ...structs.Claim) *structs.Volume {
	return &structs.Volume{Key: key, Disk: structs.Disk{Plugin: "san"}, Claims: claims}
}

func TestPastClaims(t *testing.T) {
	running := &structs.Alloc{Status: structs.AllocRunning}
	store := New()
	store.Update(at(1), func(txn *Txn) {
		for _, status := range []structs.NodeStatus{structs.NodeReady, structs.NodeDown, structs.NodeDisconnected} {
			txn.PutNode(&structs.Node{ID: structs.NodeID(status), Status: status})
		}
		txn.NodeGone("gone", "")
		txn.PutVolume(volumeWith(structs.Key{ID: "db"},
			structs.Claim{AllocID: "healthy", NodeID: "ready", Alloc: running},
			structs.Claim{AllocID: "collected", NodeID: "ready"},
			structs.Claim{AllocID: "complete", NodeID: "ready", Alloc: &structs.Alloc{Status: structs.AllocComplete}},
			structs.Claim{AllocID: "on a down node", NodeID: "down", Alloc: running},
			structs.Claim{AllocID: "on a purged node", NodeID: "gone", Alloc: running},
			structs.Claim{AllocID: "unknown", NodeID: "disconnected", Alloc: &structs.Alloc{Status: structs.AllocUnknown}},
			structs.Claim{AllocID: "on a node not yet read", NodeID: "new", Alloc: running},
		))
	})
	var past []string
	for _, p := range store.View().PastClaims() {
		past = append(past, p.Claim.AllocID)
	}
	require.Equal(t, []string{"collected", "complete", "on a down node", "on a purged node"}, past)
}

func TestClaimKeepsWhatWasSeenOfIt(t *testing.T) {
	store, key := New(), structs.Key{ID: "db"}
	put := func(second int, phase structs.Phase, alloc *structs.Alloc) structs.Claim {
		store.Update(at(second), func(txn *Txn) {
			txn.PutVolume(volumeWith(key, structs.Claim{AllocID: "a", Phase: phase, Alloc: alloc}))
		})
		return store.View().Volume(key).Claims[0]
	}
	require.Zero(t, put(1, structs.PhaseTaken, &structs.Alloc{Status: structs.AllocRunning}).EndedAt)
	earlier := store.View()
	lost := &structs.Alloc{Status: structs.AllocLost}
	put(2, structs.PhaseListed, lost)
	put(3, structs.PhaseDetaching, nil)
	claim := put(4, structs.PhaseDetaching, nil)
	require.Equal(t, at(2), claim.EndedAt)
	require.Equal(t, at(3), claim.PhaseAt)
	require.Equal(t, lost, claim.LastSeen)
	require.False(t, earlier.Volume(key).Claims[0].Ended(), "a view never changes")
}

func TestPurgedNodeKeepsItsNameStorageIDAndOutage(t *testing.T) {
	store := New()
	store.Update(at(1), func(txn *Txn) {
		txn.PutNode(&structs.Node{ID: "n", Name: "worker", Status: structs.NodeDown, Outage: 7, Hosts: map[string]structs.HostID{"san": "h"}})
	})
	store.Update(at(2), func(txn *Txn) { txn.NodeGone("n", "") })
	view := store.View()
	node := view.Node("n")
	require.Equal(t, "worker", node.Name)
	require.Equal(t, structs.HostID("h"), view.Host(node, "san"))
	require.Equal(t, at(1), node.Seen.Since)
	require.Equal(t, structs.OutageID(7), node.Outage)
}

func TestTimersStartOverAfterAnOutageBetweenTwoReads(t *testing.T) {
	store := New()
	since := func(second int, status structs.NodeStatus, outage structs.OutageID, changed int) time.Time {
		store.Update(at(second), func(txn *Txn) {
			txn.PutNode(&structs.Node{ID: "n", Status: status, Outage: outage, StatusTime: at(changed)})
		})
		return store.View().Node("n").Seen.Since
	}
	require.Equal(t, at(10), since(10, structs.NodeReady, 0, 1))
	require.Equal(t, at(10), since(20, structs.NodeReady, 0, 1))
	require.Equal(t, at(30), since(30, structs.NodeReady, 0, 29), "it fell silent and returned")
	require.Equal(t, at(40), since(40, structs.NodeDisconnected, 7, 39))
	require.Equal(t, at(40), since(50, structs.NodeDown, 7, 49), "the same outage")
	require.Equal(t, at(60), since(60, structs.NodeDown, 8, 59), "it returned and fell silent")
}

func TestOddIDsStayApart(t *testing.T) {
	keys := []structs.Key{{Namespace: "a", ID: "b"}, {Namespace: "a-b", ID: "b"}, {Namespace: "a", ID: "b\x00"}, {Namespace: "a", ID: "b/c d"}, {Namespace: "a"}}
	store := New()
	store.Update(at(1), func(txn *Txn) {
		for _, key := range keys {
			txn.PutVolume(volumeWith(key))
		}
		txn.DeleteVolume(keys[0])
	})
	require.Nil(t, store.View().Volume(keys[0]))
	for _, key := range keys[1:] {
		require.Equal(t, key, store.View().Volume(key).Key)
	}
}
