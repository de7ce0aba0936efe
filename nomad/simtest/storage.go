package simtest

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

var errRefused = errors.New("the storage refused")

// call is an attach or a detach on its way through the leader's lock for its plugin.
type call struct {
	disk *disk
	host structs.HostID
	// An attach has attachFor. A detach of Nomad's has the claim that it frees, and one of ours has answer.
	attachFor *alloc
	claim     *claim
	answer    chan error
	sentAt    time.Time
	leader    int
	ends      time.Time
}

// serve is the lock, which is not first in, first out.
func (w *World) serve(p *Plugin) {
	p.lagging = slices.DeleteFunc(p.lagging, func(op *call) bool {
		due := !time.Now().Before(op.ends)
		if due {
			w.takeDisk(op)
		}
		return due
	})
	for {
		if p.running == nil && len(p.queue) > 0 {
			i := 0
			if !w.inOrder {
				i = w.roll(len(p.queue), fmt.Sprint(time.Now().Unix(), len(p.queue)))
			}
			p.running = p.queue[i]
			p.queue = slices.Delete(p.queue, i, i+1)
			if p.running.ends = time.Now(); p.running.attachFor == nil && slices.Contains(p.running.disk.hosts, p.running.host) {
				p.running.ends = time.Now().Add(p.DetachTime)
			}
		}
		op := p.running
		if op == nil || time.Now().Before(op.ends) {
			return
		}
		if p.running = nil; op.attachFor != nil {
			w.attach(op)
		} else {
			w.detach(op)
		}
	}
}

func (w *World) attach(op *call) {
	a, d, p := op.attachFor, op.disk, op.disk.plugin
	a.claiming = false
	elsewhere := slices.ContainsFunc(d.hosts, func(h structs.HostID) bool { return h != op.host })
	busy := slices.ContainsFunc(p.lagging, func(late *call) bool { return late.disk == d })
	if p.NoController || busy || p.exclusive() && a.job.volume.mode.SingleNode() && elsewhere {
		a.backOff()
		return
	}
	if !slices.Contains(d.hosts, op.host) {
		d.hosts = append(d.hosts, op.host)
	}
	w.startTask(a)
}

func (w *World) detach(op *call) {
	p := op.disk.plugin
	var err error
	switch {
	case p.Refuses || p.NoController:
		err = errRefused
	case p.Lies || p.Kind == Linstor:
	case p.Lag > 0:
		op.ends, p.lagging = time.Now().Add(p.Lag), append(p.lagging, op)
	default:
		w.takeDisk(op)
	}
	switch {
	case op.answer != nil:
		for _, c := range w.claims() {
			c.answered = c.answered || err == nil && c.volume.disk == op.disk && c.alloc.node.host.ID == op.host
		}
		op.answer <- err
	case op.claim.alloc.claim != op.claim:
	case err != nil:
		w.retry(op.claim)
	default:
		w.free(op.claim)
	}
}

func (w *World) takeDisk(op *call) {
	for _, host := range slices.Clone(op.disk.hosts) {
		if host != op.host && op.disk.plugin.Kind != Scaleway {
			continue
		}
		w.tell("%s is detached from %s", op.disk.ExternalID, host)
		op.disk.hosts = slices.DeleteFunc(op.disk.hosts, func(h structs.HostID) bool { return h == host })
		for _, a := range w.writersOn(op.disk, host) {
			if a.wanted() && a.node.heard() && op.disk.plugin.exclusive() {
				w.judgePull(op, a)
				a.writing = false
				w.fail(a)
			} else if op.disk.plugin.cutsOff() {
				a.writing = false
			}
		}
	}
}

func (w *World) writersOn(d *disk, host structs.HostID) []*alloc {
	return slices.DeleteFunc(slices.Clone(w.allocs), func(a *alloc) bool { return !a.writing || a.job.volume.disk != d || a.node.host.ID != host })
}

// calls lists all that is in a plugin's lock.
func (p *Plugin) calls() []*call {
	if p.running == nil {
		return p.queue
	}
	return append(slices.Clone(p.queue), p.running)
}
