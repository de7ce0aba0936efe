package lease

import (
	"cmp"
	"maps"
	"slices"

	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// State is all that a guard hands to the next one in the same boot.
type State struct {
	// Armed means that the mark may be up, so the promise must be kept.
	Armed bool
	// Renewed is when the last heartbeat that counts was sent.
	Renewed Instant
	// Lapsed is the last one before a gap in which the leader's timer may have run out. Until the pause
	// has ended, no later one shows that the claims are safe.
	Lapsed Instant
	NodeID structs.NodeID
	// AgentSeen is when the agent last answered, and AgentWorked when it was last in touch with a server.
	AgentSeen, AgentWorked Instant
	// Stamp is the node's, as last read. StampChanged is when it was first seen so.
	Stamp        int64
	StampChanged Instant
	Holdings     []Holding
	// Mounted is when each was first seen, by its path.
	Mounted map[string]Instant
	// Strays are holdings whose mount or allocation has gone, until it is sure that their tasks have too.
	Strays []Holding
	// Early are holdings whose tasks were frozen before the lease ended, since their storage has much to take.
	Early []Holding
	Pause *Pause
	// LeftBarred means that a pause has ended, and its bar has yet to go.
	LeftBarred bool
	// Seals has the block file systems that may be frozen.
	Seals map[DeviceID]Seal
	// Doom says why the machine must be reset.
	Doom string
	// Withdrawn is when the mark was taken from the agent's config.
	Withdrawn Instant
	Need
}

// Seal is why a block file system is frozen.
type Seal string

// The seals.
const (
	SealPaused Seal = "paused"
	// SealShelved is for one that is no longer mounted. It stays in the kernel, since to let it go would write to its disk.
	SealShelved Seal = "shelved"
)

// Machine is the lease and the pause.
type Machine struct {
	Terms
	State

	// readyAt is when the last read was sent, if that found the node ready.
	readyAt Instant
	// regained is when the present lease began.
	regained   Instant
	leaderless map[string]Instant
	observed   Instant
	// over has the allocations that Nomad has given up, and ended the paths whose tasks have been killed for that.
	over, ended map[string]bool
	lanes       map[lane]*progress
	audits
	leaving
}

// New starts from a predecessor's state, or from the zero one, which has no lease.
func New(terms Terms, state State) *Machine {
	m := &Machine{Terms: terms, State: state, leaderless: map[string]Instant{}, ended: map[string]bool{}, lanes: map[lane]*progress{}}
	m.State = m.Snapshot()
	if m.Seals == nil {
		m.Seals = map[DeviceID]Seal{}
	}
	return m
}

// Holds reports whether the lease holds.
func (m *Machine) Holds(now Instant) bool { return now.within(m.Length(), m.Renewed) }

// trusted is the heartbeat from which the time to the reset is counted.
func (m *Machine) trusted() Instant { return cmp.Or(m.Lapsed, m.Renewed) }

// Accepted notes that the leader took a heartbeat. Its timer began no sooner than the sending.
func (m *Machine) Accepted(node structs.NodeID, sent, now Instant) {
	if m.NodeID != "" && m.NodeID != node && m.Armed && m.Pause == nil && !m.Alone {
		// The agent was set up anew. What is mounted may be the old node's, whose timer runs on.
		m.Renewed = 0
		return
	}
	if !m.Holds(now) {
		m.regained = now
		m.pauseIfDue(now)
	}
	if m.Pause != nil && !now.within(m.ResetBy(), m.Renewed) {
		m.Lapsed = max(m.trusted(), 1)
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

// Worked notes that a call has passed between the agent and a server.
func (m *Machine) Worked(sent Instant) { m.AgentWorked = max(m.AgentWorked, sent) }

// HasAgent reports whether the agent has answered and worked lately enough for the lease to be kept.
func (m *Machine) HasAgent(now Instant) bool {
	grace := m.agentGrace()
	if len(m.Holdings)+len(m.Strays) == 0 {
		grace = 3 * m.Beat() // nothing would be paused
	}
	return now.within(grace, m.AgentSeen) && now.within(m.agentGrace(), m.AgentWorked)
}

// MayBeat reports whether a heartbeat may be sent. It must neither revive a node that is down, nor
// hide one whose agent is dead.
func (m *Machine) MayBeat(now Instant) bool {
	return m.HasAgent(now) && (m.Holds(now) || now.within(2*m.Beat(), m.readyAt))
}

// Observe takes the present mounts, and lets time pass.
func (m *Machine) Observe(holdings []Holding, now Instant) {
	if m.observed = now; !slices.Equal(m.Holdings, holdings) {
		m.remount(holdings, now)
	}
	// A first guard must not pause a healthy node while it looks for the servers.
	m.Armed = m.Armed || m.Withdrawn == 0 && (m.Holds(now) || len(holdings) == 0)
	for _, h := range holdings {
		if m.over[h.Alloc] && !m.ended[h.Path] {
			m.ended[h.Path] = true
			m.stray(h)
		}
	}
	m.noteNeed(now)
	m.pauseIfDue(now)
	m.noteDoubts(now)
}

func (m *Machine) remount(holdings []Holding, now Instant) {
	mounted, inUse := map[string]Instant{}, map[DeviceID]bool{}
	for _, h := range holdings {
		mounted[h.Path], inUse[h.Device] = cmp.Or(m.Mounted[h.Path], now), true
	}
	for _, old := range m.Holdings {
		if mounted[old.Path] != 0 {
			continue
		}
		m.stray(old)
		delete(m.ended, old.Path)
		maps.DeleteFunc(m.lanes, func(l lane, p *progress) bool { return l.path == old.Path && p.began == 0 })
		if m.Seals[old.Device] != "" && !inUse[old.Device] {
			m.Seals[old.Device] = SealShelved
		}
		if m.Pause != nil {
			if slices.Contains(m.Pause.Barring, old.Server) {
				m.drop(old, "was unmounted before it was flushed", now)
			}
			m.Pause.Flushed, m.Pause.Sealed = without(m.Pause.Flushed, old.Path), without(m.Pause.Sealed, old.Path)
		}
	}
	m.Holdings, m.Mounted = holdings, mounted
}

func (m *Machine) stray(h Holding) {
	if m.Armed && h.Alloc != "" && !slices.Contains(m.Strays, h) {
		m.Strays = append(m.Strays, h)
	}
}

// Snapshot is a copy of the state that later events leave alone.
func (m *Machine) Snapshot() State {
	state := m.State
	state.Strays, state.Early, state.Seals = slices.Clone(state.Strays), slices.Clone(state.Early), maps.Clone(state.Seals)
	if m.Pause != nil {
		state.Pause = new(*m.Pause)
	}
	return state
}

// without and with leave their list as it is, so that a snapshot can share it.
func without[T comparable](list []T, items ...T) []T {
	return those(list, func(item T) bool { return !slices.Contains(items, item) })
}

func with[T comparable](list []T, items ...T) []T {
	return slices.Concat(list, without(items, list...))
}

func those[T any](list []T, holds func(T) bool) (found []T) {
	for _, item := range list {
		if holds(item) {
			found = append(found, item)
		}
	}
	return found
}
