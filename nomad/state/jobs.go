package state

import (
	"slices"
	"time"

	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// JobState is a job ID with the plugins that run, or should run, under it.
type JobState struct {
	Key structs.Key
	// Job is nil if the job is purged. Its allocations can outlive it.
	Job *structs.Job
	// Allocs are those that have not ended and run a plugin.
	Allocs []PluginAlloc
}

// PluginAlloc is an allocation that runs plugins, as its own version of the job has them.
type PluginAlloc struct {
	ID    string
	Node  structs.NodeID
	Tasks []structs.PluginTask
}

func (j *JobState) plugins() []string {
	var tasks []structs.PluginTask
	if j.Job != nil {
		for _, group := range j.Job.Groups {
			tasks = append(tasks, group.Plugins...)
		}
	}
	for _, alloc := range j.Allocs {
		tasks = append(tasks, alloc.Tasks...)
	}
	var ids []string
	for _, task := range tasks {
		ids = append(ids, task.Plugin)
	}
	slices.Sort(ids)
	return slices.Compact(ids)
}

// PutJob stores a job's state.
func (t *Txn) PutJob(job *JobState) { jobs.put(t.txn, job) }

// DeleteJob makes a job one that was never read.
func (t *Txn) DeleteJob(key structs.Key) { jobs.delete(t.txn, keyID(key)) }

// Job returns a job's state, or nil if it was never read.
func (v *View) Job(key structs.Key) *JobState {
	job, _ := jobs.get(v.txn, keyID(key))
	return job
}

// JobAllocs are the allocations of a job. They are read only on demand.
type JobAllocs struct {
	Job    structs.Key
	Allocs []structs.AllocStub
	ReadAt time.Time
}

// HasPending reports whether one is pending, and is meant to run.
func (j JobAllocs) HasPending() bool {
	return slices.ContainsFunc(j.Allocs, func(a structs.AllocStub) bool { return a.Status == structs.AllocPending && !a.Stopping })
}

// SetJobAllocs stores what was read, and forgets what was read of other jobs long ago.
func (t *Txn) SetJobAllocs(byJob map[structs.Key][]structs.AllocStub) {
	for _, old := range jobAllocs.all(t.txn) {
		if t.now.Sub(old.ReadAt) > time.Minute {
			jobAllocs.delete(t.txn, keyID(old.Job))
		}
	}
	for job, allocs := range byJob {
		jobAllocs.put(t.txn, JobAllocs{Job: job, Allocs: allocs, ReadAt: t.now})
	}
}

// JobAllocs is empty for a job that was not read.
func (v *View) JobAllocs(job structs.Key) JobAllocs {
	read, _ := jobAllocs.get(v.txn, keyID(job))
	return read
}

// Jobs lists the jobs that were read.
func (v *View) Jobs() []*JobState { return jobs.all(v.txn) }

// WantsController reports whether a job may still bring a controller of the plugin back. A job
// that was not read may.
func (v *View) WantsController(plugin string) bool {
	if known := v.Plugins[plugin]; known != nil && slices.ContainsFunc(known.Jobs, func(key structs.Key) bool { return v.Job(key) == nil }) {
		return true
	}
	return v.Usage(plugin).Counts.ControllersExpected > 0
}
