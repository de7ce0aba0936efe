package lease

import (
	"cmp"
	"slices"
	"time"

	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// State is all that a guard hands to the next one in the same boot.
type State struct {
	// Armed means that the mark may be up, so the promise must be kept.
	Armed bool
	// Renewed is when the last heartbeat that counts was sent.
	Renewed   Instant
	NodeID    structs.NodeID
	AgentSeen Instant
	// Stamp is the node's, as last read. StampChanged is when it was first seen so.
	Stamp        int64
	StampChanged Instant
	Holdings     []Holding
	// Mounted is when each was first seen, by its path.
	Mounted map[string]Instant
	// Strays are holdings whose mount has gone, until it is sure that their tasks have too.
	Strays []Holding
	Pause  *Pause
	// Doom says why the machine must be reset.
	Doom string
	// Withdrawn is when the mark was taken from the agent's config.
	Withdrawn Instant
}

// Pause lasts from the end of a lease until the tasks run again, or are gone.
type Pause struct {
	Since Instant
	// Frozen is when the last look began that found the mounts covered and every task frozen.
	Frozen Instant
	// Flushed has the paths that were flushed since their tasks last ran.
	Flushed []string
	// Occupied has the allocations that had a task at any time in the pause.
	Occupied []string
}

// Machine is the lease and the pause.
type Machine struct {
	Terms
	State

	// readyAt is when the last read was sent, if that found the node ready.
	readyAt Instant
	// regained is when the present lease began.
	regained   Instant
	leaderless map[string]Instant
	audit      *Audit
	leaving
}

// New starts from a predecessor's state, or from the zero one, which has no lease.
func New(terms Terms, state State) *Machine {
	return &Machine{Terms: terms, State: state, leaderless: map[string]Instant{}}
}

// Holds reports whether the lease holds.
func (m *Machine) Holds(now Instant) bool { return now.within(m.Length(), m.Renewed) }

// Accepted notes that the leader took a heartbeat. Its timer began no sooner than the sending.
func (m *Machine) Accepted(node structs.NodeID, sent, now Instant) {
	if m.NodeID != "" && m.NodeID != node && m.Armed && m.Pause == nil {
		// The agent was set up anew. What is mounted may be the old node's, whose timer runs on.
		m.Renewed = 0
		return
	}
	if !m.Holds(now) {
		m.regained = now
	}
	m.NodeID, m.Renewed = node, max(m.Renewed, sent)
}

// Leaderless notes that a server knows of no leader. Once every voter has said so, no timer runs,
// and the next leader starts them all anew. That is no news of a node whose lease is over.
func (m *Machine) Leaderless(server string, voters []string, sent, now Instant) {
	m.leaderless[server] = sent
	if len(voters) == 0 || !m.Holds(now) {
		return
	}
	for _, voter := range voters {
		sent = min(sent, m.leaderless[voter])
	}
	m.Renewed = max(m.Renewed, sent)
}

// Saw notes a read of the node from the leader.
func (m *Machine) Saw(node Node, sent, now Instant) {
	if m.readyAt = 0; node.Ready {
		m.readyAt = sent
	}
	if node.Stamp != m.Stamp {
		m.Stamp, m.StampChanged = node.Stamp, now
	}
	m.sawMark(node.Marked, sent)
}

// Audited notes the leader's word on the claims.
func (m *Machine) Audited(audit Audit, now Instant) {
	m.Saw(audit.Node, audit.Sent, now)
	m.audit = &audit
}

// HasAgent reports whether the agent has answered lately enough for the lease to be kept.
func (m *Machine) HasAgent(now Instant) bool {
	if len(m.Holdings) == 0 {
		return now.within(3*m.Beat(), m.AgentSeen) // nothing would be paused
	}
	return now.within(m.agentGrace(), m.AgentSeen)
}

// MayBeat reports whether a heartbeat may be sent. It must neither revive a node that is down, nor
// hide one whose agent is dead.
func (m *Machine) MayBeat(now Instant) bool {
	return m.HasAgent(now) && (m.Holds(now) || now.within(2*m.Beat(), m.readyAt))
}

// Observe takes the present mounts, and lets time pass.
func (m *Machine) Observe(holdings []Holding, now Instant) {
	for _, old := range m.Holdings {
		if !slices.ContainsFunc(holdings, func(h Holding) bool { return h.Path == old.Path }) {
			m.unmounted(old)
		}
	}
	if !slices.Equal(m.Holdings, holdings) {
		mounted := map[string]Instant{}
		for _, h := range holdings {
			mounted[h.Path] = cmp.Or(m.Mounted[h.Path], now)
		}
		m.Holdings, m.Mounted = holdings, mounted
	}
	// A first guard must not pause a healthy node while it looks for the servers.
	m.Armed = m.Armed || m.Withdrawn == 0 && (m.Holds(now) || len(holdings) == 0)
	if m.Armed && m.Pause == nil && !m.Holds(now) {
		m.Pause, m.audit = &Pause{Since: now}, nil
	}
}

func (m *Machine) unmounted(old Holding) {
	if m.Armed && old.Alloc != "" && !slices.Contains(m.Strays, old) {
		m.Strays = append(m.Strays, old)
	}
	if m.flushed(old) {
		m.Pause.Flushed = slices.DeleteFunc(m.Pause.Flushed, func(path string) bool { return path == old.Path })
		m.condemn(old, true, "was unmounted while it was frozen")
	}
}

func (m *Machine) flushed(h Holding) bool {
	return m.Pause != nil && slices.Contains(m.Pause.Flushed, h.Path)
}

// Proven reports whether nothing on this machine can write to a volume.
func (m *Machine) Proven(now Instant) bool {
	return m.Pause != nil && now.within(m.Window, m.Pause.Frozen) && len(m.Strays) == 0 && len(m.unflushed()) == 0
}

func (m *Machine) unflushed() []Holding {
	return slices.DeleteFunc(slices.Clone(m.Holdings), m.flushed)
}

// Feed returns the timeout to feed the watchdog with, or 0 if it must not be fed. The timeout shrinks
// as the lease ages, so a healthy guard has seconds in hand for a restart or a stall.
func (m *Machine) Feed(now Instant) time.Duration {
	timeout := timeoutWithin(m.ResetBy() - now.Sub(m.Renewed))
	switch {
	case !m.Armed || m.Doom != "":
		return 0
	case m.Proven(now):
		return timeoutWithin(m.ResetBy())
	case m.Renewed != 0 && timeout >= m.ShortestTimeout:
		return timeout
	case len(m.Holdings)+len(m.Strays) == 0:
		return m.TimeoutNeeded()
	}
	return 0
}

// Snapshot is a copy of the state that later events leave alone.
func (m *Machine) Snapshot() State {
	state := m.State
	state.Strays = slices.Clone(state.Strays)
	if m.Pause != nil {
		state.Pause = &Pause{m.Pause.Since, m.Pause.Frozen, slices.Clone(m.Pause.Flushed), slices.Clone(m.Pause.Occupied)}
	}
	return state
}
