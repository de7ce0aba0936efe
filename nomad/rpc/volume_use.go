package rpc

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// These reads go over HTTP, so they work wherever the stock command does.

// ErrNoSuchJob means that no job, or more than one, goes by a name.
var ErrNoSuchJob = errors.New("no single job has that ID or prefix")

// FindJob finds the job that the stock binary takes an ID or a prefix for.
func (c *Client) FindJob(ctx context.Context, namespace, prefix string) (structs.Key, error) {
	api, err := c.API()
	if err != nil {
		return structs.Key{}, err
	}
	jobs, _, err := api.Jobs().List((&nomad.QueryOptions{Namespace: namespace, Prefix: prefix}).WithContext(ctx))
	if HasStatus(err, http.StatusForbidden) {
		return structs.Key{Namespace: namespace, ID: prefix}, nil // a token that may not list jobs names them in full
	} else if err != nil {
		return structs.Key{}, err
	}
	if exact := slices.DeleteFunc(slices.Clone(jobs), func(job *nomad.JobListStub) bool { return job.ID != prefix }); len(exact) > 0 {
		jobs = exact
	}
	if len(jobs) != 1 {
		return structs.Key{}, fmt.Errorf("%q: %w", prefix, ErrNoSuchJob)
	}
	return structs.Key{Namespace: jobs[0].Namespace, ID: jobs[0].ID}, nil
}

// HasStatus reports whether Nomad's HTTP API has answered with this code.
func HasStatus(err error, status int) bool {
	refusal, ok := errors.AsType[nomad.UnexpectedResponseError](err)
	return ok && refusal.StatusCode() == status
}

// VolumeUse is what of a job may still be using a CSI volume, on nodes that are heard from.
type VolumeUse struct {
	Stopped bool
	Allocs  []string
	Index   uint64
}

// VolumeUse reads a job's allocations, once they have changed after the index or a few seconds are over.
func (c *Client) VolumeUse(ctx context.Context, job structs.Key, after uint64) (VolumeUse, error) {
	api, err := c.API()
	if err != nil {
		return VolumeUse{}, err
	}
	options := func() *nomad.QueryOptions { return (&nomad.QueryOptions{Namespace: job.Namespace}).WithContext(ctx) }
	waiting := options()
	waiting.WaitIndex, waiting.WaitTime = after, 5*time.Second
	stubs, meta, err := api.Jobs().Allocations(job.ID, true, waiting)
	if err != nil {
		return VolumeUse{}, err
	}
	use := VolumeUse{Index: meta.LastIndex}
	// Each version of the job has volumes of its own.
	hasVolumes := map[string]bool{}
	for _, stub := range slices.DeleteFunc(stubs, tasksHaveEnded) {
		group := fmt.Sprint(stub.JobVersion, " ", stub.TaskGroup)
		if _, known := hasVolumes[group]; !known {
			alloc, _, err := api.Allocations().Info(stub.ID, options())
			if err != nil {
				return use, err
			}
			volumes := slices.Collect(maps.Values(alloc.GetTaskGroup().Volumes))
			hasVolumes[group] = slices.ContainsFunc(volumes, func(v *nomad.VolumeRequest) bool { return v.Type == "csi" })
		}
		if hasVolumes[group] {
			use.Allocs = append(use.Allocs, stub.ID)
		}
	}
	var state struct{ Stop bool }
	if _, err = api.Raw().Query("/v1/job/"+url.PathEscape(job.ID), &state, options()); HasStatus(err, http.StatusNotFound) {
		return use, fmt.Errorf("%q: %w", job.ID, ErrNoSuchJob)
	}
	use.Stopped = state.Stop
	return use, err
}

// tasksHaveEnded counts a silent node's as ended, since no word of them will come.
func tasksHaveEnded(alloc *nomad.AllocationListStub) bool {
	status := structs.AllocStatus(alloc.ClientStatus)
	for _, task := range alloc.TaskStates {
		if status.Finished() && task.State != "dead" {
			return false
		}
	}
	return !status.Active()
}
