package operations

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/nomad-csi/nomad-csi/api"
	"github.com/nomad-csi/nomad-csi/nomad/mirror"
	"github.com/nomad-csi/nomad-csi/nomad/rpc"
	"github.com/nomad-csi/nomad-csi/nomad/state"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// administer checks the right to write our Variables, and reads them.
func (r *request) administer(scope mirror.Scope) (*state.View, error) {
	if err := r.Caller.MayWriteRecords(r.ctx); err != nil {
		return nil, err
	}
	return r.Loop.Mirror.Read(r.ctx, scope|mirror.Records)
}

// seesRecords refuses where a record that is missing from the view may exist all the same.
func (r *request) seesRecords(view *state.View, what string) error {
	if view.Memory.Fault != "" {
		return refuse(http.StatusConflict, "%s", view.Memory.Fault)
	}
	return r.reachesWatchers(what)
}

func (r *request) reachesWatchers(what string) error {
	if _, err := r.Own.Variables(r.ctx); errors.Is(err, rpc.ErrUnsupported) && r.Loop.Config.OneOff {
		return refuse(http.StatusConflict, "this release of Nomad has no Variables to keep %s in: point NOMAD_ADDR at each watcher in turn", what)
	}
	return nil
}

// Pause stops every watcher's writes.
func (o *Operator) Pause(ctx context.Context) (*api.Pause, error) {
	return serve(ctx, o, func(r *request) (*api.Pause, error) {
		view, err := r.administer(0)
		if err == nil {
			err = r.reachesWatchers("a pause")
		}
		if err != nil {
			return nil, err
		}
		if r.DryRun {
			return &api.Pause{Paused: view.Memory.Pause != nil}, nil
		}
		record := structs.Pause{Since: time.Now().UTC().Truncate(time.Second)}
		if old := view.Memory.Pause; old != nil && !old.Since.IsZero() {
			record = *old
		}
		durable, err := r.Loop.Executor.Save(r.ctx, r.Credential, view, record)
		if err == nil && view.Memory.Pause == nil {
			r.did("paused the watchers", nil)
		}
		return &api.Pause{Paused: true, Volatile: !durable}, err
	})
}

// Resume ends a pause.
func (o *Operator) Resume(ctx context.Context) (*api.Pause, error) {
	return serve(ctx, o, func(r *request) (*api.Pause, error) {
		view, err := r.administer(0)
		if err == nil {
			err = r.seesRecords(view, "a pause")
		}
		if err == nil && r.DryRun {
			return &api.Pause{Paused: view.Memory.Pause != nil}, nil
		} else if err == nil {
			err = r.Loop.Executor.Forget(r.ctx, r.Credential, view, structs.Pause{})
		}
		if err == nil && view.Memory.Pause != nil {
			r.did("resumed the watchers", nil)
		}
		return &api.Pause{}, err
	})
}
