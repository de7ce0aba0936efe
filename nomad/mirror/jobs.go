package mirror

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/nomad-csi/nomad-csi/nomad/rpc"
	"github.com/nomad-csi/nomad-csi/nomad/state"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// unlessDenied keeps a token that may not read jobs from failing the whole refresh. Nothing is
// released on these reads, and Region reports the missing right.
func unlessDenied(err error) error {
	if errors.Is(err, rpc.ErrDenied) {
		return nil
	}
	return err
}

func (r *refresh) readBlocked(ctx context.Context) error {
	known := map[string]*structs.BlockedJob{}
	for _, job := range r.before.Blocked {
		known[job.EvalID] = job
	}
	all, err := r.source.BlockedJobs(ctx, known)
	r.change(func(txn *state.Txn) { txn.SetBlocked(all) })
	return unlessDenied(err)
}

// readStalled reads each such allocation once for each change.
func (r *refresh) readStalled(ctx context.Context) error {
	stubs, err := r.source.Unsettled(ctx)
	if err != nil {
		return unlessDenied(err)
	}
	known := map[string]*structs.Alloc{}
	for _, alloc := range r.before.Stalled {
		known[alloc.ID] = alloc
	}
	stubs = slices.DeleteFunc(stubs, func(a structs.AllocStub) bool { return !a.Stalled() })
	read, err := readAll(ctx, stubs, func(ctx context.Context, stub structs.AllocStub) (*structs.Alloc, error) {
		if old := known[stub.ID]; old != nil && old.ModifyIndex == stub.ModifyIndex {
			return old, nil
		}
		return r.readAlloc(ctx, stub)
	})
	all := slices.DeleteFunc(slices.Collect(maps.Values(read)), func(a *structs.Alloc) bool { return a == nil || len(a.Group.Volumes) == 0 })
	for _, alloc := range all {
		r.name(alloc.NodeID, alloc.NodeName)
	}
	r.change(func(txn *state.Txn) { txn.SetStalled(all) })
	return unlessDenied(err)
}

func (r *refresh) readAlloc(ctx context.Context, stub structs.AllocStub) (*structs.Alloc, error) {
	return r.source.Alloc(ctx, stub.Job.Namespace, stub.ID)
}

// readJobs reads every job once per version, since Nomad's own list of a plugin's jobs is not to
// be trusted, and each time the allocations of those that have to do with a plugin.
func (r *refresh) readJobs(ctx context.Context) error {
	listed, err := r.source.Jobs(ctx)
	if unlessDenied(err) != nil {
		return err
	}
	r.change((*state.Txn).NoteJobsRead)
	wanted := map[structs.Key]bool{}
	for key, index := range listed {
		if old := r.before.Job(key); old == nil || old.Job == nil || old.Job.ModifyIndex != index {
			wanted[key] = true
		}
	}
	referred := r.referredJobs()
	maps.Copy(wanted, referred)
	for _, old := range r.before.Jobs() {
		if _, ok := listed[old.Key]; !ok || runsPlugins(old) {
			wanted[old.Key] = true
		}
	}
	read, err := readAll(ctx, slices.Collect(maps.Keys(wanted)), func(ctx context.Context, key structs.Key) (*state.JobState, error) {
		job, err := r.readJob(ctx, key, referred[key])
		return job, unlessDenied(err)
	})
	for key, job := range read {
		r.change(func(txn *state.Txn) {
			if job == nil || job.Job == nil && len(job.Allocs) == 0 && !referred[key] {
				txn.DeleteJob(key)
			} else {
				txn.PutJob(job)
			}
		})
	}
	return err
}

func (r *refresh) referredJobs() map[structs.Key]bool {
	plugins := maps.Clone(r.before.Plugins)
	maps.Copy(plugins, r.plugins)
	referred := map[structs.Key]bool{}
	for _, plugin := range plugins {
		if plugin == nil {
			continue
		}
		for _, key := range plugin.Jobs {
			referred[key] = true
		}
	}
	return referred
}

func runsPlugins(job *state.JobState) bool {
	return job != nil && (len(job.Allocs) > 0 ||
		job.Job != nil && slices.ContainsFunc(job.Job.Groups, func(g structs.Group) bool { return len(g.Plugins) > 0 }))
}

func (r *refresh) readJob(ctx context.Context, key structs.Key, referred bool) (*state.JobState, error) {
	job, err := r.source.Job(ctx, key)
	if err != nil {
		return nil, err
	}
	read := &state.JobState{Key: key, Job: job}
	if !referred && !runsPlugins(read) && !runsPlugins(r.before.Job(key)) {
		return read, nil
	}
	stubs, err := r.source.JobAllocs(ctx, key)
	if err != nil {
		return nil, err
	}
	// An allocation runs what its own version of the job declared. One of each shape tells what that was.
	type shape struct {
		version uint64
		group   string
	}
	tasks := map[shape][]structs.PluginTask{}
	for _, stub := range stubs {
		if stub.Status.Ended() {
			continue
		}
		its := shape{stub.JobVersion, stub.Group}
		if _, ok := tasks[its]; !ok {
			alloc, err := r.readAlloc(ctx, stub)
			if err != nil {
				return nil, err
			} else if alloc == nil {
				continue
			}
			tasks[its] = alloc.Group.Plugins
		}
		if len(tasks[its]) > 0 {
			read.Allocs = append(read.Allocs, state.PluginAlloc{ID: stub.ID, Node: stub.NodeID, Tasks: tasks[its]})
		}
	}
	return read, nil
}
