// Package health says, for each task group that has a CSI volume, whether it can write, and if not, why
// and since when. Nothing else judges that: every view renders its rows. It has no clock and does no I/O.
package health

import (
	"cmp"
	"slices"
	"time"

	"github.com/nomad-csi/nomad-csi/nomad/structs"
	"github.com/nomad-csi/nomad-csi/nomad/volumewatcher/decide"
)

// TooLong is how long a job is down, or a watcher blind, before people are told.
const TooLong = 30 * time.Second

// State is how a group is doing. The values appear in JSON and as metric labels.
type State string

// The states.
const (
	// Down means that it should run and cannot use its volume, and that nothing under way will end that.
	Down State = "down"
	// Unknown means that we cannot see.
	Unknown State = "unknown"
	// Moving means that it is down, and that something under way will end that.
	Moving State = "moving"
	// Writing means that its wanted allocations run, with their disks, on nodes that are heard.
	Writing State = "writing"
)

// States lists them all, worst first.
var States = []State{Down, Unknown, Moving, Writing}

// Row is one task group.
type Row struct {
	Job   structs.Key
	Group string
	State State
	// Since is when it came to write or, in the other states, when it was last known to.
	Since  time.Time
	Wanted int
	// Writers are the allocations that work.
	Writers []Writer
	// Volumes are those that it lacks or, while it writes, all.
	Volumes []structs.Key
	// Cause is the first that is not under way or, if all are, the one that ends last. It is zero while the group writes.
	Cause Cause
	// Fallen is the node whose loss began the outage, or nil.
	Fallen *structs.Node

	// inspect means that the claims alone do not settle the row.
	inspect bool
}

// Writer is an allocation that works.
type Writer struct {
	Alloc string
	Node  *structs.Node
	// Claims is false for one that Nomad takes for running though its claim has gone.
	Claims bool
}

// Out reports whether the group is known not to write.
func (r Row) Out() bool { return r.State == Down || r.State == Moving }

// assessment is the work on one plan.
type assessment struct {
	*decide.Plan
	// watched means that a watcher acts on the plan.
	watched  bool
	holders  map[groupID][]holder
	cases    map[structs.Disk][]*decide.Case
	broken   map[string]*decide.Broken
	hung     map[string]decide.Trouble
	blocked  map[structs.Key]*structs.BlockedJob
	wakeable []*structs.BlockedJob
	stalled  map[string]*structs.Alloc
	// failed are the jobs with an allocation that has failed on a volume, and has no successor.
	failed map[structs.Key]bool
}

type groupID struct {
	job  structs.Key
	name string
}

// holder is a claim whose allocation is known.
type holder struct {
	volume *structs.Volume
	*structs.Claim
}

// Assess gives the rows, worst first. A job that is stopped, or has run to its end, has none.
func Assess(plan *decide.Plan) []Row {
	a := newAssessment(plan)
	var rows []Row
	for _, g := range a.groups() {
		if row := g.judge(); row.Wanted > 0 {
			rows = append(rows, row)
		}
	}
	slices.SortFunc(rows, func(x, y Row) int {
		return cmp.Or(slices.Index(States, x.State)-slices.Index(States, y.State), x.Job.Compare(y.Job), cmp.Compare(x.Group, y.Group))
	})
	return rows
}

// Inspect lists the jobs whose allocations the rows rest on. Until those are read, a cause is vague.
func Inspect(rows []Row) (jobs []structs.Key) {
	for _, row := range rows {
		if row.inspect {
			jobs = append(jobs, row.Job)
		}
	}
	return slices.Compact(slices.SortedFunc(slices.Values(jobs), structs.Key.Compare))
}

// Unclaimed lists the nodes on which a writer has no claim. Nothing else would have them called, and one may be dead.
func Unclaimed(rows []Row) (nodes []*structs.Node) {
	for _, row := range rows {
		for _, writer := range row.Writers {
			if !writer.Claims && !slices.Contains(nodes, writer.Node) {
				nodes = append(nodes, writer.Node)
			}
		}
	}
	return nodes
}

func newAssessment(plan *decide.Plan) *assessment {
	view := plan.View
	a := &assessment{
		Plan: plan, watched: decide.Halted(view) == "" && (!plan.Config().OneOff || view.Memory.Watched()), wakeable: decide.Wakeable(view),
		holders: map[groupID][]holder{}, cases: map[structs.Disk][]*decide.Case{}, broken: map[string]*decide.Broken{}, hung: map[string]decide.Trouble{},
		blocked: map[structs.Key]*structs.BlockedJob{}, stalled: map[string]*structs.Alloc{}, failed: map[structs.Key]bool{},
	}
	for _, volume := range view.Volumes {
		for i := range volume.Claims {
			if claim := &volume.Claims[i]; claim.Alloc != nil {
				id := groupID{claim.Alloc.Job, claim.Alloc.Group.Name}
				a.holders[id] = append(a.holders[id], holder{volume, claim})
			}
		}
	}
	for _, c := range plan.Cases {
		a.cases[c.Disk()] = append(a.cases[c.Disk()], c)
	}
	for i := range slices.Backward(plan.Broken) {
		a.broken[plan.Broken[i].AllocID()] = &plan.Broken[i]
	}
	for _, trouble := range plan.Troubles(structs.MountHangs) {
		a.hung[trouble.Alloc] = trouble
	}
	for _, job := range view.Blocked {
		a.blocked[job.Job] = job
	}
	for _, alloc := range view.Stalled {
		a.stalled[alloc.ID], a.failed[alloc.Job] = alloc, a.failed[alloc.Job] || alloc.Status == structs.AllocFailed && !alloc.Stopping
	}
	return a
}

// groups also has those whose job has yet to be read, as far as their claims and evaluations show them.
func (a *assessment) groups() (all []*group) {
	read := map[structs.Key]bool{}
	for _, known := range a.View.Jobs() {
		job := known.Job
		if read[known.Key] = job != nil; job == nil || job.Stopped || job.Launcher || job.Dormant && !job.Service && !a.failed[job.Key] {
			continue
		}
		for _, spec := range job.Groups {
			if len(spec.Volumes) > 0 {
				all = append(all, a.newGroup(job, spec))
			}
		}
	}
	unread := map[groupID]structs.Group{}
	for _, blocked := range a.View.Blocked {
		for _, spec := range blocked.Groups {
			spec.Count = max(spec.Count, 1)
			unread[groupID{blocked.Job, spec.Name}] = spec
		}
	}
	for id, holders := range a.holders {
		if i := slices.IndexFunc(holders, func(h holder) bool { return !h.Ended() && !h.Alloc.Stopping }); i >= 0 && !read[id.job] {
			spec := holders[i].Alloc.Group
			spec.Count = 1
			unread[id] = spec
		}
	}
	for id, spec := range unread {
		if !read[id.job] {
			all = append(all, a.newGroup(&structs.Job{Key: id.job, Service: true}, spec))
		}
	}
	return all
}
