package lease

import (
	"slices"
	"time"

	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// Need is what shows whether anyone relies on the guard.
type Need struct {
	// Alone means that this machine is the region's only server, so that no other can give a volume away.
	Alone bool
	// Expected has the node's live allocations that use CSI volumes. Listed means that it has been read.
	Expected []string
	Listed   bool
	// Needed is when the node last had a volume or such an allocation, to within a beat.
	Needed Instant
	// Reported is the duty that the servers have, or empty if that is not sure.
	Reported structs.Duty
}

// Allocs are the node's that use CSI volumes. Nomad has given up all but the live ones.
type Allocs struct{ Live, Over, Lost []string }

// SawAllocs notes them.
func (m *Machine) SawAllocs(allocs Allocs) {
	m.await(slices.Concat(allocs.Live, those(allocs.Lost, func(alloc string) bool { return !m.over[alloc] })))
	m.Expected, m.Listed, m.over = allocs.Live, true, map[string]bool{}
	for _, alloc := range slices.Concat(allocs.Over, allocs.Lost) {
		m.over[alloc] = true
	}
}

func (m *Machine) isNeeded() bool { return len(m.Holdings)+len(m.Strays)+len(m.Expected) > 0 }

func (m *Machine) noteNeed(now Instant) {
	if m.isNeeded() && !now.within(m.Beat(), m.Needed) {
		m.Needed = now
	}
	// The next duty may be on the servers before its answer is back.
	if m.Reported.Rests() && !m.Duty(now).Rests() {
		m.Reported = ""
	}
}

// Duty is what the servers should be told.
func (m *Machine) Duty(now Instant) structs.Duty {
	switch {
	case m.Pause != nil && len(m.Holdings)+len(m.Expected) > 0:
		return structs.DutyPaused
	case m.Alone:
		return structs.DutyAlone
	// A job that is being replaced comes back at once.
	case m.Listed && !m.isNeeded() && !now.within(2*m.Beat(), m.Needed):
		return structs.DutyIdle
	}
	return structs.DutyGuards
}

// Feeding is all that the watchdog's feeder knows. It stays true however old it is.
type Feeding struct {
	Terms
	// Rests means that the watchdog is to be disarmed, and Starves that it is not to be fed.
	Rests, Starves bool
	// Trusted is the lease's heartbeat. Proven is when nothing could write, and Empty when nothing was mounted.
	Trusted, Proven, Empty Instant
}

// Feeding is the present verdict.
func (m *Machine) Feeding(now Instant) Feeding {
	feeding := Feeding{Terms: m.Terms, Trusted: m.trusted(), Starves: !m.Armed || m.Doom != ""}
	feeding.Rests = !feeding.Starves && m.Duty(now).Rests() && m.Reported.Rests()
	switch {
	case m.Proven(now):
		feeding.Proven = m.Pause.Frozen
	case m.Alone && m.Pause == nil, len(m.Holdings)+len(m.Strays)+len(m.dropping()) == 0:
		feeding.Empty = m.observed
	}
	return feeding
}

// Timeout is what to feed the watchdog with, or 0 if it must not be fed. It shrinks as the lease
// ages, so a healthy guard has seconds in hand for a restart or a stall.
func (f Feeding) Timeout(now Instant) time.Duration {
	timeout := timeoutWithin(f.ResetBy() - now.Sub(f.Trusted))
	switch {
	case f.Starves || f.Rests:
		return 0
	case now.within(f.Window, f.Proven):
		return timeoutWithin(f.ResetBy())
	case f.Trusted != 0 && timeout >= f.ShortestTimeout:
		return timeout
	case now.within(f.Beat(), f.Empty):
		return f.TimeoutNeeded()
	}
	return 0
}

// ResetIsDue reports whether the watchdog is no longer fed, and little time is left to prove the pause.
func (m *Machine) ResetIsDue(now Instant) bool {
	feeding := m.Feeding(now)
	late := now.Sub(m.trusted()) >= m.giveUpAt()+m.Beat()/2 && len(m.overdue(now, 5*m.Beat()/4))+len(m.toKill()) > 0
	return m.Armed && m.canReset() && !feeding.Rests && feeding.Timeout(now) == 0 && (m.Doom != "" || late)
}
