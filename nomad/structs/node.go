package structs

import "time"

// NodeID is Nomad's ID for a node. A reinstalled machine gets a new one.
type NodeID string

// HostID is the storage's ID for a machine. It outlives a reinstall.
type HostID string

// NodeStatus is a node's status.
type NodeStatus string

// The statuses of a node. NodeGone is ours: Nomad has no record.
const (
	NodeInitializing NodeStatus = "initializing"
	NodeReady        NodeStatus = "ready"
	NodeDisconnected NodeStatus = "disconnected"
	NodeDown         NodeStatus = "down"
	NodeGone         NodeStatus = "gone"
)

// OutageID tells one silence of a node from the next. It is zero for a node that is not silent, and
// for one that was never seen silent before it went.
type OutageID uint64

// Node is a client node, or what is known of one that is gone.
type Node struct {
	ID     NodeID
	Name   string
	Status NodeStatus
	Outage OutageID
	// StatusTime is Nomad's time of the last change of status, or the last registration.
	StatusTime time.Time
	// Hosts maps a plugin to this machine's storage-side ID, as the node plugin gave it.
	Hosts map[string]HostID
	// Reports lists the plugins that the node has a healthy fingerprint of. An unhealthy one proves
	// nothing: a client keeps the last fingerprint of a stopped plugin until it restarts.
	Reports []string
	// Drained means that a drain has begun, and the node has not been made eligible since.
	Drained bool
	// Ineligible means that it takes no new allocation.
	Ineligible bool
	// Draining means that a drain is under way.
	Draining bool
	Site     Site
	// LosesVolumes means that a purge of the node would delete its dynamic host volumes.
	LosesVolumes bool
	// Guard is what its mark promises. TimedOut means that the leader's own timer began this outage.
	Guard    Guard
	TimedOut bool
	// MarkInMeta means that its meta has a mark, which by itself promises nothing.
	MarkInMeta bool
	// Duty is its guard's last word, and EventsSinceDuty how many of the node's events came after that.
	Duty            Duty
	EventsSinceDuty int
	// Report is nil if no observer has spoken for the node. Question is the last that was put to it, by anyone.
	Report   *Report
	Question string
	// Cut is the last order of a drill.
	Cut CutOrder
	// ModifyIndex is the last that was seen, if the node is gone.
	ModifyIndex uint64

	// Seen is filled in by the state store. It starts over with each outage, return and registration.
	Seen NodeSeen
}

// NodeSeen is what this process has seen of a node's present outage, or of its present time up.
type NodeSeen struct {
	Since time.Time
	// ChangedAt is when it was last seen to change at all.
	ChangedAt time.Time
	// FellSilent is the best known start of the outage, by the wall clock.
	FellSilent time.Time
	// StormUntil is when the storm that the node fell in ends, unless it goes on.
	StormUntil time.Time
	Power      Power
	// UnansweredSince and UnansweredAt are the first and the last of a row of calls that a ready node
	// has left unanswered. The first stays when the node then falls silent.
	UnansweredSince, UnansweredAt time.Time
	// AnsweredAt is the last call that it answered before such a row, where that is known.
	AnsweredAt time.Time
	// AnsweredAgain is when such a row last ended.
	AnsweredAgain time.Time
	// ReportedAt is when its report was first seen as it is.
	ReportedAt time.Time
}

// ProbeLifetime is how long a call that a ready node left unanswered counts.
const ProbeLifetime = 10 * time.Second

// Power is what a fence agent last said about a machine.
type Power struct {
	Off     bool
	AskedAt time.Time
	// Since is when it first gave this answer.
	Since time.Time
	// WasOff stays set if the machine is switched on again.
	WasOff bool
	// Failing means that the agent could not say.
	Failing bool
}

// Machine is what a fence agent switches.
type Machine struct {
	Fence string
	Plug  string
}

// Silent reports whether the node is down, disconnected or gone.
func (n *Node) Silent() bool {
	return n.Status == NodeDown || n.Status == NodeDisconnected || n.Status == NodeGone
}

// Unavailable says in a word why the node takes no new allocation, or returns "".
func (n *Node) Unavailable() string {
	switch {
	case n.Status != NodeReady:
		return string(n.Status)
	case n.Draining:
		return "draining"
	case n.Ineligible:
		return "ineligible"
	}
	return ""
}

// OutageToRecord is the outage to store with evidence. For a node that is gone it is zero, since
// no other process can learn more.
func (n *Node) OutageToRecord() OutageID {
	if n.Status == NodeGone {
		return 0
	}
	return n.Outage
}

// Label is the node's name, or its short ID if the name is not known.
func (n *Node) Label() string {
	if n.Name == "" {
		return ShortID(n.ID)
	}
	return n.Name
}
