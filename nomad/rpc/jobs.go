package rpc

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/nomad-csi/nomad-csi/nomad/acl"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
	"github.com/nomad-csi/nomad-csi/nomad/wire"
)

type byJob struct {
	Header
	JobID string
}

func jobRequest(key structs.Key) *byJob { return &byJob{Header{Namespace: key.Namespace}, key.ID} }

// Jobs lists the modify index of every job.
func (c *Client) Jobs(ctx context.Context) (map[structs.Key]uint64, error) {
	reply, err := call[struct{ Jobs []wire.JobStub }](ctx, c, rpcJobs, &Header{Namespace: allNamespaces})
	indexes := make(map[structs.Key]uint64, len(reply.Jobs))
	for i := range reply.Jobs {
		indexes[reply.Jobs[i].Key()] = reply.Jobs[i].ModifyIndex
	}
	return indexes, err
}

// Job reads a job. It returns nil if there is none.
func (c *Client) Job(ctx context.Context, key structs.Key) (*structs.Job, error) {
	reply, err := call[struct{ Job *wire.Job }](ctx, c, rpcJob, jobRequest(key))
	if err != nil || reply.Job == nil {
		return nil, err
	}
	return reply.Job.Domain(), nil
}

// Evaluate makes the scheduler look at a job again.
func (c *Client) Evaluate(ctx context.Context, job structs.Key) error {
	_, err := call[struct{}](ctx, c, rpcEvaluate, jobRequest(job))
	return err
}

// Reschedule is Evaluate that also replaces the job's failed allocations without their delay.
func (c *Client) Reschedule(ctx context.Context, job structs.Key) error {
	type options struct{ ForceReschedule bool }
	_, err := call[struct{}](ctx, c, rpcEvaluate, &struct {
		byJob
		EvalOptions options
	}{*jobRequest(job), options{true}})
	return err
}

// StopAlloc has an allocation stopped and replaced.
func (c *Client) StopAlloc(ctx context.Context, namespace, id string) error {
	_, err := call[struct{}](ctx, c, rpcStopAlloc, &byAlloc{Header{Namespace: namespace}, id})
	return err
}

// DropAlloc deletes the record of one allocation, after which Nomad refuses its claims for good. Nomad takes this
// call only from a server's certificate where it checks those, and asks for no token, so the token is checked here.
func (c *Client) DropAlloc(ctx context.Context, namespace, id string) error {
	if err := c.may(ctx, rpcStopAlloc, func(r *acl.Rights) bool { return r.InNamespace(namespace, acl.AllocLifecycle) }); err != nil {
		return err
	}
	_, err := call[struct{}](ctx, c, rpcDropAlloc, &struct {
		Header
		Allocs []string
	}{Allocs: []string{id}})
	return err
}

type byAlloc struct {
	Header
	AllocID string
}

type evalList struct{ Evaluations []wire.Eval }

// skippedJobs finds the system jobs that their last evaluation left out for a volume. Nomad gives those no blocked one.
func (c *Client) skippedJobs(ctx context.Context) (skipped []wire.Eval, err error) {
	failed, err := call[evalList](ctx, c, rpcEvals, &Header{Namespace: allNamespaces, Filter: `Type == "system" and FailedTGAllocs is not empty`})
	seen := map[structs.Key]bool{}
	for _, eval := range failed.Evaluations {
		if !eval.Skipped() || seen[eval.Job()] {
			continue
		}
		seen[eval.Job()] = true
		own, err := call[evalList](ctx, c, rpcJobEvals, jobRequest(eval.Job()))
		if err != nil {
			return nil, err
		}
		if last := slices.MaxFunc(append(own.Evaluations, eval), func(a, b wire.Eval) int { return cmp.Compare(a.CreateIndex, b.CreateIndex) }); last.Skipped() {
			skipped = append(skipped, last)
		}
	}
	return skipped, err
}

// BlockedJobs lists the jobs with a blocked evaluation, and the system jobs that were skipped. It reads only those that known lacks.
func (c *Client) BlockedJobs(ctx context.Context, known map[string]*structs.BlockedJob) ([]*structs.BlockedJob, error) {
	reply, err := call[evalList](ctx, c, rpcEvals, &struct {
		Header
		FilterEvalStatus string
	}{Header{Namespace: allNamespaces}, wire.EvalBlocked})
	if err != nil {
		return nil, err
	}
	skipped, err := c.skippedJobs(ctx)
	if err != nil {
		return nil, err
	}
	var all []*structs.BlockedJob
	for _, eval := range append(reply.Evaluations, skipped...) {
		blocked := known[eval.ID]
		if blocked == nil {
			job, err := c.Job(ctx, eval.Job())
			if err != nil {
				return nil, err
			}
			blocked = eval.Blocked(job)
		}
		all = append(all, blocked)
	}
	return all, nil
}

// FailedDeployments lists those that Nomad has yet to collect.
func (c *Client) FailedDeployments(ctx context.Context) (failed []structs.FailedDeployment, err error) {
	reply, err := call[struct {
		Deployments []struct {
			Namespace, JobID, StatusDescription string
			JobVersion                          uint64
			TaskGroups                          map[string]struct{ DesiredCanaries int }
		}
	}](ctx, c, rpcDeployments, &Header{Namespace: allNamespaces, Filter: `Status == "failed"`})
	for _, d := range reply.Deployments {
		groups := slices.DeleteFunc(slices.Sorted(maps.Keys(d.TaskGroups)), func(name string) bool { return d.TaskGroups[name].DesiredCanaries == 0 })
		failed = append(failed, structs.FailedDeployment{CanaryGroups: groups, Job: structs.Key{Namespace: d.Namespace, ID: d.JobID}, Version: d.JobVersion,
			RolledBack: strings.Contains(d.StatusDescription, "- rolling back"), Words: d.StatusDescription})
	}
	return failed, err
}

// Alloc reads an allocation. It returns nil if there is none.
func (c *Client) Alloc(ctx context.Context, namespace, id string) (*structs.Alloc, error) {
	reply, err := call[struct{ Alloc *wire.Alloc }](ctx, c, rpcAlloc, &byAlloc{Header{Namespace: namespace}, id})
	if err != nil || reply.Alloc == nil {
		return nil, err
	}
	return reply.Alloc.Domain(), nil
}

// Allocs lists the allocations that have one of the statuses: the first so many or, given 0, all.
func (c *Client) Allocs(ctx context.Context, most int, statuses ...structs.AllocStatus) ([]structs.AllocStub, error) {
	req := &struct {
		Header
		Fields struct{ Resources, TaskStates bool }
	}{Header: Header{Namespace: allNamespaces, PerPage: int32(most)}}
	for i, status := range statuses {
		if i > 0 {
			req.Filter += " or "
		}
		req.Filter += fmt.Sprintf("ClientStatus == %q", status)
	}
	return c.allocStubs(ctx, rpcAllocs, req)
}

// Unsettled lists the allocations that are pending, are stopping, or have failed and have no successor, with what their tasks say.
func (c *Client) Unsettled(ctx context.Context) ([]structs.AllocStub, error) {
	const filter = `ClientStatus == "pending" or (ClientStatus == "running" and DesiredStatus != "run") or (ClientStatus == "failed" and NextAllocation == "")`
	return c.allocStubs(ctx, rpcAllocs, &Header{Namespace: allNamespaces, Filter: filter})
}

// JobAllocs lists the allocations that bear a job's ID, also those of a purged job.
func (c *Client) JobAllocs(ctx context.Context, job structs.Key) ([]structs.AllocStub, error) {
	return c.allocStubs(ctx, rpcJobAllocs, &struct {
		Header
		JobID string
		All   bool
	}{Header{Namespace: job.Namespace}, job.ID, true})
}

func (c *Client) allocStubs(ctx context.Context, m method, req request) ([]structs.AllocStub, error) {
	reply, err := call[struct{ Allocations []wire.AllocStub }](ctx, c, m, req)
	stubs := make([]structs.AllocStub, len(reply.Allocations))
	for i := range reply.Allocations {
		stubs[i] = reply.Allocations[i].Domain()
	}
	return stubs, err
}
