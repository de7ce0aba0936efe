package simtest

import (
	"fmt"
	"slices"
	"time"

	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// This file is what Nomad's servers do by themselves.

func (w *World) install(host *Host) {
	host.node = &node{id: structs.NodeID(fmt.Sprint("node-", len(w.nodes))), host: host}
	w.nodes = append(w.nodes, host.node)
	w.setStatus(host.node, structs.NodeReady)
}

func (w *World) setStatus(n *node, status structs.NodeStatus) {
	n.index = w.touch(structs.TableNodes)
	if status == structs.NodeReady {
		n.outage, n.statusTime = 0, time.Now()
	} else if !n.silent() {
		n.outage, n.statusTime, n.timedOut = structs.OutageID(n.index), time.Now(), time.Since(n.host.troubleSince) >= heartbeat
		n.fellAt, w.falls = time.Now(), append(w.falls, time.Now())
	}
	if status == structs.NodeGone {
		n.ineligible = false // that goes with its record
	}
	n.status = status
	w.tell("%s on %s is %s", n.id, n.host.ID, status)
}

func (w *World) checkHeartbeats() {
	for _, n := range w.nodes {
		if n.heard() {
			n.timerEnds = time.Time{}
		}
		switch {
		case n.heard() && n.host.booted:
			// The client registers with no plugins, and they follow.
			n.host.booted, n.hasPlugins = false, false
			n.pluginsAt = time.Now().Add(time.Duration(6+w.roll(10, string(n.id))) * time.Second)
			w.setStatus(n, structs.NodeReady)
		case n.heard() && n.silent():
			w.setStatus(n, structs.NodeReady)
		case n.heard() && !n.hasPlugins && time.Now().After(n.pluginsAt):
			n.hasPlugins = true
			w.setStatus(n, structs.NodeReady)
		case n.heard() || n.silent() || time.Since(n.host.troubleSince) < heartbeat || time.Now().Before(n.timerEnds):
		case slices.ContainsFunc(w.allocs, func(a *alloc) bool { return a.node == n && a.outlastsSilence() }):
			w.setStatus(n, structs.NodeDisconnected)
		default:
			w.setStatus(n, structs.NodeDown)
		}
	}
}

func (a *alloc) outlastsSilence() bool {
	return a.job.Strict && !a.stopping && !a.purged && (a.status == structs.AllocRunning || a.status == structs.AllocUnknown)
}

func (w *World) update(a *alloc, status structs.AllocStatus, stopping bool) {
	if a.status == status && a.stopping == stopping {
		return
	}
	a.status, a.stopping, a.index, a.modified = status, stopping, w.touch(structs.TableAllocs), time.Now()
	if a.ended() && a.endedAt.IsZero() {
		a.endedAt = time.Now()
	}
}

func (w *World) followNodes() {
	for _, a := range w.allocs {
		switch {
		case a.status == structs.AllocUnknown && !a.node.silent() && a.unrestored:
			a.volumeError, a.failedOnClaim, a.job.placeAt = "its node plugin is not back", true, time.Now().Add(forEver)
			w.update(a, structs.AllocFailed, true)
		case a.status == structs.AllocUnknown && !a.node.silent() && a.job.KeepsOriginal && !a.moved:
			for _, other := range w.allocs {
				w.update(other, other.status, other.stopping || other.job == a.job && other != a)
			}
			a.job.placeAt = time.Now().Add(forEver) // it never starts its task again
			w.update(a, structs.AllocRunning, false)
		case a.status == structs.AllocUnknown && !a.node.silent():
			w.update(a, structs.AllocRunning, !a.job.NoReplace || a.moved) // its replacement wins
		case a.ended() || !a.node.silent():
		case a.outlastsSilence() && (a.node.status == structs.NodeDisconnected || a.job.NoReplace && !a.moved && a.node.status == structs.NodeDown):
			w.update(a, structs.AllocUnknown, false)
		default:
			w.update(a, structs.AllocLost, true)
		}
	}
}

func (w *World) schedule() {
	placed, unknown := map[*Job]bool{}, map[*Job]*alloc{}
	for _, a := range w.allocs {
		if a.status == structs.AllocUnknown && !a.purged && !a.stopping {
			unknown[a.job] = a
		}
		placed[a.job] = placed[a.job] || a.wanted()
	}
	for job, a := range unknown {
		placed[job] = placed[job] || job.NoReplace || w.OneTry && job.tried == a
	}
	for _, job := range w.Jobs {
		if placed[job] || job.stopped || job.blockedAt != 0 || time.Now().Before(job.placeAt) || job.Plugin.attaches() && job.Plugin.NoController {
			continue
		}
		fit := slices.DeleteFunc(slices.Clone(w.nodes), func(n *node) bool {
			return n.silent() || !n.hasPlugins || n.drained || n.ineligible || (job.Pinned || job.placed == 0) && n.host != job.On
		})
		switch {
		case len(fit) == 0:
		case job.volume.mode.SingleWriter() && slices.ContainsFunc(job.volume.claims, func(c *claim) bool { return c.alloc.purged && !c.remnant }):
			job.blockedAt = w.touch(structs.TableEvals)
			w.tell("job %s is blocked", job.Name)
		default:
			job.placed, job.tried = job.placed+1, unknown[job]
			a := &alloc{id: fmt.Sprint(job.Name, "-", job.placed), job: job, created: w.next(), placedAt: time.Now()}
			a.node, w.allocs = fit[w.roll(len(fit), a.id)], append(w.allocs, a)
			w.update(a, structs.AllocPending, false)
			w.tell("%s is placed on %s", a.id, a.node.id)
		}
	}
}

// swept is what Nomad's own watcher takes for a past claim.
func (w *World) swept(c *claim) bool { return c.alloc.ended() || c.alloc.stopping && w.Old }

// write is any write to a volume: it begins the release of every past claim in the region.
func (w *World) write(v *volume) {
	v.index = w.next()
	w.sweep()
}

// sweep is a write to some volume that no job of ours has.
func (w *World) sweep() {
	w.touch(structs.TableVolumes)
	for _, c := range w.claims() {
		if w.swept(c) {
			w.begin(c)
		}
	}
}

func (w *World) begin(c *claim) {
	if c.phase == "" {
		c.phase, c.begunAt, c.volume.index = structs.PhaseUnmounting, time.Now(), w.touch(structs.TableVolumes)
	}
}

func (w *World) claims() []*claim {
	var all []*claim
	for _, v := range w.volumes {
		all = append(all, v.claims...)
	}
	return all
}

func (w *World) free(c *claim) {
	c.volume.claims, c.alloc.claim = slices.DeleteFunc(c.volume.claims, func(other *claim) bool { return other == c }), nil
	w.tell("the claim of %s is freed", c.alloc.id)
	w.write(c.volume)
}

// spared is Nomad's one check before a detach.
func spared(c *claim) bool {
	return slices.ContainsFunc(c.volume.claims, func(o *claim) bool {
		return o != c && o.alloc.node == c.alloc.node && !o.alloc.ended() && !o.alloc.stopping
	})
}

// reap is Nomad's own watcher, and its claim GC.
func (w *World) reap() {
	if time.Now().After(w.gcAt) {
		w.gcAt = w.gcAt.Add(claimGC)
		if slices.ContainsFunc(w.claims(), w.swept) {
			w.sweep()
		}
	}
	for _, c := range w.claims() {
		p, n := c.volume.disk.plugin, c.alloc.node
		hangs := c.phase == structs.PhaseUnmounting && p.UnmountHangs && !n.silent()
		if c.phase == "" || c.queued || hangs || time.Now().Before(c.retryAt) {
			continue
		}
		c.phase, c.tries = structs.PhaseDetaching, c.tries+1
		w.write(c.volume)
		switch gone := n.status == structs.NodeGone; {
		case !p.attaches() || p.NoController || spared(c) || gone && !w.Old:
			w.free(c)
		case gone || !n.hasPlugins:
			w.retry(c)
		default:
			c.queued = true
			w.enqueue(&call{disk: c.volume.disk, host: n.host.ID, claim: c})
		}
	}
}

func (w *World) retry(c *claim) {
	c.queued, c.retryAt = false, time.Now().Add(map[bool]time.Duration{true: 2 * tick, false: time.Second}[w.Old])
}
