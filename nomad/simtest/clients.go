package simtest

import (
	"slices"
	"time"

	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// This file is what Nomad's clients do.

const rescheduleDelay = 30 * time.Second

// runGuards stops, at the last moment, the writers of a guarded machine that has been cut off. When it
// is back, those whose claims have held run on.
func (w *World) runGuards() {
	for _, a := range w.allocs {
		if host := a.node.host; host.guarded && a.writing && !host.reachable && time.Since(host.troubleSince) >= heartbeat*9/10 {
			a.writing, a.unaware, a.paused = false, false, true
			w.tell("the guard stops %s", a.id)
		} else if a.paused && a.node.heard() && !a.node.silent() {
			if a.paused, a.writing = false, a.wanted() && a.claim != nil && a.claim.phase == ""; a.wanted() && !a.writing {
				w.fail(a)
			}
		}
	}
}

func (w *World) runTasks() {
	for _, a := range w.allocs {
		told := (a.stopping || a.ended()) && !a.unaware && !a.lostTrack
		if !told || a.released || a.claiming || !a.node.heard() || a.node.silent() {
			continue
		}
		if a.writing && a.stopAt.IsZero() {
			if a.stopAt = time.Now().Add(a.job.StopTime); a.job.Poststop {
				a.stopAt = a.stopAt.Add(poststopTime)
			}
		}
		if a.writing && time.Now().Before(a.stopAt) {
			continue
		}
		a.writing, a.released = false, true
		if a.status != structs.AllocFailed {
			w.update(a, structs.AllocComplete, a.stopping)
		}
		a.index = w.touch(structs.TableAllocs)
		if a.claim != nil && !w.LosesReleases {
			w.begin(a.claim)
			w.write(a.claim.volume)
		}
	}
}

func (w *World) claimVolumes() {
	for _, a := range w.allocs {
		v := a.job.volume
		if a.status != structs.AllocPending || !a.wanted() || a.claiming || !a.node.heard() || time.Now().Before(a.retryAt) {
			continue
		}
		if a.claim == nil && v.mode.SingleWriter() && slices.ContainsFunc(v.claims, func(c *claim) bool { return !c.remnant }) {
			a.backOff()
			continue
		}
		if a.claim == nil {
			a.claim = &claim{volume: v, alloc: a}
			v.claims = append(v.claims, a.claim)
		}
		if w.write(v); !v.disk.plugin.attaches() {
			w.startTask(a)
			continue
		}
		a.claiming = true
		v.disk.plugin.queue = append(v.disk.plugin.queue, &call{disk: v.disk, host: a.node.host.ID, attachFor: a})
	}
}

// backOff is the client's retry of a claim: after 2, 4, 8, 16 and 32 s, then each minute.
func (a *alloc) backOff() {
	a.tries++
	a.retryAt = time.Now().Add(min(time.Second<<min(a.tries, 6), time.Minute))
}

func (w *World) startTask(a *alloc) {
	if a.wanted() && a.node.heard() {
		a.writing, a.started = true, true
		w.update(a, structs.AllocRunning, false)
		w.tell("%s runs", a.id)
	}
}

func (w *World) fail(a *alloc) {
	w.update(a, structs.AllocFailed, true)
	a.job.placeAt = time.Now().Add(rescheduleDelay)
}
