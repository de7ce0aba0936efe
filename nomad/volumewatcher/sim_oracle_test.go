package volumewatcher

import (
	"fmt"
	"slices"
	"time"

	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// This file judges each of the watcher's writes by what is true in the model. The numbers are
// those of the invariants in docs/safety.md.

func (w *world) require(holds bool, format string, args ...any) {
	if !holds {
		w.broken = append(w.broken, "invariant "+fmt.Sprintf(format, args...))
		w.tell("BROKEN: "+format, args...)
	}
}

// judgeWrite checks all that a write to a volume sets off. freed is a claim that it frees outright.
func (w *world) judgeWrite(what string, freed *simClaim) {
	w.ourWrites++
	w.tell("we %s", what)
	w.require(!w.readsFail, "2: we wrote while reads fail")
	if freed != nil {
		attached := slices.Contains(freed.volume.disk.hosts, freed.alloc.node.host.id)
		w.require(w.mayLoseDisk(freed.alloc, !attached), "1: we freed the claim of %s, which writes", freed.alloc.id)
	}
	for _, c := range w.claims() {
		disk, node := c.volume.disk, c.alloc.node
		nomadDetaches := disk.plugin.attaches && node.status != structs.NodeGone
		if !c.begunAt.IsZero() {
			age := time.Since(c.begunAt)
			w.require(age == 0 || age >= 5*time.Second || !nomadDetaches, "9: we wrote while the release of %s is moving", c.alloc.id)
		}
		if c == freed || !c.begunAt.IsZero() || !w.swept(c) {
			continue
		}
		w.require(w.mayLoseDisk(c.alloc, true), "1: we set off the claim of %s, which writes", c.alloc.id)
		w.require(!disk.plugin.attaches || disk.plugin.controller, "3: we set off the claim of %s with no controller", c.alloc.id)
		for _, other := range w.writersOn(disk, node.host.id) {
			w.require(!nomadDetaches || spared(c) || w.mayLoseDisk(other, true), "4: we set off a detach from under %s", other.id)
		}
	}
}

// judgeDetach checks a detach of our own, and reports whether the host has a live node.
func (w *world) judgeDetach(op *simDetach) bool {
	w.require(op.disk.plugin.controller, "3: we sent a detach with no controller")
	for _, a := range w.writersOn(op.disk, op.host) {
		w.require(w.mayLoseDisk(a, true), "4: we detached the disk from under %s", a.id)
	}
	live := !w.host(string(op.host)).node.silent()
	heldElsewhere := slices.ContainsFunc(w.claims(), func(c *simClaim) bool {
		return c.volume.disk == op.disk && c.alloc.node.host.id != op.host && !c.alloc.ended()
	})
	w.require(!live || heldElsewhere, "4: we sent a detach to %s, which has a ready node, while no other host holds the claim", op.host)
	return live
}

// beyondRecall reports whether this is Nomad's own detach, sent before we freed its claim, and would
// have hit the allocation had we done nothing. docs/safety.md lists that among the limits.
func (op *simDetach) beyondRecall(hit *simAlloc) bool {
	nomads := op.done == nil
	return nomads && op.claim.withdrawn && (hit.job.volume != op.claim.volume || !op.claim.volume.mode.SingleWriter())
}

// mayLoseDisk is the promise: a task that still writes loses its claim only in the cases that the
// operator has accepted. A mark or an answer of "off" from an earlier outage fails here (invariant 5).
func (w *world) mayLoseDisk(a *simAlloc, withDetach bool) bool {
	plugin := a.job.volume.disk.plugin
	switch {
	case !a.writing:
		return true
	case !a.node.silent() || !a.ended() && a.job.strict || w.inStorm():
		return false
	case plugin.cutsOff && withDetach:
		return true
	}
	return !w.fenced && time.Since(a.node.statusTime) >= simReleaseAfter
}

// inStorm is the plainest case of one: two of the three machines, silent since about the same time.
func (w *world) inStorm() bool {
	var fallen []time.Time
	for _, host := range w.hosts {
		_, marked := w.records[structs.Mark{NodeID: host.node.id}.Path()]
		if n := host.node; n.silent() && n.status != structs.NodeGone && !marked {
			fallen = append(fallen, n.statusTime)
		}
	}
	return len(fallen) == 2 && len(w.nodes) < 6 && fallen[0].Sub(fallen[1]).Abs() <= 5*time.Minute
}

func (w *world) judgePowerOff(host *simHost) {
	w.tell("we power off %s", host.id)
	w.require(!w.inStorm(), "6: we powered off %s in a storm", host.id)
	w.require(!w.switching, "7: we powered off two machines at once")
	w.require(host.node.silent() && time.Since(host.node.statusTime) >= 30*time.Second, "7: we powered off %s, which was heard from lately", host.id)
	w.require(slices.ContainsFunc(w.claims(), func(c *simClaim) bool { return c.alloc.node.host == host }), "7: we powered off %s, which holds no claim", host.id)
	w.require(w.includeDisconnected || !slices.ContainsFunc(w.allocs, func(a *simAlloc) bool {
		return a.node.host == host && a.status == structs.AllocUnknown && !a.purged
	}), "7: we powered off %s, which has an unknown allocation", host.id)
}

// stuck lists the jobs that do not run.
func (w *world) stuck() []string {
	var ids []string
	for _, job := range w.jobs {
		if !slices.ContainsFunc(w.allocs, func(a *simAlloc) bool {
			return a.job == job && a.writing && a.status == structs.AllocRunning && !a.stopping && !a.purged
		}) {
			ids = append(ids, job.key.ID)
		}
	}
	return ids
}
