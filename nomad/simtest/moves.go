package simtest

import (
	"context"
	"slices"
	"time"

	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// This file is our changes to nodes and allocations. Each ends in a replacement's claim, and is judged as that write.

func (c *conn) move(denied bool, what string, change func(*World)) error {
	return c.write(denied || c.NoReleases, func(w *World) error {
		w.judgeWrite(c, what, nil)
		change(w)
		return nil
	})
}

func (c *conn) endNode(denied bool, id structs.NodeID, status structs.NodeStatus) error {
	return c.move(denied, "make "+string(id)+" "+string(status), func(w *World) {
		n := w.node(id)
		// A client that is back has yet to say so, for one tick.
		w.require(!n.heard() || n.silent() || n.host.booted, "14: we made %s %s, which answers", id, status)
		for _, a := range w.allocs {
			w.require(a.node != n || !a.writing || w.forced(), "14: we made %s %s, where %s writes", id, status, a.id)
			w.require(a.node != n || status != structs.NodeGone || !a.job.NoReplace || a.ended() || !c.watcher || w.isMarked(n), "14: we purged the node of %s, which is not to be replaced", a.id)
			if held := a.claim; a.node == n && held != nil && (status == structs.NodeGone || held.volume.disk.plugin.NoController) {
				w.requireRecord(held)
			}
		}
		if n.status != structs.NodeGone {
			w.setStatus(n, status)
		}
	})
}

func (w *World) isMarked(n *node) bool {
	_, marked := w.variables[structs.Mark{NodeID: n.id}.Path()]
	return marked
}

func (c *conn) MarkDown(_ context.Context, id structs.NodeID, _ string) error {
	return c.endNode(c.w.MarksRefused, id, structs.NodeDown)
}

func (c *conn) Purge(_ context.Context, id structs.NodeID) error {
	return c.endNode(false, id, structs.NodeGone)
}

func (c *conn) RestartTimer(_ context.Context, id structs.NodeID) error {
	return c.move(c.w.MarksRefused, "restart the timer of "+string(id), func(w *World) {
		n := w.node(id)
		w.require(!n.silent(), "14: we revived %s", id)
		n.timerEnds = time.Now().Add(heartbeat)
	})
}

func (c *conn) StopAlloc(_ context.Context, _, id string) error {
	return c.move(false, "stop "+id, func(w *World) {
		a := w.allocs[slices.IndexFunc(w.allocs, func(a *alloc) bool { return a.id == id })]
		w.require(!a.writing || w.forced(), "14: we stopped %s, which writes", id)
		if a.status == structs.AllocPending && !a.node.silent() {
			w.stopSleeper(a)
			return
		}
		if a.status == structs.AllocRunning && !a.node.silent() {
			w.stopBroken(a)
			return
		}
		w.require(!a.job.NoReplace || !c.watcher || w.isMarked(a.node), "14: we stopped %s, which is not to be replaced", id)
		if a.moved, a.index = true, w.touch(structs.TableAllocs); w.Old {
			w.update(a, a.status, true)
		}
	})
}

func (w *World) stopBroken(a *alloc) {
	w.require(!slices.ContainsFunc(w.allocs, func(other *alloc) bool {
		return other.job == a.job && other.writing && other.purged && other.claim == nil
	}),
		"14: we replaced %s, though a task with no claim writes", a.id)
	a.moved, a.job.hastenedAt = true, time.Now()
	w.update(a, a.status, true)
}

func (c *conn) DropAlloc(_ context.Context, _, id string) error {
	return c.move(false, "drop "+id, func(w *World) {
		a := w.allocs[slices.IndexFunc(w.allocs, func(a *alloc) bool { return a.id == id })]
		w.require(!a.writing && a.stopping, "14: we dropped the record of %s, which is no ghost", id)
		a.purged, a.endedAt = true, time.Now()
		w.touch(structs.TableAllocs)
	})
}

// Ask writes to no volume.
func (c *conn) Ask(_ context.Context, id structs.NodeID, question string) error {
	return c.write(c.NoReleases, func(w *World) error {
		w.tell("we ask %s", id)
		w.node(id).asked, w.node(id).askedUntil = question, time.Now().Add(8*time.Second)
		return nil
	})
}

// stopSleeper has the successor wait for the sleeper to wake, unless no node can take it now.
func (w *World) stopSleeper(a *alloc) {
	w.judgeHurry(a.job)
	if slices.ContainsFunc(w.nodes, func(n *node) bool { return !n.silent() && n.hasPlugins && !n.drained && !n.ineligible }) {
		a.job.placeAt = a.retryAt
	}
	w.update(a, a.status, true)
}

// SetEligibility leads to no claim of itself, so it is not judged as one.
func (c *conn) SetEligibility(_ context.Context, id structs.NodeID, eligible bool) error {
	return c.write(c.NoReleases, func(w *World) error {
		w.tell("we set the eligibility of %s to %t", id, eligible)
		_, recorded := w.variables[structs.Eligibility{NodeID: id}.Path()]
		w.require(eligible || recorded || w.NoVariables, "9: %s can stay ineligible with no record", id)
		w.node(id).ineligible, w.node(id).index = !eligible, w.touch(structs.TableNodes)
		if !eligible && w.DiesExcluding != nil {
			w.DiesExcluding()
		}
		return nil
	})
}

func (c *conn) Reschedule(_ context.Context, key structs.Key) error {
	return c.move(false, "reschedule "+key.ID, func(w *World) {
		job := w.job(key)
		w.judgeHurry(job)
		var last *alloc
		for _, a := range w.allocs {
			if a.job == job {
				last = a
			}
		}
		w.require(last.failedOnClaim || last.status != structs.AllocFailed, "14: we rescheduled %s, whose task has failed", last.id)
		if !job.stopped {
			job.placeAt, job.hastenedAt = time.Now(), time.Now()
		}
	})
}

func (c *conn) FreeSchedulers(context.Context) (bool, error) {
	return read(c, func(w *World) (bool, error) {
		w.SchedulersFreed++
		return true, nil
	})
}

func (*conn) TidySchedulers(context.Context) error { return nil }
