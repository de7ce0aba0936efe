package decide

import (
	"slices"
	"time"

	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

const (
	// eligibilityLent outlasts any step that changes a node's eligibility and then gives it back itself.
	eligibilityLent = 10 * time.Second
	// A node that we have closed stays so until its allocations have heard of their stop, and no longer than a slow one takes.
	leastClosed = 2 * time.Second
	mostClosed  = 3 * time.Minute
)

// closeForDetaches keeps jobs off a node that has a disk which nothing there uses, where no claim elsewhere
// does so. Otherwise an attach could overtake our detach.
func (d *decider) closeForDetaches() {
	closed := map[*structs.Node]bool{}
	for _, c := range d.plan.Cases {
		s := subject{d, c}
		if c.Reason != NotNeeded || c.Evidence == "" || d.failedToAttach(c.Disk()) == nil || s.hostMayUseDisk() {
			continue
		}
		for _, o := range d.outages.LiveOn(s.plugin(), c.Host) {
			if !closed[o.Node] {
				closed[o.Node], d.plan.Moves = true, append(d.plan.Moves, Move{Kind: CloseNode, Node: o.Node})
			}
		}
	}
}

func (d *decider) isClosed(node *structs.Node) bool {
	return node.Ineligible && slices.ContainsFunc(d.view.Memory.Eligibilities, func(e structs.Eligibility) bool { return e.Closed && e.NodeID == node.ID })
}

// restoreEligibilities is for a node that is back after our purge, one that we have closed, and what a
// process has left that died in the middle of a step.
func (d *decider) restoreEligibilities() {
	for _, was := range d.view.Memory.Eligibilities {
		node, since := d.view.Node(was.NodeID), d.view.Memory.ByPath[was.Path()].SeenAt
		lent := d.within(eligibilityLent, since)
		if was.Closed {
			lent = d.within(leastClosed, since) || d.within(mostClosed, since) && d.isLettingGo(node) || d.oursIsUnderWayOn(node)
		}
		switch differs := node.Ineligible == was.Eligible; {
		case node.Status == structs.NodeGone:
		case differs && (!lent || !was.Eligible):
			d.plan.Moves = append(d.plan.Moves, Move{Kind: RestoreEligibility, Node: node, Eligibility: was})
		case !lent:
			d.plan.Forget = append(d.plan.Forget, was)
		}
	}
}

// isLettingGo reports whether a new allocation on the node could still get an old mount, or meet a detach.
func (d *decider) isLettingGo(node *structs.Node) bool {
	leaves := func(c structs.Claim) bool { return c.NodeID == node.ID && (!c.Wanted() || c.Alloc.Moved) }
	return slices.ContainsFunc(d.view.Volumes, func(v *structs.Volume) bool {
		return slices.ContainsFunc(v.Claims, leaves) || !v.LastOn(node.ID).At.IsZero() && d.secondDetachMayWait(v)
	}) || slices.ContainsFunc(d.plan.Cases, func(c *Case) bool { return c.Node == node && c.Method != "" })
}

func (d *decider) oursIsUnderWayOn(node *structs.Node) bool {
	for plugin, slot := range d.view.Memory.Slots {
		if slot.Host == d.view.Host(node, plugin) && d.slotIsTaken(plugin) {
			return true
		}
	}
	return false
}
