// Package outage says, for each node, whether it is heard and whether its machine has stopped.
// Nothing else answers that. It has no clock and does no I/O.
//
//	From                To                  When
//	Heard               Unanswered          a probe fails
//	Heard, Unanswered   Silent              Nomad has it down, disconnected or gone
//	Unanswered, Silent  Stopped             an operator's word, a believed fence, or (Silent only) the guard's window is over
//	Stopped             Silent, Unanswered  the proof lapses or is withdrawn
//	any                 Heard               it answers or registers
//	Silent, Stopped     Forgotten           it has been gone for ForgetAfter, and nothing is owed
package outage

import (
	"cmp"
	"time"

	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

const (
	// PowerLifetime is how long an answer of "off" counts, since a machine can be switched on again.
	PowerLifetime = 30 * time.Second
	// ForgetAfter is how long the record of a node or volume outlives it.
	ForgetAfter = 7 * 24 * time.Hour
)

// Phase is how far a node is from being heard.
type Phase int

// The phases, in order.
const (
	Heard Phase = iota
	Unanswered
	Silent
	Stopped
	Forgotten
)

// Outage is one node at one moment.
type Outage struct {
	Node  *structs.Node
	Phase Phase
	// Since is when Nomad found the node silent or, while it has not, when the node first left a
	// call unanswered. It is by the wall clock and outlasts a restart, so no safety timer may use it.
	Since time.Time
	// Proof is set only in Stopped. A guard's does not cover every task: see ProofFor.
	Proof structs.Evidence
	// OffSince is when the machine of a node that Nomad counts as ready was first known to be off.
	OffSince time.Time
	// Marked means that an operator's stored word is about this outage. Told means that the word of
	// the present order is.
	Marked, Told bool
	// Dated means that Since is in the node's record.
	Dated bool
	Guard structs.GuardState
	// GuardEnds is when the guard has surely stopped the writes.
	GuardEnds time.Time
	Fence     Trust
}

// Answers reports whether the node is ready, and nothing says otherwise.
func (o Outage) Answers() bool { return o.Phase == Heard && o.Node.Status == structs.NodeReady }

// lateAnswer is the span of one call that has run out of a watcher's patience. A refusal comes sooner, and a second miss later.
const lateAnswer = time.Second

// Lost reports whether the node's tasks must be taken for down: it is away, or has missed more than a call that may only be late.
func (o Outage) Lost() bool {
	span := o.Node.Seen.UnansweredAt.Sub(o.Node.Seen.UnansweredSince)
	return o.Away() || o.Phase == Unanswered && (span < lateAnswer || span >= 2*lateAnswer)
}

// LastWell is the last moment at which a node that is lost was known to be well.
func (o Outage) LastWell(servers structs.Windows) time.Time {
	if called := cmp.Or(o.Node.Seen.AnsweredAt, o.Node.Seen.UnansweredSince); !called.IsZero() {
		return called
	} else if o.Node.TimedOut {
		return o.Since.Add(-cmp.Or(servers.Shortest, structs.Heartbeats{}.Window()))
	}
	return o.Since
}

// Away reports whether the node's tasks are out of Nomad's reach.
func (o Outage) Away() bool { return o.Phase >= Silent }

// Off reports whether the whole machine is known to be off.
func (o Outage) Off() bool { return o.Phase == Stopped && o.Proof != structs.EvidenceGuard }

// Unnoticed reports whether the machine is off while Nomad still counts its node as ready.
func (o Outage) Unnoticed() bool { return o.Off() && !o.Node.Silent() }

// StatusOff is shown as the status of an Unnoticed node.
const StatusOff structs.NodeStatus = "off"

// Status is the one to show.
func (o Outage) Status() structs.NodeStatus {
	if o.Unnoticed() {
		return StatusOff
	}
	return o.Node.Status
}

// Task is what a proof must cover.
type Task int

// The kinds of task. The unknown ones have asked to outlast a partition.
const (
	Ordinary Task = iota
	UnknownWriter
	UnknownReader
)

// TaskOf takes an allocation that may be nil.
func TaskOf(alloc *structs.Alloc) Task {
	switch {
	case alloc == nil || alloc.Status != structs.AllocUnknown:
		return Ordinary
	case alloc.Group.Writes():
		return UnknownWriter
	}
	return UnknownReader
}

// HasGuard reports whether a guard sends the node's heartbeats, also one that rests.
func (o Outage) HasGuard() bool {
	return o.Guard == structs.GuardArmed || o.Guard == structs.GuardPausesOnly
}

// Guards reports whether the node's guard is trusted with such a task. One that asked to outlast a
// partition needs more than a guard that may have died, or that lets it run on since it only reads.
func (o Outage) Guards(task Task) bool {
	if !o.Node.Duty.Binds() {
		return false
	}
	switch o.Guard {
	case structs.GuardArmed:
		return task != UnknownReader
	case structs.GuardPausesOnly:
		return task == Ordinary
	}
	return false
}

// ProofFor is why such a task no longer writes, or "" if it may.
func (o Outage) ProofFor(task Task) structs.Evidence {
	if o.Off() || o.Guards(task) {
		return o.Proof
	}
	return ""
}
