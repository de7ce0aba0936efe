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

	storages map[string]Storage
	// storms holds when each plugin's storm ends.
	storms     map[string]time.Time
	nomadAhead map[string]bool
	// These are built on first use, since a healthy region never needs them.
	sharing   map[structs.Disk][]*structs.Volume
	installed map[pluginHost][]*structs.Node
	holding   map[structs.NodeID]uint64
	wanted    map[structs.Key]bool
	// unproven are silent nodes whose allocations could be replaced if their fences said that they are off.
	unproven []*structs.Node
}

func newDecider(view *state.View, config Config, now time.Time, order *Order) *decider {
	return &decider{view: view, config: config, now: now, order: order, plan: &Plan{View: view, Now: now},
		storages: map[string]Storage{}, storms: map[string]time.Time{}, nomadAhead: map[string]bool{}}
}

// Decide makes the watcher's plan or, given an order, the plan for that order.
func Decide(view *state.View, config Config, now time.Time, order *Order) *Plan {
	d := newDecider(view, config, now, order)
	d.takeForOff()
	d.findStorms()
	for _, volume := range view.Volumes {
		for i := range volume.Claims {
			if claim := &volume.Claims[i]; !d.plain(volume, claim) {
				d.plan.Cases = append(d.plan.Cases, d.judgeClaim(volume, claim))
			}
		}
	}
	d.judgeOwed()
	d.decideForRegion()
	d.planMoves()
	d.oweLeftovers()
	d.findMissingDisks()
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
		d.view.Node(claim.NodeID).Status == structs.NodeReady &&
		(!d.order.covers(volume.Key, claim.NodeID) || d.order.Node == "")
}

func (d *decider) judgeClaim(volume *structs.Volume, claim *structs.Claim) *Case {
	node := d.view.Node(claim.NodeID)
	c := &Case{Volume: volume, Claim: claim, Writer: claim.LastSeen, Swept: d.swept(claim), Node: node, Host: d.view.Host(node, volume.Disk.Plugin)}
	c.Ordered = d.order.covers(volume.Key, node.ID) && (d.order.Node != "" || !claim.AllocStatus().Active() || node.Silent())
	// A node that is marked down loses all its claims.
	c.Collateral = !c.Ordered && node.Status == structs.NodeOff && d.order.saysOff(node)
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
	case s.Reason == Running || s.Reason == Stopping:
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

// findMissingDisks reports the tasks that still run where the storage has said that they have no disk.
func (d *decider) findMissingDisks() {
	for _, listing := range d.view.Listings {
		for _, id := range listing.Missing {
			if volume := d.view.Volume(id.Volume); volume != nil && volume.Claim(id.Alloc) != nil {
				claim := volume.Claim(id.Alloc)
				if node := d.view.Node(claim.NodeID); claim.Runs(node) {
					d.plan.Missing = append(d.plan.Missing, &Case{Volume: volume, Claim: claim, Node: node, Outcome: InUse, Reason: Running})
				}
			}
		}
	}
}
