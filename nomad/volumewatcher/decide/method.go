package decide

import (
	"slices"

	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// swept reports whether the next write to any volume makes Nomad release the claim.
func (d *decider) swept(claim *structs.Claim) bool {
	return claim.Phase != structs.PhaseTaken || claim.Ended() || claim.Alloc.Stopping && !d.view.Region.KeepsStoppingClaims
}

// claimMethod finds the way to release a claim whose writer has stopped, or the reason that there is none.
func (d *decider) claimMethod(c *Case) (Method, Reason) {
	plugin := c.Volume.Disk.Plugin
	storage, swept := d.storageOf(plugin), d.swept(c.Claim)
	unmountStuck := d.forced(c) && c.Claim.Phase == structs.PhaseUnmounting && d.stalled(c.Claim)
	switch {
	case !storage.Attaches && swept && !unmountStuck:
		return Wake, ""
	case !storage.Attaches, d.detached(c) && (!swept || !nomadCanDetach(c.Node, plugin)):
		return FreeOnly, ""
	case !storage.CanDetach && c.Collateral:
		return Wake, ""
	case !storage.CanDetach && d.forced(c) && !d.view.WantsController(plugin):
		return FreeOnly, ""
	case !storage.CanDetach:
		return "", NoController
	case c.Host == "" && c.Collateral:
		return Wake, ""
	case c.Host == "":
		return "", UnknownHost
	case d.freesWithoutDetach(c):
		c.Urgent = swept && nomadCanDetach(c.Node, plugin)
		return FreeOnly, ""
	case !swept:
		return DetachThenFree, ""
	case !nomadCanDetach(c.Node, plugin), unmountStuck:
		return WholeClaim, ""
	}
	return Wake, ""
}

// detached reports whether only the claim is left to go. That is the second half of DetachThenFree,
// and also follows a WholeClaim whose claim one of Nomad's own retries has put back.
func (d *decider) detached(c *Case) bool { return slices.Contains(c.Node.Seen.Detached, c.Disk()) }

// freesWithoutDetach reports whether the claim's host must keep the disk for now.
func (d *decider) freesWithoutDetach(c *Case) bool {
	plugin := c.Disk().Plugin
	if c.Claim == nil || c.Host == "" || !d.storageOf(plugin).Attaches {
		return false
	}
	if d.swept(c.Claim) && nomadCanDetach(c.Node, plugin) {
		return d.nomadWouldPull(c)
	}
	// Our own detach can arrive late, after a node on that host has attached the disk again.
	return len(d.liveNodesOn(plugin, c.Host)) > 0 || d.usedByAnother(c)
}

// nomadWouldPull reports whether Nomad's detach would hit another user of the disk. It spares only
// a live allocation of the same volume on the same Nomad node.
func (d *decider) nomadWouldPull(c *Case) bool {
	for _, other := range c.Volume.Claims {
		if other.AllocID != c.Claim.AllocID && other.NodeID == c.Node.ID && !other.Ended() && !other.Alloc.Stopping {
			return false
		}
	}
	return d.usedByAnother(c)
}

// usedByAnother looks for another claim on the same disk and host whose allocation has not ended.
// One that has ended is a case of its own, and one on the same silent node has stopped if this one has.
func (d *decider) usedByAnother(c *Case) bool {
	for _, volume := range d.volumesOn(c.Volume.Disk) {
		for i := range volume.Claims {
			other := &volume.Claims[i]
			sameFate := other.NodeID == c.Node.ID && c.Node.Silent()
			if other != c.Claim && !other.Ended() && !sameFate &&
				d.view.Host(d.view.Node(other.NodeID), volume.Disk.Plugin) == c.Host {
				return true
			}
		}
	}
	return false
}

func (d *decider) stalled(claim *structs.Claim) bool { return d.now.Sub(claim.PhaseAt) >= StallAfter }
