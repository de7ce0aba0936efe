package decide

import (
	"cmp"
	"slices"

	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// claimRules find the way to release a claim whose writer has stopped. One that none applies to
// gets a detach of our own, and is freed once that is answered.
var claimRules = []rule{
	// Nomad's detach may be waiting in the leader's lock. Only the claim keeps a new attach from overtaking it.
	{"Nomad has begun", subject.nomadIsReleasing, subject.leaveToNomad},
	// A share has nothing to detach.
	{"no attach step", func(s subject) bool { return !s.storage().Attaches }, subject.wakeOrFree},
	// The second half of a release of our own.
	{"already detached", func(s subject) bool { return s.detached() && !s.nomadWillDetach() }, use(Free)},
	// The operator has accepted that this goes along, even if its disk must stay attached.
	{"goes along", func(s subject) bool { return s.Collateral && s.Swept && (!s.storage().CanDetach || s.Host == "") }, use(Wake)},
	// No controller will ever come, and the operator has taken the detach upon themselves.
	{"plugin is gone", func(s subject) bool { return s.forced() && !s.view.WantsController(s.plugin()) }, use(Free)},
	// Nomad would free the claim and skip the detach.
	{"no controller", func(s subject) bool { return !s.storage().CanDetach }, hold(NoController)},
	// A node that has booted is ready before its plugin has registered. Nomad can detach once it has.
	{"node plugin is starting", func(s subject) bool { return s.ready() && !s.nomadKnowsHost() && !s.forced() && !s.isEmptied(s.Node) }, hold(NoNodePlugin)},
	// An empty ID would detach the disk from every host.
	{"unknown host", func(s subject) bool { return s.Host == "" }, hold(UnknownHost)},
	// Nomad compares its own node IDs and volumes, and the storage compares hosts and disks.
	{"host keeps the disk", subject.hostKeepsDisk, func(s subject) { s.Method, s.Urgent = Free, s.nomadWillDetach() }},
	// Nomad detaches once, and frees the claim only then. A detach of ours would be a second.
	{"Nomad can do it", subject.nomadWillDetach, use(Wake)},
}

// swept reports whether the next write to any volume makes Nomad release the claim.
func (d *decider) swept(claim *structs.Claim) bool {
	return claim.Phase != structs.PhaseTaken || claim.Ended() || claim.Alloc.Stopping && !d.view.Region.KeepsStoppingClaims
}

// nomadKnowsHost reports whether Nomad, left to itself, knows which host to detach.
func (s subject) nomadKnowsHost() bool {
	return s.Node.Status != structs.NodeGone && s.Node.Hosts[s.plugin()] != ""
}

func (s subject) nomadWillDetach() bool { return s.Swept && s.nomadKnowsHost() && !s.skipsUnmount() }

// skipsUnmount is an operator's way past an unmount that hangs. Nomad sends no detach until that ends.
func (s subject) skipsUnmount() bool {
	return s.forced() && s.Claim.Phase == structs.PhaseUnmounting && !s.within(StallAfter, s.Claim.PhaseAt)
}

// retrying tells a release that keeps failing from one that waits for the storage: each of Nomad's
// tries writes the volume, and a wait writes nothing. Tries from before the node changed say nothing:
// the last of them may still be in the leader's lock.
func (s subject) retrying() bool {
	return s.Claim.RetryingSince().After(s.Node.Seen.ChangedAt) && s.within(StallAfter, s.Claim.Rewrites[0])
}

func (s subject) nomadIsReleasing() bool {
	storage := s.storage()
	if !s.begun() || s.skipsUnmount() || storage.Attaches && !storage.CanDetach {
		return false
	}
	goesWrong := storage.Attaches && (!s.nomadKnowsHost() || s.hostKeepsDisk())
	return !goesWrong || !s.retrying()
}

// leaveToNomad wakes it only if it seems to have forgotten. That adds no second detach.
func (s subject) leaveToNomad() {
	if s.Method = Await; !s.within(LongestCall, structs.Latest(s.Claim.PhaseAt, s.Claim.Rewrites[0])) {
		s.Method = Wake
	}
}

func (s subject) wakeOrFree() {
	if s.Method = Free; s.Swept && !s.begun() {
		s.Method = Wake
	}
}

// detached reports whether only the claim is left to go.
func (s subject) detached() bool {
	answered, _ := s.view.Answered(s.Attachment())
	unchangedSince := cmp.Or(s.Node.Seen.UnansweredSince, s.Node.Seen.Since)
	if !s.Outage.Away() {
		unchangedSince = s.Node.Seen.Since
	}
	cannotHaveAttached := !unchangedSince.After(answered.SentAt) && (s.Outage.Away() || answered.AllocID == s.Claim.AllocID)
	goesByListing := s.storage().DetachesAnyHost || s.hadTheSlot()
	listedSince := !s.freshListing().TakenAt.Before(structs.Latest(unchangedSince, s.Claim.EndedAt))
	return s.Claim.Remnant || cannotHaveAttached || goesByListing && listedSince && s.freshListing().Lacks(s.Attachment())
}

// hostKeepsDisk reports whether the claim must go with no detach, since its host uses the disk or may be about to.
func (s subject) hostKeepsDisk() bool {
	switch {
	case s.Claim == nil || s.Host == "" || !s.storage().Attaches:
		return false
	case s.nomadWillDetach():
		return s.usedByAnother() && !s.nomadSparesHost()
	}
	return s.usedByAnother() || s.hostTakesJobs() && !s.keptFromHost()
}

// nomadSparesHost is Nomad's one check before a detach: a live allocation of the same volume on the same node.
func (s subject) nomadSparesHost() bool {
	return slices.ContainsFunc(s.Volume.Claims, func(other structs.Claim) bool {
		return other.AllocID != s.Claim.AllocID && other.NodeID == s.Node.ID && !other.Ended() && !other.Alloc.Stopping
	})
}

// usedByAnother looks for another claim on the same disk and host whose allocation has not ended.
// One that has ended is a case of its own, and one on the same silent node has stopped if this one has.
func (s subject) usedByAnother() bool {
	here, _ := s.claimsOn(s.Attachment())
	return slices.ContainsFunc(here, func(other *structs.Claim) bool {
		sameFate := other.NodeID == s.Node.ID && s.Outage.Away()
		return other.AllocID != s.Claim.AllocID && !other.Ended() && !sameFate
	})
}
