package decide

import (
	"slices"
	"testing"
	"time"

	"github.com/nomad-csi/nomad-csi/nomad/state"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

func TestWhatEndsADetachWhoseAnswerIsLost(t *testing.T) {
	slot := func(r *region) structs.DetachSlot { return r.store.View().Memory.Slots["san"] }
	flight := func(stage structs.FlightStage) func(*region) {
		return func(r *region) { r.update(func(txn *state.Txn) { txn.NoteFlight(slot(r), stage) }) }
	}
	write := func(r *region) { r.free("db", "no node") }
	sent := func(r *region) {
		r.strictClaim()
		r.mark("n1")
		r.takeSlot("db")
		write(r)
		r.wait(time.Second)
	}
	begun := func(r *region) {
		noted := slot(r)
		noted.Begun = r.store.View().Volume(key("db")).ModifyIndex
		r.remember(noted)
	}
	settled := func(r *region) { r.wait(writeSettles); r.jobHas("db") }
	finished := func(r *region) { begun(r); write(r); settled(r) }
	elect := func(r *region) {
		for _, leader := range []string{"one", "another"} {
			r.update(func(txn *state.Txn) { txn.SetRegion(structs.Region{Leader: leader}) })
		}
	}
	movedOn := func(status structs.AllocStatus, options ...claimOption) func(*region) {
		return func(r *region) { r.claim("db", "n2", status, options...) }
	}
	vary(t, sent, func(r *region) bool { return r.plan().SlotIsTaken("san") }, truths{
		{"nothing", func(r *region) { r.wait(time.Minute) }, true},
		{"an election", elect, true},
		{"Nomad's timeout", func(r *region) { r.wait(LongestCall) }, false},
		{"it was never sent, as we know", flight(structs.FlightOver), false},
		{"as the volume shows", func(r *region) { r.takeSlot("db"); r.wait(neverSentAfter) }, false},
		{"it may yet be", func(r *region) { r.takeSlot("db") }, true},
		{"a listing without the host", func(r *region) { r.listing() }, false},
		{"with it", func(r *region) { r.listing("h1") }, true},
		{"from before", func(r *region) { r.listing(); r.takeSlot("db") }, true},
		{"that never had it", func(r *region) {
			noted := slot(r)
			noted.Unlisted = true
			r.remember(noted)
			r.wait(time.Second)
			r.listing()
		}, true},
		{"while we wait for the answer", func(r *region) { flight(structs.FlightAwaited)(r); r.listing() }, true},
		{"of a leader that no longer leads", func(r *region) { flight(structs.FlightAwaited)(r); elect(r); r.listing() }, false},
		{"the disk runs elsewhere", movedOn(structs.AllocRunning), false},
		{"is about to", movedOn(structs.AllocPending), true},
		{"on several hosts", movedOn(structs.AllocRunning, manyWriters), true},
		{"with an empty attach", func(r *region) { r.provider("rbd.csi.ceph.com"); movedOn(structs.AllocRunning)(r) }, true},
		{"Nomad's last write", finished, false},
		{"only its first", func(r *region) { begun(r); settled(r) }, true},
		{"which may be either", func(r *region) { write(r); settled(r) }, true},
		{"just now", func(r *region) { begun(r); write(r); r.wait(time.Millisecond); r.jobHas("db") }, true},
		{"its job is not read", func(r *region) { begun(r); write(r); r.wait(writeSettles) }, true},
		{"a failed allocation's write", func(r *region) {
			finished(r)
			r.jobHas("db", structs.AllocStub{Status: structs.AllocFailed, ModifyIndex: r.index})
		}, true},
		{"an earlier one's", func(r *region) { finished(r); r.jobHas("db", structs.AllocStub{Status: structs.AllocFailed}) }, false},
		{"a waiting one writes nothing", func(r *region) {
			finished(r)
			r.jobHas("db", structs.AllocStub{Status: structs.AllocPending, ModifyIndex: r.index})
		}, false},
		{"another claim's", func(r *region) { movedOn(structs.AllocPending)(r); finished(r) }, true},
		{"the next claim's", func(r *region) { r.free("db", "n1"); movedOn(structs.AllocPending)(r); finished(r) }, true},
		{"Nomad's own release", func(r *region) { r.claim("db", "n1", structs.AllocLost); finished(r) }, true},
		{"a volume that is gone", func(r *region) { finished(r); r.dropVolume("db") }, true},
	})
	canList := func(r *region) { r.editPlugin(func(p *structs.Plugin) { p.Controllers[0].ListsHosts = true }) }
	vary(t, sent, func(r *region) bool { return len(r.plan().List) > 0 }, truths{
		{"no listing", func(r *region) { r.wait(StallAfter) }, false},
		{"too soon", canList, false},
		{"overdue", func(r *region) { canList(r); r.wait(StallAfter) }, true},
	})
	vary(t, sent, says, variants{
		{"what a listing shows needs no second detach", func(r *region) { r.listing() }, "db: free-only on operator"},
		{"what a write shows does", finished, "db: detach-only on operator"},
	})
	vary(t, func(r *region) { sent(r); r.wait(StallAfter) }, func(r *region) bool {
		return slices.Contains(r.plan().Remember, structs.Record(structs.DetachSlot{Plugin: "san"}))
	}, truths{
		{"a taken slot stays", asItIs, false},
		{"so does one that the next step needs", flight(structs.FlightOver), false},
		{"one that is left over goes", func(r *region) { flight(structs.FlightOver)(r); r.free("db", "n1") }, true},
		{"not under its sender", func(r *region) { r.free("db", "n1"); r.takeSlot("db"); flight(structs.FlightOver)(r) }, false},
		{"nor twice", func(r *region) { r.free("db", "n1"); r.remember(structs.DetachSlot{Plugin: "san"}); r.wait(StallAfter) }, false},
	})
}
