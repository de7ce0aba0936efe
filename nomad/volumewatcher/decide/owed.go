package decide

import (
	"cmp"
	"maps"
	"slices"

	"github.com/nomad-csi/nomad-csi/nomad/outage"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// owedRules come before all others for a disk that is attached with no claim.
var owedRules = []rule{
	// Nomad detaches only through a volume.
	{"not registered", func(s subject) bool { return s.Volume == nil }, hold(Unregistered)},
	// Someone may have attached the disk by hand, and leaving it harms nobody.
	{"nobody wants it", func(s subject) bool { return !s.Ordered && !s.keepsJobOut() }, hold(NotNeeded)},
}

// judgeOwed adds a case for each detach that is owed: recorded, found in a listing, or typed by an operator.
func (d *decider) judgeOwed() {
	seen := map[structs.Attachment]bool{}
	add := func(c *Case) {
		if attachment := c.Owed.Attachment(); !seen[attachment] {
			seen[attachment] = true
			d.judgeAttachment(c)
		}
	}
	for _, owed := range d.view.Memory.Owed {
		if d.settled(owed) || d.answeredSince(owed) {
			d.plan.Forget = append(d.plan.Forget, owed)
			continue
		}
		c := &Case{Owed: &owed, recorded: true}
		if owed.Evidence == structs.EvidenceTasksDead || d.outages.Lasts(d.view.Node(owed.NodeID), owed, owed.Outage) {
			c.carried = owed.Evidence
		}
		add(c)
	}
	for _, listing := range d.view.Listings {
		for _, stray := range slices.SortedFunc(maps.Keys(listing.Strays), byAttachment) {
			if c := d.strayCase(listing, stray); c != nil && !d.settled(*c.Owed) {
				add(c)
			}
		}
	}
	if owed, ok := d.typed(); ok {
		add(&Case{Owed: &owed})
	}
	for _, owed := range d.suspects() {
		add(&Case{Owed: &owed, Suspected: true})
	}
}

func byAttachment(a, b structs.Attachment) int {
	return cmp.Or(cmp.Compare(a.Disk.ExternalID, b.Disk.ExternalID), cmp.Compare(a.Host, b.Host))
}

func owedOn(volume *structs.Volume, host structs.HostID, node structs.NodeID) structs.OwedDetach {
	return structs.OwedDetach{
		Plugin: volume.Disk.Plugin, ExternalID: volume.Disk.ExternalID, Host: host, Namespace: volume.Namespace, VolumeID: volume.ID, NodeID: node,
	}
}

// typed is the detach that an operator asks for by typing a host. A claim that may be on that host stands in for it.
func (d *decider) typed() (structs.OwedDetach, bool) {
	if d.order == nil || d.order.Host == "" || d.view.Volume(d.order.Volume) == nil {
		return structs.OwedDetach{}, false
	}
	owed := owedOn(d.view.Volume(d.order.Volume), d.order.Host, d.order.Node)
	owed.Since = d.now
	answered, _ := d.view.Answered(owed.Attachment())
	done := answered.At.After(d.order.Since)
	return owed, !done && d.storageOf(owed.Plugin).Attaches
}

// strayCase returns nil for a stray that is out of date, or on a host that Nomad never knew.
func (d *decider) strayCase(listing *structs.Listing, stray structs.Attachment) *Case {
	volumes, nodes := d.volumesOn(stray.Disk), d.outages.On(listing.Plugin, stray.Host)
	answered, wasAnswered := d.view.Answered(stray)
	if len(volumes) == 0 || answered.At.After(listing.TakenAt) {
		return nil
	}
	if len(nodes) == 0 && !wasAnswered {
		d.plan.Foreign = append(d.plan.Foreign, Attachment{volumes[0], stray.Host})
		return nil
	}
	if live := d.outages.LiveOn(listing.Plugin, stray.Host); len(live) > 0 {
		nodes = live
	}
	c := &Case{Owed: new(owedOn(volumes[0], stray.Host, answered.NodeID)), stray: true}
	if c.Owed.Since = listing.Strays[stray]; len(nodes) > 0 {
		c.Owed.NodeID = nodes[len(nodes)-1].Node.ID
	}
	c.Owed.AllocID = d.lastUser(stray.Disk, c.Owed.NodeID)
	return c
}

// lastUser is the allocation whose claim on the disk was the last seen to go from the node, or "".
func (d *decider) lastUser(disk structs.Disk, node structs.NodeID) string {
	var last structs.Departure
	for _, volume := range d.volumesOn(disk) {
		if its := volume.LastOn(node); its.At.After(last.At) {
			last = its
		}
	}
	return last.AllocID
}

// claimsOn splits the claims on a disk into those on a host and those on other known hosts.
func (d *decider) claimsOn(a structs.Attachment) (here, elsewhere []*structs.Claim) {
	for _, volume := range d.volumesOn(a.Disk) {
		for i := range volume.Claims {
			claim := &volume.Claims[i]
			switch d.view.Host(d.view.Node(claim.NodeID), a.Disk.Plugin) {
			case a.Host, "": // a claim whose host is not known could be on this one
				here = append(here, claim)
			default:
				elsewhere = append(elsewhere, claim)
			}
		}
	}
	return here, elsewhere
}

// settled reports whether a detach is no longer owed.
func (d *decider) settled(owed structs.OwedDetach) bool {
	here, elsewhere := d.claimsOn(owed.Attachment())
	switch {
	case len(here) > 0:
		// The host uses the disk again, so the release of that claim will detach it.
		return !slices.ContainsFunc(here, func(c *structs.Claim) bool { return !d.runs(c) })
	case len(d.volumesOn(owed.Disk())) == 0:
		return d.view.Unseen() == "" && d.now.Sub(owed.Since) > outage.ForgetAfter
	}
	listing := d.view.Listing(owed.Plugin)
	hasIt := func(c *structs.Claim) bool {
		return d.runs(c) && c.AccessMode.SingleNode() && !slices.ContainsFunc(listing.Missing, func(id structs.ClaimID) bool { return id.Alloc == c.AllocID })
	}
	return slices.ContainsFunc(elsewhere, hasIt) || slices.Contains(listing.Clear, owed)
}

// answeredSince covers a record that whoever sent the detach may not delete.
func (d *decider) answeredSince(owed structs.OwedDetach) bool {
	answered, _ := d.view.Answered(owed.Attachment())
	return !answered.SentAt.Before(d.view.Memory.ByPath[owed.Path()].SeenAt)
}

// judgeAttachment treats an attachment as the claim of a missing allocation: where storage does not
// fence, it is the last lock against a second writer.
func (d *decider) judgeAttachment(c *Case) {
	owed := c.Owed
	if here, _ := d.claimsOn(owed.Attachment()); len(here) > 0 {
		return // the claim is the case, until it goes
	}
	c.Outage = d.outages.Of(owed.NodeID)
	for _, later := range d.outages.On(owed.Plugin, owed.Host) {
		if later.Away() && later.Since.After(structs.Latest(owed.Since, c.Outage.Since)) {
			c.Outage, c.carried = later, "" // the host was reinstalled and fell silent again, which is another outage
		}
	}
	c.Node, c.Host = c.Outage.Node, owed.Host
	for _, volume := range d.volumesOn(owed.Disk()) {
		if c.Volume == nil || d.order != nil && d.order.Volume == volume.Key {
			c.Volume = volume
		}
	}
	if order := d.order; order != nil {
		sameHost := d.view.Host(d.view.Node(order.Node), owed.Plugin) == owed.Host
		c.Ordered = order.covers(c.Key(), c.Node.ID) || sameHost && order.covers(c.Key(), order.Node)
	}
	s := subject{d, c}
	switch s.findWriter(); {
	case s.follow(owedRules):
		s.conclude()
	case c.Node.Status == "":
		c.Reason = NoEvidence
		s.conclude()
	default:
		s.judgeWriter()
		s.conclude()
	}
	d.plan.Cases = append(d.plan.Cases, c)
}

// findWriter looks up what the node has said of the allocation that had the disk. That it has ended is
// recorded, since Nomad may have collected it by the time that a job wants the disk.
func (s subject) findWriter() {
	if s.Owed.AllocID == "" || s.carried != "" || s.Node.Status == structs.NodeGone {
		return
	}
	allocs, _ := s.allocsOn(s.Node)
	if i := slices.IndexFunc(allocs, func(a *structs.Alloc) bool { return a.ID == s.Owed.AllocID && a.Status.Ended() }); i >= 0 {
		s.Writer = allocs[i]
	}
	if proven := *s.Owed; s.recorded && s.writerHasEnded() {
		proven.Evidence = structs.EvidenceTasksDead
		s.plan.Remember = append(s.plan.Remember, proven)
	}
}

// keepsJobOut reports whether a job wants the disk, and the attachment may be in its way. Storage
// that lists a disk on several hosts lets one more have it, or is naming its replicas.
func (s subject) keepsJobOut() bool {
	if s.stray && len(s.view.Listing(s.plugin()).Hosts[s.Disk().ExternalID]) > 1 {
		return false
	}
	_, elsewhere := s.claimsOn(s.Attachment())
	return slices.ContainsFunc(elsewhere, (*structs.Claim).Wanted) || s.failedToAttach(s.Disk()) != nil ||
		slices.ContainsFunc(s.volumesOn(s.Disk()), func(v *structs.Volume) bool { return s.jobsWant()[v.Key] })
}
