package lease

import "slices"

// leaving is what shows that a guard is no longer needed.
type leaving struct {
	// The spans in which, without a break, the servers have shown no mark, the agent has answered,
	// and nothing has listened on its port.
	unmarked, agentUp, agentGone span
	shutdownAt                   Instant
	// stopping can be known before shutdownAt, which is when the guard's own turn has come.
	stopping, tasksTold, tasksEnded bool
}

type span struct{ first, last Instant }

func (s *span) note(holds bool, at Instant) {
	switch {
	case !holds:
		*s = span{}
	case s.first == 0:
		*s = span{at, at}
	default:
		s.last = max(s.last, at)
	}
}

// AgentState is the outcome of a call to the local agent.
type AgentState int

// The outcomes.
const (
	AgentHangs AgentState = iota
	AgentAnswers
	// AgentAbsent means that the connection was refused.
	AgentAbsent
)

// Probed notes a call to the local agent.
func (m *Machine) Probed(agent AgentState, sent Instant) {
	if agent == AgentAnswers {
		m.AgentSeen = max(m.AgentSeen, sent)
	}
	m.agentUp.note(agent == AgentAnswers, sent)
	m.agentGone.note(agent == AgentAbsent, sent)
}

func (m *Machine) sawMark(marked bool, sent Instant) { m.unmarked.note(!marked, sent) }

// Withdraw notes that no agent that starts from now on will carry the mark.
func (m *Machine) Withdraw(now Instant) {
	if m.Withdrawn == 0 {
		m.Withdrawn = now
	}
}

// ShutDown notes that the whole machine is stopping.
func (m *Machine) ShutDown(now Instant) {
	if m.Withdraw(now); m.shutdownAt == 0 {
		m.shutdownAt, m.stopping = now, true
	}
}

// IsShuttingDown reports whether ShutDown was called.
func (m *Machine) IsShuttingDown() bool { return m.shutdownAt != 0 }

// spares gives the tasks whose mounts a shutdown has taken their time to end. With no mount they cannot be
// flushed before they have, so they get only half a lease.
func (m *Machine) spares(now Instant) bool {
	return m.stopping && !m.stopIsOver(now) && (m.Alone || now.within(m.Length()/2, m.Renewed))
}

func (m *Machine) stopIsOver(now Instant) bool {
	return m.shutdownAt != 0 && (m.tasksEnded || !now.within(m.stopTime(), m.shutdownAt))
}

// windDown ends the writers at a shutdown, while there is still a network and a lease. Nomad leaves its tasks running.
func (m *Machine) windDown(now Instant) Work {
	all := with(m.Holdings, m.Strays...)
	switch {
	case m.shutdownAt == 0 || len(all) == 0:
		return Work{}
	case m.stopIsOver(now):
		return Work{Verb: Unmount, Holdings: m.Holdings}
	case m.tasksTold:
		return Work{Verb: Await, Holdings: all}
	}
	return Work{Verb: Stop, Holdings: all}
}

// MayLeave reports whether the guard may disarm the watchdog and end. An agent that read the mark
// just before it was withdrawn shows it only later, so each sign must last for a window.
func (m *Machine) MayLeave() bool {
	lasted := func(s span) bool { return s.first != 0 && s.last.Sub(max(s.first, m.Withdrawn)) >= m.Window }
	idle := len(m.Holdings)+len(m.Strays) == 0
	frozen := len(m.Early) > 0 || slices.ContainsFunc(m.Holdings, func(h Holding) bool { return m.Seals[h.Device] != "" })
	switch {
	case m.Withdrawn == 0 || m.Doom != "" || !m.isIdle():
		return false
	case !m.Armed, idle && (m.shutdownAt != 0 || lasted(m.agentGone)):
		return true
	}
	return m.Pause == nil && !frozen && lasted(m.unmarked) && lasted(m.agentUp)
}
