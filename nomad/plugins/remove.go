// Package plugins removes the plugins that nothing live refers to.
package plugins

import (
	"context"
	"errors"

	"github.com/nomad-csi/nomad-csi/nomad/executor"
	"github.com/nomad-csi/nomad-csi/nomad/mirror"
	"github.com/nomad-csi/nomad-csi/nomad/state"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// Remover removes plugins with one token.
type Remover struct {
	Mirror     *mirror.Mirror
	Executor   *executor.Executor
	Credential executor.Credential
	// DryRun only checks.
	DryRun bool
}

// Deregister removes a stale plugin by whatever way works on this release, and reads back. It
// returns the placeholder jobs that it purged on the way, and the last view.
func (r Remover) Deregister(ctx context.Context, id string) (placeholders []structs.Key, view *state.View, err error) {
	if r.DryRun {
		view, err = r.Executor.CheckStale(ctx, id)
		return nil, view, err
	}
	if placeholders, err = r.purgeLeftovers(ctx); err != nil {
		return placeholders, nil, err
	}
	if view, err = r.Executor.DeletePlugin(ctx, r.Credential, id); !errors.Is(err, executor.ErrPluginStays) {
		return placeholders, view, err
	}
	for _, ref := range view.Usage(id).References {
		if ref.Standing != state.PurgedJob {
			continue
		}
		if err := r.Executor.DropReference(ctx, r.Credential, ref.Key, id); err != nil {
			return placeholders, view, err
		}
		placeholders = append(placeholders, ref.Key)
	}
	view, err = r.Executor.DeletePlugin(ctx, r.Credential, id)
	return placeholders, view, err
}

// purgeLeftovers purges the placeholder jobs of a removal that was interrupted.
func (r Remover) purgeLeftovers(ctx context.Context) ([]structs.Key, error) {
	view, err := r.Mirror.Read(ctx, mirror.References)
	if err != nil {
		return nil, err
	}
	var purged []structs.Key
	for _, job := range view.Jobs() {
		if job.Job != nil && job.Job.Placeholder {
			if err := r.Executor.PurgePlaceholder(ctx, r.Credential, job.Key); err != nil {
				return purged, err
			}
			purged = append(purged, job.Key)
		}
	}
	return purged, nil
}
