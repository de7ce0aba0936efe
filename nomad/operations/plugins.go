package operations

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/nomad-csi/nomad-csi/api"
	"github.com/nomad-csi/nomad-csi/helper/text"
	"github.com/nomad-csi/nomad-csi/nomad/doctor"
	"github.com/nomad-csi/nomad-csi/nomad/executor"
	"github.com/nomad-csi/nomad-csi/nomad/history"
	"github.com/nomad-csi/nomad-csi/nomad/mirror"
	"github.com/nomad-csi/nomad-csi/nomad/plugins"
	"github.com/nomad-csi/nomad-csi/nomad/state"
	"github.com/nomad-csi/nomad-csi/nomad/volumewatcher/decide"
)

// Plugins returns the plugin with this ID or, if there is none, all whose IDs start with it.
func (o *Operator) Plugins(ctx context.Context, prefix string) ([]api.Plugin, error) {
	return serve(ctx, o, func(r *request) ([]api.Plugin, error) {
		if err := r.Caller.MayReadPlugins(r.ctx); err != nil {
			return nil, err
		}
		view, err := r.Loop.Mirror.Share(r.ctx, mirror.References|mirror.Records)
		if err != nil {
			return nil, err
		}
		found, scene := []api.Plugin{}, r.scene(decide.Decide(view, r.Loop.Config, time.Now(), nil))
		for _, plugin := range view.SortedPlugins() {
			if plugin.ID == prefix || view.Plugins[prefix] == nil && strings.HasPrefix(plugin.ID, prefix) {
				found = append(found, scene.Plugin(plugin))
			}
		}
		return found, nil
	})
}

// DeregisterPlugin removes the plugin with exactly this ID, if nothing live refers to it.
func (o *Operator) DeregisterPlugin(ctx context.Context, id string) (*api.PluginRemoval, error) {
	return serve(ctx, o, func(r *request) (*api.PluginRemoval, error) { return r.deregisterPlugin(id) })
}

func (r *request) deregisterPlugin(id string) (*api.PluginRemoval, error) {
	if err := r.Caller.MayManage(r.ctx); err != nil {
		return nil, err
	}
	known, err := r.Caller.Plugins(r.ctx)
	if err != nil {
		return nil, err
	}
	remover := plugins.Remover{Mirror: r.Loop.Mirror, Executor: r.Loop.Executor, Credential: r.Credential, DryRun: r.DryRun}
	placeholders, view, err := remover.Deregister(r.ctx, id)
	reply := &api.PluginRemoval{Removed: err == nil && !r.DryRun, Placeholders: []string{}, Message: text.Sprintf("Plugin %q was not removed: %v.", id, err)}
	for _, job := range placeholders {
		reply.Placeholders = append(reply.Placeholders, job.ID)
	}
	var keptBy []state.Reference
	switch _, existed := known[id]; {
	case err == nil && len(known) == 0:
		return nil, refuse(http.StatusNotFound, "no plugin %q: the cluster has no CSI plugins", id)
	case err == nil && !existed:
		return nil, refuse(http.StatusNotFound, "no plugin %q. The nearest are %s", id, text.List(text.ByLikeness(id, slices.Collect(maps.Keys(known)))))
	case err == nil && r.DryRun:
		reply.WouldRemove, reply.Message = true, text.Sprintf("Would remove plugin %q, since nothing live refers to it.", id)
	case err == nil:
		r.did(text.Sprintf("removed plugin %q", id), nil)
		reply.Message = text.Sprintf("Plugin %q is removed.", id)
	case errors.Is(err, executor.ErrPluginInUse):
		keptBy = view.Usage(id).Live()
	case errors.Is(err, executor.ErrPluginStays):
		r.did(text.Sprintf(history.InVain+"remove plugin %q", id), nil)
		keptBy = view.Usage(id).References
	default:
		return nil, err
	}
	reply.References = doctor.Scene{View: view, Viewer: r.viewer}.References(keptBy)
	return reply, nil
}

// KeptMessage says in one text why a plugin was not removed.
func KeptMessage(removal *api.PluginRemoval) string {
	parts := []string{removal.Message}
	for _, ref := range removal.References[:min(len(removal.References), 10)] {
		parts = append(parts, doctor.Sentence(doctor.ReferencePhrase(ref)+" "+ref.Why))
	}
	return strings.Join(parts, " ")
}
