package agent

import (
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/nomad-csi/nomad-csi/api"
	"github.com/nomad-csi/nomad-csi/helper/text"
	"github.com/nomad-csi/nomad-csi/nomad/doctor"
	"github.com/nomad-csi/nomad-csi/nomad/state"
	"github.com/nomad-csi/nomad-csi/nomad/volumewatcher"
)

func plugins(r *request) (*[]api.Plugin, error) {
	if err := r.caller.MayReadPlugins(r.ctx); err != nil {
		return nil, err
	}
	view, err := r.engine.Read(r.ctx, volumewatcher.References)
	if err != nil {
		return nil, err
	}
	scene, prefix := doctor.Scene{View: view, Viewer: r.viewer}, r.query("prefix")
	found := []api.Plugin{}
	for _, plugin := range view.SortedPlugins() {
		if plugin.ID == prefix || view.Plugins[prefix] == nil && strings.HasPrefix(plugin.ID, prefix) {
			found = append(found, scene.Plugin(plugin))
		}
	}
	return &found, nil
}

func deregisterPlugin(r *request) (*api.PluginRemoval, error) {
	if err := r.caller.MayManage(r.ctx); err != nil {
		return nil, err
	}
	id := r.PathValue("id")
	known, err := r.caller.Plugins(r.ctx)
	if err != nil {
		return nil, err
	}
	placeholders, view, err := r.engine.Deregister(r.ctx, r.caller, id)
	reply := &api.PluginRemoval{Removed: err == nil, References: []api.PluginReference{}, Placeholders: []string{}}
	for _, job := range placeholders {
		reply.Placeholders = append(reply.Placeholders, job.ID)
	}
	_, existed := known[id]
	switch {
	case err == nil && !existed:
		return nil, refuse(http.StatusNotFound, "%s", NoPluginMessage(id, slices.Collect(maps.Keys(known))))
	case err == nil:
		reply.Message = fmt.Sprintf("Plugin %q is removed.", id)
		return reply, nil
	case errors.Is(err, volumewatcher.ErrPluginInUse):
		return keptBy(reply, r, view, id, err, view.Usage(id).Live())
	case errors.Is(err, volumewatcher.ErrPluginStays):
		return keptBy(reply, r, view, id, err, view.Usage(id).References)
	}
	return nil, err
}

// NoPluginMessage says that there is no such plugin, and which there are.
func NoPluginMessage(id string, known []string) string {
	if len(known) == 0 {
		return fmt.Sprintf("no plugin %q: the cluster has no CSI plugins", id)
	}
	return fmt.Sprintf("no plugin %q. The nearest are %s", id, text.List(text.ByLikeness(id, known)))
}

func keptBy(reply *api.PluginRemoval, r *request, view *state.View, id string, cause error, references []state.Reference) (*api.PluginRemoval, error) {
	reply.References = doctor.Scene{View: view, Viewer: r.viewer}.References(references)
	reply.Message = fmt.Sprintf("Plugin %q was not removed: %v.", id, cause)
	var parts []string
	for _, ref := range reply.References[:min(len(references), 10)] {
		parts = append(parts, doctor.Sentence(doctor.ReferencePhrase(ref)+" "+ref.Why))
	}
	return reply, refuse(http.StatusConflict, "%s %s", reply.Message, strings.Join(parts, " "))
}
