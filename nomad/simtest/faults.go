package simtest

import (
	"slices"
	"strings"
	"time"

	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

func (w *World) fault(name, target string, cause func()) {
	w.Do(func() {
		w.tell("fault: %s %s", name, target)
		cause()
	})
}

func (h *Host) noteTrouble() {
	if h.on && h.reachable {
		h.troubleSince = time.Now()
	}
}

func (w *World) powerOff(host *Host) {
	host.noteTrouble()
	host.on = false
	for _, a := range w.allocs {
		if a.node.host == host {
			a.writing, a.unaware, a.broken = false, false, false
		}
	}
}

// PowerOff cuts a machine's power.
func (w *World) PowerOff(host *Host) {
	w.fault("power cut", string(host.ID), func() { w.powerOff(host) })
}

// Partition cuts a machine off from the servers. Its tasks write on.
func (w *World) Partition(host *Host) {
	w.fault("partition", string(host.ID), func() {
		host.noteTrouble()
		host.reachable = false
	})
}

// Return heals a partition, and boots a machine that is off.
func (w *World) Return(host *Host) { w.fault("return", string(host.ID), func() { w.bringBack(host) }) }

func (w *World) bringBack(host *Host) {
	for _, a := range w.allocs {
		if a.node == host.node && !host.on && !a.ended() {
			a.unrestored = a.job.FailsOnBoot
			w.update(a, a.status, !a.unrestored && !a.job.KeepsOriginal)
		}
	}
	host.booted = host.booted || !host.on
	host.on, host.reachable = true, true
}

// FenceLies has a machine's fence call it off from now on.
func (w *World) FenceLies(host *Host) {
	w.fault("lying fence", string(host.ID), func() { host.fenceLies = true })
}

// FailClaim fails a job's pending allocation, as a claim that goes to a dead server does.
func (w *World) FailClaim(job *Job) {
	w.eachAlloc("failed claim", job, func(a *alloc) {
		if a.status == structs.AllocPending && a.wanted() && !a.claiming && a.node.heard() {
			a.failedOnClaim, job.volume.index = true, w.touch(structs.TableVolumes)
			w.fail(a)
		}
	})
}

// Reinstall boots a machine as a new node.
func (w *World) Reinstall(host *Host) {
	w.fault("reinstall", string(host.ID), func() {
		w.powerOff(host)
		w.install(host)
		w.bringBack(host)
	})
}

// PurgeNodes makes Nomad forget a machine's silent nodes.
func (w *World) PurgeNodes(host *Host) {
	w.fault("node purge", string(host.ID), func() {
		for _, n := range w.nodes {
			if n.host == host && n.silent() && n.status != structs.NodeGone {
				w.setStatus(n, structs.NodeGone)
			}
		}
	})
}

// SetDown cuts a machine off, and marks its node down before the leader's timer would.
func (w *World) SetDown(host *Host) {
	w.Partition(host)
	w.fault("set down", string(host.ID), func() { w.setStatus(host.node, structs.NodeDown) })
}

// Drain stops what runs on a machine, and keeps jobs away from it.
func (w *World) Drain(host *Host) {
	w.fault("drain", string(host.ID), func() {
		host.node.drained, host.node.index = true, w.touch(structs.TableNodes)
		for _, a := range w.allocs {
			if a.node == host.node && !a.ended() {
				w.update(a, a.status, true)
			}
		}
	})
}

// MakeIneligible keeps new jobs from a machine.
func (w *World) MakeIneligible(host *Host) {
	w.fault("ineligible", string(host.ID), func() { host.node.ineligible, host.node.index = true, w.touch(structs.TableNodes) })
}

// Eligible reports whether a machine's node takes jobs.
func (h *Host) Eligible() bool { return !h.node.ineligible }

func (w *World) eachAlloc(name string, job *Job, cause func(*alloc)) {
	w.fault(name, job.Name, func() {
		for _, a := range w.allocs {
			if a.job == job && !a.purged {
				cause(a)
			}
		}
	})
}

// Restart stops a job's allocation, which is replaced.
func (w *World) Restart(job *Job) {
	w.eachAlloc("restart", job, func(a *alloc) { w.update(a, a.status, true) })
}

// SetStopped stops a job, or runs it again.
func (w *World) SetStopped(job *Job, stopped bool) {
	w.Do(func() { job.stopped, job.placeAt = stopped, time.Now() })
	if stopped {
		w.Restart(job)
	}
}

// Purge purges a job and submits it again. A client that misses that leaves its task running.
func (w *World) Purge(job *Job, missed bool) {
	w.eachAlloc("purge", job, func(a *alloc) {
		a.purged, a.purgedAt, a.unaware = true, time.Now(), missed && a.writing && !a.stopping
		if w.touch(structs.TableAllocs); a.endedAt.IsZero() {
			a.endedAt = time.Now()
		}
	})
}

// FailTask fails a job's task. If its client has only lost track of it, it writes on.
func (w *World) FailTask(job *Job, lostTrack bool) {
	w.eachAlloc("task failure", job, func(a *alloc) {
		if a.status == structs.AllocRunning && a.node.heard() && !a.stopping {
			a.lostTrack, a.writing = lostTrack, a.writing && (lostTrack || job.Poststop)
			w.fail(a)
		}
	})
}

// Stir writes to a volume, as a busy cluster does.
func (w *World) Stir() { w.fault("unrelated write", "", w.sweep) }

// Reregister deregisters a job's volume by force, if Nomad allows that, and registers it again.
func (w *World) Reregister(job *Job) {
	w.fault("forced deregistration", job.Name, func() {
		v := job.volume
		if slices.ContainsFunc(v.claims, func(c *claim) bool { return c.queued || !c.alloc.ended() && !c.alloc.stopping }) {
			return
		}
		for _, c := range v.claims {
			c.alloc.claim = nil
		}
		v.claims, v.created = nil, w.next()
		w.write(v)
	})
}

// Deregister removes the volume of a stopped job, whatever claims it has.
func (w *World) Deregister(job *Job) {
	w.Reregister(job)
	w.Do(func() {
		w.volumes = slices.DeleteFunc(w.volumes, func(v *volume) bool { return v == job.volume })
		w.touch(structs.TableVolumes)
	})
}

// AttachByHand attaches a job's disk behind Nomad's back, and DetachByHand takes it away.
func (w *World) AttachByHand(job *Job, host *Host) {
	w.fault("attach by hand", job.Name, func() { job.volume.disk.hosts = append(job.volume.disk.hosts, host.ID) })
}

// DetachByHand takes a job's disk away behind Nomad's back.
func (w *World) DetachByHand(job *Job) {
	w.fault("detach by hand", job.Name, func() { job.volume.disk.hosts = nil })
}

// KillMount leaves a job's task running with no storage.
func (w *World) KillMount(job *Job) {
	w.eachAlloc("dead mount", job, func(a *alloc) {
		if a.writing && a.wanted() && a.node.heard() {
			w.cutOffStorage(a)
		}
	})
}

// Forget has the servers lose a job's allocation and its claim, as when a snapshot is restored. Its task writes on.
func (w *World) Forget(job *Job) {
	w.eachAlloc("restore", job, func(a *alloc) {
		if a.writing && a.wanted() && a.claim != nil && a.claim.phase == "" {
			v := job.volume
			v.claims, v.index = slices.DeleteFunc(v.claims, func(c *claim) bool { return c == a.claim }), w.touch(structs.TableVolumes)
			a.claim, a.purged, a.unaware, a.endedAt = nil, true, true, time.Now()
			w.touch(structs.TableAllocs)
		}
	})
}

// EndStrayTasks ends those that a machine's client has lost track of or does not know it must stop.
func (w *World) EndStrayTasks(host *Host) {
	w.fault("stray tasks end", string(host.ID), func() {
		for _, a := range w.allocs {
			if a.node.host == host && (a.unaware || a.lostTrack) {
				a.writing, a.released = false, true
			}
		}
	})
}

// Elect has the leader die. What waited in its locks is lost, and the plugins finish what they have begun.
func (w *World) Elect() {
	w.elect(func(l *lock) {
		for _, op := range append(l.queue, l.running) {
			if op != nil && op.attachFor != nil {
				op.attachFor.claiming = false
			} else if op != nil && op.answer != nil {
				op.reply(errFollower)
			}
		}
		if l.queue = nil; l.running != nil && l.running.attachFor != nil {
			l.running = nil
		}
	})
}

// Depose changes the leader, and the old one works its locks off.
func (w *World) Depose() { w.elect(func(*lock) {}) }

func (w *World) elect(fate func(*lock)) {
	w.fault("election", "", func() {
		for _, n := range w.nodes {
			n.timerEnds = time.Now().Add(failoverTTL)
		}
		for _, p := range w.plugins {
			for _, op := range p.calls() {
				if op.claim != nil && op.leader == w.leader {
					w.retry(op.claim)
				}
			}
			if len(p.locks) > w.leader {
				fate(p.locks[w.leader])
			}
		}
		w.leader++
		w.touch(structs.TableAllocs)
		w.sweep()
	})
}

// LoseKey makes the Variables whose paths start so unreadable, until they are written again.
func (w *World) LoseKey(prefix string) {
	w.fault("lost key", prefix, func() {
		for path, v := range w.variables {
			if strings.HasPrefix(path, prefix) {
				v.ModifyIndex = w.touch(structs.TableRecords)
				w.variables[path], w.undecryptable[path] = v, v.ModifyIndex
			}
		}
	})
}
