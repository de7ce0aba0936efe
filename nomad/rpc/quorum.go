package rpc

import (
	"context"
	"errors"
	"net"
	"slices"
	"sync"

	"github.com/hashicorp/go-version"

	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// Quorum asks each voter itself, since gossip takes a dead server for alive for 40 s.
func (c *Client) Quorum(ctx context.Context) (structs.Quorum, error) {
	leader, leaderErr := call[string](ctx, c, rpcLeader, &Header{})
	peers, peersErr := call[[]string](ctx, c, rpcPeers, &Header{})
	known, membersErr := call[members](ctx, c, rpcMembers, &Header{})
	if err := errors.Join(leaderErr, peersErr, membersErr); err != nil {
		return nil, err
	}
	quorum := make(structs.Quorum, len(peers))
	var asking sync.WaitGroup
	for i, address := range peers {
		voter := &quorum[i]
		voter.Name = address
		voter.Host, _, _ = net.SplitHostPort(address) // a bad one does not answer
		if at := slices.IndexFunc(known.Members, func(m member) bool { return m.isAt(address) }); at >= 0 {
			voter.Name = known.Members[at].shortName()
		}
		voter.Asked = voter.Name == known.ServerName
		asking.Go(func() { voter.InTouch = leader != "" && c.leaderAt(ctx, address, known.ServerRegion) == leader })
	}
	asking.Wait()
	return quorum, nil
}

// leaderAt is empty if the server knows none, or does not answer.
func (c *Client) leaderAt(ctx context.Context, address, region string) (leader string) {
	ctx, cancel := context.WithTimeout(ctx, agentTimeout)
	defer cancel()
	conn, err := c.dial(ctx, address, region)
	if err != nil {
		return ""
	}
	defer conn.socket.Close()
	_ = conn.call(ctx, rpcLeader, &Header{Region: region, AuthToken: c.Token(), AllowStale: true}, &leader)
	return leader
}

// OldestServer gives the lowest release among the region's servers.
func (c *Client) OldestServer(ctx context.Context) (*version.Version, error) {
	servers, err := c.regionServers(ctx)
	oldest := oldestOf(servers)
	if err == nil && oldest == nil {
		err = errors.New(`a server does not give its release: see "nomad server members"`)
	}
	return oldest, err
}

// HasACLs needs no token.
func (c *Client) HasACLs(ctx context.Context) (bool, error) {
	switch err := c.As("").listTokens(ctx); {
	case errors.Is(err, errACLDisabled):
		return false, nil
	case errors.Is(err, ErrDenied):
		return true, nil
	default:
		return true, err
	}
}

// NodeHost is the address that a node advertises, by which a server on the same machine is known.
func (c *Client) NodeHost(ctx context.Context, id structs.NodeID) (string, error) {
	reply, err := call[struct{ Node struct{ HTTPAddr string } }](ctx, c, rpcNode, &byNode{NodeID: id})
	host, _, _ := net.SplitHostPort(reply.Node.HTTPAddr) // with none, only its name counts
	if net.ParseIP(host).IsLoopback() {
		return "", err // which every machine has
	}
	return host, err
}
