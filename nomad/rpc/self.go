package rpc

import (
	"cmp"
	"context"
	"errors"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/nomad-csi/nomad-csi/nomad/structs"
	"github.com/nomad-csi/nomad-csi/nomad/wire"
)

// Self makes a client node's own calls, each to the server that is named, and with no retry.
type Self struct {
	client   *Client
	stateDir string
	identity identity
	// idle holds a *pool for each address.
	idle sync.Map
}

// NodeCredential is the ID and secret in a client's data directory.
type NodeCredential struct {
	ID     structs.NodeID
	Secret string
}

func (s *Self) credential() (NodeCredential, error) { return CredentialIn(s.stateDir) }

// CredentialIn reads it from a client's state directory. The agent makes it at its first start.
func CredentialIn(stateDir string) (NodeCredential, error) {
	id, idErr := os.ReadFile(filepath.Join(stateDir, "client-id"))
	secret, secretErr := os.ReadFile(filepath.Join(stateDir, "secret-id"))
	return NodeCredential{ID: structs.NodeID(strings.TrimSpace(string(id))), Secret: strings.TrimSpace(string(secret))}, errors.Join(idErr, secretErr)
}

// AsNode returns a way to the servers for the client with that state directory.
func (c *Client) AsNode(stateDir string) *Self { return &Self{client: c, stateDir: stateDir} }

// nodeHeader marks each call as forwarded. Otherwise the server would take our connection for the
// agent's, and send the node's calls down it.
type nodeHeader struct {
	Header
	NodeID    structs.NodeID
	Forwarded bool
}

func callAsNode[Reply any](ctx context.Context, s *Self, server string, m method, build func(nodeHeader) request) (Reply, error) {
	var reply Reply
	node, err := s.credential()
	if err != nil {
		return reply, err
	}
	region, err := s.client.RegionName(ctx)
	if err != nil {
		return reply, err
	}
	stored, _ := s.idle.LoadOrStore(server, &pool{})
	idle := stored.(*pool)
	c := idle.take()
	if c == nil {
		if c, err = s.open(ctx, server, region); err != nil {
			return reply, err
		}
	}
	header := Header{Region: region, AuthToken: cmp.Or(s.identity.token(node.ID), node.Secret)}
	err = c.call(ctx, m, build(nodeHeader{Header: header, NodeID: node.ID, Forwarded: true}), &reply)
	if c.broken || !idle.offer(c) {
		c.socket.Close()
		idle.drain() // the others have most likely died with it
	}
	return reply, err
}

func (s *Self) open(ctx context.Context, server, region string) (*conn, error) {
	_ = s.client.Reload() // a certificate that is half renewed leaves the old one in use
	c, err := s.client.dial(ctx, server, region)
	if err != nil {
		return nil, err
	}
	// The kernel must not deliver a heartbeat that we gave up on: by then it could revive the node.
	return c, c.raw.(*net.TCPConn).SetLinger(0)
}

// FindServers gives the configured RPC address, or else asks the agent.
func (s *Self) FindServers(ctx context.Context) ([]string, error) {
	if address := s.client.config.RPCAddress; address != "" {
		return []string{address}, nil
	}
	return s.client.Peers(ctx)
}

// Beat is the leader's answer to a heartbeat.
type Beat struct {
	Node    structs.NodeID
	Leader  string
	Servers []string
}

var errNoTimer = errors.New("the leader took the heartbeat, and started no timer")

// Heartbeat restarts the leader's timer for the node.
func (s *Self) Heartbeat(ctx context.Context, server string) (Beat, error) {
	var beat Beat
	if node, err := s.credential(); err == nil {
		s.identity.borrow(node.ID, s.stateDir)
	}
	reply, err := callAsNode[struct {
		HeartbeatTTL   time.Duration
		LeaderRPCAddr  string
		Servers        []struct{ RPCAdvertiseAddr string }
		SignedIdentity string
	}](ctx, s, server, rpcHeartbeat, func(h nodeHeader) request {
		beat.Node = h.NodeID
		return &struct {
			nodeHeader
			Status structs.NodeStatus
		}{h, structs.NodeReady}
	})
	if errors.As(err, new(*ServerError)) && !errors.Is(err, ErrNoLeader) {
		s.identity.deny()
	} else if err == nil {
		s.identity.keep(beat.Node, reply.SignedIdentity)
	}
	if err == nil && reply.HeartbeatTTL == 0 {
		err = errNoTimer
	}
	beat.Leader = reply.LeaderRPCAddr
	for _, peer := range reply.Servers {
		beat.Servers = append(beat.Servers, peer.RPCAdvertiseAddr)
	}
	return beat, err
}

// Ballot is one server's own view of the Raft cluster.
type Ballot struct {
	// Leader is empty if it knows none.
	Leader string
	Peers  []string
}

// Poll asks a server for its own view. It answers at once, even with no quorum.
func (s *Self) Poll(ctx context.Context, server string) (ballot Ballot, err error) {
	local := func(h nodeHeader) request {
		h.AllowStale = true
		return &h
	}
	if ballot.Leader, err = callAsNode[string](ctx, s, server, rpcLeader, local); err == nil {
		ballot.Peers, err = callAsNode[[]string](ctx, s, server, rpcPeers, local)
	}
	return ballot, err
}

// Node reads the node from the leader, once it has changed after the index or the wait is over. A
// node that the leader does not know has the status gone.
func (s *Self) Node(ctx context.Context, server string, after uint64, wait time.Duration) (*structs.Node, error) {
	var id structs.NodeID
	reply, err := callAsNode[struct{ Node *wire.Node }](ctx, s, server, rpcNode, func(h nodeHeader) request {
		id, h.MinQueryIndex, h.MaxQueryTime = h.NodeID, after, wait
		return &h
	})
	if err != nil || reply.Node == nil {
		return &structs.Node{ID: id, Status: structs.NodeGone}, err
	}
	return reply.Node.Domain(), nil
}

// Standing is how an allocation stands with a volume.
type Standing struct {
	// Alloc is nil if it is gone. UnknownAt is when it last turned unknown, by the servers' clock.
	Alloc     *structs.Alloc
	UnknownAt time.Time
	// Claim is nil if there is none, or if it is Hidden: with ACLs, the later releases let no node read a volume.
	Claim  *structs.Claim
	Hidden bool
}

// Standing reads an allocation from the leader, and its claim with the configured token, if there is one.
// With no volume, the claim is hidden.
func (s *Self) Standing(ctx context.Context, server, allocID, volumeID string) (Standing, error) {
	found, err := callAsNode[struct {
		Alloc *struct {
			wire.Alloc
			AllocStates []struct {
				Value structs.AllocStatus
				Time  time.Time
			}
		}
	}](ctx, s, server, rpcAlloc, func(h nodeHeader) request {
		return &struct {
			nodeHeader
			AllocID string
		}{h, allocID}
	})
	if err != nil || found.Alloc == nil {
		return Standing{}, err
	}
	standing := Standing{Alloc: found.Alloc.Domain()}
	for _, state := range found.Alloc.AllocStates {
		if state.Value == structs.AllocUnknown {
			standing.UnknownAt = state.Time
		}
	}
	if standing.Hidden = volumeID == ""; standing.Hidden {
		return standing, nil
	}
	reply, err := callAsNode[struct{ Volume *wire.Volume }](ctx, s, server, rpcVolume, func(h nodeHeader) request {
		h.Namespace, h.AuthToken = found.Alloc.Namespace, cmp.Or(s.client.Token(), h.AuthToken)
		return &byID{h.Header, volumeID}
	})
	if standing.Hidden = errors.Is(err, ErrDenied); standing.Hidden {
		return standing, nil
	} else if err == nil && reply.Volume != nil {
		standing.Claim = reply.Volume.Domain().Claim(allocID)
	}
	return standing, err
}
