package decide

import (
	"slices"
	"time"

	"github.com/nomad-csi/nomad-csi/nomad/outage"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// detachRules say whether a detach of our own is safe. Nomad checks nothing before it sends one.
var detachRules = []rule{
	// Nomad would report success and skip the detach.
	{"no controller for ours", func(s subject) bool { return !s.storage().CanDetach }, hold(NoController)},
	// A job can be placed on a live host at any moment, and its attach can overtake our detach.
	{"host could attach", subject.hostCouldAttach, hold(NotNeeded)},
	// A forced deregistration, or a release with no controller, leaves a task with a disk and no claim.
	{"host may use the disk", subject.hostMayUseDisk, hold(HostInUse)},
}

// paceRules say whether a detach of our own may be sent now. It cannot be called back, and the
// leader's lock for each plugin is not first in, first out: one that waits there can run after a
// later attach.
var paceRules = []rule{
	// One of ours at a time, among all watchers and commands.
	{"slot is taken", func(s subject) bool { return s.slotIsTaken(s.plugin()) }, hold(Moving)},
	// Ours must not wait behind Nomad's.
	{"Nomad's come first", subject.nomadIsAhead, hold(Moving)},
	// Some storage answers a detach before it is done, so a stray counts only if it is listed again.
	{"stray may be going", subject.strayMayBeGoing, subject.holdForListing},
	// Such a detach would pull the disk from the replacement, once that has it.
	{"detaches any host", subject.needsListing, subject.askForListing},
}

// keptFromHost reports whether a claim keeps new allocations on the host from attaching the disk,
// for as long as our detach takes. Nomad drops that of a purged node at the first write.
func (s subject) keptFromHost() bool {
	if s.Claim != nil {
		return s.Claim.AccessMode.SingleNode() && s.Node.Status != structs.NodeGone
	}
	_, elsewhere := s.claimsOn(s.Attachment())
	return slices.ContainsFunc(elsewhere, func(c *structs.Claim) bool { return c.Wanted() && c.AccessMode.SingleNode() })
}

func (s subject) hostCouldAttach() bool {
	return s.hostTakesJobs() && !s.keptFromHost() && !s.Ordered
}

func (s subject) hostTakesJobs() bool {
	return slices.ContainsFunc(s.outages.LiveOn(s.plugin(), s.Host), func(o outage.Outage) bool { return !s.isEmptied(o.Node) && !s.isClosed(o.Node) })
}

// isEmptied reports whether a drain has taken the node's plugin too, so that it attaches nothing until an operator says so.
func (s subject) isEmptied(node *structs.Node) bool {
	return node.Drained && !slices.Contains(node.Reports, s.plugin())
}

func (s subject) hostMayUseDisk() bool {
	return slices.ContainsFunc(s.outages.On(s.plugin(), s.Host), func(o outage.Outage) bool {
		if o.Node.Status == structs.NodeGone || s.takenForStopped(o) {
			return false
		}
		allocs, read := s.allocsOn(o.Node)
		return !read || slices.ContainsFunc(allocs, func(a *structs.Alloc) bool { return s.asksForDisk(a) && s.mayRun(a, o) })
	})
}

// takenForStopped adds to a node's own proof that of the case, which may be carried over or forced.
func (s subject) takenForStopped(o outage.Outage) bool {
	return o.Off() || o.Away() && (s.forced() || o.Node == s.Node && coversMachine(s.Evidence))
}

// asksForDisk counts a volume that is no longer registered, which could be any disk.
func (s subject) asksForDisk(alloc *structs.Alloc) bool {
	return slices.ContainsFunc(alloc.Volumes(), func(key structs.Key) bool {
		volume := s.view.Volume(key)
		return volume == nil || volume.Disk == s.Disk()
	})
}

// mayRun leaves out the allocations that the rules for the writer have dealt with.
func (s subject) mayRun(alloc *structs.Alloc, o outage.Outage) bool {
	switch {
	case alloc.ID == s.AllocID() && alloc.Status.Ended():
		return false
	case o.Away():
		return alloc.Status == structs.AllocUnknown
	// A ghost would otherwise wait for the volume, and the volume for this detach.
	case alloc.Status == structs.AllocPending && !alloc.TasksStarted, s.isGhost(alloc) && (s.Evidence == structs.EvidenceObserver || s.forced()):
		return !s.keptFromHost()
	}
	return !alloc.Status.Ended() || alloc.Status.Finished() && alloc.TasksAlive
}

// nomadIsAhead does not wait for a release that keeps failing or hanging, which could be for ever.
func (s subject) nomadIsAhead() bool {
	ahead, known := s.nomadAhead[s.plugin()]
	if !known {
		ahead = slices.ContainsFunc(s.plan.Cases, func(c *Case) bool {
			if c.Claim == nil || c.Disk().Plugin != s.plugin() || c.Method == Detach {
				return false
			}
			if !c.Claim.Phase.Begun() {
				return c.Method == Wake
			}
			return c.Claim.RetryingSince().IsZero() && s.within(2*LongestCall, c.Claim.PhaseAt)
		})
		s.nomadAhead[s.plugin()] = ahead
	}
	return ahead
}

// settlesAt is when any detach that could explain a stray has had time to end.
func (s subject) settlesAt() time.Time {
	answered, _ := s.view.Answered(s.Attachment())
	return structs.Latest(answered.At, s.Owed.Since).Add(StallAfter)
}

func (s subject) strayMayBeGoing() bool {
	return s.stray && s.view.Listing(s.plugin()).TakenAt.Before(s.settlesAt())
}

func (s subject) holdForListing() {
	_, answered := s.view.Answered(s.Attachment())
	if s.Reason = NeedsListing; answered {
		s.Reason = StillListed
	}
	if s.now.Before(s.settlesAt()) {
		s.Until = s.settlesAt()
	} else {
		s.plan.List = append(s.plan.List, s.plugin())
	}
}

func (s subject) freshListing() *structs.Listing {
	if listing := s.view.Listing(s.plugin()); s.within(StallAfter, listing.TakenAt) {
		return listing
	}
	return &structs.Listing{}
}

// needsListing does not go by a listing from while a claim was there, on any host: Nomad may have detached since.
func (s subject) needsListing() bool {
	if !s.storage().DetachesAnyHost {
		return false
	}
	listing := s.freshListing()
	if s.Claim == nil {
		return listing.Strays[s.Attachment()].IsZero() || slices.ContainsFunc(s.volumesOn(s.Disk()), func(v *structs.Volume) bool {
			return slices.ContainsFunc(v.Departures, func(last structs.Departure) bool { return last.At.After(listing.TakenAt) })
		})
	}
	return !slices.Contains(listing.Hosts[s.Disk().ExternalID], s.Host)
}

func (s subject) askForListing() {
	if s.Reason = NeedsListing; !s.freshListing().Lacks(s.Attachment()) {
		s.plan.List = append(s.plan.List, s.plugin())
	}
}
