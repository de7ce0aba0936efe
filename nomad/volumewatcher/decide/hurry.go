package decide

import (
	"slices"
	"sync"
	"time"

	"github.com/nomad-csi/nomad-csi/nomad/outage"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// This file is about nodes that Nomad still counts as ready. It notices a death after 20 to 30 s, and
// after 5 minutes if the leader died too.

// controllerLeaves is how long Nomad gets to drop a controller that we have stopped.
const controllerLeaves = 2 * time.Second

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

// orderProbes takes the nodes whose silence would change a verdict, or lead to a fence. It goes on with one
// that has stopped answering, which may have yet to be marked down.
func (d *decider) orderProbes() {
	writers, wanted := sync.OnceValue(d.writers), map[structs.NodeID]bool{d.order.confirmation().Node: true}
	for _, c := range d.plan.Cases {
		restsOnTime := c.Reason == StopTime || c.Evidence == structs.EvidenceStopTime
		wanted[c.Node.ID] = wanted[c.Node.ID] || restsOnTime || c.Ordered && c.Evidence == ""
	}
	for id, node := range d.view.Nodes {
		o := d.outages.Of(id)
		watched := d.order == nil && (o.Fence != outage.NoFence || d.hasLongTimer(o)) && writers()[id]
		if node.Status == structs.NodeReady && (wanted[id] || watched || !node.Seen.UnansweredAt.IsZero()) {
			d.plan.Probe = append(d.plan.Probe, node)
		}
	}
}

// hasLongTimer reports whether a guarded node may be on the timer that a new leader gives every node. So
// soon after the election no timer can have run out, and so a new one revives no node.
func (d *decider) hasLongTimer(o outage.Outage) bool {
	window := o.Node.Guard.Window
	isShort := func(s structs.Server) bool { return s.FailoverTTL() < 2*window }
	return o.HasGuard() && d.within(window/2, d.view.ElectedAt) && !slices.ContainsFunc(d.view.Windows.Servers, isShort)
}

// hurryNomad marks the nodes down that are off, and lets the leader find a dead guarded one in the usual time.
func (d *decider) hurryNomad(o outage.Outage) {
	switch {
	case o.Unnoticed():
		stopping := d.stopControllers(o) && d.within(controllerLeaves, o.OffSince)
		if !stopping && d.releasedFirst(o) {
			d.markDown(o, o.Proof)
		}
	case o.Phase == outage.Unanswered && d.hasLongTimer(o) && d.order == nil && d.someNodeAnswers():
		d.plan.Moves = append(d.plan.Moves, Move{Kind: RestartTimer, Node: o.Node})
	}
}

// someNodeAnswers is false while a whole cluster boots. A short timer then moves no job, and only loses the allocations.
func (d *decider) someNodeAnswers() bool {
	for id := range d.view.Nodes {
		if d.outages.Of(id).Answers() {
			return true
		}
	}
	return false
}

// stopControllers takes a dead machine's controllers out of their plugins, where another is there to
// detach its disks. Nomad drops a controller as soon as its allocation is told to stop.
func (d *decider) stopControllers(o outage.Outage) (some bool) {
	for plugin := range d.view.Plugins {
		held := func(c *Case) bool { return c.Node == o.Node && c.Reason == NoController && c.Disk().Plugin == plugin }
		controllers := d.plan.controllers(plugin)
		its := slices.IndexFunc(controllers, func(c structs.Instance) bool { return c.NodeID == o.Node.ID })
		others := slices.DeleteFunc(slices.Clone(controllers), d.plan.isOff)
		if its < 0 || d.view.CountHealthy(others) == 0 || !slices.ContainsFunc(d.plan.Cases, held) {
			continue
		}
		allocs, _ := d.allocsOn(o.Node)
		for _, alloc := range allocs {
			if alloc.ID == controllers[its].AllocID {
				some, d.plan.Moves = true, append(d.plan.Moves, Move{Kind: StopController, Node: o.Node, Alloc: alloc, Evidence: o.Proof})
			}
		}
	}
	return some
}

// releasedFirst reports whether the node's volumes are as free as we can make them. A replacement
// that finds a claim waits for its next retry, and may send that to a dead server and fail.
func (d *decider) releasedFirst(o outage.Outage) bool {
	inTime := d.within(ReleaseFirstFor, o.OffSince)
	return !slices.ContainsFunc(d.plan.Cases, func(c *Case) bool {
		isNext := inTime && slices.Contains([]Method{Free, Detach}, c.Method)
		return c.Node == o.Node && c.Claim != nil && (isNext || subject{d, c}.oursIsUnderWay())
	})
}
