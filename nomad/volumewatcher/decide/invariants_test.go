package decide

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/nomad-csi/nomad-csi/nomad/outage"
	"github.com/nomad-csi/nomad-csi/nomad/state"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

func releasable() *region {
	r := newRegion()
	r.detachFences()
	r.lose("db", "n1")
	return r
}

func TestInvariant1DecideForTheWholeRegion(t *testing.T) {
	t.Run("a held claim holds all, and force lists it", func(t *testing.T) {
		r := releasable()
		r.claim("logs", "n2", structs.AllocGone)
		r.expect(t, "db: blocked", "logs: no-evidence")
		require.Equal(t, "logs", r.plan().Blockers[0].Key().ID)
		forced := r.force("db", "n1")
		require.Equal(t, []string{"db: wake on detach_fences", "logs: wake on operator"}, verdicts(forced))
		require.True(t, forced.Cases[1].Collateral)
	})
	t.Run("a stopping allocation holds all before 1.11, even against force", func(t *testing.T) {
		r := releasable()
		r.claim("logs", "n2", structs.AllocRunning, stopping)
		r.expect(t, "db: wake on detach_fences", "logs: stopping")
		r.update(func(txn *state.Txn) { txn.SetRegion(structs.Region{}) })
		r.expect(t, "db: blocked", "logs: stopping")
		require.Empty(t, r.force("db", "n1").Steps)
	})
	t.Run("a claim about to be lost holds all, unless it could then go", func(t *testing.T) {
		r := releasable()
		r.wait(time.Hour)
		r.claim("logs", "n2", structs.AllocRunning)
		r.set(structs.NodeDown, "n2")
		r.expect(t, "db: wake on detach_fences", "logs: unsettled")
		delete(r.config.Plugins, "san")
		r.expect(t, "db: blocked", "logs: unsettled")
	})
}

func TestInvariant2UnsureMeansHold(t *testing.T) {
	for want, doubt := range map[Reason]func(*state.Txn){
		PartialView: func(txn *state.Txn) { txn.SetRegion(structs.Region{Unseen: "a namespace is denied"}) },
		NoRecords:   func(txn *state.Txn) { txn.SetMemoryFault("denied") },
		Paused:      func(txn *state.Txn) { txn.PutRecord(structs.Pause{}, 1) },
	} {
		r := releasable()
		r.update(doubt)
		r.expect(t, "db: "+string(want))
	}
	r := releasable()
	r.update(func(txn *state.Txn) { txn.PutVolume(&structs.Volume{Key: key("secret"), Unreadable: true}) })
	r.expect(t, "db: blind")

	r = newRegion()
	r.detachFences()
	r.claim("db", "never-read", structs.AllocLost)
	r.expect(t, "db: unsettled")
}

func TestInvariant3NoReleaseWithoutAController(t *testing.T) {
	healthy := structs.Instance{NodeID: "n6", Healthy: true, Attaches: true}
	for name, controllers := range map[string][]structs.Instance{
		"none":                     nil,
		"unhealthy":                {{NodeID: "n6", Attaches: true}},
		"on the dead node":         {{NodeID: "n1", Healthy: true, Attaches: true}},
		"one with no capabilities": {{NodeID: "n5"}, healthy},
	} {
		t.Run(name, func(t *testing.T) {
			r := releasable()
			r.mark("n1")
			r.controllers(controllers...)
			r.expect(t, "db: no-controller")
		})
	}
	t.Run("the attach step is remembered", func(t *testing.T) {
		r := releasable()
		r.mark("n1")
		r.update(func(txn *state.Txn) { txn.PutPlugin(&structs.Plugin{ID: "san"}) })
		r.expect(t, "db: wake on operator")
		r.remember(structs.PluginRecord{Plugin: "san", Attaches: true})
		r.expect(t, "db: no-controller")
	})
	t.Run("force frees only once no job wants a controller", func(t *testing.T) {
		r := releasable()
		r.controllers()
		plan := r.force("db", "n1")
		require.Equal(t, Free, plan.Steps[0].Method)
		require.Equal(t, structs.HostID("h1"), plan.Owe[0].Host)
		r.update(func(txn *state.Txn) {
			txn.PutJob(&state.JobState{Key: key("ctl"), Job: &structs.Job{Groups: []structs.Group{
				{Count: 1, Plugins: []structs.PluginTask{{Plugin: "san", Controller: true}}},
			}}})
		})
		require.Equal(t, []string{"db: no-controller"}, verdicts(r.force("db", "n1")))
	})
}

func TestInvariant4NeverDetachFromAHostThatUsesTheDisk(t *testing.T) {
	reinstalled := func() *region {
		r := releasable()
		r.mark("n1")
		r.install("n1b", "worker-1", "h1")
		return r
	}
	t.Run("Nomad's own detach comes before the next claim, so it is safe", func(t *testing.T) {
		reinstalled().expect(t, "db: wake on operator")
	})
	t.Run("ours could come after, so it is owed instead", func(t *testing.T) {
		r := reinstalled()
		r.set(structs.NodeGone, "n1")
		r.expect(t, "db: free-only on operator")
		require.Len(t, r.plan().Owe, 1)
	})
	t.Run("a shared disk in use is freed before Nomad can detach it", func(t *testing.T) {
		r := reinstalled()
		r.claim("old", "n1", structs.AllocLost, onSharedDisk)
		r.claim("new", "n1b", structs.AllocRunning, onSharedDisk)
		require.Equal(t, "old", r.plan().Steps[0].Key().ID)
		r.expect(t, "db: wake on operator", "old: free-only on operator")
		r.claim("older", "n1", structs.AllocLost, onSharedDisk)
		r.expect(t, "db: blocked", "old: shared-disk", "older: shared-disk")
	})
	t.Run("claims whose detach Nomad keeps retrying are all freed", func(t *testing.T) {
		r := reinstalled()
		r.claim("new", "n1b", structs.AllocRunning, onSharedDisk)
		r.claim("old", "n1", structs.AllocLost, onSharedDisk, begun)
		r.claim("older", "n1", structs.AllocLost, onSharedDisk, begun)
		r.expect(t, "db: wake on operator", "old: await", "older: await")
		r.retry("old")
		r.retry("older")
		r.expect(t, "db: wake on operator", "old: free-only on operator", "older: free-only on operator")
		require.Equal(t, Free, r.plan().Steps[0].Method, "a wake would bring on the next retry")
		r.claim("odd", "n1", structs.AllocLost, onSharedDisk)
		require.Equal(t, "odd", r.plan().Steps[0].Key().ID, "the one whose release has not begun comes first")
	})
	t.Run("no storage ID, no detach", func(t *testing.T) {
		r := newRegion()
		r.detachFences()
		r.set(structs.NodeGone, "n5")
		r.update(func(txn *state.Txn) { txn.NodeGone("stranger", "") })
		r.claim("db", "stranger", structs.AllocGone)
		r.expect(t, "db: unknown-host")
		typed := Decide(r.store.View(), r.config, r.now, &Order{Volume: key("db"), Node: "stranger", Host: "h9"})
		require.Equal(t, structs.HostID("h9"), typed.Steps[0].Host)
		r.remember(structs.NodeRecord{NodeID: "stranger", Hosts: map[string]structs.HostID{"san": "h7"}})
		require.Equal(t, structs.HostID("h7"), r.plan().Steps[0].Host)
	})
}

func TestInvariant5EvidenceBelongsToOneOutage(t *testing.T) {
	r := newRegion()
	r.lose("db", "n1")
	r.mark("n1")
	r.powerIsOff("n1")
	askedAbout := r.node("n1")
	// It came back and fell again between two reads.
	r.wait(time.Second)
	again := *askedAbout
	again.Outage++
	r.update(func(txn *state.Txn) {
		txn.PutNode(&again)
		txn.NotePower(askedAbout, structs.Machine{Fence: "power", Plug: "worker-1"}, true, false)
	})
	r.expect(t, "db: fence")
	require.IsType(t, structs.Mark{}, r.plan().Forget[0])
}

func TestInvariant6Storm(t *testing.T) {
	storm := func(gap time.Duration, others ...structs.NodeID) *region {
		r := releasable()
		r.fence(true)
		r.wait(gap)
		r.set(structs.NodeDown, others...)
		r.wait(time.Minute)
		return r
	}
	storm(0, "n2").expect(t, "db: wake on detach_fences")
	storm(outage.StormWindow+time.Second, "n2", "n3").expect(t, "db: wake on detach_fences")

	r := storm(outage.StormWindow, "n2", "n3")
	r.expect(t, "db: storm")
	require.Equal(t, []FenceOrder{{Node: r.node("n1"), Machine: structs.Machine{Fence: "power", Plug: "worker-1"}}}, r.plan().Fence)

	found := r.plan().Outages.Storms[0]
	r.update(func(txn *state.Txn) {
		for _, node := range found.Nodes {
			txn.NoteStorm(node, found.Until)
		}
	})
	r.set(structs.NodeReady, "n2")
	r.mark("n3")
	r.expect(t, "db: storm")
	r.powerIsOff("n1")
	r.expect(t, "db: wake on power")
	r.mark("n1")
	require.Empty(t, r.plan().Outages.Storms)
}

func TestStormEndsOnceAllIsCalm(t *testing.T) {
	storm := func() *region {
		r := releasable()
		r.set(structs.NodeDown, "n2", "n3")
		return r
	}
	r := storm()
	r.expectAfter(t, outage.StormCalm, "db: storm", "db: wake on detach_fences")
	r.update((*state.Txn).NoteUnsteady)
	r.expect(t, "db: wake on detach_fences")

	r = storm()
	r.wait(time.Minute)
	r.update(func(txn *state.Txn) {
		txn.SetRegion(structs.Region{Leader: "a"})
		txn.SetRegion(structs.Region{Leader: "b"})
	})
	found := r.plan().Outages.Storms[0]
	r.update(func(txn *state.Txn) { txn.NoteStorm(found.Nodes[0], found.Until) })
	r.expectAfter(t, outage.StormCalm, "db: storm", "db: wake on detach_fences")
}

func TestOnlyWorkingNodesMakeAStorm(t *testing.T) {
	for want, its := range map[string]*structs.Alloc{
		"db: storm":                 {Status: structs.AllocLost},
		"db: wake on detach_fences": {Status: structs.AllocLost, System: true},
	} {
		r := releasable()
		r.set(structs.NodeDown, "n2", "n3")
		r.allocs("n2", its)
		r.allocs("n3", its)
		r.expect(t, want)
		for _, id := range []structs.NodeID{"n2", "n3"} {
			drained := *r.node(id)
			drained.Drained = true
			r.update(func(txn *state.Txn) { txn.PutNode(&drained) })
		}
		r.expect(t, "db: wake on detach_fences")
	}
}

func TestInvariant7PowerOffWithCare(t *testing.T) {
	offs := func(r *region) (plugs []string) {
		for _, order := range r.plan().Fence {
			if order.PowerOff {
				plugs = append(plugs, order.Machine.Plug)
			}
		}
		return plugs
	}
	due := func(options ...claimOption) *region {
		r := newRegion()
		r.fence(false)
		r.lose("db", "n1", options...)
		r.allocs("n1")
		r.wait(PowerOffDelay)
		return r
	}
	r := due()
	r.config.Fences[0].Plugs = map[string]string{"worker-1": "101"}
	require.Equal(t, []string{"101"}, offs(r))
	r.wait(-time.Millisecond)
	require.Empty(t, offs(r), "too soon")
	require.Empty(t, offs(due(readOnly)), "only a reader")

	for name, objection := range map[string]func(*region){
		"same name": func(r *region) { r.install("n1b", "worker-1", "h9") },
		"same host": func(r *region) { r.install("n1b", "renamed", "h1") },
		"one that reads ready and is off": func(r *region) {
			r.install("n1b", "worker-1", "h9")
			r.wait(PowerOffDelay)
			r.update(func(txn *state.Txn) { txn.NoteProbe(r.node("n1b"), structs.Machine{}, r.now, false) })
			r.powerIsOff("n1b")
			r.allocs("n1")
			r.allocs("n1b")
		},
		"same plug":            func(r *region) { r.config.Fences[0].Plugs = map[string]string{"worker-2": "worker-1"} },
		"unknown allocation":   func(r *region) { r.allocs("n1", &structs.Alloc{Status: structs.AllocUnknown}) },
		"allocations not read": func(r *region) { r.wait(2 * time.Minute); r.allocs("n2") },
		"disconnected":         func(r *region) { r.set(structs.NodeDisconnected, "n1") },
		"a fence that asks":    func(r *region) { r.config.Fences[0].PowerOff = false },
		"paused":               func(r *region) { r.remember(structs.Pause{}) },
		"switched on by hand":  func(r *region) { r.powerIsOff("n1"); r.wait(outage.PowerLifetime) },
	} {
		r := due()
		objection(r)
		require.Empty(t, offs(r), name)
	}

	r = due()
	r.fence(true)
	r.set(structs.NodeDisconnected, "n2")
	r.claim("logs", "n2", structs.AllocUnknown)
	r.wait(PowerOffDelay)
	require.Equal(t, []string{"worker-1"}, offs(r), "one at a time")
	r.powerIsOff("n1")
	require.Equal(t, []string{"worker-2"}, offs(r))
	r.powerIsOff("n2")
	require.Empty(t, offs(r))
}

func TestInvariant12OurDetachNeverQueues(t *testing.T) {
	r := newRegion()
	r.set(structs.NodeDisconnected, "n1")
	r.claim("a", "n1", structs.AllocUnknown)
	r.claim("b", "n1", structs.AllocUnknown)
	r.mark("n1")
	r.claim("logs", "n2", structs.AllocComplete, begun)
	r.expect(t, "a: moving", "b: moving", "logs: await")
	r.retry("logs")
	r.expect(t, "a: detach-only on operator", "b: detach-only on operator", "logs: await")
	r.free("logs", "n2")

	slot := structs.DetachSlot{Plugin: "san", ExternalID: "a", Host: "h1", Since: r.now}
	r.remember(slot)
	r.free("a", "no node")
	r.update(func(txn *state.Txn) { txn.SetRegion(structs.Region{Leader: "one"}) })
	r.update(func(txn *state.Txn) { txn.SetRegion(structs.Region{Leader: "another"}) })
	r.wait(LongestCall - time.Millisecond)
	r.expect(t, "a: await", "b: moving")
	r.wait(time.Millisecond)
	r.expect(t, "a: detach-only on operator", "b: detach-only on operator")
}

func TestInvariant10AHealthyRegionGetsOneRecordPerNodeAndPlugin(t *testing.T) {
	r := newRegion()
	r.claim("db", "n1", structs.AllocRunning)
	records := r.plan().Remember
	require.Len(t, records, 7)
	for _, record := range records {
		r.remember(record)
	}
	r.wait(2 * outage.ForgetAfter)
	plan := r.plan()
	require.Zero(t, len(plan.Cases)+len(plan.Remember)+len(plan.Forget)+len(plan.Evaluate)+len(plan.Inspect))
	require.False(t, plan.ReadJobs)

	r.set(structs.NodeGone, "n2")
	r.wait(outage.ForgetAfter + time.Second)
	require.Equal(t, []structs.Record{r.store.View().Memory.Nodes["n2"]}, r.plan().Forget)
}
