package rpc

import (
	"context"
	"errors"
	"time"

	nomad "github.com/hashicorp/nomad/api"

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

// Offer reads what a node has room for, with the values of these traits. It returns nil if there is no such node.
func (c *Client) Offer(ctx context.Context, id structs.NodeID, traits []structs.Trait) (*structs.Offer, error) {
	read, err := call[struct{ Node *wire.Offer }](ctx, c, rpcNode, &byNode{NodeID: id})
	if err != nil || read.Node == nil {
		return nil, err
	}
	on, err := call[struct{ Allocs []wire.Alloc }](ctx, c, rpcNodeAllocs, &byNode{NodeID: id})
	if err != nil {
		return nil, err
	}
	return read.Node.Domain(traits, on.Allocs), nil
}

// MarkDown makes the call that the leader's timer would make. The node's events get the reason.
func (c *Client) MarkDown(ctx context.Context, id structs.NodeID, why string) error {
	return c.setStatus(ctx, id, structs.NodeDown, &nodeEvent{Message: why, Subsystem: "Cluster", Timestamp: time.Now()})
}

// RestartTimer gives a ready node an ordinary timer, in place of the long one that follows an election.
func (c *Client) RestartTimer(ctx context.Context, id structs.NodeID) error {
	return c.setStatus(ctx, id, structs.NodeReady, nil)
}

type nodeEvent struct {
	Message, Subsystem string
	Timestamp          time.Time
	Details            map[string]string
}

func (c *Client) setStatus(ctx context.Context, id structs.NodeID, status structs.NodeStatus, event *nodeEvent) error {
	// Before 1.9 Nomad checks no token for this call.
	if errors.Is(c.listTokens(ctx), errACLDisabled) {
		c = c.As("") // 1.11 would refuse a workload identity even so
	} else if err := c.MayWriteNodes(ctx); err != nil {
		return err
	}
	_, err := call[struct{}](ctx, c, rpcNodeStatus, &struct {
		nodeHeader
		Status    structs.NodeStatus
		NodeEvent *nodeEvent
	}{nodeHeader{NodeID: id, Forwarded: true}, status, event})
	return err
}

// Purge removes a node's record.
func (c *Client) Purge(ctx context.Context, id structs.NodeID) error {
	_, err := call[struct{}](ctx, c, rpcPurgeNode, &byNode{NodeID: id})
	return err
}

// SetEligibility says whether a node takes new allocations.
func (c *Client) SetEligibility(ctx context.Context, id structs.NodeID, eligible bool) error {
	_, err := call[struct{}](ctx, c, rpcEligibility, &struct {
		byNode
		Eligibility string
	}{byNode{NodeID: id}, map[bool]string{true: nomad.NodeSchedulingEligible, false: nomad.NodeSchedulingIneligible}[eligible]})
	return err
}

// Ask puts a question to a node's observer. The client passes it on when it next registers, within 10 s.
func (c *Client) Ask(ctx context.Context, id structs.NodeID, question string) error {
	_, err := call[struct{}](ctx, c, rpcNodeMeta, &struct {
		byNode
		Meta map[string]string
	}{byNode{NodeID: id}, map[string]string{structs.QuestionMetaKey: question}})
	return err
}
