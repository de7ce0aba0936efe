// Package decide holds the rules for when a claim may go. It has no clock and does no I/O: it takes
// a view and the time, and returns a plan. The watcher and every command ask it, so what a command
// explains is what the watcher does.
package decide

import (
	"slices"
	"sync"
	"time"

	"github.com/nomad-csi/nomad-csi/nomad/outage"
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

	outages *outage.Region

	storages   map[string]Storage
	nomadAhead map[string]bool
	lockIsBusy map[string]bool
	// These are built on first use, since a healthy region never needs them.
	sharing map[structs.Disk][]*structs.Volume
	wanted  map[structs.Key]bool
	// toAsk are silent nodes whose jobs could move, or are moving, on their fences' word alone.
	toAsk []*structs.Node
	// overtaken are silent nodes with a writer whose claim Nomad has freed, and whose successor is placed.
	overtaken   map[structs.NodeID]bool
	rescheduled map[structs.Key]bool
	// unproven are the jobs with a lost allocation that may still write.
	unproven  map[structs.Key]bool
	forgotten func() []Trouble
}

// newDecider works on a plan that has its view and outages.
func newDecider(plan *Plan, order *Order) *decider {
	return &decider{view: plan.View, config: plan.config, now: plan.Now, order: order, plan: plan, outages: plan.Outages,
		storages: map[string]Storage{}, nomadAhead: map[string]bool{}, lockIsBusy: map[string]bool{}, overtaken: map[structs.NodeID]bool{},
		rescheduled: map[structs.Key]bool{}, unproven: map[structs.Key]bool{},
		forgotten: sync.OnceValue(func() []Trouble { return plan.Troubles(structs.MountForgotten) })}
}

// Decide makes the watcher's plan or, given an order, the plan for that order.
func Decide(view *state.View, config Config, now time.Time, order *Order) *Plan {
	outages := outage.Assess(view, outage.Terms{Fences: config.Fences, OneOff: config.OneOff, Confirmation: order.confirmation()}, now)
	d := newDecider(&Plan{View: view, Now: now, Outages: outages, Inspect: slices.Clone(outages.Inspect), config: config}, order)
	for _, volume := range view.Volumes {
		for i := range volume.Claims {
			if claim := &volume.Claims[i]; !d.plain(volume, claim) {
				d.plan.Cases = append(d.plan.Cases, d.judgeClaim(volume, claim))
			}
		}
	}
	d.judgeOwed()
	d.decideForRegion()
	d.findBroken()
	d.planMoves()
	d.oweLeftovers()
	d.orderProbes()
	if order == nil {
		d.orderFences()
		d.keepRecords()
	}
	slices.Sort(d.plan.Inspect)
	slices.Sort(d.plan.List)
	slices.SortFunc(d.plan.InspectJobs, structs.Key.Compare)
	d.plan.InspectJobs = slices.Compact(d.plan.InspectJobs)
	d.plan.Inspect, d.plan.List = slices.Compact(d.plan.Inspect), slices.Compact(d.plan.List)
	return d.plan
}

// plain reports whether a claim is simply in use, with nothing to decide or to refuse.
func (d *decider) plain(volume *structs.Volume, claim *structs.Claim) bool {
	return claim.AllocStatus().Active() && !claim.Alloc.Stopping && claim.Phase == structs.PhaseTaken &&
		d.outages.Of(claim.NodeID).Answers() &&
		(!d.order.covers(volume.Key, claim.NodeID) || d.order.Node == "")
}

func (d *decider) judgeClaim(volume *structs.Volume, claim *structs.Claim) *Case {
	o := d.outages.Of(claim.NodeID)
	c := &Case{Volume: volume, Claim: claim, Writer: claim.LastSeen, Swept: d.swept(claim), Node: o.Node, Outage: o, Host: d.view.Host(o.Node, volume.Disk.Plugin)}
	c.Ordered = d.order.covers(volume.Key, claim.NodeID) && (d.order.Node != "" || !claim.AllocStatus().Active() || o.Away())
	// A node that is marked down loses all its claims.
	c.Collateral = !c.Ordered && o.Unnoticed() && o.Told
	if c.Ordered && c.Host == "" {
		c.Host = d.order.Host
	}
	s := subject{d, c}
	s.judgeWriter()
	s.conclude()
	return c
}

// conclude applies an operator's force, then finds the way to release.
func (s subject) conclude() {
	if s.forced() && s.Forceable() {
		s.Reason, s.Until, s.Evidence = "", time.Time{}, structs.EvidenceOperator
	}
	switch {
	case s.Reason != "":
	case s.oursIsUnderWay():
		s.Method = Await
	case s.Claim != nil && s.follow(claimRules), s.follow(detachRules):
	default:
		s.Method = Detach
	}
	switch {
	case s.Reason == Running || s.Reason == Stopping || s.Reason == NoAnswer && s.status().Active():
		s.Outcome = InUse
	case s.Reason != "":
		s.Outcome = Held
	case s.begun() || s.Method == Await:
		s.Outcome = Releasing
	default:
		s.Outcome = Releasable
	}
}

// Halted says why a watcher may write nothing at all, or returns "".
func Halted(view *state.View) Reason {
	switch {
	case view.Memory.Fault != "":
		return NoRecords
	case view.Memory.Pause != nil:
		return Paused
	}
	return ""
}

// runs reports whether the claim's allocation runs, and is meant to, as far as anyone knows.
func (d *decider) runs(claim *structs.Claim) bool {
	o := d.outages.Of(claim.NodeID)
	return claim.Runs(o.Node) && !o.Away()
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

// allocsOn returns the allocations on a node, and false if they have yet to be read.
func (d *decider) allocsOn(node *structs.Node) ([]*structs.Alloc, bool) {
	d.plan.Inspect = append(d.plan.Inspect, node.ID)
	read, ok := d.view.NodeAllocs[node.ID]
	return read.Allocs, ok
}
