// Package guard stops a machine's writes to its volumes before Nomad can give them away. It runs the
// rules of package lease against the servers, the machine and its watchdog.
package guard

import (
	"context"
	"fmt"
	"reflect"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/nomad-csi/nomad-csi/client/guard/lease"
)

// Host is the machine's mounts and tasks.
type Host interface {
	Now() lease.Instant
	// Holdings touches no storage, so it cannot hang. Changed signals that they may have changed.
	Holdings() ([]lease.Holding, error)
	Changed() <-chan struct{}
	// Do may hang for as long as the storage does.
	Do(lease.Work) (lease.Survey, error)
	ShuttingDown(context.Context) bool
}

// Watchdog resets the machine unless it is fed in time. The first feed arms it.
type Watchdog interface {
	Feed(timeout time.Duration) error
	Disarm() error
}

// Files are what the guard leaves for the agent, its own successor, and the next boot.
type Files interface {
	Save(Saved) error
	SetMark(lease.Terms) error
	RemoveMark() error
	// Note says what a reset would be for, if one came now. It must not wait for a disk.
	Note(why string)
	// Clear removes all but the mark.
	Clear() error
}

// Saved is what a guard starts from after a restart.
type Saved struct {
	Terms lease.Terms
	State lease.State
	// Device is the watchdog that is running.
	Device  string
	Servers []string
	Notices []Notice
}

// Guard is one run of the guard. Only Run's goroutine touches it once that has begun.
type Guard struct {
	Host     Host
	Watchdog Watchdog
	Files    Files
	Nomad    Nomad
	Log      hclog.Logger
	// Marked is called once the mark is set, and the agent may start.
	Marked func()
	// Withdraw asks the guard to take the mark down, and to end once that is safe. Lingers is then
	// called if that must wait for the agent's next start.
	Withdraw <-chan struct{}
	Lingers  func()

	saved   Saved
	machine *lease.Machine
	events  chan func(lease.Instant)
	contacts
	told told
	// working is set while a step is under way, and none begins before restUntil.
	working        bool
	restUntil      lease.Instant
	marked, asking bool
}

// Run guards until the guard has stood down. If the context ends first, the watchdog runs on for a successor.
func (g *Guard) Run(ctx context.Context, from Saved) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	g.saved, g.machine, g.events = from, lease.New(from.Terms, from.State), make(chan func(lease.Instant))
	g.contacts, g.told = newContacts(from.Servers), told{notices: from.Notices, complaints: map[string]lease.Instant{},
		paused: from.State.Pause != nil && len(from.State.Holdings) > 0}
	ticker := time.NewTicker(g.tick())
	defer ticker.Stop()
	for {
		g.step(ctx)
		if g.machine.MayLeave() && !g.working {
			return g.leave()
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-g.Withdraw:
			g.withdraw(ctx)
		case event := <-g.events:
			event(g.Host.Now())
		case <-g.Host.Changed():
		case <-ticker.C:
		}
	}
}

func (g *Guard) tick() time.Duration { return min(g.machine.Beat()/4, 500*time.Millisecond) }

// start runs a job that may wait, and then its result on the loop.
func (g *Guard) start(ctx context.Context, job func() func(now lease.Instant)) {
	go func() {
		result := job()
		select {
		case g.events <- result:
		case <-ctx.Done():
		}
	}()
}

// step waits for nothing. A guard that cannot see the mounts proves nothing, and so does not feed.
func (g *Guard) step(ctx context.Context) {
	holdings, err := g.Host.Holdings()
	if g.complain("cannot read the mounts", err) {
		return
	}
	now := g.Host.Now()
	g.machine.Observe(holdings, now)
	var work lease.Work
	if !g.working && now >= g.restUntil {
		work = g.machine.Begin(now)
	}
	g.tell(now)
	// A successor knows of a running watchdog only from what is saved.
	saveErr := g.save()
	var feedErr error
	if timeout := g.machine.Feed(g.Host.Now()); timeout > 0 && (saveErr == nil || g.saved.State.Armed) {
		feedErr = g.Watchdog.Feed(timeout)
		g.complain("cannot feed the watchdog", feedErr)
	}
	// Tasks may run, and the mark go up, only with a reset in time behind them.
	covered := saveErr == nil && feedErr == nil
	if covered && g.machine.Armed && g.machine.Withdrawn == 0 && !g.marked {
		g.mark()
	}
	if work.Verb != "" && (covered || work.Verb != lease.Thaw) {
		g.do(ctx, work)
	}
	g.contact(ctx, now)
}

func (g *Guard) save() error {
	next := Saved{Terms: g.saved.Terms, Device: g.saved.Device, State: g.machine.Snapshot(), Servers: g.servers, Notices: g.told.notices}
	if reflect.DeepEqual(next, g.saved) {
		return nil
	}
	err := g.Files.Save(next)
	if !g.complain("cannot save its state", err) {
		g.saved = next
	}
	return err
}

func (g *Guard) mark() {
	if g.marked = !g.complain("cannot set the mark", g.Files.SetMark(g.machine.Terms)); g.marked {
		g.Log.Info("guarding this node", "mode", g.machine.Mode, "window", g.machine.Window, "volumes", len(g.machine.Holdings))
		g.Files.Note(g.resetCause())
		g.Marked()
	}
}

func (g *Guard) do(ctx context.Context, work lease.Work) {
	g.working = true
	g.start(ctx, func() func(lease.Instant) {
		found, err := g.Host.Do(work)
		return func(now lease.Instant) {
			g.machine.Done(work, found, err != nil)
			g.working = false
			if g.complain(fmt.Sprintf("cannot %s", work.Verb), err) || work.Verb == lease.Await {
				g.restUntil = now + lease.Instant(g.tick()/2)
			}
			g.tellDone(work, found, err)
		}
	})
}

func (g *Guard) withdraw(ctx context.Context) {
	if g.complain("cannot take the mark down", g.Files.RemoveMark()) {
		return
	}
	g.machine.Withdraw(g.Host.Now())
	g.askShutdown(ctx, func() {
		g.Log.Warn("standing down: restart Nomad to take the mark from the servers. The node is guarded until then")
		g.Lingers()
	})
}

func (g *Guard) askShutdown(ctx context.Context, otherwise func()) {
	g.asking = true
	g.start(ctx, func() func(lease.Instant) {
		stopping := g.Host.ShuttingDown(ctx)
		return func(now lease.Instant) {
			if g.asking = stopping; stopping {
				g.Log.Info("the machine is shutting down: stopping the tasks that write to volumes")
				g.machine.ShutDown(now)
			} else {
				otherwise()
			}
		}
	})
}

func (g *Guard) leave() error {
	if g.machine.Pause != nil {
		_, err := g.Host.Do(lease.Work{Verb: lease.Thaw})
		g.complain("cannot uncover the mounts", err)
	}
	if err := g.Watchdog.Disarm(); err != nil {
		return fmt.Errorf("disarming the watchdog: %w", err)
	}
	g.Log.Info("stood down: this node is no longer guarded")
	return g.Files.Clear()
}
