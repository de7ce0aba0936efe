package decide

import (
	"slices"
	"time"

	"github.com/nomad-csi/nomad-csi/nomad/outage"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// This file sees a failover through once its volumes are free. Nomad waits out a reschedule delay for
// an allocation that met a claim or a dead server, and tries only once to replace an unknown one.

// overtakenFor is how long into an outage a machine is powered off for a claim that is gone. Later, it
// may have been off already and be booting.
const overtakenFor = 2 * time.Minute

func (d *decider) detachedLately() map[structs.NodeID]bool {
	from := map[structs.NodeID]bool{}
	for _, answered := range d.view.AllAnswered() {
		if d.within(FollowUpFor, answered.At) {
			from[answered.NodeID] = true
		}
	}
	return from
}

func (d *decider) failedLately(o outage.Outage) bool {
	ordered := d.order != nil && d.order.Node == o.Node.ID
	lately := d.within(FollowUpFor, o.Since) || o.Node.Status == structs.NodeDisconnected || o.Off() || ordered
	return o.Away() && lately && len(d.view.Hosts(o.Node)) > 0
}

func (d *decider) noteUnproven(o outage.Outage) {
	allocs, _ := d.allocsOn(o.Node)
	for _, old := range allocs {
		d.unproven[old.Job] = d.unproven[old.Job] || d.writesUnclaimed(o, old)
	}
}

func (d *decider) followUp(o outage.Outage) {
	allocs, _ := d.allocsOn(o.Node)
	var stranded []*structs.Alloc
	for _, old := range allocs {
		if old.Status.Active() || len(old.Group.Volumes) == 0 {
			continue
		}
		mayWrite := d.writesUnclaimed(o, old)
		if !mayWrite && !d.volumesAreReady(old) {
			if d.isSucceeded(old) {
				d.retire(o, old)
			}
			continue
		}
		d.plan.InspectJobs = append(d.plan.InspectJobs, old.Job)
		newest := newestByName(d.view.JobAllocs(old.Job).Allocs)
		successor, read := newest[old.Name]
		runsSoon := successor.Status.Active() && !successor.Stopping
		switch {
		case successor.Stopping || successor.CreateIndex <= old.CreateIndex:
		case mayWrite:
			d.fenceOvertaken(o)
		case d.unproven[old.Job]: // it has moved on since, and been lost again
		case successor.FailedOnClaim && !failedOtherwise(newest):
			d.reschedule(o.Node, old)
		case successor.Status == structs.AllocPending:
			runsSoon = !d.wakeSleeper(o, old, successor)
		}
		if runsSoon {
			d.retire(o, old)
		} else if staysUnknown(old) && read {
			stranded = append(stranded, old)
		}
	}
	if o.Away() {
		d.replaceUnknown(o, stranded, allocs)
	}
}

// isSucceeded reports whether a volume of the allocation has passed to its successor.
func (d *decider) isSucceeded(old *structs.Alloc) bool {
	return slices.ContainsFunc(old.Volumes(), func(key structs.Key) bool {
		volume := d.view.Volume(key)
		return volume != nil && volume.Claim(old.ID) == nil && slices.ContainsFunc(volume.Claims, func(c structs.Claim) bool {
			return c.Wanted() && c.Alloc.Job == old.Job && c.Alloc.Name == old.Name
		})
	})
}

// retire stops an unknown allocation that has lost its volumes and has a successor. When the node returns,
// Nomad could otherwise prefer it, and stop the one that works.
func (d *decider) retire(o outage.Outage, old *structs.Alloc) {
	if proof := proofFor(o, old); staysUnknown(old) && !old.Moved && proof != "" {
		d.plan.Moves = append(d.plan.Moves, Move{Kind: RetireAlloc, Node: o.Node, Alloc: old, Evidence: proof})
	}
}

func proofFor(o outage.Outage, alloc *structs.Alloc) structs.Evidence {
	if o.Told {
		return structs.EvidenceOperator
	}
	return o.ProofFor(outage.TaskOf(alloc))
}

func staysUnknown(alloc *structs.Alloc) bool {
	return alloc.Status == structs.AllocUnknown && !alloc.Stopping
}

// writesUnclaimed reports whether a sole writer that was lost in this outage may write on, though it has no claim.
// Nomad frees that at any write, as when the replacement fails on a dead server. It is judged as if it were there.
func (d *decider) writesUnclaimed(o outage.Outage, old *structs.Alloc) bool {
	if old.Status != structs.AllocLost || old.ModifyIndex < uint64(o.Node.Outage) {
		return false
	}
	for i, key := range old.Volumes() {
		request, volume := old.Group.Volumes[i], d.view.Volume(key)
		if request.ReadOnly || !request.AccessMode.SingleWriter() || volume == nil || volume.Claim(old.ID) != nil {
			continue
		}
		freed := &structs.Claim{AllocID: old.ID, NodeID: o.Node.ID, Mode: structs.ClaimWrite, AccessMode: request.AccessMode, Phase: structs.PhaseListed, Alloc: old, LastSeen: old}
		if d.judgeClaim(volume, freed).Evidence == "" {
			return true
		}
	}
	return false
}

func (d *decider) fenceOvertaken(o outage.Outage) {
	d.toAsk = append(d.toAsk, o.Node)
	d.overtaken[o.Node.ID] = d.within(overtakenFor, o.Since)
}

// volumesAreReady reports whether an allocation like this one could claim and attach all its volumes now.
func (d *decider) volumesAreReady(alloc *structs.Alloc) bool {
	for i, key := range alloc.Volumes() {
		volume := d.view.Volume(key)
		if !d.takesClaims(volume) || len(Need{key, alloc.Group.Volumes[i]}.Rivals(volume)) > 0 {
			return false
		}
		if slices.ContainsFunc(d.plan.Cases, func(c *Case) bool { return c.Disk() == volume.Disk && !c.Suspected }) {
			return false
		}
		if d.usedByForgotten(volume) || d.delays(alloc.Job, volume) {
			return false
		}
	}
	return true
}

// takesClaims is false, on a share too, while a plugin that should have a controller has none. The volume may be nil.
func (d *decider) takesClaims(volume *structs.Volume) bool {
	if volume == nil {
		return false
	}
	storage, plugin := d.storageOf(volume.Disk.Plugin), d.view.Plugins[volume.Disk.Plugin]
	return (!storage.Attaches || storage.CanDetach) && plugin != nil && (!plugin.ControllerRequired || d.view.CountHealthy(plugin.Controllers) > 0)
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
	if !d.rescheduled[old.Job] {
		d.rescheduled[old.Job], d.plan.Moves = true, append(d.plan.Moves, Move{Kind: Reschedule, Node: node, Alloc: old})
	}
}

// replaceUnknown stops the allocations, which is enough up to Nomad 1.7. Later releases leave them
// be until their node is down.
func (d *decider) replaceUnknown(o outage.Outage, stranded, all []*structs.Alloc) {
	var evidence structs.Evidence
	for _, alloc := range stranded {
		if proof := proofFor(o, alloc); proof == "" {
			d.toAsk = append(d.toAsk, o.Node)
		} else if !staysPut(alloc, proof) {
			if evidence = proof; !alloc.Moved {
				d.plan.Moves = append(d.plan.Moves, Move{Kind: StopAlloc, Node: o.Node, Alloc: alloc, Evidence: proof})
			}
		}
	}
	// A guard, or a word about one volume, says nothing of the other tasks. They may run on, as their jobs have asked.
	spares := !o.Off() && slices.ContainsFunc(all, func(a *structs.Alloc) bool { return outage.TaskOf(a) == outage.UnknownReader })
	if evidence != "" && o.Node.Status == structs.NodeDisconnected && !spares && !d.holdsClaim(o.Node) {
		d.markDown(o, evidence)
	}
}

func (d *decider) holdsClaim(node *structs.Node) bool {
	return slices.ContainsFunc(d.plan.Cases, func(c *Case) bool { return c.Node == node && c.Claim != nil })
}
