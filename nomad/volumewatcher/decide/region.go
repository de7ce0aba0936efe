package decide

import (
	"slices"

	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// gateRules close the region to all that leads to a volume write. Any such write makes Nomad
// release every past claim in the region, even if the call then fails, so it is all of them or none.
var gateRules = []rule{
	// A pause or a stricter rule could be missed. An operator who gives an order is there to judge.
	{"halted", func(s subject) bool { return s.order == nil && Halted(s.view) != "" }, func(s subject) { s.Reason = Halted(s.view) }},
	// A claim that the token cannot see would go too.
	{"partial view", func(s subject) bool { return s.view.Unseen() != "" && (s.order == nil || !s.order.Force) }, hold(PartialView)},
	// A claim that must stay would go too.
	{"blocked", func(s subject) bool { return len(s.plan.Blockers) > 0 }, hold(Blocked)},
}

// decideForRegion turns verdicts into steps.
func (d *decider) decideForRegion() {
	plan := d.plan
	if d.order != nil && d.order.Force && slices.ContainsFunc(plan.Cases, (*Case).orderedToGo) {
		d.forceCollateral()
	}
	d.holdRivalUrgents()
	plan.Blockers = slices.DeleteFunc(slices.Clone(plan.Cases), func(c *Case) bool { return !d.blocks(c) })
	region := subject{d, &Case{}}
	region.follow(gateRules)
	plan.Gate = region.Reason

	for _, c := range plan.Cases {
		switch {
		case c.Method == "" || c.Method == Await:
		case plan.Gate != "":
			if c.Outcome == Releasable {
				c.Outcome, c.Reason = Held, plan.Gate
			}
		case c.Method == Detach && subject{d, c}.follow(paceRules):
			c.Outcome = Held
		case c.Urgent:
			plan.Steps = slices.Insert(plan.Steps, 0, c)
		default:
			plan.Steps = append(plan.Steps, c)
		}
	}
	// A woken job claims its volume, and that is a write like any other.
	if plan.Gate == "" {
		plan.Evaluate = slices.DeleteFunc(Wakeable(d.view), func(job *structs.BlockedJob) bool {
			return slices.ContainsFunc(slices.Concat(Needs(job)...), func(n Need) bool { return d.delays(job.Job, d.view.Volume(n.Volume)) })
		})
	}
}

func (c *Case) orderedToGo() bool { return c.Ordered && c.Method != "" }

// blocks reports whether a write would make Nomad release a claim that must stay. One whose release
// has begun is past helping, and one that waits only for its node plugin is safe with Nomad.
func (d *decider) blocks(c *Case) bool {
	switch {
	case c.Claim == nil || c.Method != "" || c.Claim.Phase.Begun() || c.Reason == NoNodePlugin:
		return false
	case c.Swept:
		return true
	case c.Reason != Unsettled || !c.Outage.Away() || c.Collateral:
		return false
	}
	// A node is down a moment before its allocations are lost, and our write could land after that.
	lost := *c.Claim
	lost.Alloc, lost.EndedAt = new(*c.Claim.Alloc), d.now
	lost.Alloc.Status, lost.Alloc.ModifyTime = structs.AllocLost, d.now
	return d.judgeClaim(c.Volume, &lost).Method != Wake
}

// forceCollateral lets go the blockers that only a timer or a lack of evidence holds. The operator
// is shown them first. A task known to run is never among them.
func (d *decider) forceCollateral() {
	for _, c := range d.plan.Cases {
		cannotDetach := c.Reason == NoController || c.Reason == UnknownHost
		if c.Ordered || !d.blocks(c) || !c.Forceable() && !cannotDetach {
			continue
		}
		if c.Collateral = true; !c.Swept {
			continue // it goes only if it turns lost meanwhile
		}
		if cannotDetach {
			c.Reason = ""
		}
		subject{d, c}.conclude()
	}
}

// holdRivalUrgents covers two claims that must each be freed before Nomad gets to them: the write
// for one would start the other's release. One that Nomad is retrying has started, and so gives way.
func (d *decider) holdRivalUrgents() {
	urgent := slices.DeleteFunc(slices.Clone(d.plan.Cases), func(c *Case) bool { return !c.Urgent })
	rivals := slices.DeleteFunc(slices.Clone(urgent), func(c *Case) bool { return c.Claim.Phase.Begun() })
	for _, c := range urgent {
		if c.Claim.Phase.Begun() {
			c.Urgent = len(rivals) == 0
		} else if len(rivals) > 1 {
			c.Outcome, c.Reason, c.Method, c.Urgent = Held, SharedDisk, "", false
		}
	}
}
