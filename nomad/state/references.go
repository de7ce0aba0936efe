package state

import (
	"slices"

	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// ReferenceKind is the kind of thing that refers to a plugin.
type ReferenceKind string

// The kinds of reference.
const (
	RefVolume ReferenceKind = "volume"
	RefJob    ReferenceKind = "job"
	RefAlloc  ReferenceKind = "allocation"
	RefNode   ReferenceKind = "node"
)

// Standing says why a reference is live or stale.
type Standing string

// The standings. The text of each reads after the name of what refers.
const (
	Registered    Standing = "is registered with it"
	Declares      Standing = "declares it"
	StoppedJob    Standing = "is stopped, but still declares it"
	UnreadJob     Standing = "could not be read"
	Runs          Standing = "still runs it"
	Fingerprinted Standing = "reports it"

	PurgedJob      Standing = "was purged"
	DeclaresNoMore Standing = "no longer declares it"
	PlaceholderJob Standing = "is a placeholder that an interrupted removal left"
	DownNode       Standing = "is down"
	GoneNode       Standing = "is gone"
	ReportsNoMore  Standing = "no longer runs it"
)

// Live reports whether a reference of this standing keeps a plugin in use.
func (s Standing) Live() bool {
	return slices.Contains([]Standing{Registered, Declares, StoppedJob, UnreadJob, Runs, Fingerprinted}, s)
}

// Reference is one thing that refers to a plugin.
type Reference struct {
	Kind ReferenceKind
	// Key has no namespace for a node.
	Key      structs.Key
	Standing Standing
}

// Usage is what refers to a plugin, counted from what is live and not from Nomad's cached numbers.
type Usage struct {
	References []Reference
	Counts     structs.Counts
}

// Live lists the references that keep the plugin in use.
func (u Usage) Live() []Reference {
	return slices.DeleteFunc(slices.Clone(u.References), func(r Reference) bool { return !r.Standing.Live() })
}

// Stale reports whether nothing live refers to the plugin.
func (u Usage) Stale() bool { return len(u.Live()) == 0 }

// Usage counts the references to a plugin, whether or not Nomad has a record of it.
func (v *View) Usage(id string) Usage {
	plugin := v.Plugins[id]
	if plugin == nil {
		plugin = &structs.Plugin{ID: id}
	}
	var u Usage
	for _, volume := range volumes.referringTo(v.txn, id) {
		u.add(RefVolume, volume.Key, Registered)
	}
	v.countNodes(&u, plugin, v.countJobs(&u, plugin))
	u.Counts.ControllersHealthy, u.Counts.NodesHealthy = v.CountHealthy(plugin.Controllers), v.CountHealthy(plugin.Nodes)
	u.Counts.ControllersExpected = max(u.Counts.ControllersExpected, u.Counts.ControllersHealthy)
	u.Counts.NodesExpected = max(u.Counts.NodesExpected, u.Counts.NodesHealthy)
	return u
}

func (u *Usage) add(kind ReferenceKind, key structs.Key, standing Standing) {
	u.References = append(u.References, Reference{kind, key, standing})
}

// CountHealthy counts the instances that are healthy and on a ready node.
func (v *View) CountHealthy(instances []structs.Instance) int {
	healthy := 0
	for _, instance := range instances {
		if instance.Healthy && v.Node(instance.NodeID).Status == structs.NodeReady {
			healthy++
		}
	}
	return healthy
}

// countJobs returns the nodes on which an allocation runs the plugin.
func (v *View) countJobs(u *Usage, plugin *structs.Plugin) map[structs.NodeID]bool {
	running := map[structs.NodeID]bool{}
	keys := slices.Clone(plugin.Jobs)
	for _, job := range jobs.referringTo(v.txn, plugin.ID) {
		keys = append(keys, job.Key)
	}
	slices.SortFunc(keys, structs.Key.Compare)
	for _, key := range slices.Compact(keys) {
		job := v.Job(key)
		standing := jobStanding(job, plugin.ID)
		if standing.Live() || standing == PlaceholderJob || slices.Contains(plugin.Jobs, key) {
			u.add(RefJob, key, standing)
		}
		if job == nil {
			continue
		}
		for _, alloc := range job.Allocs {
			if slices.ContainsFunc(alloc.Tasks, func(t structs.PluginTask) bool { return t.Plugin == plugin.ID }) {
				u.add(RefAlloc, structs.Key{Namespace: key.Namespace, ID: alloc.ID}, Runs)
				running[alloc.Node] = true
			}
		}
		if standing == Declares {
			u.expect(job, plugin.ID)
		}
	}
	return running
}

func jobStanding(job *JobState, plugin string) Standing {
	switch {
	case job == nil:
		return UnreadJob
	case job.Job == nil:
		return PurgedJob
	case job.Job.Placeholder:
		return PlaceholderJob
	case !job.Job.Declares(plugin):
		return DeclaresNoMore
	case job.Job.Stopped:
		return StoppedJob
	}
	return Declares
}

// expect adds the instances that a job should have. A system job has no count, so what the
// scheduler has placed stands in for it.
func (u *Usage) expect(job *JobState, plugin string) {
	count := func(tasks []structs.PluginTask, times int) {
		for _, task := range tasks {
			if task.Plugin == plugin && task.Controller {
				u.Counts.ControllersExpected += times
			}
			if task.Plugin == plugin && task.Node {
				u.Counts.NodesExpected += times
			}
		}
	}
	if job.Job.OnEveryNode && len(job.Allocs) > 0 {
		for _, alloc := range job.Allocs {
			count(alloc.Tasks, 1)
		}
		return
	}
	for _, group := range job.Job.Groups {
		count(group.Plugins, group.Count)
	}
}

func (v *View) countNodes(u *Usage, plugin *structs.Plugin, running map[structs.NodeID]bool) {
	reporting := map[structs.NodeID]bool{}
	var ids []structs.NodeID
	for _, node := range nodes.referringTo(v.txn, plugin.ID) {
		if node.Status != structs.NodeGone {
			reporting[node.ID], ids = true, append(ids, node.ID)
		}
	}
	for _, instance := range slices.Concat(plugin.Controllers, plugin.Nodes) {
		ids = append(ids, instance.NodeID)
	}
	slices.Sort(ids)
	for _, id := range slices.Compact(ids) {
		standing := Fingerprinted
		switch node := v.Nodes[id]; {
		case node == nil: // not read, so unsure
		case node.Status == structs.NodeGone:
			standing = GoneNode
		case node.Status == structs.NodeDown:
			standing = DownNode
		case !reporting[id] && !running[id]:
			standing = ReportsNoMore
		}
		u.add(RefNode, structs.Key{ID: string(id)}, standing)
	}
}
