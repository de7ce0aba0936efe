package lease

import (
	"fmt"
	"slices"
)

// audits is what the servers have said during this pause.
type audits struct {
	last *Audit
	// written is when the first write of the node's own under the present lease was done, having been sent at writeSent.
	writeSent, written Instant
	// rounds counts the writes since the stamp changed that were a beat apart. The last was done at roundAt.
	rounds  int
	roundAt Instant
}

// WantsAudit reports whether the claims should be read: to end a pause, or to find what it need not keep.
func (m *Machine) WantsAudit() bool { return m.Pause != nil && m.Doom == "" }

// Audited notes the leader's word on the claims.
func (m *Machine) Audited(audit Audit, now Instant) {
	m.Saw(audit.Node, audit.Sent, now)
	if m.Pause == nil || audit.Sent < m.Pause.Since {
		return
	}
	m.last = &audit
}

// WantsWrite reports whether the pause waits for a write of the node's own. Once that is applied, so is all that lay before it in the leader's log.
func (m *Machine) WantsWrite(now Instant) bool {
	if m.Pause == nil || !m.Holds(now) {
		return false
	}
	return !m.hasWritten() || m.wasSilent() && m.isRound(now) && m.confirms(now) && !m.hasSettled() && len(m.Holdings)+len(m.Pause.Awaited) > 0
}

// Wrote notes such a write.
func (m *Machine) Wrote(sent, now Instant) {
	if !m.hasWritten() {
		m.writeSent, m.written = sent, now
	}
	if m.roundAt <= m.StampChanged {
		m.rounds = 0
	}
	if m.isRound(sent) && m.rounds < settleRounds {
		m.rounds, m.roundAt = m.rounds+1, now
	}
}

func (m *Machine) hasWritten() bool { return m.written != 0 && m.writeSent >= m.regained }

func (m *Machine) isRound(sent Instant) bool {
	return sent.Sub(max(m.roundAt, m.StampChanged)) >= m.Beat()
}

func (m *Machine) hasSettled() bool { return m.rounds == settleRounds && m.roundAt > m.StampChanged }

// confirms reports whether the last audit shows that no "down" can still land. A heartbeat does not: the
// leader takes one without a write, while a "down" may be waiting in its log.
func (m *Machine) confirms(now Instant) bool {
	return m.last != nil && m.last.Node.Ready && m.Holds(now) && m.hasWritten() && m.written <= m.last.Sent
}

func (m *Machine) wasSilent() bool { return m.StampChanged >= m.Pause.Since }

// verdict is for a path or an awaited allocation. A claim that is lost stays so, and any audit may tell of that.
func (m *Machine) verdict(key string, now Instant) Verdict {
	if m.last == nil {
		return Unsettled
	}
	verdict := m.last.Verdicts[key]
	switch {
	case verdict == Lost, verdict == Doubtful && m.wasSilent():
		return Lost
	case verdict == Unsettled, !m.confirms(now), m.wasSilent() && (!m.hasSettled() || m.last.Sent < m.roundAt):
		return Unsettled
	}
	return Claimed
}

func (m *Machine) verdictOf(h Holding, now Instant) Verdict {
	switch {
	case m.wasSilent() || !m.leftBehind(h):
		return m.verdict(h.Path, now)
	case m.confirms(now):
		return Claimed
	}
	return Unsettled
}

// leftBehind knows a mount that Nomad failed to unmount long ago. It had no claim before the pause
// either, and the pause leaves it as it was.
func (m *Machine) leftBehind(h Holding) bool {
	return m.Pause.Frozen != 0 && !slices.Contains(m.Pause.Occupied, h.Path) && !m.Pause.Since.within(longestStart, m.Mounted[h.Path])
}

// mayThaw wants a lease with time left, so that a pause is not ended only to begin again.
func (m *Machine) mayThaw(now Instant) bool {
	return m.confirms(now) && now.within(3*m.Beat(), m.Renewed) && len(m.Pause.Dropping) == 0 &&
		!slices.ContainsFunc(m.Holdings, func(h Holding) bool { return m.verdictOf(h, now) != Claimed }) &&
		!slices.ContainsFunc(m.Pause.Awaited, func(alloc string) bool { return m.verdict(alloc, now) == Unsettled })
}

// dropLosses gives up the holdings whose tasks must never run again. It waits for their proof, since
// dropping a mount writes out what it holds.
func (m *Machine) dropLosses(now Instant) {
	for _, h := range m.Holdings {
		switch {
		case !m.isFlushed(h) && !m.isBarred(h, now) && !m.confirms(now):
		case m.verdictOf(h, now) == Lost:
			m.drop(h, "lost its claim during the pause", now)
		case m.Holds(now):
		case m.shutdownAt != 0:
			m.drop(h, "was paused when the machine began to shut down", now)
		case m.PauseLimit > 0 && !now.within(m.PauseLimit, m.Pause.Since):
			m.drop(h, fmt.Sprintf("was paused for longer than pause_limit (%s)", m.PauseLimit), now)
		}
	}
}
