package rpc

import (
	"context"
	"errors"
	"time"

	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// askOthersAfter is how long one server has to find a node. If it lacks the node's connection, it asks
// the others for that in turn, and waits 10 s for a dead one.
const askOthersAfter = 200 * time.Millisecond

// Answers reports whether a node answers a call through the servers before the context ends. It asks
// for figures that the client has at hand. The error says why the call tells nothing.
func (c *Client) Answers(ctx context.Context, id structs.NodeID) (bool, error) {
	first, cancel := context.WithTimeout(ctx, askOthersAfter)
	defer cancel()
	if err := c.probe(first, id); err == nil || errors.Is(err, ErrDenied) || errors.As(err, new(*TokenError)) {
		return err == nil, err
	}
	servers, err := c.regionServers(ctx)
	if err != nil {
		return false, err
	}
	ctx, cancel = context.WithCancel(ctx)
	defer cancel()
	outcomes := make(chan error, len(servers)+1)
	go func() { outcomes <- c.probe(ctx, id) }() // behind NAT, it is the only way
	for _, server := range servers {
		go func() { outcomes <- c.probeAt(ctx, server, id) }()
	}
	for range cap(outcomes) {
		if <-outcomes == nil {
			return true, nil
		}
	}
	return false, nil
}

func (c *Client) probe(ctx context.Context, id structs.NodeID) error {
	_, err := call[struct{}](ctx, c, rpcNodeStats, &byNode{Header{AllowStale: true}, id})
	return err
}

func (c *Client) probeAt(ctx context.Context, server member, id structs.NodeID) error {
	conn, err := c.dial(ctx, server.rpcAddress(), server.Tags.Region)
	if err != nil {
		return err
	}
	defer conn.socket.Close()
	return conn.call(ctx, rpcNodeStats, &byNode{Header{Region: server.Tags.Region, AuthToken: c.Token(), AllowStale: true}, id}, &struct{}{})
}
