package health

import (
	"cmp"
	"slices"
	"time"

	"github.com/nomad-csi/nomad-csi/nomad/structs"
	"github.com/nomad-csi/nomad-csi/nomad/volumewatcher/decide"
)

// group is the work on one row.
type group struct {
	*assessment
	job  *structs.Job
	spec structs.Group
	// claims has one for each allocation that has any.
	claims map[string]*structs.Claim
	// allocs are newest first. Unless listedAt is set, they are only those that have a claim.
	allocs   []structs.AllocStub
	listedAt time.Time
	// places are the same allocations, by their place in the group.
	places map[place][]structs.AllocStub

	row     Row
	working map[string]bool
	causes  []Cause
}

// place is what an allocation passes on to its replacement.
type place struct {
	name string
	node structs.NodeID
}

func (g *group) placeOf(alloc structs.AllocStub) place {
	if g.job.OnEveryNode {
		return place{node: alloc.NodeID}
	}
	return place{name: alloc.Name}
}

func (a *assessment) newGroup(job *structs.Job, spec structs.Group) *group {
	listed := a.View.JobAllocs(job.Key)
	g := &group{assessment: a, job: job, spec: spec, claims: map[string]*structs.Claim{}, listedAt: listed.ReadAt,
		places: map[place][]structs.AllocStub{}, working: map[string]bool{},
		row: Row{Job: job.Key, Group: spec.Name}}
	// The claims are followed, and a list is read now and then, so either can be the newer.
	byID := map[string]structs.AllocStub{}
	for _, stub := range listed.Allocs {
		if stub.Group == spec.Name {
			byID[stub.ID] = stub
		}
	}
	for _, h := range a.holders[groupID{job.Key, spec.Name}] {
		g.claims[h.AllocID] = h.Claim
		if stub, known := byID[h.AllocID]; !known || stub.ModifyIndex < h.Alloc.ModifyIndex {
			byID[h.AllocID] = stubOf(h, cmp.Or(stub.JobVersion, job.Version))
		}
	}
	for _, stub := range byID {
		g.allocs = append(g.allocs, stub)
	}
	slices.SortFunc(g.allocs, func(x, y structs.AllocStub) int {
		return cmp.Or(cmp.Compare(y.CreateIndex, x.CreateIndex), cmp.Compare(x.ID, y.ID))
	})
	for _, stub := range g.allocs {
		g.places[g.placeOf(stub)] = append(g.places[g.placeOf(stub)], stub)
	}
	return g
}

func stubOf(h holder, version uint64) structs.AllocStub {
	a := h.Alloc
	return structs.AllocStub{
		ID: h.AllocID, Name: a.Name, Job: a.Job, JobVersion: version, Group: a.Group.Name, NodeID: h.NodeID, Status: a.Status, Stopping: a.Stopping, Moved: a.Moved, SetUp: a.SetUp,
		VolumeError: a.VolumeError, Canary: a.Canary, StartedAt: a.StartedAt, CreateTime: a.CreateTime, EndedAt: a.ModifyTime, CreateIndex: a.CreateIndex, ModifyIndex: a.ModifyIndex,
	}
}

func (g *group) judge() Row {
	row, claimed := &g.row, 0
	for _, alloc := range g.allocs {
		if g.works(alloc) {
			writer := Writer{alloc.ID, g.View.Node(alloc.NodeID), g.claims[alloc.ID] != nil}
			row.Writers, row.Since = append(row.Writers, writer), structs.Latest(row.Since, alloc.StartedAt)
			if g.working[alloc.ID] = true; writer.Claims {
				claimed++
			}
		}
	}
	row.Wanted = g.wanted()
	row.inspect = claimed < row.Wanted || g.job.OnEveryNode || !g.job.Service
	needs := g.needs()
	if len(row.Writers) < row.Wanted {
		needs = g.unmet(needs)
	}
	for _, need := range needs {
		row.Volumes = append(row.Volumes, need.Volume)
	}
	switch {
	case len(row.Writers) >= row.Wanted:
		row.State = Writing
	case slices.ContainsFunc(row.Volumes, g.hidden):
		row.State, row.Since, row.Cause = Unknown, g.Now, Cause{Kind: Unseen}
	default:
		g.explain(needs)
	}
	return *row
}

func (g *group) hidden(key structs.Key) bool {
	volume := g.View.Volume(key)
	return volume == nil && g.View.Region.Unseen != "" || volume != nil && volume.Unreadable
}

// works also counts an allocation that is shutting down, and one that runs on though Nomad has freed its claim.
func (g *group) works(alloc structs.AllocStub) bool {
	if alloc.Status != structs.AllocRunning || g.Outages.Of(alloc.NodeID).Lost() || g.hindrance(alloc).Kind != "" {
		return false
	}
	if alloc.Stopping && g.hasStopped(alloc) {
		return false
	}
	if stalled := g.stalled[alloc.ID]; g.claims[alloc.ID] == nil {
		outdated := slices.ContainsFunc(g.volumesOf(alloc), func(key structs.Key) bool {
			volume := g.View.Volume(key)
			return volume != nil && volume.LastOn(alloc.NodeID).At.After(g.listedAt)
		})
		return !outdated && (stalled == nil || !stalled.Ghost())
	}
	return true
}

// hasStopped is for one that was told to stop and reads as running, which it does for good if its client has told of its end to servers that have forgotten that.
func (g *group) hasStopped(alloc structs.AllocStub) bool {
	spec := g.spec
	if claim := g.claims[alloc.ID]; claim != nil {
		spec = claim.Alloc.Group
	}
	return g.stopIsOverdue(spec, alloc.EndedAt) || slices.ContainsFunc(g.volumesOf(alloc), func(key structs.Key) bool {
		volume := g.View.Volume(key)
		if volume == nil || !g.Storage(volume.Disk.Plugin).Exclusive {
			return false
		}
		listing, host := g.View.Listing(volume.Disk.Plugin), g.View.Host(g.View.Node(alloc.NodeID), volume.Disk.Plugin)
		return listing.TakenAt.After(alloc.StartedAt) && listing.Lacks(structs.Attachment{Disk: volume.Disk, Host: host})
	})
}

func (a *assessment) stopIsOverdue(spec structs.Group, changed time.Time) bool {
	return !spec.StopUnbounded && a.Now.Sub(changed) > spec.StopTime+decide.ClientGrace
}

func (g *group) volumesOf(alloc structs.AllocStub) []structs.Key {
	return (&structs.Alloc{Job: g.job.Key, Name: alloc.Name, Group: g.spec}).Volumes()
}

// wanted is the count, less what a batch job has done. A job for every node wants what it has been given, and one at least.
func (g *group) wanted() int {
	done, placed := map[string]bool{}, 0
	for _, alloc := range g.allocs {
		switch {
		case alloc.Status == structs.AllocComplete && !alloc.Stopping && !g.job.Service && alloc.JobVersion == g.job.Version:
			done[alloc.Name] = true
		case g.job.OnEveryNode && !alloc.Stopping && !g.Outages.Of(alloc.NodeID).Away() && !g.superseded(alloc) && alloc.Status != structs.AllocComplete:
			placed++
		}
	}
	switch {
	case !g.job.OnEveryNode:
		return max(0, g.spec.Count-len(done))
	case g.spec.Count == 0 && placed == 0, len(done) > 0:
		return placed
	}
	return max(placed, 1)
}

// superseded reports whether a later allocation has the same place in the group.
func (g *group) superseded(alloc structs.AllocStub) bool {
	return len(g.successors(alloc)) > 0
}

func (g *group) successors(alloc structs.AllocStub) []structs.AllocStub {
	all := g.places[g.placeOf(alloc)]
	return all[:slices.IndexFunc(all, func(other structs.AllocStub) bool { return other.CreateIndex <= alloc.CreateIndex })]
}

func (g *group) needs() []decide.Need {
	spec := g.spec
	spec.Count = max(spec.Count, 1)
	seen := map[structs.Key]bool{}
	return slices.DeleteFunc(slices.Concat(decide.NeedsOf(g.job.Key, []structs.Group{spec})...), func(n decide.Need) bool {
		repeated := seen[n.Volume]
		seen[n.Volume] = true
		return repeated
	})
}

// unmet leaves out the volumes that belong to one working allocation alone.
func (g *group) unmet(needs []decide.Need) []decide.Need {
	served := map[structs.Key]bool{}
	for _, h := range g.holders[groupID{g.job.Key, g.spec.Name}] {
		served[h.volume.Key] = served[h.volume.Key] || g.working[h.AllocID]
	}
	if left := slices.DeleteFunc(slices.Clone(needs), func(n decide.Need) bool { return n.Request.PerAlloc && served[n.Volume] }); len(left) > 0 {
		return left
	}
	return needs
}

// date finds when the group was last known to write.
func (g *group) date() {
	row := &g.row
	row.Since = g.job.SubmitTime
	if g.listedAt.IsZero() {
		row.Since = g.Now
	}
	var fell time.Time
	for _, alloc := range g.allocs {
		o, started := g.Outages.Of(alloc.NodeID), func(a structs.AllocStub) bool { return !a.StartedAt.IsZero() }
		switch {
		case g.working[alloc.ID], slices.ContainsFunc(g.successors(alloc), started):
		case o.Lost() && !alloc.Status.Finished() && (started(alloc) || !g.superseded(alloc)):
			// The oldest comes last: a replacement that was lost too has not begun the outage.
			row.Fallen, fell = o.Node, o.LastWell(g.View.Windows)
		case alloc.Status == structs.AllocRunning:
			row.Since = cmp.Or(g.hindrance(alloc).since, g.Now)
		case started(alloc):
			row.Since = structs.Latest(row.Since, alloc.EndedAt)
		}
	}
	row.Since = structs.Earliest(cmp.Or(fell, row.Since, g.Now), g.Now)
}
