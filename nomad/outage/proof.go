package outage

import (
	"time"

	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// confirmationLead is how long before the calls that a node leaves unanswered a word about it may be given.
const confirmationLead = 5 * time.Second

// prove finds the strongest evidence that belongs to the outage, and since when a machine is known to be off.
func (r *Region) prove(o *Outage) (structs.Evidence, time.Time) {
	power := o.Node.Seen.Power
	switch {
	case o.Marked:
		return structs.EvidenceOperator, time.Time{}
	// Once Nomad has the node silent, only a stored word is about the whole machine.
	case o.Told && o.Phase == Unanswered:
		return structs.EvidenceOperator, structs.Latest(r.terms.Confirmation.At, o.Since)
	case power.Off && o.Fence == Believed && r.now.Sub(power.AskedAt) < PowerLifetime:
		return structs.EvidencePower, structs.Latest(power.Since, o.Since)
	// A guard has connections of its own, so a failed probe says nothing of its lease.
	case o.Phase == Silent && o.Guards(Ordinary) && !r.now.Before(o.GuardEnds):
		return structs.EvidenceGuard, time.Time{}
	}
	return "", time.Time{}
}

func (r *Region) marked(node *structs.Node) bool {
	mark, ok := r.view.Memory.Marks[node.ID]
	return ok && r.Lasts(node, mark, mark.Outage)
}

// told lets the word lapse when the node falls silent or registers again, unless Nomad has only
// caught up with the outage that the word was about.
func (r *Region) told(node *structs.Node) bool {
	word, unanswered := r.terms.Confirmation, node.Seen.UnansweredSince
	caughtUp := node.Silent() && !unanswered.IsZero() && unanswered.Sub(word.At) < confirmationLead
	return word.Node == node.ID && (caughtUp || !node.Seen.Since.After(word.At))
}

// guardEnds is zero if the lease is over already. Only the leader's own timer shows that, with a
// window that we have checked. An election renews a lease.
func (r *Region) guardEnds(node *structs.Node) time.Time {
	if node.TimedOut && r.view.Windows.Known() {
		return time.Time{}
	}
	silent := node.Seen.Since
	if r.terms.OneOff && !node.StatusTime.IsZero() {
		silent = structs.Earliest(silent, node.StatusTime)
	}
	return structs.Latest(silent, r.view.UnsteadyAt).Add(node.Guard.Window)
}

// Trust is how far a node's fence can be relied on.
type Trust int

// The degrees of trust. An agent that is set up wrongly can call every machine off, so it is Unproven
// until it has called this one on.
const (
	NoFence Trust = iota
	Unproven
	Believed
)

func (r *Region) trust(node *structs.Node) Trust {
	fence, machine := r.terms.Fences.For(node.Name)
	if fence == nil {
		return r.watchersFence(node)
	}
	right, tried := r.view.FenceWasRight(machine)
	if right || !tried && r.view.Memory.Nodes[node.ID].SaidOn == fence.Signature(machine) {
		return Believed
	}
	return Unproven
}

// watchersFence tells a command that a fence could speak, though it cannot ask that itself.
func (r *Region) watchersFence(node *structs.Node) Trust {
	record := structs.NodeRecord{NodeID: node.ID}
	if r.terms.OneOff && (r.view.Memory.Nodes[node.ID].Fenced || r.view.Memory.IsUnreadable(record)) {
		return Unproven
	}
	return NoFence
}
