package decide

import (
	"slices"

	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// decideForRegion turns verdicts into steps. Any write sets off every past claim in the region,
// even if the call then fails, so it is all of them or none.
func (d *decider) decideForRegion() {
	plan := d.plan
	if d.order != nil && d.order.Force && slices.ContainsFunc(plan.Cases, func(c *Case) bool { return c.Ordered && c.Method != "" }) {
		d.forceCollateral()
	}
	d.holdRivalUrgents()
	for _, c := range plan.Cases {
		if d.blocks(c) {
			plan.Blockers = append(plan.Blockers, c)
		}
	}
	going := slices.DeleteFunc(slices.Clone(plan.Cases), func(c *Case) bool { return c.Method == "" })
	if len(going) == 0 || d.order != nil && !slices.ContainsFunc(going, func(c *Case) bool { return c.Ordered }) {
		return
	}
	plan.Gate = d.gate()
	for _, c := range going {
		switch {
		case plan.Gate == "" && (d.order == nil || c.Ordered || c.Claim != nil && d.swept(c.Claim)):
			d.addStep(c)
		case plan.Gate != "" && c.Outcome == Releasable:
			c.Outcome, c.Reason = Held, plan.Gate
		}
	}
}

func (d *decider) addStep(c *Case) {
	if c.Urgent {
		d.plan.Steps = slices.Insert(d.plan.Steps, 0, c)
	} else {
		d.plan.Steps = append(d.plan.Steps, c)
	}
	if c.Claim != nil && (c.Method != Wake && c.Method != DetachThenFree || d.exposed(c.Node, c.Volume.Disk.Plugin)) {
		if owed, ok := d.owe(c); ok {
			d.plan.Owe = append(d.plan.Owe, owed)
		}
	}
}

// blocks reports whether a write would set off a claim that may not go. One whose release has
// begun is already set off.
func (d *decider) blocks(c *Case) bool {
	switch {
	case c.Claim == nil || c.Method != "" || c.Claim.Phase.Begun():
		return false
	case d.swept(c.Claim):
		return true
	case c.Reason != Unsettled || !c.Node.Silent() || c.Collateral:
		return false
	}
	// A node is down a moment before its allocations are lost, and our write could land after that.
	lost := &Case{Volume: c.Volume, Node: c.Node, Host: c.Host, Claim: new(*c.Claim)}
	lost.Claim.Alloc, lost.Claim.EndedAt = nil, d.now
	d.judgeWriter(lost, structs.AllocLost)
	d.conclude(lost)
	return lost.Method != Wake
}

// forceCollateral lets go the blockers that only a timer or a lack of evidence holds. The operator
// is shown them first. A task known to run is never among them.
func (d *decider) forceCollateral() {
	for _, c := range d.plan.Cases {
		if c.Ordered || !d.blocks(c) || !c.Forceable() && c.Reason != NoController && c.Reason != UnknownHost {
			continue
		}
		c.Collateral = true
		if !d.swept(c.Claim) {
			continue // it goes only if it turns lost meanwhile
		}
		if !c.Forceable() {
			c.Reason = ""
		}
		d.conclude(c)
	}
}

// holdRivalUrgents covers two claims that must each be freed before Nomad gets to them: the write
// for one would set off the other. One that Nomad is retrying is set off already, and so gives way.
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

func (d *decider) gate() Reason {
	forced := d.order != nil && d.order.Force
	switch {
	case d.order == nil && d.halted() != "":
		return d.halted()
	case d.view.BlindSpot() != "" && !forced:
		return Blind
	case len(d.plan.Blockers) > 0:
		return Blocked
	case slices.ContainsFunc(d.plan.Cases, d.moving):
		return Moving
	}
	return ""
}

// moving reports whether Nomad is getting on with a release. Its writes will set off the others
// anyway, and a second watcher must not add its own.
func (d *decider) moving(c *Case) bool {
	if c.Claim == nil || !c.Claim.Phase.Begun() || d.stalled(c.Claim) {
		return false
	}
	plugin := c.Volume.Disk.Plugin
	return !d.storageOf(plugin).Attaches || nomadCanDetach(c.Node, plugin)
}
