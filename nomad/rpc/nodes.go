package rpc

import (
	"context"

	"github.com/nomad-csi/nomad-csi/nomad/structs"
	"github.com/nomad-csi/nomad-csi/nomad/wire"
)

type byNode struct {
	Header
	NodeID structs.NodeID
}

// Nodes lists the modify index of every node.
func (c *Client) Nodes(ctx context.Context) (map[structs.NodeID]uint64, error) {
	reply, err := call[struct{ Nodes []wire.Node }](ctx, c, rpcNodes, &Header{})
	indexes := make(map[structs.NodeID]uint64, len(reply.Nodes))
	for _, node := range reply.Nodes {
		indexes[node.ID] = node.ModifyIndex
	}
	return indexes, err
}

// Node reads a node. It returns nil if there is none.
func (c *Client) Node(ctx context.Context, id structs.NodeID) (*structs.Node, error) {
	reply, err := call[struct{ Node *wire.Node }](ctx, c, rpcNode, &byNode{NodeID: id})
	if err != nil || reply.Node == nil {
		return nil, err
	}
	return reply.Node.Domain(), nil
}

// NodeAllocs reads the allocations of a node.
func (c *Client) NodeAllocs(ctx context.Context, id structs.NodeID) ([]*structs.Alloc, error) {
	reply, err := call[struct{ Allocs []wire.Alloc }](ctx, c, rpcNodeAllocs, &byNode{NodeID: id})
	allocs := make([]*structs.Alloc, len(reply.Allocs))
	for i := range reply.Allocs {
		allocs[i] = reply.Allocs[i].Domain()
	}
	return allocs, err
}
