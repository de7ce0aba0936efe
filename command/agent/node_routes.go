package agent

import (
	"net/http"
	"slices"
	"time"

	"github.com/nomad-csi/nomad-csi/api"
	"github.com/nomad-csi/nomad-csi/nomad/mirror"
	"github.com/nomad-csi/nomad-csi/nomad/state"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
	"github.com/nomad-csi/nomad-csi/nomad/volumewatcher"
	"github.com/nomad-csi/nomad-csi/nomad/volumewatcher/decide"
)

// administer checks the right to write our Variables, and reads them.
func (r *request) administer(scope mirror.Scope) (*state.View, error) {
	if err := r.caller.MayWriteRecords(r.ctx); err != nil {
		return nil, err
	}
	return r.engine.Read(r.ctx, scope|mirror.Records)
}

func (r *request) nodeToMark() (*state.View, *structs.Node, error) {
	view, err := r.administer(mirror.BeforeWrite)
	if err != nil {
		return nil, nil, err
	}
	nodes := view.SortedNodes()
	if !r.viewer.Nodes() {
		nodes = slices.DeleteFunc(nodes, func(n *structs.Node) bool { return string(n.ID) != r.PathValue("id") })
	}
	marked := func(n *structs.Node) bool {
		_, ok := view.Memory.Marks[n.ID]
		return ok && r.Method == http.MethodDelete
	}
	holds := func(n *structs.Node) bool {
		return slices.ContainsFunc(view.Volumes, func(v *structs.Volume) bool {
			return slices.ContainsFunc(v.Claims, func(c structs.Claim) bool { return c.NodeID == n.ID })
		})
	}
	node, err := findNode(nodes, r.PathValue("id"), marked, (*structs.Node).Silent, holds)
	return view, node, err
}

func (r *request) describeMark(node *structs.Node, marked bool) *api.OutOfService {
	reply := &api.OutOfService{NodeID: string(node.ID), Marked: marked}
	if r.viewer.Nodes() {
		reply.NodeName = node.Name
	}
	return reply
}

func markOutOfService(r *request) (*api.OutOfService, error) {
	dryRun, err := r.flag("dry_run")
	if err != nil {
		return nil, err
	}
	view, node, err := r.nodeToMark()
	if err != nil {
		return nil, err
	}
	if !node.Silent() {
		return nil, refuse(http.StatusConflict, "node %q is %s, so its machine is on. To move its volumes, drain it", r.PathValue("id"), node.Status)
	}
	reply := r.describeMark(node, !dryRun)
	if !dryRun {
		mark := structs.Mark{NodeID: node.ID, Name: node.Name, Outage: node.OutageToRecord(), Since: time.Now().UTC().Truncate(time.Second)}
		durable, err := r.engine.Save(r.ctx, r.caller, view, mark)
		if err != nil {
			return nil, err
		}
		reply.Volatile = !durable
	}
	order := &decide.Order{Node: node.ID}
	result, err := r.engine.Release(r.ctx, r.caller, volumewatcher.Request{
		Order: order, Wait: defaultWait, Approve: func(volumewatcher.Decision) bool { return !dryRun },
	})
	if statusOf(err) == http.StatusForbidden && !dryRun {
		reply.Release = &api.Release{Status: api.StatusUnfinished, Failure: err.Error(),
			Message: "This token may not release the node's volumes, so they are left to a watcher."}
		return reply, nil
	} else if err != nil {
		return nil, err
	}
	reply.Release = r.describeRelease(result, order, !dryRun)
	reply.Release.Evaluated, err = r.wakeJobsOn(volumeKeys(result.Released))
	return reply, err
}

func undoOutOfService(r *request) (*api.OutOfService, error) {
	view, node, err := r.nodeToMark()
	if err != nil {
		return nil, err
	}
	// A detach that is still owed on the operator's word must not go ahead once that is withdrawn.
	for _, owed := range view.Memory.Owed {
		if owed.NodeID == node.ID && owed.Evidence == structs.EvidenceOperator {
			owed.Evidence = ""
			if _, err := r.engine.Save(r.ctx, r.caller, view, owed); err != nil {
				return nil, err
			}
		}
	}
	if err := r.engine.Forget(r.ctx, r.caller, view, structs.Mark{NodeID: node.ID}); err != nil {
		return nil, err
	}
	return r.describeMark(node, false), nil
}

func pause(r *request) (*api.Pause, error) {
	view, err := r.administer(0)
	if err != nil {
		return nil, err
	}
	record := structs.Pause{Since: time.Now().UTC().Truncate(time.Second)}
	if view.Memory.Pause != nil {
		record = *view.Memory.Pause
	}
	durable, err := r.engine.Save(r.ctx, r.caller, view, record)
	switch {
	case err != nil:
		return nil, err
	case !durable && r.engine.Config().OneOff:
		return nil, refuse(http.StatusConflict, "this release of Nomad has no Variables to keep a pause in: point NOMAD_ADDR at each watcher in turn")
	}
	return &api.Pause{Paused: true, Volatile: !durable}, nil
}

func resume(r *request) (*api.Pause, error) {
	view, err := r.administer(0)
	if err != nil {
		return nil, err
	}
	if view.Memory.Fault != "" {
		return nil, refuse(http.StatusConflict, "%s", view.Memory.Fault)
	}
	if err := r.engine.Forget(r.ctx, r.caller, view, structs.Pause{}); err != nil {
		return nil, err
	}
	return &api.Pause{}, nil
}
