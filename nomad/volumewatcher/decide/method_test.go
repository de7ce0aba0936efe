package decide

import (
	"testing"
	"time"

	"github.com/nomad-csi/nomad-csi/nomad/state"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// offAndStrict has a claim that takes a detach of ours.
func offAndStrict(r *region) {
	r.strictClaim()
	r.mark("n1")
}

func offAndLost(r *region) {
	lost(r)
	r.mark("n1")
}

func noHost(n *structs.Node) { n.Hosts = nil }

func TestWayToRelease(t *testing.T) {
	vary(t, asItIs, says, variants{
		{"our detach was answered", func(r *region) { offAndStrict(r); r.answered("h1") }, "db: free-only on operator"},
		{"and Nomad will send its own", func(r *region) { offAndLost(r); r.answered("h1") }, "db: wake on operator"},
		{"and the node has been back since", func(r *region) { r.answered("h1"); r.wait(time.Second); offAndStrict(r) }, "db: detach-only on operator"},
		{"Nomad has put the claim back", func(r *region) {
			offAndStrict(r)
			r.edit("db", "n1", func(_ *structs.Volume, c *structs.Claim) { c.Remnant = true })
		}, "db: free-only on operator"},
		{"a listing proves nothing", func(r *region) { offAndStrict(r); r.listing() }, "db: detach-only on operator"},
		{"except where a detach could hit another host", func(r *region) { offAndStrict(r); r.provider("csi.scaleway.com"); r.listing() }, "db: free-only on operator"},
		{"and it is not on this one", func(r *region) { offAndStrict(r); r.provider("csi.scaleway.com"); r.listing("h1") }, "db: detach-only on operator"},
		{"force uses a controller whose job is gone", func(r *region) {
			lost(r)
			r.forces("n1")
			r.editPlugin(func(p *structs.Plugin) { p.Jobs = []structs.Key{key("ctl")} })
			r.update(func(txn *state.Txn) { txn.PutJob(&state.JobState{Key: key("ctl")}) })
		}, "db: wake on operator"},
		{"force does not wait for a node plugin", func(r *region) {
			r.keepRecords()
			r.change("n1", noHost)
			r.claim("db", "n1", structs.AllocComplete)
			r.allocs("n1")
			r.forces("n1")
		}, "db: detach-only on operator"},
		{"but for an unmount that has just begun", func(r *region) { r.claim("db", "n1", structs.AllocComplete, unmounting); r.forces("n1") }, "db: await"},
		{"a share's release needs no controller", func(r *region) { offAndLost(r); r.fileShare(); r.edit("db", "n1", begun) }, "db: await"},
		{"nor a node", func(r *region) {
			r.fileShare()
			r.lose("db", "n1", begun)
			r.set(structs.NodeGone, "n1")
			r.mark("n1")
			r.retry("db")
		}, "db: await"},
		{"force skips a share's unmount that hangs", func(r *region) {
			r.fileShare()
			r.claim("db", "n1", structs.AllocComplete, unmounting)
			r.wait(StallAfter)
			r.forces("n1")
		}, "db: free-only on client_began"},
		{"Nomad lists a claim as past", func(r *region) {
			offAndStrict(r)
			r.edit("db", "n1", func(_ *structs.Volume, c *structs.Claim) { c.Phase = structs.PhaseListed })
		}, "db: wake on operator"},
	})
	along := func(r *region) {
		running(r)
		r.claim("logs", "n1", structs.AllocRunning)
		r.probeN1(false)
		r.order = &Order{Volume: key("logs"), Node: "n1", Off: true, Since: r.now}
	}
	vary(t, along, first(func(s subject) Method { return s.Method }), []variant[Method]{
		{"a claim that goes along is detached", asItIs, Detach},
		{"and not dropped with no host", func(r *region) { r.change("n1", noHost) }, ""},
	})
	vary(t, asItIs, first(subject.detached), truths{
		{"on a ready node, only its own detach counts", func(r *region) { r.claim("db", "n1", structs.AllocComplete); r.answered("h1") }, false},
		{"which this is", func(r *region) {
			r.claim("db", "n1", structs.AllocComplete)
			r.update(func(txn *state.Txn) {
				txn.NoteAnswered(structs.OwedDetach{Plugin: "san", ExternalID: "db", Host: "h1", AllocID: "db@n1"}, r.now)
			})
		}, true},
	})
}

func TestWhenNomadIsRetrying(t *testing.T) {
	vary(t, func(r *region) { r.lose("db", "n1", begun); r.retry("db") }, first(subject.retrying), truths{
		{"now", asItIs, true},
		{"no longer", func(r *region) { r.wait(StallAfter) }, false},
		{"before the node changed", func(r *region) { r.set(structs.NodeGone, "n1") }, false},
	})
}

func TestHostKeepsTheDisk(t *testing.T) {
	second := func(node structs.NodeID, status structs.AllocStatus, options ...claimOption) func(*region) {
		return func(r *region) {
			volume := r.without("db", "none")
			alloc := user("second", "db", status)
			claim := structs.Claim{AllocID: alloc.ID, NodeID: node, AccessMode: structs.MultiNodeMultiWriter, Phase: structs.PhaseTaken, Alloc: alloc}
			for _, option := range options {
				option(volume, &claim)
			}
			volume.Claims = append(volume.Claims, claim)
			r.update(func(txn *state.Txn) { txn.PutVolume(volume) })
		}
	}
	twin := func(r *region) { r.claim("twin", "n1", structs.AllocRunning, onSharedDisk) }
	ended := func(r *region) { r.claim("db", "n1", structs.AllocComplete, onSharedDisk) }
	vary(t, func(r *region) { ended(r); twin(r) }, first(subject.hostKeepsDisk), truths{
		{"another volume uses it", asItIs, true},
		{"no longer", func(r *region) { r.claim("twin", "n1", structs.AllocComplete, onSharedDisk) }, false},
		{"on a node that is silent", func(r *region) { r.set(structs.NodeDown, "n1") }, false},
		{"a share", (*region).fileShare, false},
		{"an unknown host", func(r *region) { r.change("n1", noHost) }, false},
		{"Nomad spares a node where the volume runs", second("n1", structs.AllocRunning), false},
		{"but not for another node", second("n2", structs.AllocRunning), true},
		{"nor for one that has ended", second("n1", structs.AllocComplete), true},
		{"or is stopping", second("n1", structs.AllocRunning, stopping), true},
		{"or is itself being released", func(r *region) { r.claim("db", "n1", structs.AllocRunning, onSharedDisk, begun) }, true},
		{"which is no other user", func(r *region) {
			r.dropVolume("twin")
			r.claim("db", "n1", structs.AllocRunning, onSharedDisk, stopping, begun)
		}, false},
	})
	reinstalled := func(r *region) { r.strictClaim(); r.install("n1b", "worker-1", "h1") }
	vary(t, reinstalled, first(subject.hostKeepsDisk), truths{
		{"a sole writer's claim keeps the new install out", asItIs, false},
		{"another's does not", func(r *region) { r.edit("db", "n1", manyWriters) }, true},
		{"the new install uses it", func(r *region) { r.claim("db", "n1b", structs.AllocRunning) }, true},
		{"an attachment has no claim to free", func(r *region) { r.free("db", "n1"); owed(r); r.install("n1b", "worker-1", "h1") }, false},
	})
}

func TestHostCouldAttach(t *testing.T) {
	back := func(r *region) { owed(r); r.set(structs.NodeReady, "n1") }
	vary(t, back, first(subject.hostCouldAttach), truths{
		{"it takes jobs", asItIs, true},
		{"an operator has asked", func(r *region) { r.forces("n1") }, false},
		{"a claim elsewhere keeps it out", func(r *region) { r.claim("db", "n2", structs.AllocPending) }, false},
		{"not one that is stopping", func(r *region) { r.claim("db", "n2", structs.AllocPending, stopping) }, true},
		{"nor one of many", func(r *region) { r.claim("db", "n2", structs.AllocPending, manyWriters) }, true},
		{"a drain has left its plugin", func(r *region) {
			r.change("n1", func(n *structs.Node) { n.Drained, n.Reports = true, []string{"san"} })
		}, true},
	})
}

func TestHostMayUseTheDisk(t *testing.T) {
	on := func(alloc *structs.Alloc) func(*region) { return func(r *region) { r.allocs("n1", alloc) } }
	back := func(r *region) {
		owed(r)
		r.set(structs.NodeReady, "n1")
		r.free("logs", "")
		r.claim("db", "n2", structs.AllocPending)
	}
	alive := func(a *structs.Alloc) { a.TasksAlive = true }
	vary(t, back, first(subject.hostMayUseDisk), truths{
		{"a task runs", on(user("a", "db", structs.AllocRunning)), true},
		{"with another disk", on(user("a", "logs", structs.AllocRunning)), false},
		{"it has ended", on(user("a", "db", structs.AllocComplete)), false},
		{"but for a task", on(with(user("a", "db", structs.AllocFailed), alive)), true},
		{"which says nothing of a lost one", on(with(user("a", "db", structs.AllocLost), alive)), false},
		{"the rules for the writer judge its own", on(with(user("db@n1", "db", structs.AllocFailed), alive)), false},
		{"once that has ended", on(user("db@n1", "db", structs.AllocRunning)), true},
		{"one that waits is kept out", on(user("a", "db", structs.AllocPending)), false},
		{"one that restarts is not", on(with(user("a", "db", structs.AllocPending), func(a *structs.Alloc) { a.TasksStarted = true })), true},
	})
	// An earlier install on the same host may still run an unknown allocation.
	earlier := func(r *region) {
		r.install("n0", "worker-0", "h1")
		r.set(structs.NodeDisconnected, "n0")
		r.allocs("n0", user("a", "db", structs.AllocUnknown))
		r.wait(time.Second)
		offAndStrict(r)
	}
	vary(t, earlier, first(subject.hostMayUseDisk), truths{
		{"the word is about another node", asItIs, true},
		{"that one is off too", func(r *region) { r.mark("n0") }, false},
		{"the operator forces it", func(r *region) { r.forces("n1") }, false},
	})
	carried := func(evidence structs.Evidence) func(*region) {
		return func(r *region) { r.editOwed(func(o *structs.OwedDetach) { o.Evidence = evidence }) }
	}
	vary(t, func(r *region) { owed(r); r.allocs("n1", user("a", "db", structs.AllocUnknown)) }, first(subject.hostMayUseDisk), truths{
		{"a guess is about one task", carried(structs.EvidenceTimer), true},
		{"a fence's word is about all", carried(structs.EvidencePower), false},
	})
}

func TestTurnOfOurDetach(t *testing.T) {
	const goes = "db: detach-only on operator"
	vary(t, offAndStrict, says, variants{
		{"a free slot", func(r *region) { r.remember(structs.DetachSlot{Plugin: "san"}) }, goes},
		{"one whose detach was answered", func(r *region) {
			r.takeSlot("other")
			r.update(func(txn *state.Txn) {
				txn.NoteAnswered(structs.OwedDetach{Plugin: "san", ExternalID: "other", Host: "h1"}, r.now)
			})
		}, goes},
		{"Nomad's is for another plugin", func(r *region) {
			r.claim("logs", "n2", structs.AllocComplete, begun, func(v *structs.Volume, _ *structs.Claim) { v.Disk.Plugin = "other" })
		}, goes + ", logs: no-controller"},
		{"or has hung for too long", func(r *region) {
			r.claim("logs", "n2", structs.AllocComplete, begun)
			r.wait(2 * LongestCall)
		}, goes + ", logs: wake on client_began"},
		{"an attachment that waits is not Nomad's", func(r *region) {
			r.free("logs", "")
			r.remember(structs.OwedDetach{Plugin: "san", ExternalID: "logs", Host: "h2", NodeID: "n2"})
		}, goes + ", logs: not-needed"},
	})
}
