package simtest

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// This file judges our writes by what is true. The numbers are those of the invariants in docs/contributing/rules.md.

// verdict is what we did, and what of it was wrong.
type verdict struct {
	// These count our calls.
	Writes, Detaches, Listings, FenceAsks, SchedulersFreed int
	// Conflicts fails every check-and-set.
	Conflicts bool

	broken, story []string
	sameInstant   int
	switchedAt    time.Time
	// forcedUntil is how long an operator's force may still have effect.
	forcedUntil time.Time
}

// Broken returns the first broken invariant with the story that led to it, or "".
func (w *World) Broken() string {
	if len(w.broken) == 0 {
		return ""
	}
	return w.broken[0] + "\n" + w.Log()
}

// Log is all that has happened.
func (w *World) Log() string { return strings.Join(w.story, "\n") }

func (w *World) require(holds bool, format string, args ...any) {
	if !holds {
		w.broken = append(w.broken, "invariant "+fmt.Sprintf(format, args...))
		w.tell("BROKEN: "+format, args...)
	}
}

func (w *World) forced() bool { return time.Now().Before(w.forcedUntil) }

// judgeWrite checks every release that a write to a volume begins. freed is a claim that it frees outright.
func (w *World) judgeWrite(by *conn, what string, freed *claim) {
	w.tell("we %s", what)
	_, paused := w.variables[structs.PausePath]
	w.require(!w.ReadsFail, "2: we wrote while reads fail")
	w.require(!by.watcher || !paused, "2: the watcher wrote in a pause")
	if freed != nil {
		w.judgeFree(freed)
	}
	for _, c := range w.claims() {
		if c == freed || c.phase != "" || !w.swept(c) || w.tooLateToKnow(c.alloc) {
			continue
		}
		d, n := c.volume.disk, c.alloc.node
		w.require(w.mayLoseDisk(c.alloc, true), "1: we began the release of %s, which writes", c.alloc.id)
		w.require(!d.plugin.attaches() || !d.plugin.NoController || w.forced(), "3: we began the release of %s with no controller", c.alloc.id)
		nomadDetaches := d.plugin.attaches() && !d.plugin.NoController && n.status != structs.NodeGone && n.hasPlugins && !spared(c)
		for _, other := range w.writersOn(d, n.host.ID) {
			nomadTookIt := other.claim == nil || other.claim.phase != ""
			w.require(!nomadDetaches || nomadTookIt || w.mayLoseDisk(other, true), "4: we began a detach from under %s", other.id)
		}
		if n.status == structs.NodeGone && !w.forced() {
			w.requireRecord(c)
		}
	}
}

// tooLateToKnow reports whether the allocation has changed while the calls of one step were on their way.
func (w *World) tooLateToKnow(a *alloc) bool {
	return time.Since(structs.Latest(a.modified, a.purgedAt)) < 10*w.CallTime
}

func (w *World) judgeFree(c *claim) {
	d, n := c.volume.disk, c.alloc.node
	attached := d.plugin.attaches() && slices.Contains(d.hosts, n.host.ID)
	w.require(w.mayLoseDisk(c.alloc, c.answered), "1: we freed the claim of %s, which writes", c.alloc.id)
	sharedOnHost := slices.ContainsFunc(w.claims(), func(o *claim) bool {
		return o != c && o.volume.disk == d && o.alloc.node.host == n.host && !o.alloc.ended()
	})
	hostIsBack := n.host.node != n && !n.host.node.silent() && (n.status == structs.NodeGone || !c.volume.mode.SingleNode())
	if c.remnant || sharedOnHost || w.forced() {
		return
	}
	w.require(!c.queued, "4: we freed the claim of %s while Nomad's detach for it waits", c.alloc.id)
	if attached && !c.answered {
		w.require(hostIsBack, "3: we freed the claim of %s with no detach", c.alloc.id)
		w.requireRecord(c)
	}
}

func (w *World) requireRecord(c *claim) {
	d, host := c.volume.disk, c.alloc.node.host.ID
	_, recorded := w.variables[structs.OwedDetach{Plugin: d.Plugin, ExternalID: d.ExternalID, Host: host}.Path()]
	needless := !d.plugin.attaches() || c.answered || !slices.Contains(d.hosts, host) || !d.plugin.NoListing && w.RecordsDenied
	w.require(recorded || needless || w.NoVariables || w.RecordsDenied, "9: the disk of %s can stay attached with no record", c.alloc.id)
}

func (w *World) judgeDetach(by *conn, op *call) {
	p := op.disk.plugin
	w.require(!p.NoController, "3: we sent a detach with no controller")
	for _, a := range w.writersOn(op.disk, op.host) {
		w.require(w.mayLoseDisk(a, true), "4: we detached the disk from under %s", a.id)
	}
	for _, ahead := range slices.Concat(p.calls(), w.sent) {
		lapsed := time.Since(ahead.sentAt) >= 2*time.Minute || w.RecordsDenied
		w.require(ahead.answer == nil || ahead.disk.plugin != p || lapsed, "12: we have two detaches in flight for one plugin")
		if c := ahead.claim; c != nil && c.alloc.claim == c && ahead.leader == w.leader && !w.hides(c.volume.key) {
			w.require(c.tries > 1 || time.Since(c.begunAt) >= 5*time.Minute, "12: we queued a detach behind Nomad's for %s", c.alloc.id)
		}
	}
	// A pause can keep the watcher from freeing the claim whose detach was just answered. One whose answer is lost may have failed.
	_, paused := w.variables[structs.PausePath]
	w.require(paused || !slices.ContainsFunc(p.lagging, func(late *call) bool {
		return late.answer != nil && !late.answerLost && late.disk == op.disk && late.host == op.host
	}),
		"12: we sent a second detach while the storage was at work on the first")
	target := w.host(op.host).node
	w.require(p.Kind != Scaleway || slices.Contains(op.disk.hosts, op.host), "4: we sent a detach that ignores its host, which does not have the disk")
	claimed := func(where func(*claim) bool) bool {
		return slices.ContainsFunc(w.claims(), func(c *claim) bool { return c.volume.disk == op.disk && where(c) })
	}
	nomadWillToo := !target.silent() && claimed(func(c *claim) bool {
		return c.alloc.node == target && w.swept(c) && !w.tooLateToKnow(c.alloc)
	})
	w.require(!nomadWillToo || w.forced(), "12: we sent a detach to a ready node, where Nomad will send its own")
	if by.watcher && !claimed(func(c *claim) bool { return c.alloc.node.host.ID == op.host }) {
		wanted := slices.ContainsFunc(w.Jobs, func(j *Job) bool {
			return j.volume.disk == op.disk && (!j.stopped || time.Since(j.placeAt) < 10*time.Second)
		})
		w.require(wanted, "4: we detached %s, which no job wants", op.disk.ExternalID)
		w.require(p.Kind != Linstor || w.wasOwed(op), "4: we detached a replica of %s", op.disk.ExternalID)
		hostCanAttach := !target.silent() && target.hasPlugins && !target.ineligible && !claimed(func(c *claim) bool { return c.alloc.wanted() })
		w.require(!hostCanAttach, "4: we sent a detach to %s, which has a ready node, while nothing keeps the volume from it", op.host)
	}
}

func (w *World) wasOwed(op *call) bool {
	_, recorded := w.variables[structs.OwedDetach{Plugin: op.disk.Plugin, ExternalID: op.disk.ExternalID, Host: op.host}.Path()]
	return recorded
}

// judgePull is for a detach that takes the disk from a healthy task. Nomad's own is not our doing,
// unless we freed the claim that kept the volume's next user out.
func (w *World) judgePull(op *call, hit *alloc) {
	w.tell("the disk is pulled from %s", hit.id)
	if op.second != nil {
		w.require(hit.placedAt.Sub(hit.job.hastenedAt) > 2*time.Second, "4: we hastened %s, and a second detach pulled its disk", hit.id)
		return
	}
	ours := op.answer != nil
	letIn := !ours && op.claim.withdrawn && hit.job.volume == op.claim.volume && hit.job.volume.mode.SingleWriter()
	w.require(!ours && !letIn, "4: a late detach pulled the disk from %s", hit.id)
}

// mayLoseDisk is the promise: a task that still writes loses its claim only in the cases that the
// operator has accepted. A mark or an answer of "off" from an earlier outage fails here (invariant 5).
func (w *World) mayLoseDisk(a *alloc, withDetach bool) bool {
	switch {
	case !a.writing:
		return true
	case !a.ended() || !a.node.silent():
		return false
	case w.inStorm():
		return false
	case a.job.Plugin.cutsOff() && withDetach:
		return true
	}
	return w.Guesses && !w.Fenced && time.Since(a.node.statusTime) >= ReleaseAfter
}

// inStorm is the plainest case of one: half of the machines, all with claims, lately silent together.
func (w *World) inStorm() bool {
	fallen := 0
	for _, host := range w.Hosts {
		n := host.node
		holds := slices.ContainsFunc(w.claims(), func(c *claim) bool { return c.alloc.node == n && !w.hides(c.volume.key) })
		if n.silent() && n.status != structs.NodeGone && n.hasPlugins && holds && !w.isMarked(n) && time.Since(n.statusTime) < 4*time.Minute {
			fallen++
		}
	}
	return fallen > 1 && 2*fallen >= len(w.nodes)
}

func (w *World) judgePowerOff(host *Host) {
	w.tell("we power off %s", host.ID)
	w.require(!w.inStorm(), "6: we powered off %s in a storm", host.ID)
	w.require(time.Since(w.switchedAt) >= switchTime, "7: we powered off two machines at once")
	overtaken := slices.ContainsFunc(w.allocs, func(a *alloc) bool {
		return a.node.host == host && a.status == structs.AllocLost && a.claim == nil && !a.modified.Before(a.node.fellAt)
	})
	w.require(host.node.silent() && (overtaken || time.Since(host.node.statusTime) >= 20*time.Second), "7: we powered off %s, which was heard from lately", host.ID)
	w.require(overtaken || slices.ContainsFunc(w.claims(), func(c *claim) bool { return c.alloc.node.host == host }), "7: we powered off %s, which holds no claim", host.ID)
	w.require(w.IncludeDisconnected || !slices.ContainsFunc(w.allocs, func(a *alloc) bool {
		return a.node.host == host && a.status == structs.AllocUnknown && !a.purged
	}), "7: we powered off %s, which has an unknown allocation", host.ID)
}

// judgeHurry is for a step that starts a job sooner than Nomad would. Nomad may have freed the claim of a writer that is alive.
func (w *World) judgeHurry(job *Job) {
	for _, a := range w.allocs {
		if a.job == job && a.node.silent() && !a.purged && job.volume.mode.SingleWriter() {
			w.require(w.mayLoseDisk(a, true) || w.forced(), "14: we hurried the successor of %s, which writes", a.id)
		}
	}
}

// judgeStorm is for the first that a watcher reports. A pause, or reads that fail, can make it late to see a node fall.
func (w *World) judgeStorm() {
	const window = 5*time.Minute + time.Minute
	w.mu.Lock()
	defer w.mu.Unlock()
	together := false
	for i := 1; i < len(w.falls); i++ {
		together = together || w.falls[i].Sub(w.falls[i-1]) <= window && time.Since(w.falls[i]) <= window
	}
	w.require(together, "6: we see a storm, and no nodes have fallen silent together lately")
}

// judgeRecord keeps a restart from moving the start of an outage, and with that the end of its record.
func (w *World) judgeRecord(next structs.Variable) {
	var before, after structs.NodeRecord
	if json.Unmarshal([]byte(w.variables[next.Path].Items.Record), &before) != nil || json.Unmarshal([]byte(next.Items.Record), &after) != nil {
		return
	}
	if lost := w.undecryptable[next.Path] != 0; !lost && !before.SilentSince.IsZero() {
		n := w.node(before.NodeID)
		same := n.silent() && before.SilentSince.After(n.fellAt.Add(-time.Second))
		w.require(!same || after.SilentSince.Equal(before.SilentSince), "9: we moved the start of the outage of %s", n.id)
	}
}

// Down lists the jobs that should write and do not.
func (w *World) Down() []string {
	runs := map[*Job]bool{}
	for _, a := range w.allocs {
		runs[a.job] = runs[a.job] || a.writing && a.wanted() && a.node.heard()
	}
	var names []string
	for _, job := range w.Jobs {
		if !runs[job] && !job.stopped {
			names = append(names, job.Name)
		}
	}
	return names
}

// AllRun reports whether every job writes.
func (w *World) AllRun() bool { return len(w.Down()) == 0 }

// Claims counts the claims on a job's volume.
func (j *Job) Claims() int { return len(j.volume.claims) }

// AttachedTo reports whether the storage has the job's disk on the host.
func (j *Job) AttachedTo(host *Host) bool { return slices.Contains(j.volume.disk.hosts, host.ID) }

// Records counts the Variables whose paths start so.
func (w *World) Records(prefix string) (n int) {
	for path := range w.variables {
		if strings.HasPrefix(path, prefix) {
			n++
		}
	}
	return n
}
