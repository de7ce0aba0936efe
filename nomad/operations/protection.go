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
	"github.com/nomad-csi/nomad-csi/nomad/volumewatcher/decide"
)

// Protection says what a failure would do. The node is a name, an ID or a prefix, or empty for all.
func (o *Operator) Protection(ctx context.Context, word string) (*api.Protection, error) {
	return serve(ctx, o, func(r *request) (*api.Protection, error) {
		if err := cmp.Or(r.Caller.MayReadNodes(r.ctx), r.Caller.MayReadPlugins(r.ctx)); err != nil {
			return nil, err
		}
		plan, err := r.glance()
		if err != nil {
			return nil, err
		}
		view := plan.View
		node := &structs.Node{}
		if word != "" {
			if node, err = findNode(view.SortedNodes(), word, func(n *structs.Node) bool { return !n.Silent() }); err != nil {
				return nil, err
			}
		}
		volumes, err := r.assess(view, node.ID)
		return &api.Protection{Volumes: volumes, Drills: doctor.Drills(view, ""), Blind: doctor.Scene{View: view, Config: r.Loop.Config}.Unseen()}, err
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

// powers are the acting watcher's, also where a command asks with a token and config of its own.
func (r *request) powers(view *state.View) (structs.Powers, error) {
	for _, watcher := range view.Memory.Watchers {
		if r.Loop.Config.OneOff && !watcher.Ended && watcher.Powers != nil {
			return *watcher.Powers, nil
		}
	}
	return r.Powers(r.ctx)
}

// Powers are what the loop's token and config allow in a failover.
func (o *Operator) Powers(ctx context.Context) (structs.Powers, error) {
	markRefused, changeRefused, err := (&request{Operator: o, ctx: ctx}).refusals()
	config := o.Loop.Config
	return structs.Powers{MarkNodes: markRefused == nil, WriteNodes: changeRefused == nil, NeverPurges: config.Purge == decide.PurgeNever, LetsSleep: config.LetSleep}, err
}

func (r *request) assess(view *state.View, only structs.NodeID) ([]api.VolumeProtection, error) {
	powers, err := r.powers(view)
	if err != nil {
		return nil, err
	}
	facts := protection.Facts{Config: r.Loop.Config, Now: time.Now(), MayMark: powers.MarkNodes, MayChange: powers.WriteNodes,
		Watched: !r.Loop.Config.OneOff || view.Memory.Watched()}
	if facts.Config.LetSleep = powers.LetsSleep; powers.NeverPurges {
		facts.Config.Purge = decide.PurgeNever
	}
	facts.Offer = func(node structs.NodeID, traits []structs.Trait) *structs.Offer {
		offer, failure := r.Own.Offer(r.ctx, node, traits)
		err = cmp.Or(err, failure)
		return offer
	}
	volumes := protection.Assess(view, facts, only)
	return slices.DeleteFunc(volumes, func(v api.VolumeProtection) bool { return !r.viewer.Volumes(v.Namespace) }), err
}

// Overview returns every node and volume in brief.
func (o *Operator) Overview(ctx context.Context) (*api.Overview, error) {
	return serve(ctx, o, func(r *request) (*api.Overview, error) {
		if err := r.admit(); err != nil {
			return nil, err
		}
		plan, err := r.glance()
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
