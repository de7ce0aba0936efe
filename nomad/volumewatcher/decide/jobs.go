package decide

import (
	"fmt"
	"slices"

	"github.com/nomad-csi/nomad-csi/nomad/state"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// Wakeable finds the blocked jobs whose volumes came free after the scheduler last looked. Nomad
// does not unblock them. A new evaluation looks later, so no job is woken twice for one change.
func Wakeable(view *state.View) []*structs.BlockedJob {
	return slices.DeleteFunc(slices.Clone(view.Blocked), func(job *structs.BlockedJob) bool {
		return !slices.ContainsFunc(Needs(job), func(needs []Need) bool { return worthAnotherLook(view, job, needs) })
	})
}

// Need is one volume that an allocation asks for.
type Need struct {
	Volume  structs.Key
	Request structs.VolumeRequest
}

// mostAllocs keeps a mistyped count from filling the memory.
const mostAllocs = 50_000

// Needs lists, for each allocation that a blocked job could place, the volumes that it asks for.
func Needs(job *structs.BlockedJob) [][]Need { return NeedsOf(job.Job, job.Groups) }

// jobsWant holds the volumes that some job asks for. A job whose attach has failed shows nowhere
// else while it waits to be rescheduled.
func (d *decider) jobsWant() map[structs.Key]bool {
	if d.wanted != nil {
		return d.wanted
	}
	d.wanted, d.plan.ReadJobs = map[structs.Key]bool{}, true
	var all [][]Need
	for _, blocked := range d.view.Blocked {
		all = append(all, Needs(blocked)...)
	}
	for _, read := range d.view.Jobs() {
		if job := read.Job; job != nil && !job.Stopped && !job.Dormant {
			all = append(all, NeedsOf(job.Key, slices.DeleteFunc(slices.Clone(job.Groups), func(g structs.Group) bool { return g.Count == 0 }))...)
		}
	}
	for _, need := range slices.Concat(all...) {
		d.wanted[need.Volume] = true
	}
	return d.wanted
}

// NeedsOf is Needs for any groups of a job.
func NeedsOf(job structs.Key, groups []structs.Group) [][]Need {
	var all [][]Need
	for _, group := range groups {
		count := 1
		if slices.ContainsFunc(group.Volumes, func(r structs.VolumeRequest) bool { return r.PerAlloc }) {
			count = min(group.Count, mostAllocs)
		}
		for i := range count {
			var needs []Need
			for _, request := range group.Volumes {
				key := structs.Key{Namespace: job.Namespace, ID: request.Source}
				if request.PerAlloc {
					key.ID += fmt.Sprintf("[%d]", i)
				}
				needs = append(needs, Need{key, request})
			}
			all = append(all, needs)
		}
	}
	return all
}

// Rivals lists the claims on the volume that keep the need from being met.
func (n Need) Rivals(volume *structs.Volume) []*structs.Claim {
	var rivals []*structs.Claim
	for i := range volume.Claims {
		claim := &volume.Claims[i]
		if !n.Request.ReadOnly && claim.Mode == structs.ClaimWrite && claim.AccessMode != structs.MultiNodeMultiWriter ||
			claim.AccessMode != "" && claim.AccessMode != n.Request.AccessMode {
			rivals = append(rivals, claim)
		}
	}
	return rivals
}

func worthAnotherLook(view *state.View, job *structs.BlockedJob, needs []Need) bool {
	changed := false
	for _, need := range needs {
		volume := view.Volume(need.Volume)
		if volume == nil || volume.Unreadable {
			return false
		}
		rivals := need.Rivals(volume)
		// The scheduler places an allocation behind a claim of its own job.
		if slices.ContainsFunc(rivals, func(c *structs.Claim) bool { return c.Alloc == nil || c.Alloc.Job != job.Job }) {
			return false
		}
		// The cause on a blocked evaluation is that of its first run, so one that was short of
		// memory may since have met a claim. Only a volume that is wholly free wakes that.
		free := len(volume.Claims) == 0 || job.OnVolume && len(rivals) == 0
		changed = changed || free && volume.ModifyIndex > job.SeenIndex
	}
	return changed
}
