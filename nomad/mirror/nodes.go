package mirror

import (
	"cmp"
	"context"
	"reflect"

	"github.com/nomad-csi/nomad-csi/nomad/state"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

func (r *refresh) name(id structs.NodeID, name string) {
	if id != "" {
		r.named[id] = cmp.Or(r.named[id], name)
	}
}

func (r *refresh) readNodeList(ctx context.Context) error {
	indexes, err := r.source.Nodes(ctx)
	if err != nil {
		return err
	}
	known := make(map[structs.NodeID]uint64, len(indexes))
	for id, node := range r.before.Nodes {
		if node.Status != structs.NodeGone {
			known[id] = node.ModifyIndex
		}
	}
	if r.nodes, err = r.readNodes(ctx, differing(known, indexes)); err != nil {
		return err
	}
	return r.readClaimsOnFallenNodes(ctx)
}

// readReports always takes the nodes whose observers a step may rest on, and for its own scope all that
// have an observer or could use one. A guard's duty comes the same way, in an event that moves no index of the node's.
func (r *refresh) readReports(ctx context.Context) error {
	holds := map[structs.NodeID]bool{}
	if r.scope&Reports != 0 {
		for _, volume := range r.before.Volumes {
			for i := range volume.Claims {
				holds[volume.Claims[i].NodeID] = true
			}
		}
	}
	var ids []structs.NodeID
	for id, node := range r.before.Nodes {
		question, answer := r.before.Question(node)
		awaited := question.ID != "" && answer == nil || node.Report != nil && len(node.Report.Troubles) > 0
		mayReport := r.scope&Reports != 0 && (holds[id] || len(node.Hosts) > 0 && len(r.before.Nodes) <= fewNodes)
		if _, read := r.nodes[id]; !read && !node.Silent() && (awaited || mayReport) {
			ids = append(ids, id)
		}
	}
	read, err := readAll(ctx, ids, r.source.Node)
	for id, node := range read {
		// Any other change is left to the list, which has the claims of a fallen node read along with it.
		if old := r.before.Nodes[id]; node != nil && !node.Silent() && (old.Duty != node.Duty || !reflect.DeepEqual(old.Report, node.Report)) {
			r.change(func(txn *state.Txn) { txn.PutNode(node) })
		}
	}
	return err
}

// fewNodes is the size up to which those that hold no claim have their reports followed too.
const fewNodes = 100

// readClaimsOnFallenNodes covers allocations that turned lost before their node was seen to be silent.
func (r *refresh) readClaimsOnFallenNodes(ctx context.Context) error {
	fallen := map[structs.NodeID]bool{}
	for id, node := range r.nodes {
		if (node == nil || node.Silent()) && !r.before.Node(id).Silent() {
			fallen[id] = true
		}
	}
	if len(fallen) == 0 {
		return nil
	}
	return r.readVolumesWith(ctx, func(c structs.Claim) bool { return fallen[c.NodeID] })
}

// readNamedNodes asks for each node that is named and not known. Only that answer makes it gone:
// it may just be newer than the last list.
func (r *refresh) readNamedNodes(ctx context.Context) error {
	var unknown []structs.NodeID
	for id := range r.named {
		if _, read := r.nodes[id]; !read && r.before.Nodes[id] == nil {
			unknown = append(unknown, id)
		}
	}
	_, err := r.readNodes(ctx, unknown)
	return err
}

func (r *refresh) readNodes(ctx context.Context, ids []structs.NodeID) (map[structs.NodeID]*structs.Node, error) {
	read, err := readAll(ctx, ids, r.source.Node)
	for id, node := range read {
		r.change(func(txn *state.Txn) {
			if node == nil {
				txn.NodeGone(id, r.named[id])
			} else {
				txn.PutNode(node)
			}
		})
	}
	return read, err
}

// readWindows asks nothing of the servers unless a guard, a watcher or the doctor needs it.
func (r *refresh) readWindows(ctx context.Context) error {
	needed := r.scope&Settings != 0
	for _, nodes := range []map[structs.NodeID]*structs.Node{r.before.Nodes, r.nodes} {
		for _, node := range nodes {
			needed = needed || node != nil && node.Guard.Mode != ""
		}
	}
	if !needed {
		return nil
	}
	windows, err := r.source.Windows(ctx)
	r.change(func(txn *state.Txn) { txn.SetWindows(windows) })
	return err
}
