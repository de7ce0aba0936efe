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
	twin    *structs.Volume
	stalled []*structs.Alloc
	cutOff  bool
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
		txn.SetStalled(h.stalled)
		if h.twin != nil {
			txn.PutVolume(h.twin)
		}
	})
	node := store.View().Node(h.node.ID)
	store.Update(now, func(txn *state.Txn) { txn.NoteProbe(node, structs.Machine{}, now, !h.cutOff) })
	return Examine(sceneOf(store, Everyone{}), h.Probes).Findings
}

func newHealthy() *healthy {
	return &healthy{
		node:   &structs.Node{ID: "n1", Name: "pi", Status: structs.NodeReady, Duty: structs.DutyGuards, Guard: structs.Guard{Mode: structs.GuardWatchdog, Window: time.Minute}},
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

func (h *healthy) report(fault structs.MountFault, alloc string) {
	h.node.Report = &structs.Report{Troubles: []structs.Trouble{{Alloc: alloc, Volume: db.ID, Fault: fault, Words: "so the kernel says"}}}
}

func TestNoFixStopsAJobWhoseNodeIsCutOff(t *testing.T) {
	h := newHealthy()
	h.add(structs.AllocStub{Status: structs.AllocRunning, JobVersion: 2})
	h.cutOff = true
	fixes := map[api.Kind]string{}
	for _, found := range h.findings() {
		fixes[found.Kind] = found.Command
	}
	require.Equal(t, map[api.Kind]string{api.KindTwoWriters: "nomad-csi node out-of-service pi", api.KindUnanswered: "nomad-csi node out-of-service pi"}, fixes)
}

func TestAForgottenTaskIsCriticalAndNothingIsStoppedForIt(t *testing.T) {
	h := newHealthy()
	h.report(structs.MountForgotten, "unknown")
	found := h.findings()[0]
	require.Equal(t, []any{api.KindForgottenTask, api.Critical, "db", ""}, []any{found.Kind, found.Severity, found.VolumeID, found.Command})
}

func TestVolumesAreOneDiskUnlessTheyAreSharesWithDifferentContexts(t *testing.T) {
	h := newHealthy()
	h.twin = &structs.Volume{Key: structs.Key{Namespace: "default", ID: "copy"}, Disk: h.volume.Disk, ForOneWriter: true}
	found := h.findings()[0]
	require.Equal(t, []any{api.KindSharedDisk, api.Warning, "nomad-csi volume deregister -namespace default copy"}, []any{found.Kind, found.Severity, found.Command})
	h.twin.ContextSum[0] = 1
	require.Empty(t, h.findings())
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
			h.job.Service, h.job.OnEveryNode, h.job.SubmitTime = false, true, now.Add(-time.Minute)
			h.allocs = map[structs.Key][]structs.AllocStub{db: nil}
		}, api.KindWaitingJob, "", "job status"},
		"a rollback": {func(h *healthy) {
			h.add(structs.AllocStub{Status: structs.AllocFailed, JobVersion: 1, VolumeError: "bad mount flag"})
			h.FailedDeployments = []structs.FailedDeployment{{Job: db, Version: 1, RolledBack: true, Volumes: []structs.Key{db}}}
		}, api.KindRolledBack, "bad mount flag", "job revert -detach -namespace default db 1"},
		"two writers":  {func(h *healthy) { h.add(structs.AllocStub{Status: structs.AllocRunning, JobVersion: 2}) }, api.KindTwoWriters, "a-db", "alloc stop -detach -namespace default second"},
		"a dead mount": {func(h *healthy) { h.report(structs.MountDead, "a-db") }, api.KindDeadMount, "so the kernel says", "alloc stop -detach -namespace default a-db"},
		"a hung mount": {func(h *healthy) { h.report(structs.MountHangs, "a-db") }, api.KindHungMount, "so the kernel says", ""},
		"a dead mount that two share": {func(h *healthy) {
			second := h.volume.Claims[0]
			second.AllocID, second.Mode = "reader", structs.ClaimRead
			h.volume.Claims = append(h.volume.Claims, second)
			h.report(structs.MountDead, "a-db")
		}, api.KindDeadMount, "", "reader && nomad-csi volume detach -wait -namespace default db n1; nomad-csi node eligibility -enable n1"},
		"a ghost": {func(h *healthy) {
			h.stalled = []*structs.Alloc{{ID: "ghost", Job: db, NodeID: "n1", Status: structs.AllocPending, Stopping: true, Group: h.job.Groups[0]}}
		}, api.KindGhost, "does not hear the stop", "csi doctor -fix"},
		"a ghost that reads as running": {func(h *healthy) {
			h.add(structs.AllocStub{Status: structs.AllocRunning, JobVersion: 2, Stopping: true})
			h.stalled = []*structs.Alloc{{ID: "second", Job: db, NodeID: "n1", Status: structs.AllocRunning, Stopping: true, BeingKilled: true, Group: h.job.Groups[0]}}
		}, api.KindGhost, "does not hear the stop", "csi doctor -fix"},
		"a node that does not answer": {func(h *healthy) { h.cutOff = true }, api.KindUnanswered, "5 minutes", "node out-of-service pi"},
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
