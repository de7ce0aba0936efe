// Package decide holds the rules for when a claim may go. It has no clock and does no I/O: it takes
// a view and the time, and returns a plan. The watcher and every command ask it, so what a command
// explains is what the watcher does.
package decide

import (
	"slices"
	"time"

	"github.com/nomad-csi/nomad-csi/nomad/state"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// decider is the work on one plan.
type decider struct {
	view   *state.View
	config Config
	now    time.Time
	order  *Order
	plan   *Plan

	storage map[string]Storage
	stormy  map[string]bool
	// These are built on first use, since a healthy region never needs them.
	sharing   map[structs.Disk][]*structs.Volume
	installed map[pluginHost][]*structs.Node
}

func newDecider(view *state.View, config Config, now time.Time, order *Order) *decider {
	return &decider{view: view, config: config, now: now, order: order, plan: &Plan{},
		storage: map[string]Storage{}, stormy: map[string]bool{}}
}

// Decide makes the watcher's plan or, given an order, the plan for that order.
func Decide(view *state.View, config Config, now time.Time, order *Order) *Plan {
	d := newDecider(view, config, now, order)
	d.findStorms()
	for _, volume := range view.Volumes {
		for i := range volume.Claims {
			if claim := &volume.Claims[i]; !d.plain(volume, claim) {
				d.plan.Cases = append(d.plan.Cases, d.judgeClaim(volume, claim))
			}
		}
	}
	d.judgeDebts()
	d.decideForRegion()
	if order == nil {
		d.orderFences()
		if d.halted() == "" {
			d.keepRecords()
			d.plan.Evaluate = Wakeable(view)
		} else {
			d.plan.Forget = nil
		}
	}
	slices.Sort(d.plan.Inspect)
	d.plan.Inspect = slices.Compact(d.plan.Inspect)
	return d.plan
}

// plain reports whether a claim is simply in use, with nothing to decide or to refuse.
func (d *decider) plain(volume *structs.Volume, claim *structs.Claim) bool {
	return claim.AllocStatus().Active() && !claim.Alloc.Stopping && claim.Phase == structs.PhaseTaken &&
		d.view.Node(claim.NodeID).Status == structs.NodeReady &&
		(!d.order.covers(volume.Key, claim.NodeID) || d.order.Node == "")
}

func (d *decider) judgeClaim(volume *structs.Volume, claim *structs.Claim) *Case {
	node := d.view.Node(claim.NodeID)
	c := &Case{Volume: volume, Claim: claim, Node: node, Host: d.view.Host(node, volume.Disk.Plugin)}
	c.Ordered = d.order.covers(volume.Key, node.ID) && (d.order.Node != "" || !claim.AllocStatus().Active() || node.Silent())
	if c.Ordered && c.Host == "" {
		c.Host = d.order.Host
	}
	d.judgeWriter(c, claim.AllocStatus())
	d.conclude(c)
	return c
}

// conclude applies an operator's force, then finds the way to release.
func (d *decider) conclude(c *Case) {
	if d.forced(c) && c.Forceable() {
		c.Reason, c.Until, c.Evidence = "", time.Time{}, structs.EvidenceOperator
	}
	switch {
	case c.Reason != "":
	case c.Claim != nil:
		c.Method, c.Reason = d.claimMethod(c)
	default:
		c.Method, c.Reason = d.debtMethod(c)
	}
	switch {
	case c.Reason == Running || c.Reason == Stopping:
		c.Outcome = InUse
	case c.Reason != "":
		c.Outcome = Held
	case c.Claim != nil && c.Claim.Phase.Begun():
		c.Outcome = Releasing
	default:
		c.Outcome = Releasable
	}
}

func (d *decider) forced(c *Case) bool { return c.Collateral || c.Ordered && d.order.Force }

// halted says why a watcher may write nothing at all.
func (d *decider) halted() Reason {
	switch {
	case d.view.Memory.Fault != "":
		return NoMemory
	case d.view.Memory.Pause != nil:
		return Paused
	}
	return ""
}

// volumesOn lists the volumes that are registered for a disk.
func (d *decider) volumesOn(disk structs.Disk) []*structs.Volume {
	if d.sharing == nil {
		d.sharing = make(map[structs.Disk][]*structs.Volume, len(d.view.Volumes))
		for _, volume := range d.view.Volumes {
			d.sharing[volume.Disk] = append(d.sharing[volume.Disk], volume)
		}
	}
	return d.sharing[disk]
}

// tenants returns the allocations on a node, and false if they have yet to be read.
func (d *decider) tenants(node *structs.Node) ([]*structs.Alloc, bool) {
	d.plan.Inspect = append(d.plan.Inspect, node.ID)
	tenants, ok := d.view.Tenants[node.ID]
	return tenants.Allocs, ok
}
