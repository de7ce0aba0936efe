package simtest

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nomad-csi/nomad-csi/nomad/rpc"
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
	// answerLost means that we were told of a failure while it went on.
	answerLost bool
	// through is the volume that a detach of ours names.
	through *volume
	sentAt  time.Time
	leader  int
	ends    time.Time
	// second is a detach that a client has asked for beside the leader's own.
	second *volume
}

// lock is one leader's for one plugin. It is not first in, first out, and goes on when its server no longer leads.
type lock struct {
	queue   []*call
	running *call
}

func (w *World) enqueue(op *call) {
	p := op.disk.plugin
	for op.leader = w.leader; len(p.locks) <= w.leader; {
		p.locks = append(p.locks, &lock{})
	}
	p.locks[w.leader].queue = append(p.locks[w.leader].queue, op)
}

func (w *World) serve(p *Plugin) {
	p.lagging = slices.DeleteFunc(p.lagging, func(op *call) bool {
		due := !time.Now().Before(op.ends)
		if due {
			w.takeDisk(op)
		}
		return due
	})
	for _, l := range p.locks {
		for w.startNext(l); l.running != nil && !time.Now().Before(l.running.ends); w.startNext(l) {
			op := l.running
			if l.running = nil; op.attachFor != nil {
				w.attach(op)
			} else {
				w.detach(op)
			}
		}
	}
}

func (w *World) startNext(l *lock) {
	if l.running != nil || len(l.queue) == 0 {
		return
	}
	i := 0
	if !w.inOrder {
		i = w.roll(len(l.queue), fmt.Sprint(time.Now().Unix(), len(l.queue)))
	}
	op := l.queue[i]
	l.running, l.queue, op.ends = op, slices.Delete(l.queue, i, i+1), time.Now()
	if p := op.disk.plugin; op.attachFor != nil {
		op.ends = op.ends.Add(p.AttachTime)
	} else if slices.Contains(op.disk.hosts, op.host) || w.SecondDetaches {
		op.ends = op.ends.Add(p.DetachTime)
	}
}

func (w *World) attach(op *call) {
	a, d, p := op.attachFor, op.disk, op.disk.plugin
	a.claiming = false
	elsewhere := slices.ContainsFunc(d.hosts, func(h structs.HostID) bool { return h != op.host })
	busy := slices.ContainsFunc(p.lagging, func(late *call) bool { return late.disk == d })
	if p.NoController || busy || p.exclusive() && a.job.volume.mode.SingleNode() && elsewhere {
		if a.backOff(); p.AttachFails && elsewhere && a.wanted() {
			a.failedOnClaim, a.volumeError = true, "controller attach volume: it is in use"
			w.fail(a)
		}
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
		if op.leader != w.leader {
			err = &rpc.ServerError{Text: "could not detach from controller: node is not the leader"}
		} else if err == nil {
			w.write(op.through)
		}
		op.reply(err)
	case op.second != nil:
		w.write(op.second)
	case op.claim.alloc.claim != op.claim || op.leader != w.leader:
	case err != nil:
		w.retry(op.claim)
	default:
		w.free(op.claim)
	}
}

// reply reaches nobody if the connection has broken.
func (op *call) reply(err error) {
	select {
	case op.answer <- err:
	default:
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
				w.cutOffStorage(a)
			} else if op.disk.plugin.cutsOff() {
				a.writing = false
			}
		}
	}
}

func (w *World) writersOn(d *disk, host structs.HostID) []*alloc {
	return slices.DeleteFunc(slices.Clone(w.allocs), func(a *alloc) bool { return !a.writing || a.job.volume.disk != d || a.node.host.ID != host })
}

// calls lists all that is in a plugin's locks.
func (p *Plugin) calls() (all []*call) {
	for _, l := range p.locks {
		if all = append(all, l.queue...); l.running != nil {
			all = append(all, l.running)
		}
	}
	return all
}
