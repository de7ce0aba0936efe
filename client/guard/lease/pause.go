package lease

import (
	"cmp"
	"slices"
	"time"
)

// Pause lasts from the end of a lease until the tasks run again, or are gone. Its lists are replaced, and never changed.
type Pause struct {
	Since Instant
	// Stamp is the node's from before the pause.
	Stamp int64
	// Looked is when the first look ended, well or not. No flush begins before that.
	Looked Instant
	// Frozen is when the last look began that closed the gates and accounted for every process.
	Frozen Instant
	// Still has the paths on which that look left nothing running, and Flushed those that were flushed since their tasks last ran.
	Still, Flushed []string
	// Sealed has those whose file system is frozen, which no later look can put in doubt.
	Sealed []string
	// Barred has the servers that no packet reaches, since BarredAt. Barring has those too that may be so.
	Barred, Barring []string
	BarredAt        Instant
	// Dropping has the holdings whose tasks and mounts are being taken away.
	Dropping []Drop
	// Occupied has the paths that had a task at any time in the pause.
	Occupied []string
	// Awaited has the allocations that have yet to mount a volume, and so may be waiting at a gate.
	Awaited []string
	// Unlocked means that the tasks that held locks have been ended.
	Unlocked bool

	// doubted is since when each holding has not been proven, by its path.
	doubted map[string]Instant
}

// Drop is a holding that is on its way out. It may have left the mount table already.
type Drop struct {
	Holding
	Since Instant
	Why   string
	// Flushed means that it has nothing left to write.
	Flushed bool
}

func (m *Machine) pauseIfDue(now Instant) {
	if !m.Armed || m.Pause != nil || m.Holds(now) || m.Alone {
		return
	}
	m.Pause, m.audits = &Pause{Since: now, Stamp: m.Stamp}, audits{}
	m.await(m.Expected)
	m.lane(servers).failed = false
}

func (m *Machine) await(allocs []string) {
	if m.Pause == nil {
		return
	}
	m.Pause.Awaited = with(m.Pause.Awaited, those(allocs, func(alloc string) bool {
		return !slices.ContainsFunc(m.Holdings, func(h Holding) bool { return h.Alloc == alloc })
	})...)
}

func (m *Machine) dropping() []Drop {
	if m.Pause == nil {
		return nil
	}
	return m.Pause.Dropping
}

func (m *Machine) isDropping(h Holding) bool {
	return slices.ContainsFunc(m.dropping(), func(d Drop) bool { return d.Path == h.Path })
}

func (m *Machine) isBarred(h Holding, now Instant) bool {
	return slices.Contains(m.Pause.Barred, h.Server) && now.within(m.Window, m.Pause.BarredAt)
}

func (m *Machine) isFlushed(h Holding) bool {
	return slices.Contains(m.Pause.Sealed, h.Path) || slices.Contains(m.Pause.Flushed, h.Path) && slices.Contains(m.Pause.Still, h.Path)
}

// Unproven lists the volumes that something on this machine may still write to.
func (m *Machine) Unproven(now Instant) []Holding {
	if m.Pause == nil {
		return nil
	}
	unproven := those(m.Holdings, func(h Holding) bool { return !m.isFlushed(h) && !m.isBarred(h, now) && !m.isDropping(h) })
	for _, drop := range m.Pause.Dropping {
		if !drop.Flushed && !m.isBarred(drop.Holding, now) {
			unproven = append(unproven, drop.Holding)
		}
	}
	return unproven
}

// Proven reports whether nothing on this machine can write to a volume.
func (m *Machine) Proven(now Instant) bool {
	return m.Pause != nil && now.within(m.Window, m.Pause.Frozen) && len(m.Unproven(now)) == 0 && len(m.toKill()) == 0
}

// toKill leaves to a pause the strays that it can account for. The end of a task writes out what it holds.
func (m *Machine) toKill() []Holding {
	return those(m.Strays, func(h Holding) bool { return m.Pause == nil || m.Mounted[h.Path] == 0 && !m.isDropping(h) })
}

func (m *Machine) noteDoubts(now Instant) {
	if m.Pause == nil {
		return
	}
	doubted := map[string]Instant{}
	for _, h := range m.Unproven(now) {
		doubted[h.Path] = cmp.Or(m.Pause.doubted[h.Path], now)
	}
	m.Pause.doubted = doubted
}

// overdue lists the volumes that have not been proven for so long.
func (m *Machine) overdue(now Instant, patience time.Duration) []Holding {
	return those(m.Unproven(now), func(h Holding) bool {
		since := m.Pause.doubted[h.Path]
		return since != 0 && now.Sub(since) >= patience
	})
}

// giveUp takes the next step for each volume whose flush has not come in time. A share's server can be
// barred, which its tasks outlive. Any other volume is dropped while that can still do no harm.
func (m *Machine) giveUp(now Instant) {
	if now.Sub(m.trusted()) < m.giveUpAt() {
		return
	}
	patience := 3 * m.Beat() / 4
	for _, h := range m.overdue(now, patience) {
		switch {
		case h.Server != "" && !m.lane(servers).failed:
			m.Pause.Barring = with(m.Pause.Barring, h.Server)
		// A drop needs a look of its own, so on a machine that is slow to look it would only add to the work.
		case m.Pause.Looked != 0 && now.Sub(m.Pause.Looked) >= patience:
			m.drop(h, "could not be flushed in time", now)
		}
	}
}

func (m *Machine) drop(h Holding, why string, now Instant) {
	if !m.isDropping(h) {
		m.Pause.Dropping = with(m.Pause.Dropping, Drop{Holding: h, Since: now, Why: why, Flushed: m.isFlushed(h)})
	}
}

func (m *Machine) froze(work Work, found Survey, failed bool, now Instant) {
	pause := m.Pause
	pause.Looked, pause.Frozen, pause.Still = cmp.Or(pause.Looked, now), 0, nil
	if !failed {
		pause.Frozen, pause.Still = work.began, without(paths(work.Holdings), found.Loose...)
	}
	pause.Occupied, pause.Flushed = with(pause.Occupied, found.Occupied...), without(pause.Flushed, found.Stirring...)
	for _, path := range found.Stirring {
		m.lane(lane{Flush, path}).void = true
	}
}

func paths(holdings []Holding) (paths []string) {
	for _, h := range holdings {
		paths = append(paths, h.Path)
	}
	return paths
}
