package simtest

import (
	"reflect"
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
		if !told || w.haunts(a) || a.released || a.claiming || !a.node.heard() || a.node.silent() {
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
		a.writing, a.broken, a.released = false, false, true
		if a.status != structs.AllocFailed {
			w.update(a, structs.AllocComplete, a.stopping)
		}
		a.index = w.touch(structs.TableAllocs)
		if a.claim != nil && !w.LosesReleases {
			w.begin(a.claim)
			w.write(a.claim.volume)
			if v := a.claim.volume; w.SecondDetaches {
				w.enqueue(&call{disk: v.disk, host: a.node.host.ID, second: v})
			}
		}
	}
}

func (w *World) claimVolumes() {
	for _, a := range w.allocs {
		v := a.job.volume
		if a.status != structs.AllocPending || !a.wanted() && !w.haunts(a) || a.claiming || !a.node.heard() || time.Now().Before(a.retryAt) {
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
		w.enqueue(&call{disk: v.disk, host: a.node.host.ID, attachFor: a})
	}
}

// backOff is the client's retry of a claim: after 2, 4, 8, 16 and 32 s, then each minute.
func (a *alloc) backOff() {
	a.tries++
	a.retryAt = time.Now().Add(min(time.Second<<min(a.tries, 6), time.Minute))
}

func (w *World) startTask(a *alloc) {
	if a.wanted() && a.node.heard() {
		a.writing, a.started, a.startedAt = true, true, time.Now()
		w.update(a, structs.AllocRunning, false)
		w.tell("%s runs", a.id)
	}
}

func (w *World) fail(a *alloc) {
	w.update(a, structs.AllocFailed, true)
	a.job.placeAt = time.Now().Add(rescheduleDelay)
}

// haunts reports whether an allocation waits for its claim, and so does not hear that it is to stop.
func (w *World) haunts(a *alloc) bool {
	return w.Ghosts && a.status == structs.AllocPending && a.tries > 0 && a.claim == nil && !a.purged
}

func (w *World) cutOffStorage(a *alloc) {
	if a.writing, a.broken = false, w.RunsOn || w.Observed; !a.broken {
		w.fail(a)
	}
}

// runObservers has each report what is true, and answer a question once that has reached the node's record.
func (w *World) runObservers() {
	for _, n := range w.nodes {
		if !w.Observed || !n.heard() || n.silent() {
			continue
		}
		if n.asked != n.question && !time.Now().Before(n.askedUntil) {
			n.question = n.asked
			w.setStatus(n, structs.NodeReady)
		}
		report := structs.Report{}
		if n.report != nil && n.report.Answer.Question == n.question {
			report.Answer = n.report.Answer
		}
		asked := report.Answer.Question != n.question
		for _, a := range w.allocs {
			if a.node.host != n.host || !a.writing && !a.broken && !a.paused {
				continue
			}
			if asked {
				report.Answer.Tenants = append(report.Answer.Tenants, structs.Tenant{Alloc: a.id, Runs: true, Volumes: []string{a.job.Name}})
			}
			if a.broken && !w.RunsOn {
				report.Troubles = append(report.Troubles, structs.Trouble{Alloc: a.id, Volume: a.job.Name, Fault: structs.MountDead, Words: "I/O error"})
			} else if a.purged && time.Since(a.endedAt) > 20*time.Second {
				report.Troubles = append(report.Troubles, structs.Trouble{Alloc: a.id, Volume: a.job.Name, Fault: structs.MountForgotten})
			}
		}
		if report.Answer.Question = n.question; !reflect.DeepEqual(n.report, &report) {
			n.report = &report
			w.touch(structs.TableNodes) // and not the node's own index
		}
	}
}
