package decide

import (
	"slices"
	"strings"
	"time"

	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// This file finds a disk that is attached with no claim, where the plugin has no listing to show it.
// The sign is a job that cannot attach it. A detach from a host that does not have the disk does nothing.

const (
	// suspectAfter outlasts a detach that the storage has answered and not yet done, and a host that is briefly locked.
	suspectAfter = 8 * time.Second
	// mostSuspects keeps a large cluster from spending a cloud's quota on detaches.
	mostSuspects = 16
)

// failedToAttach is an allocation that has failed so and has no successor yet, or nil.
func (d *decider) failedToAttach(disk structs.Disk) *structs.Alloc {
	for _, alloc := range d.view.Stalled {
		if alloc.FailedToAttach() && !alloc.Stopping && slices.ContainsFunc(d.volumesOn(disk), func(v *structs.Volume) bool { return slices.Contains(alloc.Volumes(), v.Key) }) {
			return alloc
		}
	}
	return nil
}

// retriesAttach reports whether the claim's client has asked for the disk more than once. Each try is a write.
func (d *decider) retriesAttach(volume *structs.Volume, claim *structs.Claim) bool {
	if !claim.Wanted() || claim.Alloc.Status != structs.AllocPending || claim.Alloc.SetUp {
		return false
	}
	foundWaiting := len(volume.Departures) == 0 && claim.PhaseAt.Sub(claim.Alloc.CreateTime) > suspectAfter
	return foundWaiting || volume.ChangedAt.Sub(claim.PhaseAt) > time.Second && !d.within(suspectAfter, claim.PhaseAt)
}

// keptOut is the allocation that cannot attach a volume which nothing else claims, or nil.
func (d *decider) keptOut(volume *structs.Volume) *structs.Alloc {
	switch {
	case len(volume.Claims) == 1 && d.retriesAttach(volume, &volume.Claims[0]):
		return volume.Claims[0].Alloc
	case len(volume.Claims) == 0:
		return d.failedToAttach(volume.Disk)
	}
	return nil
}

func (d *decider) suspects() (all []structs.OwedDetach) {
	for _, volume := range d.view.Volumes {
		waiting, plugin := d.keptOut(volume), volume.Disk.Plugin
		if waiting == nil {
			continue
		}
		// Storage that is busy with detaches refuses attaches too.
		busy := slices.ContainsFunc(d.plan.Cases, func(c *Case) bool { return c.Disk() == volume.Disk || c.Disk().Plugin == plugin && c.Method != "" })
		if storage := d.storageOf(plugin); busy || !storage.Exclusive || storage.CanList || storage.DetachesAnyHost {
			continue
		}
		for _, node := range d.mayHave(volume, waiting) {
			owed, last := owedOn(volume, d.view.Host(node, plugin), node.ID), volume.LastOn(node.ID)
			owed.AllocID, owed.Since = last.AllocID, last.At
			if answered, _ := d.view.Answered(owed.Attachment()); !answered.SentAt.After(last.At) && !d.within(suspectAfter, last.At) {
				all = append(all, owed)
			}
		}
	}
	return all
}

// mayHave lists the nodes that the storage's error names. If it names none, they are the one that last ran
// the job, and those that can say for themselves whether they use the disk.
func (d *decider) mayHave(volume *structs.Volume, waiting *structs.Alloc) []*structs.Node {
	plugin := volume.Disk.Plugin
	where := func(wanted func(*structs.Node) bool) []*structs.Node {
		return slices.DeleteFunc(d.view.SortedNodes(), func(node *structs.Node) bool {
			host := d.view.Host(node, plugin)
			return host == "" || host == d.view.Host(d.view.Node(waiting.NodeID), plugin) || !wanted(node)
		})
	}
	if named := where(func(n *structs.Node) bool {
		return strings.Contains(waiting.VolumeError, string(d.view.Host(n, plugin)))
	}); len(named) > 0 {
		return named
	}
	last := d.lastRanOn(volume, waiting)
	all := where(func(n *structs.Node) bool { return n.ID == last || n.Report != nil && !n.Silent() })
	if len(all) > mostSuspects {
		return where(func(n *structs.Node) bool { return n.ID == last })
	}
	return all
}

func (d *decider) lastRanOn(volume *structs.Volume, waiting *structs.Alloc) structs.NodeID {
	for _, last := range slices.Backward(volume.Departures) {
		if last.LastSeen != nil && last.LastSeen.TasksStarted {
			return last.NodeID
		}
	}
	d.plan.InspectJobs = append(d.plan.InspectJobs, waiting.Job)
	var last structs.AllocStub
	for _, alloc := range d.view.JobAllocs(waiting.Job).Allocs {
		if alloc.Name == waiting.Name && alloc.StartedAt.After(last.StartedAt) {
			last = alloc
		}
	}
	return last.NodeID
}
