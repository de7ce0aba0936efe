package decide

import (
	"slices"
	"time"

	"github.com/nomad-csi/nomad-csi/nomad/outage"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// This file is about allocations that have got stuck on a volume, and that Nomad leaves so.

// ghostAfter leaves a client the time to end an allocation that is not stuck.
const ghostAfter = 5 * time.Second

func (d *decider) unstall() {
	for _, alloc := range d.view.Stalled {
		switch o := d.outages.Of(alloc.NodeID); {
		case alloc.Ghost():
			d.endGhost(o, alloc)
		case alloc.Status == structs.AllocFailed && !alloc.Stopping && d.causeIsOver(alloc):
			d.revive(o, alloc)
		}
	}
}

// isGhost gives one that reads as running the time in which its tasks would have ended.
func (d *decider) isGhost(alloc *structs.Alloc) bool {
	wait := ghostAfter
	if alloc.Status == structs.AllocRunning {
		wait += alloc.Group.StopTime
	}
	return alloc.Ghost() && !d.within(wait, alloc.ModifyTime)
}

// endGhost deletes its record, so that its next claim is refused in a way that its client does not retry.
func (d *decider) endGhost(o outage.Outage, listed *structs.Alloc) {
	volumes := slices.DeleteFunc(d.volumesOf(listed), func(v *structs.Volume) bool { return v == nil })
	waits := func(v *structs.Volume) bool { return v.Claim(listed.ID) == nil }
	if !o.Answers() || !d.isGhost(listed) || !slices.ContainsFunc(volumes, waits) {
		return
	}
	d.plan.Ghosts = append(d.plan.Ghosts, listed)
	allocs, _ := d.allocsOn(o.Node)
	stillIs := slices.ContainsFunc(allocs, func(a *structs.Alloc) bool { return a.ID == listed.ID && a.Ghost() })
	if stillIs && !slices.ContainsFunc(volumes, func(v *structs.Volume) bool { return d.releaseWouldPull(o.Node, v) }) {
		d.plan.Moves = append(d.plan.Moves, Move{Kind: EndGhost, Node: o.Node, Alloc: listed})
	}
}

// releaseWouldPull is about the detach that a client has sent when an allocation ends, also one that never
// had the disk. Nomad skips it only for another allocation of the same volume on the same node.
func (d *decider) releaseWouldPull(node *structs.Node, volume *structs.Volume) bool {
	if !d.storageOf(volume.Disk.Plugin).Attaches {
		return false
	}
	here, elsewhere := d.claimsOn(structs.Attachment{Disk: volume.Disk, Host: d.view.Host(node, volume.Disk.Plugin)})
	unspared := func(c *structs.Claim) bool { return volume.Claim(c.AllocID) != c || !c.Wanted() }
	return slices.ContainsFunc(here, unspared) || d.storageOf(volume.Disk.Plugin).DetachesAnyHost && len(elsewhere) > 0 || d.isUsedUnclaimed(volume)
}

// causeIsOver is for one that failed since its node plugin had yet to follow a boot, or since the disk was on a host that we have taken it from.
func (d *decider) causeIsOver(alloc *structs.Alloc) bool {
	return alloc.Unrestored || alloc.FailedToAttach() && slices.ContainsFunc(d.view.AllAnswered(), func(a structs.Answered) bool {
		return a.At.After(alloc.CreateTime) && slices.Contains(alloc.Volumes(), structs.Key{Namespace: a.Namespace, ID: a.VolumeID})
	})
}

// revive overrides only a delay. Where Nomad has set none, as for a strict job whose node has booted, it is asked to look again.
func (d *decider) revive(o outage.Outage, failed *structs.Alloc) {
	if d.unproven[failed.Job] || !d.volumesAreReady(failed) || !d.hasTaker(failed) {
		return
	}
	d.plan.InspectJobs = append(d.plan.InspectJobs, failed.Job)
	switch newest := newestByName(d.view.JobAllocs(failed.Job).Allocs); {
	case newest[failed.Name].ID != failed.ID || newest[failed.Name].Stopping:
	case !failed.Rescheduling:
		d.plan.Moves = append(d.plan.Moves, Move{Kind: Revive, Node: o.Node, Alloc: failed})
	case !failedOtherwise(newest):
		d.reschedule(o.Node, failed)
	}
}

// volumesOf has nil for one that is not registered.
func (d *decider) volumesOf(alloc *structs.Alloc) (volumes []*structs.Volume) {
	for _, key := range alloc.Volumes() {
		volumes = append(volumes, d.view.Volume(key))
	}
	return volumes
}

// hasTaker reports whether some node could run an allocation like this one now.
func (d *decider) hasTaker(alloc *structs.Alloc) bool {
	volumes := d.volumesOf(alloc)
	for _, node := range d.view.Nodes {
		if d.view.CanTake(node, alloc.Group.Placement, volumes) {
			return true
		}
	}
	return false
}
