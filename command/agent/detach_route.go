package agent

import (
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/nomad-csi/nomad-csi/api"
	"github.com/nomad-csi/nomad-csi/nomad/mirror"
	"github.com/nomad-csi/nomad-csi/nomad/state"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
	"github.com/nomad-csi/nomad-csi/nomad/volumewatcher"
	"github.com/nomad-csi/nomad-csi/nomad/volumewatcher/decide"
)

const (
	defaultWait = time.Minute
	maxWait     = 5 * time.Minute
)

// detachQuery is the detach route's parameters.
type detachQuery struct {
	force, dryRun bool
	wait          time.Duration
	// accept is nil to accept any collateral.
	accept []string
}

func (r *request) detachQuery() (q detachQuery, err error) {
	if q.force, err = r.flag("force"); err != nil {
		return q, err
	}
	if q.dryRun, err = r.flag("dry_run"); err != nil {
		return q, err
	}
	if r.URL.Query().Has("accept") {
		q.accept = strings.Split(r.query("accept"), ",")
	}
	if q.wait = defaultWait; r.query("wait") != "" {
		if q.wait, err = time.ParseDuration(r.query("wait")); err != nil || q.wait < 0 || q.wait > maxWait {
			return q, refuse(http.StatusBadRequest, "wait is %q: give a time of up to %s, such as 30s", r.query("wait"), maxWait)
		}
	}
	return q, nil
}

func detach(r *request) (*api.Release, error) {
	query, err := r.detachQuery()
	if err != nil {
		return nil, err
	}
	key, err := r.findVolume(false)
	if err != nil {
		return nil, err
	}
	if err := r.caller.MayRelease(r.ctx, key.Namespace); err != nil {
		return nil, err
	}
	order, err := r.detachOrder(key, query.force)
	if err != nil {
		return nil, err
	}
	approved := true
	result, err := r.engine.Release(r.ctx, r.caller, volumewatcher.Request{Order: order, Wait: query.wait, Approve: func(d volumewatcher.Decision) bool {
		approved = !query.dryRun && (query.accept == nil ||
			!slices.ContainsFunc(consent(d.Cases), func(word string) bool { return !slices.Contains(query.accept, word) }))
		return approved
	}})
	if err != nil {
		return nil, err
	}
	reply := r.describeRelease(result, order, approved)
	if reply.Status != api.StatusDone {
		return reply, refuse(http.StatusConflict, "%s", reply.Message)
	}
	if !query.dryRun {
		reply.Evaluated, err = r.wakeJobsOn(append(volumeKeys(result.Released), key))
	}
	return reply, err
}

func (r *request) detachOrder(key structs.Key, force bool) (*decide.Order, error) {
	view, err := r.engine.Read(r.ctx, mirror.BeforeWrite)
	if err != nil {
		return nil, err
	}
	volume, err := volumeIn(view, key)
	if err != nil {
		return nil, err
	}
	if !slices.ContainsFunc(volume.Claims, func(c structs.Claim) bool { return !c.AllocStatus().Active() }) {
		// A failure leaves the claims and the recorded detaches to go on.
		r.engine.CompareWithStorage(r.ctx, volume.Disk.Plugin)
	}
	if view.Plugins[volume.Disk.Plugin] != nil && !decide.StorageOf(view, r.engine.Config(), volume.Disk.Plugin).CanDetach {
		// Whether the controller is gone for good depends on its job.
		if view, err = r.engine.Read(r.ctx, mirror.Jobs); err != nil {
			return nil, err
		}
	}
	order := &decide.Order{Volume: key, Force: force, Host: structs.HostID(r.query("external_node_id"))}
	if order.Node, err = r.detachNode(view, volume); err != nil {
		return nil, err
	}
	return order, r.checkTypedHost(view, volume, order)
}

func (r *request) detachNode(view *state.View, volume *structs.Volume) (structs.NodeID, error) {
	if r.query("node") == "" {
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
		nodes = slices.DeleteFunc(nodes, func(n *structs.Node) bool { return !claimed(n) && string(n.ID) != r.query("node") })
	}
	node, err := findNode(nodes, r.query("node"), holds(func(c structs.Claim) bool { return !c.AllocStatus().Active() }), claimed,
		func(n *structs.Node) bool { return !n.Silent() })
	if err != nil {
		return "", err
	}
	return node.ID, nil
}

// checkTypedHost catches a typed storage ID that contradicts what is known, or could mean two nodes.
func (r *request) checkTypedHost(view *state.View, volume *structs.Volume, order *decide.Order) error {
	if order.Host == "" {
		return nil
	}
	if order.Node != "" {
		node := view.Node(order.Node)
		if known := view.Host(node, volume.Disk.Plugin); known != "" && known != order.Host {
			return refuse(http.StatusBadRequest, "the storage does not know node %q as %q: leave the external node ID out", node.Label(), order.Host)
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
