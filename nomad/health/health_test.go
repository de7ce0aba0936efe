package health

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/nomad-csi/nomad-csi/nomad/state"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
	"github.com/nomad-csi/nomad-csi/nomad/volumewatcher/decide"
)

var (
	now = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	db  = structs.Key{Namespace: "default", ID: "db"}
)

// region has two nodes, and a service that has written on the first for an hour.
type region struct {
	nodes   [2]structs.Node
	plugin  structs.Plugin
	volume  structs.Volume
	job     structs.Job
	allocs  []structs.AllocStub
	stalled []*structs.Alloc
	blocked []*structs.BlockedJob
	// missed is how long the first node has left calls unanswered, if it has.
	missed  *time.Duration
	failure string
	unseen  string
}

func newRegion() *region {
	group := structs.Group{Count: 1, Volumes: []structs.VolumeRequest{{Source: "db", AccessMode: structs.SingleNodeWriter}}}
	r := &region{plugin: structs.Plugin{ID: "nfs"}, volume: structs.Volume{Key: db, Disk: structs.Disk{Plugin: "nfs", ExternalID: "db"}},
		job: structs.Job{Key: db, Service: true, Groups: []structs.Group{group}, SubmitTime: now.Add(-2 * time.Hour)}}
	for i := range r.nodes {
		r.nodes[i] = structs.Node{ID: structs.NodeID(fmt.Sprint("n", i)), Status: structs.NodeReady}
		r.plugin.Nodes = append(r.plugin.Nodes, structs.Instance{NodeID: r.nodes[i].ID, Healthy: true})
	}
	r.place(structs.AllocStub{NodeID: "n0", Status: structs.AllocRunning, StartedAt: now.Add(-time.Hour)}, true)
	return r
}

func (r *region) place(stub structs.AllocStub, claims bool) {
	stub.ID, stub.Job, stub.CreateIndex = fmt.Sprint("a", len(r.allocs)), db, uint64(len(r.allocs)+1)
	if r.allocs = append(r.allocs, stub); claims {
		r.volume.Claims = append(r.volume.Claims, structs.Claim{AllocID: stub.ID, NodeID: stub.NodeID, Mode: structs.ClaimWrite, AccessMode: structs.SingleNodeWriter, Phase: structs.PhaseTaken,
			Alloc: &structs.Alloc{ID: stub.ID, Job: db, Status: stub.Status, Group: r.job.Groups[0], StartedAt: stub.StartedAt}})
	}
}

// end has the first allocation end five minutes ago, and give up its claim.
func (r *region) end(status structs.AllocStatus) {
	r.allocs[0].Status, r.allocs[0].EndedAt, r.volume.Claims = status, now.Add(-5*time.Minute), nil
}

func (r *region) stop(at time.Time) {
	r.allocs[0].Stopping, r.allocs[0].EndedAt = true, at
	r.volume.Claims[0].Alloc.Stopping, r.volume.Claims[0].Alloc.ModifyTime = true, at
}

func (r *region) lose() {
	r.nodes[0].Status, r.nodes[0].Outage, r.nodes[0].TimedOut, r.nodes[0].StatusTime = structs.NodeDown, 1, true, now.Add(-time.Minute)
	r.allocs[0].Status, r.allocs[0].Stopping = structs.AllocLost, true
	r.volume.Claims[0].Alloc.Status, r.volume.Claims[0].Alloc.Stopping = structs.AllocLost, true
}

func (r *region) guard() {
	r.nodes[0].Guard, r.nodes[0].Duty = structs.Guard{Mode: structs.GuardWatchdog, Window: 20 * time.Second}, structs.DutyGuards
}

func (r *region) rows() []Row {
	store := state.New()
	store.Update(now, func(txn *state.Txn) {
		txn.SetRegion(structs.Region{Unseen: r.unseen})
		txn.SetWindows(structs.Windows{Shortest: 20 * time.Second})
		txn.PutNode(&r.nodes[0])
		txn.PutNode(&r.nodes[1])
		txn.PutPlugin(&r.plugin)
		txn.PutVolume(&r.volume)
		txn.PutJob(&state.JobState{Key: db, Job: &r.job})
		txn.SetJobAllocs(map[structs.Key][]structs.AllocStub{db: r.allocs})
		txn.SetStalled(r.stalled)
		txn.SetBlocked(r.blocked)
		txn.NoteFailure(db, r.failure)
	})
	if node := store.View().Node("n0"); r.missed != nil {
		store.Update(now, func(txn *state.Txn) { txn.NoteProbe(node, structs.Machine{}, now.Add(-*r.missed), false) })
	}
	return Assess(decide.Decide(store.View(), decide.Config{}, now, nil))
}

func TestRows(t *testing.T) {
	pending := structs.AllocStub{NodeID: "n1", Status: structs.AllocPending, CreateTime: now.Add(-3 * time.Second)}
	for name, c := range map[string]struct {
		change func(*region)
		// want is the state, the cause and the age.
		want string
	}{
		"a service":                      {func(*region) {}, "writing  1h0m0s"},
		"one that is stopping":           {func(r *region) { r.stop(now) }, "writing  1h0m0s"},
		"one that never reports its end": {func(r *region) { r.stop(now.Add(-time.Minute)) }, "down claimed 0s"},
		"one with no claim":              {func(r *region) { r.volume.Claims = nil }, "writing  1h0m0s"},
		"a stopped job":                  {func(r *region) { r.job.Stopped = true }, ""},
		"a count of none":                {func(r *region) { r.job.Groups[0].Count = 0 }, ""},
		"a periodic parent":              {func(r *region) { r.job.Launcher, r.job.Dormant, r.allocs, r.volume.Claims = true, true, nil, nil }, ""},
		"a batch that is done":           {func(r *region) { r.job.Service = false; r.end(structs.AllocComplete) }, ""},
		"a batch that failed on its volume": {func(r *region) {
			r.end(structs.AllocFailed)
			r.job.Service, r.job.Dormant, r.allocs[0].VolumeError = false, true, "no mount"
			r.stalled = []*structs.Alloc{{ID: "a0", Job: db, Status: structs.AllocFailed}}
		}, "down volume-fails 5m0s"},
		"a system job that waits on its second node": {func(r *region) { r.job.OnEveryNode = true; r.place(pending, false) }, "down rival 2h0m0s"},
		"a count above one":                          {func(r *region) { r.job.Groups[0].Count = 2 }, "down rival 2h0m0s"},
		"a task that has failed for good":            {func(r *region) { r.job.Dormant = true; r.end(structs.AllocFailed) }, "down task-fails 5m0s"},
		"one call that is late":                      {func(r *region) { r.missed = new(time.Second) }, "writing  1h0m0s"},
		"a node that does not answer":                {func(r *region) { r.missed = new(5 * time.Second) }, "down node-lost 5s"},
		"a pause":                                    {func(r *region) { r.guard(); r.nodes[0].Duty = structs.DutyPaused }, "down guard-paused 0s"},
		"a claim that is held":                       {func(r *region) { r.lose(); r.place(pending, false) }, "down claimed 1m20s"},
		"a claim that may go":                        {func(r *region) { r.lose(); r.guard(); r.place(pending, false) }, "moving claimed 1m20s"},
		"a release that fails":                       {func(r *region) { r.lose(); r.guard(); r.failure = "locked" }, "down claimed 1m20s"},
		"a retry":                                    {func(r *region) { r.end(structs.AllocComplete); r.place(pending, false) }, "moving retrying 5m0s"},
		"an attach":                                  {func(r *region) { r.end(structs.AllocComplete); r.place(pending, true) }, "moving starting 5m0s"},
		"a node plugin whose task has failed": {func(r *region) {
			r.end(structs.AllocComplete)
			r.place(pending, true)
			r.plugin.Nodes[1].Healthy = false
		}, "down no-node-plugin 5m0s"},
		"a controller whose task has failed": {func(r *region) { r.end(structs.AllocComplete); r.plugin.ControllerRequired = true }, "down no-controller 5m0s"},
		"no memory": {func(r *region) {
			r.end(structs.AllocComplete)
			r.blocked = []*structs.BlockedJob{{Job: db, EvalID: "e", Groups: r.job.Groups, Refusals: []structs.Refusal{{Words: "memory exhausted"}}}}
		}, "down refused 5m0s"},
		"no such volume": {func(r *region) { r.end(structs.AllocComplete); r.volume.ID = "other" }, "down no-volume 5m0s"},
		"a hidden one":   {func(r *region) { r.end(structs.AllocComplete); r.volume.ID, r.unseen = "other", "denied" }, "unknown unseen 0s"},
	} {
		t.Run(name, func(t *testing.T) {
			r, got := newRegion(), ""
			c.change(r)
			for _, row := range r.rows() {
				got += fmt.Sprintf("%s %s %s", row.State, row.Cause.Kind, now.Sub(row.Since))
			}
			require.Equal(t, c.want, got)
		})
	}
}
