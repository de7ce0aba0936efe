package lease

import (
	"fmt"
	"slices"
	"time"
)

// Verb is something to do to the machine's tasks and mounts.
type Verb string

// The verbs, from the mildest. Each may be done again after a crash.
const (
	// WriteBack writes out what a volume holds in memory, while its tasks run on.
	WriteBack Verb = "write back"
	// Hold freezes the holdings' tasks, and Release thaws them.
	Hold    Verb = "hold"
	Release Verb = "release"
	// Freeze also closes the gates, at which a task that starts waits.
	Freeze Verb = "freeze"
	// Flush writes out what frozen tasks left in memory, and then stops a block file system. Unseal lets that run again.
	Flush  Verb = "flush"
	Unseal Verb = "unseal"
	// Bar keeps every packet from the shares' servers, and from no others.
	Bar Verb = "bar"
	// Thaw undoes Freeze and Bar.
	Thaw Verb = "thaw"
	// Unlock ends the frozen tasks that hold a file lock.
	Unlock Verb = "unlock"
	// Kill ends the tasks of the holdings' allocations, without letting a frozen one run.
	Kill Verb = "kill"
	// Evict ends all that uses a flushed volume, and drops its mounts without a write.
	Evict Verb = "evict"
	// Abandon does so for one that is not flushed, and discards what it has yet to write.
	Abandon Verb = "abandon"
	// Stop asks the tasks to end, Await looks whether they have, and Unmount kills the rest and unmounts.
	Stop    Verb = "stop"
	Await   Verb = "await"
	Unmount Verb = "unmount"
)

// Work is one step.
type Work struct {
	Verb     Verb
	Holdings []Holding
	// Why is a clause about the volumes, for work that ends tasks.
	Why string
	// Servers are those to bar, or those that may be barred.
	Servers []string
	// Refuses means that what waits at the gates must fail, since it may be a lost allocation's.
	Refuses bool
	// MaySpare leaves the tasks alone if the machine is shutting down, when systemd unmounts all that it finds.
	MaySpare bool
	// Final means that the machine is shutting down.
	Final bool
	// Shelved means that the file system may have been used elsewhere since it was frozen.
	Shelved bool

	lane  lane
	began Instant
}

// lane is a row of steps, of which one runs at a time. Storage that hangs holds up only the lanes of its own path.
type lane struct {
	verb Verb
	path string
}

// The lanes of all that acts on processes alone, and on the network.
var tasks, servers = lane{verb: Freeze}, lane{verb: Bar}

type progress struct {
	verb Verb
	// began is zero unless a step is under way. None begins before next.
	began, next Instant
	// void means that the step's outcome will prove nothing.
	failed, void bool
}

func (m *Machine) lane(l lane) *progress {
	if m.lanes[l] == nil {
		m.lanes[l] = &progress{}
	}
	return m.lanes[l]
}

func (m *Machine) isFree(l lane, now Instant) bool {
	p := m.lanes[l]
	return p == nil || p.began == 0 && now >= p.next
}

// Begin returns the next steps, and takes them as begun. The state must be saved and the watchdog fed
// before they are carried out, and Done must follow each.
func (m *Machine) Begin(now Instant) (steps []Work) {
	if !m.Armed {
		return nil
	}
	begin := func(l lane, work Work) {
		if work.Verb != "" && m.isFree(l, now) {
			work.lane, work.began = l, now
			m.began(work)
			steps = append(steps, work)
		}
	}
	if m.Pause != nil && m.Doom == "" {
		m.dropLosses(now)
		m.giveUp(now)
	}
	if m.isFree(tasks, now) {
		begin(tasks, m.forTasks(now))
	}
	begin(servers, m.forServers(now))
	for _, h := range m.Holdings {
		begin(lane{Flush, h.Path}, m.forStorage(h, now))
	}
	for _, drops := range m.dropsByDevice() {
		begin(lane{Evict, string(drops[0].Device)}, m.forDrops(drops, now))
	}
	return steps
}

func (m *Machine) began(work Work) {
	*m.lane(work.lane) = progress{verb: work.Verb, began: work.began, failed: m.lane(work.lane).failed}
	switch work.Verb {
	case Hold:
		m.Early = with(m.Early, work.Holdings...)
	case Flush:
		m.seal(work.Holdings[0])
	case Thaw:
		m.Lapsed, m.Pause.Frozen, m.Pause.Still, m.Pause.Flushed, m.Pause.Sealed, m.Pause.Barred = 0, 0, nil, nil, nil, nil
		m.Pause.Looked = 0
		for _, p := range m.lanes {
			p.void = true
		}
		for _, h := range m.Holdings { // whoever froze it
			m.seal(h)
		}
	}
}

func (m *Machine) seal(h Holding) {
	if h.Kind == Block && m.Seals[h.Device] == "" {
		m.Seals[h.Device] = SealPaused
	}
}

func (m *Machine) isBusy(l lane) bool { return m.lanes[l] != nil && m.lanes[l].began != 0 }

func (m *Machine) isThawing() bool { return m.lane(tasks).verb == Thaw }

func (m *Machine) forTasks(now Instant) Work {
	pause := m.Pause
	strays := those(m.toKill(), func(h Holding) bool { return m.over[h.Alloc] || !m.spares(now) })
	switch {
	case len(strays) > 0 && (pause == nil || now.within(m.Beat(), pause.Frozen)):
		return Work{Verb: Kill, Holdings: strays, MaySpare: !m.stopping}
	case pause == nil:
		return m.beforePause(now)
	case m.Doom == "" && m.mayThaw(now) && !m.isBusy(servers):
		refuses := slices.ContainsFunc(pause.Awaited, func(alloc string) bool { return m.verdict(alloc, now) == Lost })
		return Work{Verb: Thaw, Holdings: with(m.Holdings, m.Early...), Servers: pause.Barring, Refuses: refuses}
	// Freezing again and again finds a task that was still starting, or that something else thawed.
	case !now.within(m.lookEvery(now), pause.Frozen):
		return Work{Verb: Freeze, Holdings: with(m.Holdings, m.Strays...)}
	case m.LockLimit > 0 && !pause.Unlocked && !m.Holds(now) && !now.within(m.LockLimit, pause.Since):
		shared := those(m.Holdings, func(h Holding) bool {
			return h.Kind != Block && h.Kind != Device && m.isFlushed(h) && !m.isBarred(h, now)
		})
		return Work{Verb: Unlock, Holdings: shared, Why: fmt.Sprintf("had a file locked by it, and the pause had lasted %s", m.LockLimit)}
	}
	return Work{}
}

func (m *Machine) lookEvery(now Instant) time.Duration {
	if len(without(paths(m.Unproven(now)), m.Pause.Still...)) > 0 {
		return m.Beat() / 8
	}
	return m.Beat()
}

// MissesHeartbeat reports whether a pause may be coming.
func (m *Machine) MissesHeartbeat(now Instant) bool {
	return !m.Alone && !now.within(m.writeBackAt(), m.Renewed)
}

// beforePause freezes a volume's tasks early if they write faster than it does, so that its flush has the rest of the lease.
func (m *Machine) beforePause(now Instant) Work {
	slow := those(m.Holdings, func(h Holding) bool {
		l := lane{Flush, h.Path}
		return m.isBusy(l) && !now.within(m.Beat()/2, m.lanes[l].began) && !slices.Contains(m.Early, h)
	})
	switch missing := m.MissesHeartbeat(now); {
	case missing && len(slow) > 0:
		return Work{Verb: Hold, Holdings: slow}
	case !missing && len(m.Early) > 0:
		return Work{Verb: Release, Holdings: m.Early}
	}
	return m.windDown(now)
}

// forServers bars again and again, since a reload of the firewall takes the rules away.
func (m *Machine) forServers(now Instant) Work {
	if m.LeftBarred && m.Pause == nil {
		return Work{Verb: Bar}
	}
	if p := m.Pause; p == nil || len(p.Barring) == 0 || m.isThawing() || len(p.Barred) == len(p.Barring) && now.within(m.Beat(), p.BarredAt) {
		return Work{}
	}
	return Work{Verb: Bar, Servers: m.Pause.Barring}
}

func (m *Machine) forStorage(h Holding, now Instant) Work {
	work := Work{Holdings: []Holding{h}}
	switch seal := m.Seals[h.Device]; {
	case m.Doom != "":
	case m.Pause == nil && seal != "":
		work.Verb, work.Shelved = Unseal, seal == SealShelved
	case m.Pause == nil && m.MissesHeartbeat(now):
		work.Verb = WriteBack
	case m.Pause == nil, m.isThawing(), m.isDropping(h), slices.Contains(m.Pause.Barring, h.Server):
	case slices.Contains(m.Pause.Still, h.Path) && !m.isFlushed(h):
		work.Verb = Flush
	}
	return work
}

// dropsByDevice keeps those of one file system together, since the last of them takes it along.
func (m *Machine) dropsByDevice() (groups [][]Drop) {
	for _, drop := range m.dropping() {
		if i := slices.IndexFunc(groups, func(group []Drop) bool { return group[0].Device == drop.Device }); i >= 0 {
			groups[i] = append(groups[i], drop)
		} else {
			groups = append(groups, []Drop{drop})
		}
	}
	return groups
}

func (m *Machine) forDrops(drops []Drop, now Instant) Work {
	if !now.within(longestDrop, drops[0].Since) {
		m.condemn(fmt.Sprintf("volume %q %s, and could not be dropped within %s", drops[0].Volume, drops[0].Why, longestDrop))
	}
	work := Work{Verb: Evict, Why: drops[0].Why, Servers: m.Pause.Barred, Final: m.IsShuttingDown()}
	for _, drop := range drops {
		if work.Holdings = append(work.Holdings, drop.Holding); !drop.Flushed {
			work.Verb = Abandon
		}
	}
	return work
}

// condemn resets the machine, if the guard can. One that is shutting down needs no reset to let go of a device.
func (m *Machine) condemn(why string) {
	if m.canReset() && m.Doom == "" && m.shutdownAt == 0 {
		m.Doom = why
	}
}

// Done notes the end of a step.
func (m *Machine) Done(work Work, found Survey, failed bool, now Instant) {
	p := m.lane(work.lane)
	void := p.void
	*p = progress{failed: failed}
	if failed || work.Verb == Await {
		p.next = now + Instant(m.Beat()/8)
	}
	if failed && m.Proven(now) { // there is no hurry
		p.next = now + Instant(m.Beat()/2)
	}
	if found.NeedsReset != "" {
		m.condemn(found.NeedsReset)
	}
	switch {
	case work.Verb == Freeze:
		m.froze(work, found, failed, now)
	case work.Verb == WriteBack:
		p.next = min(now+Instant(m.Beat()/2), m.Renewed+Instant(m.Length()))
	case failed:
	case work.Verb == Release:
		m.Early = without(m.Early, work.Holdings...)
	case work.Verb == Flush && !void:
		if m.Pause.Flushed = with(m.Pause.Flushed, work.Holdings[0].Path); found.Sealed {
			m.Pause.Sealed = with(m.Pause.Sealed, work.Holdings[0].Path)
		}
	case work.Verb == Unseal && found.NeedsReset == "":
		delete(m.Seals, work.Holdings[0].Device)
	case work.Verb == Bar && len(work.Servers) == 0:
		m.LeftBarred = false
	case work.Verb == Bar:
		m.Pause.Barred, m.Pause.BarredAt = work.Servers, work.began
	case work.Verb == Thaw && m.Lapsed == 0:
		m.Pause, m.Early, m.LeftBarred = nil, nil, m.LeftBarred || found.Barred && !m.lane(servers).failed
	case work.Verb == Unlock:
		m.Pause.Unlocked = true
	case found.Spared:
		m.stopping = true
	case work.Verb == Kill:
		m.Strays = without(m.Strays, work.Holdings...)
	case work.Verb == Evict || work.Verb == Abandon:
		m.dropped(work.Holdings, now)
	case work.Verb == Stop || work.Verb == Await:
		m.tasksTold, m.tasksEnded = true, len(found.Occupied) == 0
	}
}

func (m *Machine) dropped(holdings []Holding, now Instant) {
	m.remount(without(m.Holdings, holdings...), now)
	m.Strays = without(m.Strays, holdings...)
	m.Pause.Dropping = those(m.Pause.Dropping, func(d Drop) bool { return !slices.Contains(holdings, d.Holding) })
}

// isIdle reports whether no step is under way that the guard's end would leave half done.
func (m *Machine) isIdle() bool { return !m.isBusy(tasks) && len(m.dropping()) == 0 }
