package operations

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/nomad-csi/nomad-csi/api"
	"github.com/nomad-csi/nomad-csi/nomad/doctor"
	"github.com/nomad-csi/nomad-csi/nomad/protection"
	"github.com/nomad-csi/nomad-csi/nomad/rpc"
	"github.com/nomad-csi/nomad-csi/nomad/state"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// Protection says what a failure would do. The node is a name, an ID or a prefix, or empty for all.
func (o *Operator) Protection(ctx context.Context, word string) (*api.Protection, error) {
	return serve(ctx, o, func(r *request) (*api.Protection, error) {
		if err := cmp.Or(r.Caller.MayReadNodes(r.ctx), r.Caller.MayReadPlugins(r.ctx)); err != nil {
			return nil, err
		}
		view, err := r.Loop.Mirror.Survey(r.ctx)
		if err != nil {
			return nil, err
		}
		node := &structs.Node{}
		if word != "" {
			if node, err = findNode(view.SortedNodes(), word, func(n *structs.Node) bool { return !n.Silent() }); err != nil {
				return nil, err
			}
		}
		volumes, err := r.assess(view, node.ID)
		return &api.Protection{Volumes: volumes, Blind: doctor.Scene{View: view, Config: r.Loop.Config}.Unseen()}, err
	})
}

// refusals say why the token that does the repairs could not mark a node down, and why it could not change one at all.
func (r *request) refusals() (mark, change, err error) {
	mark, change = r.Own.MayMarkNodes(r.ctx), r.Own.MayWriteNodes(r.ctx)
	for _, err := range []error{mark, change} {
		if err != nil && !errors.Is(err, rpc.ErrDenied) {
			return nil, nil, err
		}
	}
	return mark, change, nil
}

func (r *request) assess(view *state.View, only structs.NodeID) ([]api.VolumeProtection, error) {
	markRefused, changeRefused, err := r.refusals()
	if err != nil {
		return nil, err
	}
	facts := protection.Facts{Config: r.Loop.Config, Now: time.Now(), MayMark: markRefused == nil, MayChange: changeRefused == nil,
		Watched: !r.Loop.Config.OneOff || view.Memory.Watched()}
	return slices.DeleteFunc(protection.Assess(view, facts, only), func(v api.VolumeProtection) bool { return !r.viewer.Volumes(v.Namespace) }), nil
}

// Overview returns every node and volume in brief.
func (o *Operator) Overview(ctx context.Context) (*api.Overview, error) {
	return serve(ctx, o, func(r *request) (*api.Overview, error) {
		if err := r.admit(); err != nil {
			return nil, err
		}
		if _, err := r.Loop.Mirror.Survey(r.ctx); err != nil {
			return nil, err
		}
		plan, err := r.Loop.Plan(r.ctx, nil)
		var volumes []api.VolumeProtection
		if err == nil && r.viewer.Nodes() && r.viewer.Plugins() {
			volumes, err = r.assess(plan.View, "")
		}
		if err != nil {
			return nil, err
		}
		return r.scene(plan).Overview(volumes), nil
	})
}
