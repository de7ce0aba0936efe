package decide

import (
	"slices"
	"time"

	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// This file says whether a detach of ours may still be on its way. Only the plugin's answer ends one. A
// server that loses its connection works on, and so does one that no longer leads.

const (
	// SendWithin is how long after it has taken the slot a process may send its detach. Any that was sent has begun by neverSentAfter.
	SendWithin     = 5 * time.Second
	neverSentAfter = 30 * time.Second
	// writeSettles is how long a failed allocation may take to show, after the write that it made.
	writeSettles = 2 * time.Second
)

// SlotIsTaken reports whether a detach of ours may be under way for the plugin.
func (p *Plan) SlotIsTaken(plugin string) bool {
	reading := *p // what it would have read is the next plan's to ask for
	return newDecider(&reading, nil).slotIsTaken(plugin)
}

// slotIsTaken waits for Nomad to give up on the plugin only if nothing shows sooner that a detach whose answer is lost has ended.
func (d *decider) slotIsTaken(plugin string) bool {
	slot := d.view.Memory.Slots[plugin]
	if slot.Since.IsZero() || d.view.Flight(slot) == structs.FlightOver {
		return false
	}
	stored := d.view.Memory.ByPath[slot.Path()]
	since := stored.SeenAt
	if d.config.OneOff {
		since = structs.Earliest(since, slot.Since)
	}
	switch {
	case !d.within(LongestCall, since):
		return false
	case d.view.Flight(slot) == structs.FlightAwaited && !d.view.ElectedAt.After(slot.Since):
		return true
	}
	neverSent := !d.within(neverSentAfter, since) && !slices.ContainsFunc(d.volumesOn(slot.Attachment().Disk), func(v *structs.Volume) bool { return v.ModifyIndex > stored.Index })
	return !neverSent && !d.hasTakenEffect(slot, stored.SeenAt) && !d.nomadHasFinished(slot)
}

// hasTakenEffect goes by the storage's listing or, where there is none, by another host having got the disk.
func (d *decider) hasTakenEffect(slot structs.DetachSlot, seenAt time.Time) bool {
	storage, listing := d.storageOf(slot.Plugin), d.view.Listing(slot.Plugin)
	if slot.Unlisted {
		return false
	}
	if storage.CanList && !d.within(StallAfter, structs.Latest(seenAt, listing.TriedAt)) {
		d.plan.List = append(d.plan.List, slot.Plugin)
	}
	_, elsewhere := d.claimsOn(slot.Attachment())
	return listing.TakenAt.After(seenAt) && listing.Lacks(slot.Attachment()) ||
		storage.Exclusive && slices.ContainsFunc(elsewhere, func(c *structs.Claim) bool { return d.runs(c) && c.AccessMode.SingleNode() })
}

// nomadHasFinished looks for the write to the volume that follows the plugin's answer. While the claim keeps all
// others out, only an allocation that has failed writes there too. It shows nothing of the disk, so a new detach follows.
func (d *decider) nomadHasFinished(slot structs.DetachSlot) bool {
	volumes := d.volumesOn(slot.Attachment().Disk)
	if slot.Begun == 0 || len(volumes) != 1 || len(volumes[0].Claims) != 1 {
		return false
	}
	volume, claim := volumes[0], volumes[0].Claims[0]
	here, _ := d.claimsOn(slot.Attachment())
	if len(here) == 0 || d.swept(&claim) || volume.ModifyIndex <= slot.Begun || d.within(writeSettles, volume.ChangedAt) {
		return false
	}
	d.plan.InspectJobs = append(d.plan.InspectJobs, claim.Alloc.Job)
	read := d.view.JobAllocs(claim.Alloc.Job)
	return read.ReadAt.After(volume.ChangedAt) &&
		!slices.ContainsFunc(read.Allocs, func(a structs.AllocStub) bool { return a.Status.Finished() && a.ModifyIndex > slot.Begun })
}

// oursIsUnderWay keeps the claim in place, and a second detach away, until the first has ended.
func (s subject) oursIsUnderWay() bool { return s.hadTheSlot() && s.slotIsTaken(s.plugin()) }

func (s subject) hadTheSlot() bool {
	return s.view.Memory.Slots[s.plugin()].Attachment() == s.Attachment()
}

// freeSlots clears one whose sender has not, since each new process would otherwise wait for it again.
func (d *decider) freeSlots() {
	for plugin, slot := range d.view.Memory.Slots {
		answered, _ := d.view.Answered(slot.Attachment())
		leftOver := !slot.Since.IsZero() && !d.within(StallAfter, structs.Latest(d.view.Memory.ByPath[slot.Path()].SeenAt, answered.At))
		if leftOver && !d.slotIsTaken(plugin) && !slices.ContainsFunc(d.plan.Steps, func(c *Case) bool { return c.Disk().Plugin == plugin }) {
			d.plan.Remember = append(d.plan.Remember, structs.DetachSlot{Plugin: plugin})
		}
	}
}
