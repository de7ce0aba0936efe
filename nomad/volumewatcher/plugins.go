package volumewatcher

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/nomad-csi/nomad-csi/nomad/mirror"
	"github.com/nomad-csi/nomad-csi/nomad/state"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// References is the scope that counting a plugin's references needs.
const References = mirror.Region | mirror.Volumes | mirror.Plugins | mirror.Nodes | mirror.Jobs

var (
	// ErrPluginInUse means that something live refers to the plugin.
	ErrPluginInUse = errors.New("the plugin is in use")
	// ErrPluginStays means that nothing live refers to the plugin, and Nomad keeps it all the same.
	ErrPluginStays = errors.New("nothing live refers to the plugin, but Nomad keeps it")
	// ErrBlind means that the token may not see every reference.
	ErrBlind = errors.New("the token cannot see every volume and job that could refer to the plugin")
)

// PluginWriter can also do what releases before 1.8 need.
type PluginWriter interface {
	Writer
	RegisterPlaceholder(ctx context.Context, job structs.Key, plugin string) error
	PurgePlaceholder(ctx context.Context, job structs.Key) error
}

// Deletable reports whether Nomad's own call can remove a stale plugin. Before 1.8 it refuses one
// that names any job.
func Deletable(view *state.View, plugin *structs.Plugin) bool {
	return view.Region.PrunesPlugins || len(plugin.Jobs) == 0
}

// DeleteStale removes a stale plugin with Nomad's own call, after counting its references anew.
// It returns the view that it decided on.
func (e *Engine) DeleteStale(ctx context.Context, w Writer, id string) (*state.View, error) {
	view, err := e.Read(ctx, References)
	switch {
	case err != nil || view.Plugins[id] == nil:
		return view, err
	case !view.Usage(id).Stale():
		return view, ErrPluginInUse
	case view.BlindSpot() != "":
		return view, ErrBlind
	case !Deletable(view, view.Plugins[id]):
		return view, ErrPluginStays
	}
	if gone, err := w.DeletePlugin(ctx, id); err != nil || gone {
		return view, err
	}
	return view, ErrPluginStays
}

// Deregister removes a stale plugin by whatever way works on this release, and reads back. It
// returns the jobs that it made and purged on the way, and the last view.
func (e *Engine) Deregister(ctx context.Context, w PluginWriter, id string) (placeholders []structs.Key, view *state.View, err error) {
	if placeholders, err = e.PurgeLeftovers(ctx, w); err != nil {
		return placeholders, nil, err
	}
	if view, err = e.DeleteStale(ctx, w, id); !errors.Is(err, ErrPluginStays) {
		return placeholders, view, err
	}
	for _, ref := range view.Usage(id).References {
		if ref.Standing != state.PurgedJob {
			continue
		}
		if err := w.RegisterPlaceholder(ctx, ref.Key, id); err != nil {
			return placeholders, view, err
		}
		if err := w.PurgePlaceholder(context.WithoutCancel(ctx), ref.Key); err != nil {
			return placeholders, view, err
		}
		placeholders = append(placeholders, ref.Key)
	}
	view, err = e.DeleteStale(ctx, w, id)
	return placeholders, view, err
}

// PurgeLeftovers purges the placeholder jobs of a removal that was interrupted.
func (e *Engine) PurgeLeftovers(ctx context.Context, w PluginWriter) ([]structs.Key, error) {
	view, err := e.Read(ctx, References)
	if err != nil {
		return nil, err
	}
	var purged []structs.Key
	for _, job := range view.Jobs() {
		if job.Job != nil && job.Job.Placeholder {
			if err := w.PurgePlaceholder(ctx, job.Key); err != nil {
				return purged, err
			}
			purged = append(purged, job.Key)
		}
	}
	return purged, nil
}

// removeStalePlugins removes each plugin that has been stale for its time. If that fails, the time
// starts over.
func (w *Watcher) removeStalePlugins(ctx context.Context) {
	staleSince := map[string]time.Time{}
	for ; ctx.Err() == nil; mirror.Sleep(ctx, w.pluginCheckEvery()) {
		view, stale := w.stalePlugins(ctx)
		before := staleSince
		staleSince = map[string]time.Time{}
		for _, id := range stale {
			since, seen := before[id]
			if !seen {
				since = time.Now()
			}
			wait := w.config.RemoveStaleAfter(id)
			halted := view.Memory.Pause != nil || view.Memory.Fault != "" || !w.leading.Load()
			if wait == structs.Never || time.Since(since) < wait || halted {
				staleSince[id] = since
			} else {
				w.removePlugin(ctx, id)
			}
		}
	}
}

func (w *Watcher) pluginCheckEvery() time.Duration {
	every := time.Minute
	for _, rules := range w.config.Plugins {
		if rules.RemoveStaleAfter > 0 {
			every = min(every, max(rules.RemoveStaleAfter/4, tickEvery))
		}
	}
	return every
}

// stalePlugins reads the jobs only if some plugin has no volume and no node to show that it is live.
func (w *Watcher) stalePlugins(ctx context.Context) (*state.View, []string) {
	view := w.mirror.Store().View()
	var suspects []string
	for id := range view.Plugins {
		if !view.HasVolumes(id) && !slices.ContainsFunc(view.Usage(id).Live(), func(r state.Reference) bool { return r.Kind == state.RefNode }) {
			suspects = append(suspects, id)
		}
	}
	if len(suspects) == 0 {
		return view, nil
	}
	view, err := w.Read(ctx, References)
	if err != nil {
		w.journal.failed(OpPlugin, err)
		return nil, nil
	}
	return view, slices.DeleteFunc(suspects, func(id string) bool { return view.Plugins[id] == nil || !view.Usage(id).Stale() })
}

func (w *Watcher) removePlugin(ctx context.Context, id string) {
	if w.options.DryRun {
		w.options.Log.Info("would remove a stale plugin", "plugin", hclog.Quote(id))
		return
	}
	switch _, err := w.DeleteStale(ctx, w.cluster, id); {
	case err == nil:
		w.options.Log.Info("removed a stale plugin", "plugin", hclog.Quote(id))
	case errors.Is(err, ErrPluginStays):
		w.options.Log.Info(`leaving a stale plugin that Nomad's own call cannot remove: run "nomad-csi plugin deregister"`, "plugin", hclog.Quote(id))
	case !errors.Is(err, ErrPluginInUse):
		w.journal.failed(OpPlugin, err, "plugin", hclog.Quote(id))
	}
}
