package rpc

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// ErrNoSuchNode means that no node, or more than one, goes by a prefix.
var ErrNoSuchNode = errors.New("no single node has that name, ID or prefix")

// FindNode finds over HTTP the node that the stock binary takes a prefix for. With none, it is the agent's own.
func (c *Client) FindNode(ctx context.Context, prefix string) (structs.NodeID, error) {
	api, err := c.API()
	if err != nil {
		return "", err
	}
	if prefix == "" {
		self, err := api.Agent().Self()
		if err != nil {
			return "", err
		}
		prefix = cmp.Or(self.Stats["client"]["node_id"], nothing)
	}
	// Nomad looks up whole bytes.
	even := prefix[:len(prefix)-len(strings.ReplaceAll(prefix, "-", ""))%2]
	nodes, _, err := api.Nodes().List((&nomad.QueryOptions{Prefix: even}).WithContext(ctx))
	if err != nil {
		return "", err
	} else if len(nodes) != 1 || even == "" {
		return "", ErrNoSuchNode
	}
	return structs.NodeID(nodes[0].ID), nil
}

// DrainState is how far a node is kept from new work.
type DrainState struct {
	Eligible, Draining bool
	// CancelledAt is when its last drain was cancelled, if it was.
	CancelledAt time.Time
}

// DrainState reads it over HTTP.
func (c *Client) DrainState(ctx context.Context, id structs.NodeID) (DrainState, error) {
	api, err := c.API()
	if err != nil {
		return DrainState{}, err
	}
	node, _, err := api.Nodes().Info(string(id), (&nomad.QueryOptions{}).WithContext(ctx))
	if err != nil {
		return DrainState{}, err
	}
	state := DrainState{Eligible: node.SchedulingEligibility == nomad.NodeSchedulingEligible, Draining: node.DrainStrategy != nil}
	if last := node.LastDrain; last != nil && last.Status == nomad.DrainStatusCanceled {
		state.CancelledAt = last.UpdatedAt
	}
	return state, nil
}
