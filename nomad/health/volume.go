package health

import (
	"slices"
	"time"

	"github.com/nomad-csi/nomad-csi/nomad/structs"
	"github.com/nomad-csi/nomad-csi/nomad/volumewatcher/decide"
)

func (g *group) examineVolume(need decide.Need) {
	volume := g.View.Volume(need.Volume)
	if volume == nil {
		g.add(Cause{Kind: NoVolume, Volume: need.Volume})
		return
	}
	rivals := slices.DeleteFunc(need.Rivals(volume), g.isOwnAndDue)
	for _, rival := range rivals {
		if rival.Wanted() && !g.Outages.Of(rival.NodeID).Lost() {
			g.add(Cause{Kind: Rival, Volume: volume.Key, Node: g.View.Node(rival.NodeID), Rival: rival})
		}
	}
	shared := need.Request.AccessMode != "" && !need.Request.AccessMode.SingleNode()
	for _, c := range g.cases[volume.Disk] {
		if c.Claim != nil && slices.Contains(rivals, c.Claim) || c.Owed != nil && !shared {
			g.add(Cause{Kind: Claimed, Volume: volume.Key, Node: c.Node, Case: c, Ends: g.caseEnds(c)})
		}
	}
	for _, found := range g.Foreign {
		if found.Volume.Disk == volume.Disk && !shared {
			g.add(Cause{Kind: Foreign, Volume: volume.Key, Foreign: found})
		}
	}
	if plugin := g.View.Plugins[volume.Disk.Plugin]; plugin == nil {
		g.add(Cause{Kind: NoPlugin, Volume: volume.Key})
	} else if LacksController(g.Plan, plugin) {
		g.add(Cause{Kind: NoController, Volume: volume.Key})
	}
}

// isOwnAndDue is for the claim of an allocation that the row is short of, which is no rival of its own.
func (g *group) isOwnAndDue(claim *structs.Claim) bool {
	return g.claims[claim.AllocID] != nil && claim.Wanted() && !g.working[claim.AllocID] && !g.Outages.Of(claim.NodeID).Away()
}

// LacksController reports whether a plugin needs one, and has none that works.
func LacksController(plan *decide.Plan, plugin *structs.Plugin) bool {
	works := func(i structs.Instance) bool {
		o := plan.Outages.Of(i.NodeID)
		return i.Healthy && o.Node.Status == structs.NodeReady && !o.Away()
	}
	if slices.ContainsFunc(plugin.Controllers, works) {
		return false
	}
	return plugin.ControllerRequired || plan.View.Memory.Plugins[plugin.ID].Attaches || plan.View.Usage(plugin.ID).Counts.ControllersExpected > 0
}

// passing are the holds that end within moments when a job is stopped or moved in the usual way.
var passing = []decide.Reason{decide.Stopping, decide.Grace, decide.TasksAlive, decide.Asking, decide.Unsettled, decide.Moving, decide.NeedsListing}

// caseEnds is zero for a case that would stay as it is.
func (a *assessment) caseEnds(c *decide.Case) time.Time {
	switch {
	case c.Method != "":
		failing := a.View.Failure(c.Key(), a.Now) != "" || c.Claim != nil && !c.Claim.RetryingSince().IsZero()
		return a.soonIf(!failing && (c.Outcome == decide.Releasing || a.watched && a.Gate == ""))
	case c.Reason == decide.Blocked:
		var last time.Time
		for _, blocker := range a.Blockers {
			if blocker.Reason == decide.Blocked || a.caseEnds(blocker).IsZero() {
				return time.Time{}
			}
			last = structs.Latest(last, a.caseEnds(blocker))
		}
		return last
	case c.Reason == decide.Stopping && a.stopIsOverdue(c.Claim.Alloc.Group, c.Claim.Alloc.ModifyTime):
	case slices.Contains(passing, c.Reason):
		return structs.Latest(c.Until, a.soonIf(true))
	case !a.watched:
	case c.Reason == decide.AwaitsFence:
		due := c.Outage.Since.Add(decide.PowerOffDelay + step)
		if a.View.Memory.Nodes[c.Node.ID].FenceReach != "" && !c.Node.Seen.Power.Failing && a.Now.Before(due.Add(decide.PowerOffDelay)) {
			return structs.Latest(due, a.soonIf(true))
		}
	case !c.Until.IsZero():
		return c.Until.Add(step)
	}
	return time.Time{}
}
