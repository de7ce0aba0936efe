package lease

import (
	"fmt"
	"slices"
)

// Verb is something to do to the machine's tasks and mounts.
type Verb string

// The verbs. Each may be done again after a crash.
const (
	// Freeze keeps new tasks from every mount, and freezes the holdings' tasks.
	Freeze Verb = "freeze"
	// Flush writes out what frozen tasks left in memory, and then stops a block file system.
	Flush Verb = "flush"
	// Thaw undoes both.
	Thaw Verb = "thaw"
	// Kill ends the holdings' tasks, without letting a frozen one run.
	Kill Verb = "kill"
	// Evict kills, and then drops the mounts.
	Evict Verb = "evict"
	// Stop asks the tasks to end, Await looks whether they have, and Unmount kills the rest and unmounts.
	Stop    Verb = "stop"
	Await   Verb = "await"
	Unmount Verb = "unmount"
)

// Work is one step. The zero value is none.
type Work struct {
	Verb     Verb
	Holdings []Holding
	// Why is a clause about the volumes, for work that ends tasks.
	Why   string
	began Instant
}

// Begin returns the next step, and takes it as begun. The state must be saved and the watchdog fed
// before it is carried out, and Done must follow before the next.
func (m *Machine) Begin(now Instant) Work {
	work := m.next(now)
	if work.began = now; work.Verb == Thaw {
		m.Pause.Frozen, m.Pause.Flushed = 0, nil
	}
	return work
}

func (m *Machine) next(now Instant) Work {
	switch {
	case !m.Armed:
		return Work{}
	case len(m.Strays) > 0 && (m.Pause == nil || m.Pause.Frozen != 0):
		return Work{Verb: Kill, Holdings: slices.Clone(m.Strays), Why: "is no longer mounted for it"}
	case m.Pause == nil:
		return m.windDown(now)
	}
	lost, why := m.judgeLosses(now)
	switch {
	case m.Doom != "":
	case len(lost) > 0:
		return Work{Verb: Evict, Holdings: lost, Why: why}
	case m.mayThaw(now):
		return Work{Verb: Thaw, Holdings: m.Holdings}
	}
	// Freezing again and again finds a task that was still starting, or that something else thawed.
	if !now.within(m.Beat(), m.Pause.Frozen) {
		return Work{Verb: Freeze, Holdings: slices.Concat(m.Holdings, m.Strays)}
	}
	if unflushed := m.unflushed(); len(unflushed) > 0 && m.Doom == "" {
		return Work{Verb: Flush, Holdings: unflushed}
	}
	return Work{}
}

// Done notes the end of a step.
func (m *Machine) Done(work Work, found Survey, failed bool) {
	switch {
	case work.Verb == Freeze:
		m.froze(work, found, failed)
	case failed:
	case work.Verb == Flush:
		for _, h := range work.Holdings {
			m.Pause.Flushed = append(m.Pause.Flushed, h.Path)
		}
	case work.Verb == Thaw:
		m.Pause, m.audit = nil, nil
	case work.Verb == Kill:
		m.Strays = slices.DeleteFunc(m.Strays, func(h Holding) bool { return slices.Contains(work.Holdings, h) })
	case work.Verb == Stop || work.Verb == Await:
		m.tasksTold, m.tasksEnded = true, len(found.Occupied) == 0
	}
}

func (m *Machine) froze(work Work, found Survey, failed bool) {
	pause := m.Pause
	if pause.Frozen = work.began; failed {
		pause.Frozen = 0
	}
	pause.Occupied = slices.Compact(slices.Sorted(slices.Values(slices.Concat(pause.Occupied, found.Occupied))))
	for _, h := range work.Holdings {
		if slices.Contains(found.Stirring, h.Alloc) {
			pause.Flushed = slices.DeleteFunc(pause.Flushed, func(path string) bool { return path == h.Path })
		}
	}
}

// WantsAudit reports whether the claims should be read, to end a pause.
func (m *Machine) WantsAudit(now Instant) bool { return m.Pause != nil && m.Holds(now) && m.Doom == "" }

// verdict counts only an audit that began under the present lease, since no claim is given away while that holds.
func (m *Machine) verdict(h Holding, now Instant) Verdict {
	audit := m.audit
	if audit == nil || audit.Sent < m.regained || !m.Holds(now) {
		return Unsettled
	}
	verdict, read := audit.Verdicts[h.Path]
	wasSilent := m.StampChanged >= m.Pause.Since
	switch {
	case !read:
		return Unsettled
	case !wasSilent && m.leftBehind(h):
		return Claimed
	case verdict == Doubtful && wasSilent:
		return Lost
	case verdict == Doubtful:
		return Claimed
	case verdict == Claimed && wasSilent && audit.Sent.Sub(m.StampChanged) < m.settleTime():
		return Unsettled
	}
	return verdict
}

// leftBehind knows a mount that Nomad failed to unmount long ago. It had no claim before the pause
// either, and is no reason for a reset. A newer one may have had its unmount hidden by the pause.
func (m *Machine) leftBehind(h Holding) bool {
	return m.Pause.Frozen != 0 && !slices.Contains(m.Pause.Occupied, h.Alloc) && !m.Pause.Since.within(longestStart, m.Mounted[h.Path])
}

// mayThaw wants a lease with time left, so that a pause is not ended only to begin again.
func (m *Machine) mayThaw(now Instant) bool {
	return now.within(3*m.Beat(), m.Renewed) &&
		!slices.ContainsFunc(m.Holdings, func(h Holding) bool { return m.verdict(h, now) != Claimed })
}

// losses are the paused holdings whose tasks must never run again. None is given up before the
// pause is proven, since dropping a mount writes out what it holds.
func (m *Machine) losses(now Instant) (lost []Holding, why string) {
	switch {
	case m.Pause.Frozen == 0:
	case m.Holds(now):
		lost = slices.DeleteFunc(slices.Clone(m.Holdings), func(h Holding) bool { return m.verdict(h, now) != Lost })
		return lost, "lost its claim during the pause"
	case !m.Proven(now):
	case m.shutdownAt != 0:
		return m.Holdings, "was paused when the machine began to shut down"
	case m.PauseLimit > 0 && !now.within(m.PauseLimit, m.Pause.Since):
		return m.Holdings, fmt.Sprintf("was paused for longer than pause_limit (%s)", m.PauseLimit)
	}
	return lost, why
}

func (m *Machine) judgeLosses(now Instant) (lost []Holding, why string) {
	lost, why = m.losses(now)
	for _, h := range lost {
		m.condemn(h, m.flushed(h), why)
	}
	return lost, why
}

// condemn resets the machine if a mount that must go could write as it goes.
func (m *Machine) condemn(h Holding, flushed bool, why string) {
	if m.canReset() && m.Doom == "" && (h.Kind != Share || !flushed) {
		m.Doom = fmt.Sprintf("volume %q %s, and dropping its %s mount could write to it", h.Volume, why, h.Kind)
	}
}
