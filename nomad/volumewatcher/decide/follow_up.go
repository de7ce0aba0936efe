package decide

import (
	"slices"

	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// This file sees a failover through once its volumes are free. Nomad waits out a reschedule delay for
// an allocation that met a claim or a dead server, and tries only once to replace an unknown one.

func (d *decider) followUp() {
	detachedFrom := map[structs.NodeID]bool{}
	for _, answered := range d.view.AllAnswered() {
		detachedFrom[answered.NodeID] = detachedFrom[answered.NodeID] || d.now.Sub(answered.At) < FollowUpFor
	}
	for _, node := range d.view.Nodes {
		if node.Status != structs.NodeOff && (d.failedLately(node) || detachedFrom[node.ID]) {
			d.followUpOn(node)
		}
	}
}

func (d *decider) failedLately(node *structs.Node) bool {
	lately := d.now.Sub(fell(node)) < FollowUpFor || node.Status == structs.NodeDisconnected || d.marked(node) || d.order.saysOff(node)
	return node.Silent() && lately && len(d.hostsOf(node)) > 0
}

func (d *decider) followUpOn(node *structs.Node) {
	allocs, _ := d.allocsOn(node)
	var stranded []*structs.Alloc
	for _, old := range allocs {
		if old.Status.Active() || len(old.Group.Volumes) == 0 || !d.volumesAreReady(old) {
			continue
		}
		d.plan.InspectJobs = append(d.plan.InspectJobs, old.Job)
		newest := newestByName(d.view.JobAllocs(old.Job).Allocs)
		successor, read := newest[old.Name]
		if successor.FailedOnClaim && !successor.Stopping && !failedOtherwise(newest) {
			d.reschedule(node, old)
		}
		if old.Status == structs.AllocUnknown && !old.Stopping && read && !successor.Status.Active() {
			stranded = append(stranded, old)
		}
	}
	if len(stranded) > 0 && node.Silent() {
		d.replaceUnknown(node, stranded, allocs)
	}
}

// volumesAreReady reports whether an allocation like this one could claim and attach all its volumes now.
func (d *decider) volumesAreReady(alloc *structs.Alloc) bool {
	for i, key := range alloc.Volumes() {
		volume := d.view.Volume(key)
		if volume == nil || volume.Unreadable || len(Need{key, alloc.Group.Volumes[i]}.Rivals(volume)) > 0 {
			return false
		}
		storage := d.storageOf(volume.Disk.Plugin)
		if storage.Attaches && !storage.CanDetach || slices.ContainsFunc(d.plan.Cases, func(c *Case) bool { return c.Disk() == volume.Disk }) {
			return false
		}
		// Nomad takes no claim, on a share either, while a plugin that should have a controller has none.
		if plugin := d.view.Plugins[volume.Disk.Plugin]; plugin == nil || plugin.ControllerRequired && d.view.CountHealthy(plugin.Controllers) == 0 {
			return false
		}
	}
	return true
}

func newestByName(allocs []structs.AllocStub) map[string]structs.AllocStub {
	newest := map[string]structs.AllocStub{}
	for _, alloc := range allocs {
		if alloc.CreateIndex >= newest[alloc.Name].CreateIndex {
			newest[alloc.Name] = alloc
		}
	}
	return newest
}

// failedOtherwise looks for an allocation that has earned its delay. Nomad reschedules all of a job's or none.
func failedOtherwise(newest map[string]structs.AllocStub) bool {
	for _, alloc := range newest {
		if alloc.Status == structs.AllocFailed && !alloc.Stopping && !alloc.FailedOnClaim {
			return true
		}
	}
	return false
}

func (d *decider) reschedule(node *structs.Node, old *structs.Alloc) {
	if !slices.ContainsFunc(d.plan.Moves, func(m Move) bool { return m.Kind == Reschedule && m.Alloc.Job == old.Job }) {
		d.plan.Moves = append(d.plan.Moves, Move{Kind: Reschedule, Node: node, Alloc: old})
	}
}

// replaceUnknown stops the allocations, which is enough up to Nomad 1.7. Later releases leave them
// be until their node is down.
func (d *decider) replaceUnknown(node *structs.Node, stranded, all []*structs.Alloc) {
	evidence := d.tasksHaveStopped(node)
	if evidence == "" {
		d.unproven = append(d.unproven, node)
		return
	}
	stranded = slices.DeleteFunc(stranded, func(a *structs.Alloc) bool {
		return staysPut(a, evidence) || evidence == structs.EvidenceGuard && !a.Group.Writes()
	})
	for _, alloc := range stranded {
		if !alloc.Moved {
			d.plan.Moves = append(d.plan.Moves, Move{Kind: StopAlloc, Node: node, Alloc: alloc, Evidence: evidence})
		}
	}
	// A guard, or a word about one volume, says nothing of the other tasks. They may run on, as their jobs have asked.
	spares := d.machineIsOff(node) == "" && slices.ContainsFunc(all, func(a *structs.Alloc) bool {
		return a.Status == structs.AllocUnknown && !a.Group.Writes()
	})
	if len(stranded) > 0 && node.Status == structs.NodeDisconnected && !spares && !d.holdsClaim(node) {
		d.markDown(node, evidence)
	}
}

func (d *decider) tasksHaveStopped(node *structs.Node) structs.Evidence {
	guarded := node.Guard.State(d.view.Windows) == structs.GuardArmed && !d.now.Before(subject{d, &Case{Node: node}}.guardStopsBy())
	switch evidence := d.machineIsOff(node); {
	case evidence != "":
		return evidence
	case d.order.saysOffNow(node):
		return structs.EvidenceOperator
	case guarded:
		return structs.EvidenceGuard
	}
	return ""
}

func (d *decider) holdsClaim(node *structs.Node) bool {
	return slices.ContainsFunc(d.plan.Cases, func(c *Case) bool { return c.Node == node && c.Claim != nil })
}
