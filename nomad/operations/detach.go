package operations

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"time"

	"github.com/nomad-csi/nomad-csi/api"
	"github.com/nomad-csi/nomad-csi/nomad/mirror"
	"github.com/nomad-csi/nomad-csi/nomad/state"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
	"github.com/nomad-csi/nomad-csi/nomad/volumewatcher/decide"
)

// How long a request retries.
const (
	DefaultWait = time.Minute
	MaxWait     = 5 * time.Minute
)

// Detach releases claims of the volume with exactly this ID. A refusal is not an error: see Status.
func (o *Operator) Detach(ctx context.Context, id string, options api.DetachOptions) (*api.Release, error) {
	options.DryRun = options.DryRun || o.DryRun
	return serve(ctx, o, func(r *request) (*api.Release, error) {
		order, err := r.detachOrder(id, options)
		if err != nil {
			return nil, err
		}
		run := r.newRun(order, cmp.Or(options.Wait, DefaultWait))
		run.approve = func(plan *decide.Plan) bool { return !options.DryRun && covers(options.Accept, consent(plan.Cases)) }
		if options.Force {
			defer run.tell("forced the release of", "force the release of")
		} else {
			defer run.tell("released", "release")
		}
		if err := run.release(); err != nil {
			return nil, err
		}
		reply := run.describe()
		if reply.Status == api.StatusDone && !options.DryRun {
			reply.Evaluated, err = run.wakeJobs(run.needsReleased)
		}
		return reply, err
	})
}

func (r *request) detachOrder(id string, options api.DetachOptions) (*decide.Order, error) {
	key, err := r.findVolume(id, false)
	if err == nil {
		err = r.Caller.MayRelease(r.ctx, key.Namespace)
	}
	if err != nil {
		return nil, err
	}
	view, err := r.Loop.Mirror.Read(r.ctx, mirror.BeforeWrite)
	if err != nil {
		return nil, err
	}
	volume, err := volumeIn(view, key)
	if err != nil {
		return nil, err
	}
	if view.Plugins[volume.Disk.Plugin] != nil && !decide.StorageOf(view, r.Loop.Config, volume.Disk.Plugin).CanDetach {
		// Whether the controller is gone for good depends on its job.
		if view, err = r.Loop.Mirror.Read(r.ctx, mirror.Jobs); err != nil {
			return nil, err
		}
	}
	order := &decide.Order{Volume: key, Force: options.Force, Host: structs.HostID(options.ExternalNodeID), Since: time.Now()}
	if order.Node, err = r.detachNode(view, volume, options.Node); err != nil {
		return nil, err
	}
	// The word about a writer that Nomad takes for running is about its whole machine, and so is that about an unknown one.
	order.Off = order.Force && slices.ContainsFunc(volume.Claims, func(c structs.Claim) bool { return c.NodeID == order.Node && !c.Ended() })
	if err := checkTypedHost(view, volume, order); err != nil {
		return nil, err
	}
	unclaimed := !slices.ContainsFunc(volume.Claims, func(c structs.Claim) bool { return c.NodeID == order.Node })
	if order.Force && !options.KnownOnly && order.Node != "" && order.Host == "" && unclaimed && !r.isListed(volume.Disk) {
		// Only a detach can then make sure that the node does not have the disk.
		order.Host = view.Host(view.Node(order.Node), volume.Disk.Plugin)
	}
	return order, nil
}

// isListed asks the storage, and reports whether it has said where the disk is.
func (r *request) isListed(disk structs.Disk) bool {
	r.Loop.List(r.ctx, disk.Plugin, r.began)
	listing := r.Loop.Mirror.Store().View().Listing(disk.Plugin)
	_, listed := listing.Hosts[disk.ExternalID]
	return listed && !listing.TakenAt.Before(r.began)
}

func (r *request) detachNode(view *state.View, volume *structs.Volume, word string) (structs.NodeID, error) {
	if word == "" {
		return "", nil
	}
	holds := func(wanted func(structs.Claim) bool) func(*structs.Node) bool {
		return func(n *structs.Node) bool {
			return slices.ContainsFunc(volume.Claims, func(c structs.Claim) bool { return c.NodeID == n.ID && wanted(c) })
		}
	}
	claimed := holds(func(structs.Claim) bool { return true })
	nodes := view.SortedNodes()
	if !r.viewer.Nodes() {
		nodes = slices.DeleteFunc(nodes, func(n *structs.Node) bool { return !claimed(n) && string(n.ID) != word })
	}
	node, err := findNode(nodes, word, holds(func(c structs.Claim) bool { return !c.AllocStatus().Active() }), claimed,
		func(n *structs.Node) bool { return !n.Silent() })
	if err != nil {
		return "", err
	}
	return node.ID, nil
}

// checkTypedHost catches a typed storage ID that contradicts what is known, or could mean two nodes.
func checkTypedHost(view *state.View, volume *structs.Volume, order *decide.Order) error {
	if order.Host == "" {
		return nil
	}
	if order.Node != "" {
		node := view.Node(order.Node)
		known := view.Host(node, volume.Disk.Plugin)
		if known != "" && known != order.Host {
			return refuse(http.StatusBadRequest, "the storage does not know node %q as %q: leave the external node ID out", node.Label(), order.Host)
		}
		if known != "" && slices.ContainsFunc(volume.Claims, func(c structs.Claim) bool { return c.NodeID == node.ID }) {
			order.Host = "" // it adds nothing, and would stand for a second detach once the claim is gone
		}
		return nil
	}
	for _, claim := range volume.Claims {
		if node := view.Node(claim.NodeID); !claim.AllocStatus().Active() || node.Silent() {
			return refuse(http.StatusBadRequest, "the volume has a claim on node %q: name the node that the external node ID belongs to", node.Label())
		}
	}
	return nil
}
