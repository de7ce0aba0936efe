// Package guard stops a machine's writes to its volumes before Nomad can give them away. It runs the
// rules of package lease against the servers, the machine and its watchdog.
package guard

import (
	"context"
	"fmt"
	"maps"
	"reflect"
	"slices"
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
	// Do may hang for as long as the storage does. Several run at once.
	Do(lease.Work) (lease.Survey, error)
	Stopping(context.Context) Stopping
	// PowerOff writes nothing out first.
	PowerOff() error
}

// Stopping says whether the whole machine is, and to what end.
type Stopping int

// The ways of stopping.
const (
	Runs Stopping = iota
	Reboots
	PowersOff
)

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
	// Note says whether the watchdog runs, and what a reset would be for if one came now. It must not wait for a disk.
	Note(armed bool, why string)
	// Clear removes all but the mark.
	Clear() error
}

// Saved is what a guard starts from after a restart.
type Saved struct {
	Terms lease.Terms
	State lease.State
	// Device is the watchdog that the promise rests on, and Spare one that is fed beside it.
	Device, Spare string
	Servers       []string
	// FeedDelay is the most by which this guard has fed late.
	FeedDelay time.Duration
	Notices   []Notice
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
	feeder  *feeder
	contacts
	allocs allocs
	told   told
	marked bool
	// asking is set while systemd is asked whether the machine is stopping.
	asking   bool
	stopping Stopping
}

// Run guards until the guard has stood down. If the context ends first, the watchdog runs on for a successor.
func (g *Guard) Run(ctx context.Context, from Saved) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	g.saved, g.machine, g.events = from, lease.New(from.Terms, from.State), make(chan func(lease.Instant))
	g.contacts, g.told = newContacts(from.Servers), told{notices: from.Notices, complaints: map[string]lease.Instant{},
		paused: from.State.Pause != nil && len(from.State.Holdings) > 0}
	g.feeder = &feeder{watchdog: g.Watchdog, now: g.Host.Now, lock: make(chan struct{}, 1)}
	go g.feeder.run(ctx, g.tick()/2)
	for {
		g.step(ctx)
		if g.machine.MayLeave() {
			return g.leave()
		}
		wait := g.tick()
		if now := g.Host.Now(); g.machine.MissesHeartbeat(now) && !g.machine.Proven(now) {
			wait /= 4
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-g.Withdraw:
			g.withdraw(ctx)
		case event := <-g.events:
			g.takeEvents(event)
		case <-g.Host.Changed():
		case <-time.After(wait):
		}
	}
}

// takeEvents takes all that are waiting, since each volume's step ends with one.
func (g *Guard) takeEvents(event func(lease.Instant)) {
	for {
		event(g.Host.Now())
		select {
		case event = <-g.events:
		default:
			return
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

// step waits for no storage and no server. A guard that cannot see the mounts renews and proves nothing.
func (g *Guard) step(ctx context.Context) {
	holdings, err := g.Host.Holdings()
	if g.complain("cannot read the mounts", err) {
		return
	}
	m, now := g.machine, g.Host.Now()
	m.Observe(holdings, now)
	steps := m.Begin(now)
	g.tell(now)
	// A successor knows of a running watchdog only from what is saved.
	saveErr := g.save()
	var feedErr error
	feeding := m.Feeding(now)
	if saveErr == nil || g.saved.State.Armed {
		feedErr = g.feeder.take(feeding)
		g.complain("cannot feed the watchdog", feedErr)
	}
	// Tasks may run, and the servers have the guard's word, only with a reset in time behind that.
	covered := saveErr == nil && feedErr == nil
	if covered && m.Armed && m.Withdrawn == 0 && !g.marked {
		g.mark()
	}
	for _, work := range steps {
		if covered || work.Verb != lease.Thaw {
			g.do(ctx, work)
		} else {
			m.Done(work, lease.Survey{}, true, now)
		}
	}
	if g.stopping == PowersOff && m.ResetIsDue(now) {
		g.Log.Error("powering off at once, since the watchdog would boot the machine again")
		g.complain("cannot power off", g.Host.PowerOff())
	}
	g.contact(ctx, now, covered && (m.Reported.Binds() || feeding.Rests || feeding.Timeout(now) > 0))
}

func (g *Guard) save() error {
	next := g.saved
	next.State, next.Servers, next.Notices = g.machine.Snapshot(), g.servers, g.told.notices
	if next.FeedDelay = time.Duration(g.feeder.delay.Load()); next.FeedDelay > max(g.saved.FeedDelay, g.machine.Beat()/2) {
		g.Log.Warn("this machine has held the guard up, and more of that would reset it", "for", next.FeedDelay.Round(time.Millisecond))
	}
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
	if g.marked = !g.complain("cannot write the label", g.Files.SetMark(g.machine.Terms)); g.marked {
		g.Log.Info("guarding this node", "mode", g.machine.Mode, "window", g.machine.Window, "volumes", len(g.machine.Holdings))
		g.Marked()
	}
}

func (g *Guard) do(ctx context.Context, work lease.Work) {
	g.start(ctx, func() func(lease.Instant) {
		found, err := g.Host.Do(work)
		return func(now lease.Instant) {
			g.machine.Done(work, found, err != nil, now)
			g.complain(fmt.Sprintf("cannot %s", work.Verb), err)
			g.tellDone(work, found, err)
		}
	})
}

func (g *Guard) withdraw(ctx context.Context) {
	if g.complain("cannot remove the label", g.Files.RemoveMark()) {
		return
	}
	g.machine.Withdraw(g.Host.Now())
	g.askShutdown(ctx, func() {
		g.Log.Warn("standing down: restart Nomad to take the label from the servers. The node is guarded until then")
		g.Lingers()
	})
}

func (g *Guard) askShutdown(ctx context.Context, otherwise func()) {
	g.asking = true
	g.start(ctx, func() func(lease.Instant) {
		stopping := g.Host.Stopping(ctx)
		return func(now lease.Instant) {
			if g.stopping, g.asking = stopping, stopping != Runs; g.asking {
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
		_, err := g.Host.Do(lease.Work{Verb: lease.Thaw, Servers: g.machine.Pause.Barring, Refuses: true})
		g.complain("cannot open the gates", err)
	}
	if err := g.feeder.take(lease.Feeding{Rests: true}); err != nil {
		return fmt.Errorf("disarming the watchdog: %w", err)
	}
	if slices.Contains(slices.Collect(maps.Values(g.machine.Seals)), lease.SealShelved) && !g.machine.IsShuttingDown() {
		g.Log.Warn("a lost volume's file system may still be frozen in the kernel: reboot this machine before that volume comes back")
	}
	g.Log.Info("stood down: this node is no longer guarded")
	return g.Files.Clear()
}
