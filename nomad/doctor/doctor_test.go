package doctor

import (
	"encoding/json"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/nomad-csi/nomad-csi/api"
	"github.com/nomad-csi/nomad-csi/nomad/state"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
	"github.com/nomad-csi/nomad-csi/nomad/volumewatcher/decide"
)

var now = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

func volumeOf(key structs.Key, node structs.NodeID, status structs.AllocStatus) *structs.Volume {
	return &structs.Volume{Key: key, Disk: structs.Disk{Plugin: "nfs", ExternalID: key.ID}, Claims: []structs.Claim{{
		AllocID: "a-" + key.ID, NodeID: node, Mode: structs.ClaimWrite, AccessMode: structs.SingleNodeWriter, Phase: structs.PhaseTaken,
		Alloc: &structs.Alloc{Job: key, Status: status},
	}}}
}

func sceneOf(store *state.Store, viewer Viewer) Scene {
	view := store.View()
	return Scene{View: view, Plan: decide.Decide(view, decide.Config{}, now, nil), Now: now, Viewer: viewer}
}

// blockedRegion has a claim that may go, with a job waiting for it, held back by one in another namespace.
func blockedRegion() *state.Store {
	store := state.New()
	store.Update(now.Add(-time.Hour), func(txn *state.Txn) {
		txn.PutPlugin(&structs.Plugin{ID: "nfs"})
		txn.PutNode(&structs.Node{ID: "n1", Name: "worker 1", Status: structs.NodeDown, Outage: 1})
		txn.PutRecord(structs.Mark{NodeID: "n1", Name: "worker 1", Outage: 1}, 1)
		txn.PutVolume(volumeOf(structs.Key{Namespace: "team", ID: "-it's"}, "n1", structs.AllocLost))
		txn.SetBlocked([]*structs.BlockedJob{{Job: structs.Key{Namespace: "team", ID: "web"}, EvalID: "e", OnVolume: true,
			Groups: []structs.Group{{Volumes: []structs.VolumeRequest{{Source: "-it's", AccessMode: structs.SingleNodeWriter}}}}}})
	})
	store.Update(now, func(txn *state.Txn) {
		txn.PutNode(&structs.Node{ID: "n2", Name: "payroll-node", Status: structs.NodeDown, Outage: 2})
		txn.PutVolume(volumeOf(structs.Key{Namespace: "payroll", ID: "payroll-db"}, "n2", structs.AllocLost))
	})
	return store
}

// TestReportJSON pins the field names and kinds that scripts rely on.
func TestReportJSON(t *testing.T) {
	report := Examine(sceneOf(blockedRegion(), Everyone{}), Probes{})
	require.Len(t, report.Findings, 3)
	first, err := json.Marshal(report.Findings[0])
	require.NoError(t, err)
	require.JSONEq(t, `{
		"Kind": "held-claim", "Severity": "critical", "Reason": "blocked",
		"Namespace": "team", "VolumeID": "-it's", "JobID": "-it's", "PluginID": "nfs", "NodeID": "n1", "State": "down", "Waiting": ["web"],
		"What": "Job \"web\" in namespace \"team\" is down: its volume is locked by unreachable worker 1.",
		"Why": "Any write would also make Nomad release another claim that must stay. Blocked by the claim on volume \"payroll-db\" in namespace \"payroll\" of allocation a-payrol (lost) on node \"payroll-node\" (down): nothing shows that the writer has stopped, and no timer runs.",
		"Cure": "The claim on volume \"payroll-db\" in namespace \"payroll\" of allocation a-payrol (lost) on node \"payroll-node\" (down) must go first: nothing shows that the writer has stopped, and no timer runs. If that machine is off, say so. A guard or a fence on it avoids this wait.",
		"Command": "nomad-csi node out-of-service payroll-node"
	}`, string(first))
}

type teamOnly struct{ Everyone }

func (teamOnly) Volumes(namespace string) bool { return namespace == "team" }
func (teamOnly) Jobs(namespace string) bool    { return namespace == "team" }
func (teamOnly) Nodes() bool                   { return false }

func TestAnotherNamespacesBlockerIsExplainedButNotNamed(t *testing.T) {
	scene := sceneOf(blockedRegion(), teamOnly{})
	report := Examine(scene, Probes{})
	require.Len(t, report.Findings, 1)
	require.Contains(t, report.Findings[0].Why, "a namespace that this token cannot read: nothing shows")
	claims := scene.Claims(scene.View.Volume(structs.Key{Namespace: "team", ID: "-it's"}))
	require.True(t, claims.Blockers[0].Hidden)
	require.NotContains(t, fmt.Sprint(report, claims, scene.Plugin(scene.View.Plugins["nfs"])), "payroll")
}

func BenchmarkExamine(b *testing.B) {
	store := state.New()
	store.Update(now, func(txn *state.Txn) {
		plugin := &structs.Plugin{ID: "nfs"}
		for i := range 10000 {
			node := structs.NodeID(fmt.Sprint("n", i/10))
			if i%10 == 0 {
				txn.PutNode(&structs.Node{ID: node, Status: structs.NodeReady, Reports: []string{"nfs"}, Hosts: map[string]structs.HostID{"nfs": structs.HostID(node)}})
				plugin.Nodes = append(plugin.Nodes, structs.Instance{NodeID: node, Healthy: true})
			}
			txn.PutVolume(volumeOf(structs.Key{Namespace: "default", ID: fmt.Sprint("v", i)}, node, structs.AllocRunning))
		}
		txn.PutPlugin(plugin)
	})
	for b.Loop() {
		require.Equal(b, api.KindUnfencedWriter, Examine(sceneOf(store, Everyone{}), Probes{}).Findings[0].Kind)
	}
}
