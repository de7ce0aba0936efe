package executor

import (
	"context"
	"errors"

	"github.com/nomad-csi/nomad-csi/nomad/mirror"
	"github.com/nomad-csi/nomad-csi/nomad/state"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

var (
	// ErrPluginInUse means that something live refers to the plugin.
	ErrPluginInUse = errors.New("the plugin is in use")
	// ErrPluginStays means that nothing live refers to the plugin, and Nomad keeps it all the same.
	ErrPluginStays = errors.New("nothing live refers to the plugin, but Nomad keeps it")
	// ErrPartialView means that the token may not see every reference.
	ErrPartialView = errors.New("the token cannot see every volume and job that could refer to the plugin")
)

// CheckStale counts a plugin's references anew, and says why it may not be removed.
func (e *Executor) CheckStale(ctx context.Context, id string) (*state.View, error) {
	view, err := e.mirror.Read(ctx, mirror.References)
	switch {
	case err != nil || view.Plugins[id] == nil:
		return view, err
	case !view.Usage(id).Stale():
		return view, ErrPluginInUse
	case view.Unseen() != "":
		return view, ErrPartialView
	}
	return view, nil
}

// DeletePlugin removes a stale plugin with Nomad's own call. It returns the view that it decided on.
func (e *Executor) DeletePlugin(ctx context.Context, as Credential, id string) (*state.View, error) {
	view, err := e.CheckStale(ctx, id)
	switch {
	case err != nil || view.Plugins[id] == nil:
		return view, err
	case !view.Region.PrunesPlugins && len(view.Plugins[id].Jobs) > 0: // before 1.8 Nomad refuses one that names any job
		return view, ErrPluginStays
	}
	if gone, err := as.writer.DeletePlugin(ctx, id); err != nil || gone {
		return view, err
	}
	return view, ErrPluginStays
}

// DropReference makes Nomad forget that a purged job ran a plugin, by making and purging a placeholder in its name.
func (e *Executor) DropReference(ctx context.Context, as Credential, job structs.Key, plugin string) error {
	if err := as.writer.RegisterPlaceholder(ctx, job, plugin); err != nil {
		return err
	}
	return e.PurgePlaceholder(context.WithoutCancel(ctx), as, job)
}

// PurgePlaceholder purges a job, if it is a placeholder of ours.
func (*Executor) PurgePlaceholder(ctx context.Context, as Credential, job structs.Key) error {
	return as.writer.PurgePlaceholder(ctx, job)
}
