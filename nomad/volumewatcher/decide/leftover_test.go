package decide

import (
	"fmt"
	"testing"
	"time"

	"github.com/nomad-csi/nomad-csi/nomad/outage"
	"github.com/nomad-csi/nomad-csi/nomad/state"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// owed has a job want db, whose claim on n1 has gone with no detach. That node is down.
func owed(r *region) {
	lost(r)
	r.remember(r.plan().Cases[0].AsOwed(r.now))
	r.free("db", "n1")
	r.wantDB()
	r.allocs("n1")
}

func (r *region) editOwed(change func(*structs.OwedDetach)) {
	record := r.store.View().Memory.Owed[0]
	change(&record)
	r.remember(record)
}

// owing counts the detaches to record before a write, at leisure, and before a purge.
func owing(r *region) string {
	plan, beforePurge := r.plan(), 0
	for _, move := range plan.Moves {
		beforePurge += len(move.Owe)
	}
	return fmt.Sprint(len(plan.Owe), len(owedIn(plan.Remember)), beforePurge)
}

func TestWhenADetachIsOwed(t *testing.T) {
	vary(t, asItIs, owing, variants{
		{"Nomad can detach", lost, "0 0 0"},
		{"it cannot", func(r *region) { lost(r); r.noController() }, "0 1 0"},
		{"on a ready node", func(r *region) { r.claim("db", "n1", structs.AllocComplete); r.noController() }, "0 1 0"},
		{"once for two claims", func(r *region) { r.lose("a", "n1", onSharedDisk); r.lose("b", "n1", onSharedDisk); r.noController() }, "0 1 0"},
		{"no host is known", func(r *region) { lost(r); r.change("n1", noHost); r.noController() }, "0 0 0"},
		{"a share", func(r *region) { offAndStrict(r); r.fileShare() }, "0 0 0"},
		{"we free it with none", func(r *region) { offAndStrict(r); r.edit("db", "n1", manyWriters); r.install("n1b", "worker-1", "h1") }, "1 0 0"},
	})
	overdue := func(r *region) {
		running(r)
		r.allocs("n1")
		r.unnoticed()
		r.wait(ReleaseFirstFor)
		r.probeN1(false)
	}
	vary(t, overdue, owing, variants{
		{"only if the node comes to be purged", asItIs, "0 0 1"},
		{"which it may not", func(r *region) { r.config.Purge = PurgeNever }, "0 0 0"},
		{"nor is another's", func(r *region) { r.free("db", "n1"); r.lose("logs", "n2", begun) }, "0 0 0"},
	})
	recorded := func(r *region) {
		r.lose("db", "n1", onSharedDisk)
		r.noController()
		r.keepRecords()
	}
	vary(t, recorded, owing, variants{
		{"it is recorded", asItIs, "0 0 0"},
		{"for another install", func(r *region) { r.editOwed(func(o *structs.OwedDetach) { o.NodeID = "n0" }) }, "0 1 0"},
		{"for another allocation", func(r *region) { r.editOwed(func(o *structs.OwedDetach) { o.AllocID = "other" }) }, "0 1 0"},
		{"that shares the record", func(r *region) { r.lose("a", "n1", onSharedDisk) }, "0 0 0"},
		{"there is evidence now", func(r *region) { r.mark("n1") }, "0 1 0"},
		{"and in the record", func(r *region) { r.mark("n1"); r.keepRecords() }, "0 0 0"},
		{"of another outage", func(r *region) { r.mark("n1"); r.keepRecords(); r.editOwed(func(o *structs.OwedDetach) { o.Outage++ }) }, "0 1 0"},
	})
}

func TestDropped(t *testing.T) {
	dropped := func(then func(*region)) func(*region) int {
		return func(r *region) int {
			before := r.plan()
			then(r)
			return len(Dropped(before, r.plan()))
		}
	}
	vary(t, lost, dropped(func(r *region) { r.dropVolume("db") }), []variant[int]{
		{"deregistered", asItIs, 1},
		{"a share", (*region).fileShare, 0},
		{"on record before", func(r *region) { r.remember(structs.OwedDetach{Plugin: "san", ExternalID: "db", Host: "h1"}) }, 0},
	})
	vary(t, func(r *region) { lost(r); r.noController() }, dropped(func(r *region) {
		r.free("db", "n1")
		r.controllers(structs.Instance{NodeID: "n6", Healthy: true, Attaches: true})
	}), []variant[int]{{"the controller came too late", asItIs, 1}})
}

func TestOwedDetachIsOver(t *testing.T) {
	unregistered := func(r *region) { r.dropVolume("db"); r.wait(outage.ForgetAfter + time.Second) }
	vary(t, owed, func(r *region) bool { return len(owedIn(r.plan().Forget)) > 0 }, truths{
		{"answered", func(r *region) { r.answered("h1") }, true},
		{"before it was recorded", func(r *region) { r.answered("h1"); r.wait(time.Second); r.editOwed(func(*structs.OwedDetach) {}) }, false},
		{"the volume is gone", func(r *region) { r.dropVolume("db") }, false},
		{"for a week", unregistered, true},
		{"or hidden", func(r *region) { unregistered(r); r.hideSome() }, false},
		{"it runs elsewhere, as it may beside this", func(r *region) { r.claim("db", "n2", structs.AllocRunning, manyWriters) }, false},
	})
}

func TestOwedDetachIsWanted(t *testing.T) {
	job := func(change func(*state.JobState)) func(*region) {
		return func(r *region) {
			read := *r.store.View().Job(key("db"))
			read.Job = new(*read.Job)
			change(&read)
			r.update(func(txn *state.Txn) { txn.PutJob(&read) })
		}
	}
	purged := job(func(j *state.JobState) { j.Job = nil })
	const waits, unwanted = "db: release-after", "db: not-needed"
	vary(t, owed, says, variants{
		{"by a job", asItIs, waits},
		{"that is purged", purged, unwanted},
		{"stopped", job(func(j *state.JobState) { j.Job.Stopped = true }), unwanted},
		{"done", job(func(j *state.JobState) { j.Job.Dormant = true }), unwanted},
		{"by a claim", func(r *region) { purged(r); r.claim("db", "n2", structs.AllocPending) }, waits},
		{"by an operator", func(r *region) { purged(r); r.order = &Order{Volume: key("db")} }, waits},
		{"a recorded one is no replica", func(r *region) { r.listing("h1", "elsewhere") }, waits},
	})
}

func TestWhoseOwedDetachItIs(t *testing.T) {
	reinstalled := func(r *region) { r.wait(time.Second); r.install("n1b", "worker-1", "h1") }
	vary(t, owed, first(func(s subject) structs.NodeID { return s.Node.ID }), []variant[structs.NodeID]{
		{"a new install that does not answer", func(r *region) {
			reinstalled(r)
			r.update(func(txn *state.Txn) { txn.NoteProbe(r.node("n1b"), structs.Machine{}, r.now, false) })
		}, "n1"},
		{"one that has fallen silent too", func(r *region) { reinstalled(r); r.set(structs.NodeDown, "n1b") }, "n1b"},
	})
	vary(t, func(r *region) { owed(r); reinstalled(r) }, first(func(s subject) bool { return s.Ordered }), truths{
		{"an order about the new install", func(r *region) { r.forces("n1b") }, true},
		{"about another host", func(r *region) { r.forces("n2") }, false},
		{"about another volume", func(r *region) { r.order = &Order{Volume: key("logs"), Node: "n1b"} }, false},
	})
	twin := func(r *region) {
		owed(r)
		r.update(func(txn *state.Txn) { txn.PutVolume(&structs.Volume{Key: key("twin"), Disk: dbDisk}) })
	}
	vary(t, twin, first(func(s subject) string { return s.Key().ID }), variants{
		{"the disk's first volume", asItIs, "db"},
		{"which is ordered", func(r *region) { r.forces("n1") }, "db"},
		{"the other is", func(r *region) { r.order = &Order{Volume: key("twin")} }, "twin"},
	})
	vary(t, func(r *region) { owed(r); r.set(structs.NodeReady, "n1") }, first(func(s subject) bool { return s.Writer != nil }), truths{
		{"its node has seen it end", func(r *region) { r.allocs("n1", user("db@n1", "db", structs.AllocComplete)) }, true},
		{"not yet", func(r *region) { r.allocs("n1", user("db@n1", "db", structs.AllocRunning)) }, false},
		{"another", func(r *region) { r.allocs("n1", user("a", "db", structs.AllocComplete)) }, false},
	})
}

func TestStrays(t *testing.T) {
	vary(t, func(r *region) { r.free("db", ""); r.listing("h1") }, says, variants{
		{"listed", asItIs, "db: not-needed"},
		{"the volume runs elsewhere since", func(r *region) { r.claim("db", "n2", structs.AllocRunning) }, ""},
		{"or is deregistered", func(r *region) { r.dropVolume("db") }, ""},
		{"on a foreign host that we have detached", func(r *region) { r.answered("far"); r.listing("far") }, "db: not-needed"},
	})
}

func TestTypedHost(t *testing.T) {
	typed := func(r *region) {
		r.free("db", "")
		r.order = &Order{Volume: key("db"), Host: "far", Force: true, Since: r.now}
	}
	const goes = "db: detach-only on operator"
	vary(t, typed, says, variants{
		{"is detached", asItIs, goes},
		{"once", func(r *region) { r.wait(time.Second); r.answered("far") }, ""},
		{"after the order", func(r *region) { r.answered("far") }, goes},
		{"not from a share", (*region).fileShare, ""},
		{"nor with no volume", func(r *region) { r.dropVolume("db") }, ""},
		{"not beside the claim that it is for", func(r *region) { lost(r); r.change("n1", noHost); r.order.Host, r.order.Node = "far", "n1" }, goes},
	})
}
