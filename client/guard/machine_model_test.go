package guard_test

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/nomad-csi/nomad-csi/client/guard"
	"github.com/nomad-csi/nomad-csi/client/guard/lease"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// This file models the machine: its clock, watchdog, tasks and storage, and the guard's process.

type machine struct {
	// rate is how fast its clocks run.
	rate            float64
	bootedAt        time.Time
	off             bool
	covered, marked bool
	// backlog is the most that a task leaves for its storage to do.
	backlog              time.Duration
	storageHangs, barred bool
	pauseLimit           time.Duration

	timeout time.Duration
	resetAt time.Time
	saved   []byte
	guard   *process
	running sync.WaitGroup

	boots, resets, pauses, kills, placed int
}

// process is one run of the guard, and every edge that it has.
type process struct {
	w       *world
	life    context.Context
	end     func()
	opened  bool
	stalled time.Time
}

func (w *world) boot() {
	w.off, w.bootedAt = false, time.Now().Add(-time.Second)
	w.startGuard()
	w.after(2*time.Second, func() { w.agentUp = !w.off })
}

func (w *world) reset() {
	w.tell("RESET")
	w.killGuard()
	w.resets++
	w.boots++
	w.off, w.agentUp, w.covered, w.marked, w.barred, w.saved, w.resetAt = true, false, false, false, false, nil, time.Time{}
	for _, a := range w.allocs {
		*a = alloc{Holding: a.Holding, status: structs.AllocFailed}
	}
	w.after(10*time.Second, w.boot)
}

func (w *world) startGuard() {
	if w.off || w.guard != nil {
		return
	}
	p := &process{w: w}
	p.life, p.end = context.WithCancel(context.Background())
	w.guard = p
	saved := guard.Saved{Terms: lease.Terms{
		Guard: structs.Guard{Mode: structs.GuardWatchdog, Window: window}, ShortestTimeout: pick(w, time.Second, 2*time.Second), PauseLimit: w.pauseLimit,
	}}
	if w.saved != nil {
		w.require(json.Unmarshal(w.saved, &saved) == nil, "the state cannot be read")
	}
	g := guard.Guard{Host: p, Watchdog: p, Files: p, Nomad: p, Log: hclog.NewNullLogger(), Marked: func() {}}
	w.running.Go(func() { _ = g.Run(p.life, saved) })
}

// killGuard closes the device, which feeds it.
func (w *world) killGuard() {
	if p := w.guard; p != nil {
		if p.end(); p.opened {
			w.feed(w.timeout)
		}
		for _, a := range w.allocs {
			if a.waits && w.covered {
				w.letIn(a, false)
			}
		}
	}
	w.guard = nil
}

func (w *world) feed(timeout time.Duration) {
	w.timeout, w.resetAt = timeout, time.Now().Add(time.Duration(float64(timeout)/w.rate))
}

// act changes the machine, unless the process is dead. While that is stalled, it waits.
func (p *process) act(change func()) {
	var stall time.Duration
	p.w.locked(func() { stall = time.Until(p.stalled) })
	p.sleep(stall)
	p.w.locked(func() {
		if p.life.Err() == nil {
			change()
		}
	})
}

func (p *process) sleep(d time.Duration) {
	if d > 0 {
		select {
		case <-time.After(d):
		case <-p.life.Done():
		}
	}
}

func (p *process) Now() (now lease.Instant) {
	p.w.locked(func() { now = p.w.instant(time.Now()) })
	return now
}

func (w *world) instant(t time.Time) lease.Instant {
	return lease.Instant(max(0, float64(t.Sub(w.bootedAt))*w.rate))
}

func (p *process) Holdings() (holdings []lease.Holding, _ error) {
	p.act(func() {
		for _, a := range p.w.allocs {
			if a.mounted {
				holdings = append(holdings, a.Holding)
			}
		}
	})
	return holdings, nil
}

func (p *process) Changed() <-chan struct{}                { return nil }
func (p *process) Stopping(context.Context) guard.Stopping { return guard.Runs }
func (p *process) PowerOff() error                         { return errors.New("no history shuts down") }

func (p *process) Do(work lease.Work) (found lease.Survey, err error) {
	w := p.w
	each := func(change func(*alloc)) {
		p.sleep(20 * time.Millisecond) // a guard can die between any two of these
		p.act(func() {
			for _, a := range w.allocs {
				if slices.ContainsFunc(work.Holdings, func(h lease.Holding) bool { return h.Path == a.Path }) {
					change(a)
				}
			}
		})
	}
	end := func(a *alloc) {
		if a.running {
			mayEnd := a.givenAway || !a.unknownAt.IsZero() || a.outlives || w.pauseLimit > 0 || work.Verb == lease.Abandon
			w.require(mayEnd, "the guard killed %s, which has its claim", a.Alloc)
			w.tell("%s: %s", work.Verb, a.Alloc)
			w.kills++
			a.running, a.frozen, a.status = false, false, structs.AllocFailed
		}
	}
	switch work.Verb {
	case lease.Freeze, lease.Hold:
		p.act(func() { w.covered = w.covered || work.Verb == lease.Freeze })
		each(func(a *alloc) {
			if a.running {
				found.Occupied = append(found.Occupied, a.Path)
			}
			if a.running && !a.frozen {
				found.Stirring, a.frozen = append(found.Stirring, a.Path), true
				if w.tell("%s: %s", work.Verb, a.Alloc); work.Verb == lease.Freeze {
					w.pauses++
				}
			}
		})
	case lease.WriteBack:
		p.sync(each)
	case lease.Flush:
		p.sync(each)
		each(func(a *alloc) { a.sealed = a.Kind == lease.Block })
	case lease.Unseal:
		each(func(a *alloc) { a.sealed = false })
	case lease.Bar:
		p.act(func() { w.barred = true })
	case lease.Release:
		each(func(a *alloc) { a.frozen = false })
	case lease.Thaw:
		p.act(func() {
			w.tell("thaw")
			for _, a := range w.allocs {
				if a.waits && w.covered {
					w.letIn(a, !work.Refuses)
				}
			}
			w.covered, w.barred = false, w.barred && len(work.Servers) == 0
		})
		each(func(a *alloc) { a.frozen = false })
	case lease.Kill:
		each(end)
		p.sync(func(change func(*alloc)) {
			each(func(a *alloc) {
				if !w.storageHangs {
					change(a)
				}
			})
		})
	case lease.Evict, lease.Abandon:
		each(end)
		each(func(a *alloc) {
			// An unmount of a block file system writes unless that is frozen, and only a barred share can be discarded.
			silent := a.dirty == 0 && (a.Kind != lease.Block || a.sealed || !a.ran) || w.barred && slices.Contains(work.Servers, a.Server)
			w.require(silent || work.Verb == lease.Abandon, "dropping the mount of %s writes", a.Alloc)
			if !silent && a.Kind != lease.Block && a.Server == "" && w.storageHangs {
				err = errors.New("the storage does not answer")
			} else {
				a.mounted, a.waits, a.dirty, a.status = false, false, 0, structs.AllocFailed
			}
		})
	}
	return found, err
}

// sync returns once the storage has taken as much as was dirty at its start.
func (p *process) sync(each func(func(*alloc))) {
	goals := map[*alloc]time.Duration{}
	each(func(a *alloc) { goals[a], a.syncs = a.drained+a.dirty, a.syncs+1 })
	for done := false; !done && p.life.Err() == nil; p.sleep(step / 2) {
		p.w.locked(func() {
			done = true
			for a, goal := range goals {
				done = done && (a.drained >= goal || a.dirty == 0)
			}
		})
	}
	p.w.locked(func() {
		for a := range goals {
			a.syncs = max(0, a.syncs-1)
		}
	})
}

func (p *process) Feed(timeout time.Duration) error {
	p.act(func() {
		p.opened = true
		p.w.feed(timeout)
	})
	return nil
}

func (p *process) Disarm() error {
	p.act(func() { p.opened, p.w.resetAt = false, time.Time{} })
	return nil
}

func (p *process) Save(saved guard.Saved) (err error) {
	p.w.locked(func() {
		if p.life.Err() == nil {
			p.w.require(saved.State.Renewed <= p.w.instant(p.w.answeredAt), "the lease begins later than the leader's timer")
			p.w.saved, err = json.Marshal(saved)
		}
	})
	return err
}

func (p *process) SetMark(lease.Terms) error {
	p.act(func() {
		p.w.require(!p.w.resetAt.IsZero() || p.w.marked, "the mark is up with no watchdog behind it")
		p.w.marked = true
	})
	return nil
}

func (p *process) RemoveMark() error { return nil }
func (p *process) Note(bool, string) {}
func (p *process) Clear() error      { return nil }
