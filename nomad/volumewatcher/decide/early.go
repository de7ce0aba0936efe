package decide

import (
	"slices"
	"sync"

	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// This file is about nodes that Nomad still counts as ready. It notices a death after 20 to 30 s, and
// after 5 minutes if the leader died too.

func (d *decider) unanswered(node *structs.Node) bool {
	return node.Status == structs.NodeReady && d.now.Sub(node.Seen.UnansweredAt) < structs.ProbeLifetime
}

// takeForOff has all rules treat as silent a ready node that is known to be off. One that answers
// never is, whoever says so.
func (d *decider) takeForOff() {
	var off []*structs.Node
	for _, node := range d.view.Nodes {
		if d.unanswered(node) && d.machineIsOff(node) != "" {
			off = append(off, node)
		}
	}
	d.view = d.view.WithOff(off)
	d.plan.View = d.view
}

// writers are the nodes that hold a write claim.
func (d *decider) writers() map[structs.NodeID]bool {
	writers := map[structs.NodeID]bool{}
	for _, volume := range d.view.Volumes {
		for i := range volume.Claims {
			if claim := &volume.Claims[i]; claim.Mode == structs.ClaimWrite {
				writers[claim.NodeID] = true
			}
		}
	}
	return writers
}

// orderProbes goes on with a node that has stopped answering, which may have yet to be marked down.
func (d *decider) orderProbes() {
	writers := sync.OnceValue(d.writers)
	for _, node := range d.view.Nodes {
		fence, _ := d.config.FenceFor(node.Name)
		watched := d.order == nil && (fence != nil || d.hasLongTimer(node)) && (writers()[node.ID] || !node.Seen.UnansweredAt.IsZero())
		if countsAsReady := node.Status == structs.NodeReady || node.Status == structs.NodeOff; countsAsReady && (watched || d.order.saysOff(node)) {
			d.plan.Probe = append(d.plan.Probe, node)
		}
	}
	slices.SortFunc(d.plan.Probe, byFall)
}

// hasLongTimer reports whether a guarded node may be on the timer that a new leader gives every node. So
// soon after the election no timer can have run out, and so a new one revives no node.
func (d *decider) hasLongTimer(node *structs.Node) bool {
	state := node.Guard.State(d.view.Windows)
	isShort := func(s structs.Server) bool { return s.FailoverTTL() < 2*node.Guard.Window }
	return (state == structs.GuardArmed || state == structs.GuardPausesOnly) &&
		d.now.Sub(d.view.ElectedAt) < node.Guard.Window/2 && !slices.ContainsFunc(d.view.Windows.Servers, isShort)
}

// hurryNomad marks the nodes down that are off, and lets the leader find a dead guarded one in the usual time.
func (d *decider) hurryNomad() {
	for _, node := range d.view.Nodes {
		switch {
		case node.Status == structs.NodeOff && d.releasedFirst(node):
			d.markDown(node, d.machineIsOff(node))
		case d.unanswered(node) && d.hasLongTimer(node) && d.order == nil:
			d.plan.Moves = append(d.plan.Moves, Move{Kind: RestartTimer, Node: node})
		}
	}
}

// releasedFirst reports whether the node's volumes are as free as we can make them. A replacement
// that finds a claim waits for its next retry, and may send that to a dead server and fail.
func (d *decider) releasedFirst(node *structs.Node) bool {
	knownSince := node.Seen.Power.Since
	if d.order.saysOff(node) {
		knownSince = d.order.Since
	}
	overdue := d.now.Sub(latest(knownSince, node.Seen.UnansweredSince)) >= ReleaseFirstFor
	return !slices.ContainsFunc(d.plan.Cases, func(c *Case) bool {
		return c.Node == node && c.Claim != nil && ((subject{d, c}).oursIsUnderWay() || !overdue && (c.Method == Free || c.Method == Detach))
	})
}
