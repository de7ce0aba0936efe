package decide

import (
	"fmt"
	"testing"
	"time"

	"github.com/nomad-csi/nomad-csi/nomad/state"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

func (r *region) reports(id structs.NodeID, report structs.Report) {
	r.change(id, func(n *structs.Node) { n.Report = &report })
}

func (r *region) asks(id structs.NodeID) {
	r.update(func(txn *state.Txn) { txn.NoteQuestion(id, fmt.Sprint(r.now), r.now) })
}

// answers has a node's observer asked, and answer at once.
func (r *region) answers(id structs.NodeID, tenants ...structs.Tenant) {
	r.asks(id)
	r.reports(id, structs.Report{Answer: structs.Answer{Question: fmt.Sprint(r.now), Tenants: tenants}})
}

func (r *region) troubled(id structs.NodeID, fault structs.MountFault, alloc, volume string) {
	r.reports(id, structs.Report{Troubles: []structs.Trouble{{Alloc: alloc, Volume: volume, Fault: fault, Words: "I/O error"}}})
}

func (r *region) doubts(id structs.NodeID) {
	r.answers(id)
	r.reports(id, structs.Report{Answer: structs.Answer{Question: fmt.Sprint(r.now), Doubts: []string{"/dev/sdb"}}})
}

func answering(tenants ...structs.Tenant) func(*region) {
	return func(r *region) { r.answers("n1", tenants...) }
}

// purgedUnheard is a claim that nothing but an observer can speak for.
func purgedUnheard(r *region) {
	r.claim("db", "n1", structs.AllocGone)
	r.reports("n1", structs.Report{})
	r.allocs("n1")
}

// strayOnN1 is wanted by an allocation on n2.
func strayOnN1(r *region) {
	r.claim("db", "n2", structs.AllocPending)
	r.listing("h1")
	r.reports("n1", structs.Report{})
	r.allocs("n1")
}

func TestWhatAnObserverProvesOfAClaim(t *testing.T) {
	const goes, held = "db: wake on observer", "db: no-evidence"
	vary(t, purgedUnheard, says, variants{
		{"not asked", asItIs, held},
		{"asked", func(r *region) { r.asks("n1") }, "db: asking"},
		{"and silent", func(r *region) { r.asks("n1"); r.wait(answerTakes) }, held},
		{"nothing there", answering(), goes},
		{"an answer to another question", func(r *region) { r.answers("n1"); r.wait(time.Second); r.asks("n1") }, "db: asking"},
		{"asked too early", func(r *region) {
			r.answers("n1")
			r.wait(time.Second)
			r.free("db", "n1")
			r.claim("db", "n1", structs.AllocGone)
		}, held},
		{"too long ago", func(r *region) { r.answers("n1"); r.wait(answerLasts) }, held},
		{"its task runs", answering(structs.Tenant{Alloc: "db@n1", Runs: true}), "db: observed"},
		{"its client keeps it", answering(structs.Tenant{Alloc: "db@n1"}), held},
		{"though it is lost", func(r *region) {
			r.answers("n1", structs.Tenant{Alloc: "db@n1"})
			r.allocs("n1", user("db@n1", "db", structs.AllocLost))
		}, held},
		{"as one that has failed", func(r *region) {
			r.answers("n1", structs.Tenant{Alloc: "db@n1"})
			r.allocs("n1", user("db@n1", "db", structs.AllocFailed))
		}, goes},
		{"another has the volume", answering(structs.Tenant{Alloc: "other", Runs: true, Volumes: []string{"db"}}), goes},
		{"a device is in use by hand", func(r *region) { r.doubts("n1") }, held},
		{"which is nothing to a share", func(r *region) { r.doubts("n1"); r.fileShare() }, goes},
		{"its allocations are not read", func(r *region) { r.restart(); r.answers("n1") }, held},
		{"it is reported as forgotten", func(r *region) { r.troubled("n1", structs.MountForgotten, "db@n1", "db") }, "db: observed"},
		{"another is", func(r *region) { r.troubled("n1", structs.MountForgotten, "other", "db") }, held},
		{"it only hangs", func(r *region) { r.troubled("n1", structs.MountHangs, "db@n1", "db") }, held},
		{"the node has stopped answering", func(r *region) { r.answers("n1"); r.probeN1(false) }, "db: no-answer"},
	})
}

func TestWhatAnObserverProvesOfAStray(t *testing.T) {
	const goes, held = "db: detach-only on observer", "db: no-evidence"
	listedAgain := func(r *region) string { r.wait(StallAfter); r.listing("h1"); return says(r) }
	vary(t, strayOnN1, listedAgain, variants{
		{"nothing there", answering(), goes},
		{"a task has it mounted", answering(structs.Tenant{Alloc: "x", Runs: true, Volumes: []string{"db"}}), "db: observed"},
		{"a task that nobody knows", answering(structs.Tenant{Alloc: "x", Runs: true}), held},
		{"a directory that nobody knows", answering(structs.Tenant{Alloc: "x"}), goes},
		{"another volume's task", func(r *region) {
			r.free("logs", "")
			r.answers("n1", structs.Tenant{Alloc: "x", Runs: true, Volumes: []string{"logs"}})
			r.allocs("n1", user("x", "logs", structs.AllocRunning))
		}, goes},
		{"a task that has lost its mount", func(r *region) {
			r.answers("n1", structs.Tenant{Alloc: "x", Runs: true})
			r.allocs("n1", user("x", "db", structs.AllocFailed))
		}, held},
		{"a claim has come and gone since", func(r *region) {
			r.answers("n1")
			r.wait(time.Second)
			r.claim("db", "n1", structs.AllocRunning)
			r.free("db", "n1")
		}, held},
		{"the servers have been away since", func(r *region) { r.answers("n1"); r.wait(time.Second); r.update((*state.Txn).NoteUnsteady) }, held},
	})
}

func TestADetachThatIgnoresItsHostWaitsForAListingAfterEachRelease(t *testing.T) {
	wanted := func(r *region) {
		r.provider("csi.scaleway.com")
		r.claim("db", "n3", structs.AllocPending, manyWriters)
		strayOnN1(r)
		r.answers("n1")
		r.wait(StallAfter)
		r.listing("h1")
	}
	vary(t, wanted, says, variants{
		{"none since", asItIs, "db: detach-only on observer"},
		{"one on another host", func(r *region) { r.wait(time.Second); r.free("db", "n3") }, "db: needs-listing"},
	})
}

func TestAReinstalledMachineSpeaksForItsOldNode(t *testing.T) {
	const timer = "db: release-after"
	reinstalled := func(r *region) {
		lost(r)
		r.install("n1b", "worker-1", "h1")
		r.allocs("n1b")
		r.answers("n1b")
	}
	vary(t, reinstalled, says, variants{
		{"nothing there", asItIs, "db: wake on observer"},
		{"the old task runs", func(r *region) { r.answers("n1b", structs.Tenant{Alloc: "db@n1", Runs: true}); r.wait(time.Hour) }, "db: no-evidence"},
		{"another name", func(r *region) { r.change("n1b", func(n *structs.Node) { n.Name = "other" }) }, timer},
		{"several nodes have that ID", func(r *region) { r.install("n1c", "worker-1", "h1"); r.allocs("n1c"); r.answers("n1c") }, timer},
		{"a share's IDs mean nothing", (*region).fileShare, timer},
		{"nor those of an empty attach", func(r *region) { r.provider("rbd.csi.ceph.com") }, timer},
		{"nor a replica's", func(r *region) { r.provider("linstor.csi.linbit.com") }, timer},
		{"nor one that is only assumed", (*region).noController, timer},
	})
}

func TestAnOperatorsWordCoversAllOfItsNode(t *testing.T) {
	vary(t, func(r *region) { lost(r); r.tells() }, first(func(s subject) bool { return s.Ordered }), truths{{"every volume", asItIs, true}})
}

func TestWhenAnObserverIsAsked(t *testing.T) {
	const asks = "ask-observer"
	busy := structs.Tenant{Alloc: "db@n1", Runs: true}
	vary(t, purgedUnheard, moved, variants{
		{"first", asItIs, asks},
		{"once for all its claims", func(r *region) { r.claim("logs", "n1", structs.AllocGone) }, asks},
		{"there is none", func(r *region) { r.change("n1", func(n *structs.Node) { n.Report = nil }) }, ""},
		{"not in a pause", (*region).pause, ""},
		{"but for an operator", func(r *region) { r.pause(); r.order = &Order{Volume: key("db")} }, asks},
		{"who has not given their word", func(r *region) { r.forces("n1") }, ""},
		{"not while it may answer", func(r *region) { r.asks("n1"); r.wait(time.Second); r.claim("logs", "n1", structs.AllocGone) }, ""},
		{"again for a later claim", func(r *region) { r.answers("n1"); r.wait(time.Second); r.claim("logs", "n1", structs.AllocGone) }, asks},
		{"not at once about a task", answering(busy), ""},
		{"but later", func(r *region) { r.answers("n1", busy); r.wait(answerTakes) }, asks},
		{"ever more seldom", func(r *region) { r.asks("n1"); r.answers("n1", busy); r.wait(answerTakes) }, ""},
		{"not about one that it reports by itself", func(r *region) { r.troubled("n1", structs.MountForgotten, "db@n1", "db") }, ""},
		{"nor one that the servers know", func(r *region) {
			r.claim("db", "n1", structs.AllocFailed, tasksAlive)
			r.answers("n1")
			r.wait(answerTakes)
		}, ""},
	})
}

func TestANodeThatDoesNotAnswer(t *testing.T) {
	toldThenPurged := func(r *region) {
		r.claim("db", "n1", structs.AllocRunning, stopping)
		r.claim("db", "n1", structs.AllocGone)
	}
	vary(t, toldThenPurged, says, variants{
		{"has not heard the stop", func(r *region) { r.wait(time.Hour); r.probeN1(false) }, "db: no-answer"},
		{"until it answers again", func(r *region) { r.wait(time.Hour); r.probeN1(false); r.probeN1(true) }, "db: stop-time"},
		{"unless the operator says so", func(r *region) { r.probeN1(false); r.forces("n1") }, "db: wake on operator"},
		{"who cannot for one that runs", func(r *region) { running(r); r.probeN1(false); r.forces("n1") }, "db: no-answer"},
	})
	vary(t, toldThenPurged, first(func(s subject) Outcome { return s.Outcome }), []variant[Outcome]{
		{"ended", func(r *region) { r.probeN1(false) }, Held},
		{"runs", func(r *region) { running(r); r.probeN1(false) }, InUse},
	})
	vary(t, asItIs, func(r *region) bool { return len(r.plan().Probe) > 0 }, truths{
		{"a healthy one is not called", running, false},
		{"one whose task has time to stop", toldThenPurged, true},
		{"or has had it", func(r *region) { toldThenPurged(r); r.wait(time.Hour) }, true},
		{"whatever its other claims", func(r *region) { toldThenPurged(r); r.claim("logs", "n1", structs.AllocComplete) }, true},
		{"one that an operator names", func(r *region) { running(r); r.order = &Order{Volume: key("db"), Node: "n1"} }, true},
		{"unless its task has ended", func(r *region) {
			r.claim("db", "n1", structs.AllocComplete)
			r.wait(time.Hour)
			r.order = &Order{Volume: key("db")}
		}, false},
		{"one with no proof is not", func(r *region) { r.claim("db", "n1", structs.AllocGone) }, false},
	})
}

func TestThatATaskHasEndedIsProofOnASilentNodeAndIsRecorded(t *testing.T) {
	vary(t, func(r *region) { r.set(structs.NodeDown, "n1") }, says, variants{
		{"complete", func(r *region) { r.claim("db", "n1", structs.AllocComplete) }, "db: wake on tasks_dead"},
		{"its exit was not seen", func(r *region) { r.claim("db", "n1", structs.AllocFailed, exitUnseen) }, "db: release-after"},
	})
	record := structs.OwedDetach{Plugin: "san", ExternalID: "db", Host: "h1", Namespace: "default", VolumeID: "db", NodeID: "n1", AllocID: "old"}
	recorded := func(r *region) {
		r.free("db", "n1")
		r.remember(record)
		r.allocs("n1", user("old", "db", structs.AllocComplete))
	}
	vary(t, recorded, func(r *region) int { return len(owedIn(r.plan().Remember)) }, []variant[int]{
		{"ended", asItIs, 1},
		{"once", (*region).keepRecords, 0},
		{"lost", func(r *region) { r.allocs("n1", user("old", "db", structs.AllocLost)) }, 0},
		{"its node is gone", func(r *region) { r.set(structs.NodeGone, "n1") }, 0},
	})
	vary(t, func(r *region) {
		r.claim("db", "n2", structs.AllocPending)
		r.allocs("n1", user("db@n1", "db", structs.AllocComplete))
	},
		func(r *region) string {
			r.listing("h1")
			return fmt.Sprint(says(r), ", ", len(owedIn(r.plan().Remember)), len(r.plan().Inspect))
		}, variants{
			{"a stray whose claim was not seen", asItIs, "db: no-evidence, 0 0"},
			{"one whose claim was", func(r *region) { r.claim("db", "n1", structs.AllocRunning, stopping); r.free("db", "n1") }, "db: client-grace, 0 1"},
		})
	vary(t, recorded, says, variants{{"it outlasts the allocation", func(r *region) {
		r.keepRecords()
		r.allocs("n1")
		r.claim("db", "n2", structs.AllocPending)
		r.wait(ClientGrace)
	}, "db: detach-only on tasks_dead"}})
}

func TestOnlyAClaimWhoseNodeIsUnansweredIsInUseWithNoProofOfThat(t *testing.T) {
	vary(t, running, first(func(s subject) Outcome { return s.Outcome }), []variant[Outcome]{{"about to be lost", func(r *region) { r.set(structs.NodeDown, "n1") }, Held}})
}

func TestADetachWaitsUntilItsHostsAllocationsAreRead(t *testing.T) {
	vary(t, owed, says, variants{{"not read", func(r *region) { r.detachFences(); r.restart(); r.wantDB() }, "db: host-in-use"}})
}
