package decide

import (
	"time"

	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// guardCounts reports whether the node's guard is trusted with this claim. A job that asked to outlast a
// partition needs more than a guard that may have died, or that lets it run on since it only reads.
func (s subject) guardCounts() bool {
	state := s.Node.Guard.State(s.view.Windows)
	if s.status() == structs.AllocUnknown {
		return state == structs.GuardArmed && (s.Claim.Mode == structs.ClaimWrite || s.Claim.Alloc.Group.Writes())
	}
	return state == structs.GuardArmed || state == structs.GuardPausesOnly
}

// guardStopsBy is when the guard has surely stopped the writes. Only the leader's own timer, with a
// window that we have checked, shows that the lease is over already. An election renews a lease.
func (s subject) guardStopsBy() time.Time {
	if s.Node.TimedOut && s.view.Windows.Known() {
		return time.Time{}
	}
	silent := s.Node.Seen.Since
	if s.config.OneOff && !s.Node.StatusTime.IsZero() {
		silent = earliest(silent, s.Node.StatusTime)
	}
	return latest(silent, s.view.UnsteadyAt).Add(s.Node.Guard.Window)
}

// guardSpeaks leaves to the later rules a claim that they would free with no wait.
func (s subject) guardSpeaks() bool {
	goesAnyway := s.status() != structs.AllocUnknown && !s.inStorm() && s.detachFences()
	return s.guardCounts() && (!goesAnyway || !s.now.Before(s.guardStopsBy()))
}

func (s subject) awaitGuard() {
	if until := s.guardStopsBy(); s.now.Before(until) {
		s.Reason, s.Until = GuardWindow, until
	} else {
		s.Evidence = structs.EvidenceGuard
	}
}
