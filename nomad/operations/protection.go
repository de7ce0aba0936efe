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
		refusal := r.Own.MayMarkNodes(r.ctx)
		if refusal != nil && !errors.Is(refusal, rpc.ErrDenied) {
			return nil, refusal
		}
		facts := protection.Facts{Config: r.Loop.Config, Now: time.Now(), MayMark: refusal == nil, Watched: !r.Loop.Config.OneOff || view.Memory.Watched()}
		scene := doctor.Scene{View: view, Config: r.Loop.Config}
		return &api.Protection{
			Volumes: slices.DeleteFunc(protection.Assess(view, facts, node.ID), func(v api.VolumeProtection) bool { return !r.viewer.Volumes(v.Namespace) }),
			Blind:   scene.Unseen(),
		}, nil
	})
}
