package operations

import (
	"cmp"
	"context"
	"net/http"
	"slices"

	"github.com/nomad-csi/nomad-csi/api"
	"github.com/nomad-csi/nomad-csi/nomad/state"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// NodeUse returns what a drain of the node with this ID has to move, and in which order.
func (o *Operator) NodeUse(ctx context.Context, id string) (*api.NodeUse, error) {
	return serve(ctx, o, func(r *request) (*api.NodeUse, error) {
		if err := cmp.Or(r.Caller.MayReadNodes(r.ctx), r.Caller.MayReadPlugins(r.ctx)); err != nil {
			return nil, err
		}
		plan, err := r.report(func(_ *structs.Volume, c *structs.Claim) bool { return string(c.NodeID) == id })
		if err == nil {
			err = r.Loop.Mirror.Inspect(r.ctx, []structs.NodeID{structs.NodeID(id)}, nil)
		}
		if err != nil {
			return nil, err
		}
		node, scene := plan.View.Nodes[structs.NodeID(id)], r.scene(plan)
		if node == nil {
			return nil, refuse(http.StatusNotFound, "no node has the ID %q", id)
		}
		use := &api.NodeUse{NodeID: id, NodeName: node.Name, Claims: scene.ClaimsOn(node), Blockers: scene.Holds(plan.Blockers), Allocs: []api.NodeAlloc{},
			ControllersElsewhere: map[string]int{}, Blind: scene.Unseen()}
		for _, plugin := range plan.View.Plugins {
			use.ControllersElsewhere[plugin.ID] = otherControllers(plan.View, plugin, node.ID)
		}
		for _, alloc := range r.Loop.Mirror.Store().View().NodeAllocs[node.ID].Allocs {
			if alloc.Ghost() {
				use.Ghosts++
			} else if alloc.Status.Active() && !alloc.System {
				use.JobsLeft++
			}
			// A client that has just come back has yet to say what has become of a lost one.
			if (alloc.Status == structs.AllocPending && !alloc.Stopping || alloc.Status == structs.AllocLost && !node.Silent()) && len(alloc.Group.Volumes) > 0 {
				use.Starting++
			}
			if !alloc.Status.Active() || len(alloc.Group.Volumes)+len(alloc.Group.Plugins) == 0 {
				continue
			}
			if !r.viewer.Jobs(alloc.Job.Namespace) {
				use.Blind = "the token may not read every job that uses CSI on the node"
				continue
			}
			use.Allocs = append(use.Allocs, describeAlloc(alloc))
		}
		return use, nil
	})
}

func describeAlloc(alloc *structs.Alloc) api.NodeAlloc {
	described := api.NodeAlloc{
		ID: alloc.ID, Namespace: alloc.Job.Namespace, JobID: alloc.Job.ID, System: alloc.System, Batch: alloc.Batch, Stopping: alloc.Stopping || alloc.Moved,
	}
	for _, task := range alloc.Group.Plugins {
		described.Plugins = append(described.Plugins, api.PluginRole{PluginID: task.Plugin, Controller: task.Controller, Node: task.Node})
	}
	return described
}

func otherControllers(view *state.View, plugin *structs.Plugin, node structs.NodeID) int {
	return view.CountHealthy(slices.DeleteFunc(slices.Clone(plugin.Controllers), func(i structs.Instance) bool { return i.NodeID == node }))
}
