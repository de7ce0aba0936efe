package doctor

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/nomad-csi/nomad-csi/api"
	"github.com/nomad-csi/nomad-csi/nomad/state"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// healthy is a guarded node on which the job db runs with its volume.
type healthy struct {
	Probes
	node    *structs.Node
	plugin  *structs.Plugin
	volume  *structs.Volume
	job     *structs.Job
	allocs  map[structs.Key][]structs.AllocStub
	blocked []*structs.BlockedJob
}

func (h *healthy) findings() []api.Finding {
	store := state.New()
	store.Update(now, func(txn *state.Txn) {
		txn.PutNode(h.node)
		txn.PutPlugin(h.plugin)
		txn.PutVolume(h.volume)
		txn.PutJob(&state.JobState{Key: db, Job: h.job})
		txn.SetJobAllocs(h.allocs)
		txn.SetBlocked(h.blocked)
	})
	return Examine(sceneOf(store, Everyone{}), h.Probes).Findings
}

func newHealthy() *healthy {
	return &healthy{
		node:   &structs.Node{ID: "n1", Name: "pi", Status: structs.NodeReady, Guard: structs.Guard{Mode: structs.GuardWatchdog, Window: time.Minute}},
		plugin: &structs.Plugin{ID: "nfs", Nodes: []structs.Instance{{NodeID: "n1", AllocID: "p1", Healthy: true}}, Counts: structs.Counts{NodesHealthy: 1, NodesExpected: 1}},
		volume: volumeOf(db, "n1", structs.AllocRunning),
		job:    &structs.Job{Key: db, Service: true, Version: 2, Groups: []structs.Group{{Count: 1, Volumes: []structs.VolumeRequest{{Source: db.ID}}}}},
		allocs: map[structs.Key][]structs.AllocStub{db: {{ID: "a-db", Job: db, NodeID: "n1", Status: structs.AllocRunning, JobVersion: 2, StartedAt: now.Add(-time.Hour)}}},
	}
}

func (h *healthy) stop() { h.volume.Claims, h.allocs = nil, nil }

func (h *healthy) block(refusal structs.Refusal) {
	h.stop()
	h.blocked = []*structs.BlockedJob{{Job: db, EvalID: "e", SeenIndex: 9, OnVolume: true, Groups: h.job.Groups, Refusals: []structs.Refusal{refusal}}}
}

func (h *healthy) add(alloc structs.AllocStub) {
	alloc.ID, alloc.Job, alloc.NodeID = "second", db, "n1"
	h.allocs[db] = append(h.allocs[db], alloc)
}

func TestAHealthyJobGetsNoFinding(t *testing.T) { require.Empty(t, newHealthy().findings()) }

func TestEachCauseNamesTheJobAndTheVolume(t *testing.T) {
	for name, c := range map[string]struct {
		cause         func(*healthy)
		kind          api.Kind
		says, command string
	}{
		"an unhealthy node plugin": {func(h *healthy) {
			h.block(structs.Refusal{})
			h.plugin.Nodes[0].Healthy, h.plugin.Nodes[0].Health = false, "probe failed"
		}, api.KindNoNodePlugin, "probe failed", "alloc logs"},
		"a topology": {func(h *healthy) {
			h.block(structs.Refusal{})
			h.volume.Topologies = []structs.Topology{{"zone": "far"}}
		}, api.KindTopology, "zone=far", "job eval"},
		"a volume limit":   {func(h *healthy) { h.block(structs.Refusal{Cause: structs.CauseVolumeLimit, Words: "is full"}) }, api.KindVolumeLimit, "is full", "job eval"},
		"an unknown cause": {func(h *healthy) { h.block(structs.Refusal{Words: "something new"}) }, api.KindWaitingJob, "something new", "job status"},
		"a skipped system job": {func(h *healthy) {
			h.stop()
			h.job.Service, h.job.OnEveryNode = false, true
		}, api.KindWaitingJob, "", "job status"},
		"a rollback": {func(h *healthy) {
			h.add(structs.AllocStub{Status: structs.AllocFailed, JobVersion: 1, VolumeError: "bad mount flag"})
			h.FailedDeployments = []structs.FailedDeployment{{Job: db, Version: 1, RolledBack: true, Volumes: []structs.Key{db}}}
		}, api.KindRolledBack, "bad mount flag", "job revert -detach -namespace default db 1"},
		"two writers": {func(h *healthy) { h.add(structs.AllocStub{Status: structs.AllocRunning, JobVersion: 2}) }, api.KindTwoWriters, "a-db", "alloc stop -detach -namespace default second"},
		"a dead FUSE mount": {func(h *healthy) {
			key := structs.Key{Namespace: "default", ID: "plugin"}
			h.plugin.Provider, h.plugin.Jobs, h.allocs[key] = "csi.juicefs.com", []structs.Key{key}, []structs.AllocStub{{ID: "p1", StartedAt: now}}
		}, api.KindDeadMount, "FUSE", "alloc stop -detach -namespace default a-db"},
		"a node that does not answer": {func(h *healthy) { h.Unanswered = []*structs.Node{h.node} }, api.KindUnanswered, "5 minutes", "node out-of-service pi"},
	} {
		t.Run(name, func(t *testing.T) {
			h := newHealthy()
			c.cause(h)
			findings := h.findings()
			require.NotEmpty(t, findings)
			found := findings[0]
			require.Equal(t, []string{string(c.kind), "db", "db"}, []string{string(found.Kind), found.JobID, found.VolumeID})
			require.Contains(t, found.Why+found.Cure, c.says)
			require.Contains(t, found.Command, c.command)
		})
	}
}
