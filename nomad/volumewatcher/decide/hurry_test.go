package decide

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/nomad-csi/nomad-csi/nomad/state"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

func moves(plan *Plan) (kinds []MoveKind) {
	for _, move := range plan.Moves {
		kinds = append(kinds, move.Kind)
	}
	return kinds
}

func TestReadyNodeGoesOnlyIfItIsOffAndDoesNotAnswer(t *testing.T) {
	r := newRegion()
	r.claim("db", "n1", structs.AllocRunning)
	require.Empty(t, r.plan().Probe)
	r.powerIsOff("n1")
	require.Len(t, r.plan().Probe, 1)
	r.expect(t)

	r.probeN1(false)
	r.expect(t, "db: detach-only on power")
	require.Empty(t, r.plan().Moves)
	r.wait(structs.ProbeLifetime)
	r.expect(t)

	r.probeN1(false)
	require.Equal(t, []MoveKind{MarkDown}, moves(r.plan()), "the release has had its time")
	r.probeN1(true)
	r.probeN1(false)
	r.fenceSays("n1", true)
	r.expect(t, "db: no-answer")
}

func TestNodeWithAControllerIsMarkedDownFirst(t *testing.T) {
	r := newRegion()
	r.controllers(structs.Instance{NodeID: "n1", Healthy: true, Attaches: true}, structs.Instance{NodeID: "n6", Healthy: true, Attaches: true})
	r.claim("db", "n1", structs.AllocRunning)
	r.powerIsOff("n1")
	r.probeN1(false)
	r.expect(t, "db: no-controller")
	require.Equal(t, []MoveKind{MarkDown}, moves(r.plan()))
	require.Len(t, r.plan().Owe, 1)
}

func TestWordAboutAReadyNodeLapsesWhenItRegistersAgain(t *testing.T) {
	r := newRegion()
	r.claim("db", "n1", structs.AllocRunning)
	order := &Order{Node: "n1", Off: true, Since: r.now}
	r.probeN1(false)
	require.Equal(t, []string{"db: detach-only on operator"}, verdicts(Decide(r.store.View(), r.config, r.now, order)))
	r.wait(time.Second)
	r.set(structs.NodeReady, "n1")
	r.probeN1(false)
	require.Equal(t, []string{"db: no-answer"}, verdicts(Decide(r.store.View(), r.config, r.now, order)))
}

func TestGuardedNodeGetsANewTimerOnlyJustAfterAnElection(t *testing.T) {
	for name, c := range map[string]struct {
		since, failoverTTL time.Duration
		restarts           bool
	}{
		"just after":             {since: time.Second, restarts: true},
		"a timer may be running": {since: 10 * time.Second},
		"the first is short":     {since: time.Second, failoverTTL: 30 * time.Second},
	} {
		r := newRegion()
		r.claim("db", "n1", structs.AllocRunning)
		node := *r.node("n1")
		node.Guard, node.Duty = structs.Guard{Mode: structs.GuardWatchdog, Window: 20 * time.Second}, structs.DutyGuards
		r.update(func(txn *state.Txn) {
			txn.PutNode(&node)
			txn.SetWindows(structs.Windows{Servers: []structs.Server{{Heartbeats: structs.Heartbeats{FailoverHeartbeatTTL: c.failoverTTL}}}})
			txn.SetRegion(structs.Region{Leader: "a"})
			txn.SetRegion(structs.Region{Leader: "b"})
		})
		r.wait(c.since)
		require.Empty(t, r.plan().Moves, name)
		r.probeN1(false)
		require.Equal(t, c.restarts, len(r.plan().Moves) == 1, name)
	}
}

func TestGuardedNodeIsNotMarkedDownWhileAnotherStrictTaskMayRun(t *testing.T) {
	r := newRegion()
	r.free("db", "n1")
	r.set(structs.NodeDisconnected, "n1")
	node := *r.node("n1")
	node.Guard, node.Duty = structs.Guard{Mode: structs.GuardWatchdog, Window: 20 * time.Second}, structs.DutyGuards
	writer := &structs.Alloc{ID: "a", Job: key("db"), Status: structs.AllocUnknown, Group: structs.Group{Volumes: []structs.VolumeRequest{{Source: "db"}}}}
	r.update(func(txn *state.Txn) {
		txn.PutNode(&node)
		txn.SetJobAllocs(map[structs.Key][]structs.AllocStub{key("db"): {{ID: "a", Status: structs.AllocUnknown}}})
	})
	r.allocs("n1", writer)
	require.Empty(t, r.plan().Moves, "the guard has yet to stop it")
	r.wait(node.Guard.Window)
	require.Equal(t, []MoveKind{StopAlloc, MarkDown}, moves(r.plan()))
	r.allocs("n1", writer, &structs.Alloc{ID: "web", Status: structs.AllocUnknown})
	require.Equal(t, []MoveKind{StopAlloc}, moves(r.plan()))

	writer.Group.Volumes[0].ReadOnly = true
	require.Empty(t, r.plan().Moves, "a guard lets a reader run on")
	r.claim("db", "n1", structs.AllocUnknown, readOnly)
	r.expect(t, "db: strict")
}

func TestAWordAboutOneOutageReplacesNothingInTheNext(t *testing.T) {
	r := newRegion()
	r.free("db", "n1")
	r.set(structs.NodeDisconnected, "n1")
	r.update(func(txn *state.Txn) {
		txn.SetJobAllocs(map[structs.Key][]structs.AllocStub{key("db"): {{ID: "a", Status: structs.AllocUnknown}}})
	})
	r.allocs("n1", &structs.Alloc{ID: "a", Job: key("db"), Status: structs.AllocUnknown, Group: structs.Group{Volumes: []structs.VolumeRequest{{Source: "db"}}}})
	order := &Order{Node: "n1", Off: true, Since: r.now}
	require.Equal(t, []MoveKind{StopAlloc}, moves(Decide(r.store.View(), r.config, r.now, order))[:1])
	r.wait(time.Second)
	r.set(structs.NodeReady, "n1")
	r.wait(time.Minute)
	r.set(structs.NodeDisconnected, "n1")
	require.Empty(t, Decide(r.store.View(), r.config, r.now, order).Moves)
}

func TestNodeThatADrainHasEmptiedIsNotWaitedFor(t *testing.T) {
	r := newRegion()
	node := *r.node("n1")
	r.remember(structs.NodeRecord{NodeID: "n1", Hosts: node.Hosts})
	node.Hosts = nil
	r.update(func(txn *state.Txn) { txn.PutNode(&node) })
	r.claim("db", "n1", structs.AllocComplete)
	r.allocs("n1")
	r.wait(ClientGrace)
	r.expect(t, "db: no-node-plugin")
	node.Drained = true
	r.update(func(txn *state.Txn) { txn.PutNode(&node) })
	r.expect(t, "db: detach-only on tasks_dead")
}

func TestOlderListingDoesNotShowADiskAsDetached(t *testing.T) {
	r := newRegion()
	r.update(func(txn *state.Txn) {
		txn.PutPlugin(&structs.Plugin{ID: "san", Provider: "csi.scaleway.com", Controllers: []structs.Instance{{NodeID: "n6", Healthy: true, Attaches: true, ListsHosts: true}}})
	})
	view := r.store.View()
	r.update(func(txn *state.Txn) { txn.PutListing(view, view, "san", r.now, map[string][]structs.HostID{"db": nil}) })
	r.wait(time.Second)
	r.set(structs.NodeDisconnected, "n1")
	r.claim("db", "n1", structs.AllocUnknown)
	r.mark("n1")
	r.expect(t, "db: needs-listing")
}

func TestNoTimerIsRestartedWhileNoNodeCouldTakeTheJobs(t *testing.T) {
	store, now := state.New(), time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	store.Update(now, func(txn *state.Txn) {
		txn.SetRegion(structs.Region{Leader: "a"})
		txn.SetRegion(structs.Region{Leader: "b"})
		txn.PutNode(&structs.Node{ID: "n1", Status: structs.NodeReady, Guard: structs.Guard{Mode: structs.GuardWatchdog, Window: 20 * time.Second}})
	})
	booting := store.View().Node("n1")
	store.Update(now, func(txn *state.Txn) { txn.NoteProbe(booting, structs.Machine{}, now, false) })
	require.Empty(t, Decide(store.View(), Config{}, now, nil).Moves)
	store.Update(now, func(txn *state.Txn) { txn.PutNode(&structs.Node{ID: "n2", Status: structs.NodeReady}) })
	require.Equal(t, RestartTimer, Decide(store.View(), Config{}, now, nil).Moves[0].Kind)
}
