package decide

import (
	"maps"
	"slices"
	"time"

	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// judgeDebts adds a case for each detach that is owed: recorded, or found in a storage listing.
func (d *decider) judgeDebts() {
	seen := map[string]bool{}
	for _, debt := range d.view.Memory.Owed {
		seen[debt.Path()] = true
		if d.settled(debt) {
			d.plan.Forget = append(d.plan.Forget, debt)
		} else {
			d.judgeDebt(debt)
		}
	}
	for _, debt := range d.strays() {
		if !seen[debt.Path()] && !d.settled(debt) {
			seen[debt.Path()] = true
			d.judgeDebt(debt)
		}
	}
	if debt, ok := d.typedDebt(); ok && !seen[debt.Path()] {
		d.judgeDebt(debt)
	}
}

// typedDebt is the detach that an operator asks for by typing a host that no ordered claim is on.
func (d *decider) typedDebt() (structs.OwedDetach, bool) {
	if d.order == nil || d.order.Host == "" || slices.ContainsFunc(d.plan.Cases, func(c *Case) bool { return c.Ordered && c.Host == d.order.Host }) {
		return structs.OwedDetach{}, false
	}
	volume := d.view.Volume(d.order.Volume)
	if volume == nil {
		return structs.OwedDetach{}, false
	}
	return structs.OwedDetach{
		Plugin: volume.Disk.Plugin, ExternalID: volume.Disk.ExternalID, Host: d.order.Host, Since: d.now,
		Namespace: volume.Namespace, VolumeID: volume.ID, NodeID: d.order.Node,
	}, d.storageOf(volume.Disk.Plugin).Attaches
}

func (d *decider) strays() []structs.OwedDetach {
	var debts []structs.OwedDetach
	for _, listing := range d.view.Listings {
		volumes := d.volumesOn(listing.Disk)
		for _, host := range slices.Sorted(maps.Keys(listing.Strays)) {
			stray, nodes := listing.Strays[host], d.nodesOn(listing.Disk.Plugin, host)
			switch {
			case stray.Detached || len(volumes) == 0:
			case len(nodes) == 0:
				d.plan.Foreign = append(d.plan.Foreign, Attachment{volumes[0], host})
			default:
				if live := d.liveNodesOn(listing.Disk.Plugin, host); len(live) > 0 {
					nodes = live
				}
				debts = append(debts, structs.OwedDetach{
					Plugin: listing.Disk.Plugin, ExternalID: listing.Disk.ExternalID, Host: host, Since: stray.Since,
					Namespace: volumes[0].Namespace, VolumeID: volumes[0].ID, NodeID: nodes[len(nodes)-1].ID,
				})
			}
		}
	}
	return debts
}

// claimsOn splits the claims on a disk into those on a host and those on other known hosts.
func (d *decider) claimsOn(disk structs.Disk, host structs.HostID) (here, elsewhere []*structs.Claim) {
	for _, volume := range d.volumesOn(disk) {
		for i := range volume.Claims {
			claim := &volume.Claims[i]
			switch d.view.Host(d.view.Node(claim.NodeID), disk.Plugin) {
			case host, "": // a claim whose host is not known could be on this one
				here = append(here, claim)
			default:
				elsewhere = append(elsewhere, claim)
			}
		}
	}
	return here, elsewhere
}

// settled reports whether a detach is no longer owed.
func (d *decider) settled(debt structs.OwedDetach) bool {
	here, elsewhere := d.claimsOn(debt.Disk(), debt.Host)
	runs := func(c *structs.Claim) bool {
		return c.AllocStatus() == structs.AllocRunning && !d.swept(c) && d.view.Node(c.NodeID).Status == structs.NodeReady
	}
	switch {
	case len(here) > 0:
		// The host uses the disk again, so the release of that claim will detach it.
		return !slices.ContainsFunc(here, func(c *structs.Claim) bool { return !runs(c) })
	case len(d.volumesOn(debt.Disk())) == 0:
		return d.view.BlindSpot() == "" && d.now.Sub(debt.Since) > ForgetAfter
	}
	return slices.ContainsFunc(elsewhere, func(c *structs.Claim) bool { return runs(c) && c.AccessMode.SingleNode() }) ||
		slices.ContainsFunc(d.view.Listings, func(l *structs.Listing) bool { return slices.Contains(l.Clear, debt) })
}

// judgeDebt treats an attachment as the claim of a missing allocation: where storage does not fence,
// it is the last lock against a second writer.
func (d *decider) judgeDebt(debt structs.OwedDetach) {
	if here, _ := d.claimsOn(debt.Disk(), debt.Host); len(here) > 0 {
		return // the claim is the case, until it goes
	}
	c := &Case{Debt: &debt, Node: d.view.Node(debt.NodeID), Host: debt.Host}
	for _, later := range d.nodesOn(debt.Plugin, debt.Host) {
		if later.Silent() && later.ID != debt.NodeID && later.Seen.FellSilent.After(latest(debt.Since, c.Node.Seen.FellSilent)) {
			c.Node = later // the host was reinstalled and fell silent again, which is another outage
		}
	}
	for _, volume := range d.volumesOn(debt.Disk()) {
		if c.Volume == nil || d.order != nil && d.order.Volume == volume.Key {
			c.Volume = volume
		}
	}
	if order := d.order; order != nil {
		sameHost := d.view.Host(d.view.Node(order.Node), debt.Plugin) == debt.Host
		c.Ordered = order.covers(c.Key(), c.Node.ID) || sameHost && order.covers(c.Key(), order.Node)
	}
	switch {
	case c.Volume == nil:
		c.Reason = Unregistered
	case d.stillCounts(debt, c.Node):
		c.Evidence = debt.Evidence
	case c.Node.Status == "":
		c.Reason = NoEvidence
	default:
		d.judgeWriter(c, structs.AllocGone)
	}
	d.conclude(c)
	d.plan.Cases = append(d.plan.Cases, c)
}

// stillCounts reports whether the evidence on which the claim was released holds for its detach.
func (d *decider) stillCounts(debt structs.OwedDetach, node *structs.Node) bool {
	return debt.Evidence != "" && node.ID == debt.NodeID && node.InOutage(debt.Outage) && (saysOff(debt.Evidence) || !d.stormy[debt.Plugin])
}

func saysOff(evidence structs.Evidence) bool {
	return evidence == structs.EvidenceOperator || evidence == structs.EvidencePower
}

func (d *decider) debtStart(c *Case) time.Time {
	switch {
	case !c.Node.Silent():
		return latest(c.Debt.Since, c.Node.Seen.Since)
	case !d.config.OneOff:
		return c.Node.Seen.Since
	case c.Node.StatusTime.IsZero():
		return earliest(c.Node.Seen.Since, c.Debt.Since)
	}
	return earliest(c.Node.Seen.Since, c.Node.StatusTime)
}

func (d *decider) debtMethod(c *Case) (Method, Reason) {
	if !d.storageOf(c.Debt.Plugin).CanDetach {
		return "", NoController
	}
	_, elsewhere := d.claimsOn(c.Disk(), c.Host)
	for _, node := range d.nodesOn(c.Debt.Plugin, c.Host) {
		if node.Status == structs.NodeGone {
			continue
		}
		// While a claim keeps the volume on another host, this one cannot be about to use it.
		if !node.Silent() && !slices.ContainsFunc(elsewhere, keepsOthersOut) {
			return "", NotNeeded
		}
		vouched := d.forced(c) || d.machineIsOff(node) != "" || node == c.Node && saysOff(c.Evidence)
		if d.usesUnclaimed(node, c.Disk()) && (!node.Silent() || !vouched) {
			return "", HostInUse
		}
	}
	return DetachOnly, ""
}

func keepsOthersOut(claim *structs.Claim) bool {
	return claim.AllocStatus().Active() && !claim.Alloc.Stopping && claim.AccessMode.SingleNode()
}

// usesUnclaimed looks for a task that may use the disk with no claim, as a forced deregistration
// leaves it. A volume that is no longer registered could be any disk.
func (d *decider) usesUnclaimed(node *structs.Node, disk structs.Disk) bool {
	tenants, read := d.tenants(node)
	return !read || slices.ContainsFunc(tenants, func(alloc *structs.Alloc) bool {
		if node.Silent() && alloc.Status != structs.AllocUnknown {
			return false // the rules for a silent node's ended allocations were applied already
		}
		return slices.ContainsFunc(alloc.Volumes(), func(key structs.Key) bool {
			volume := d.view.Volume(key)
			return volume == nil || volume.Disk == disk
		})
	})
}
