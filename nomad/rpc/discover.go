package rpc

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// servers are the RPC addresses of the region that the configured address belongs to. They forward
// calls for other regions, whose own servers would refuse our certificate.
type servers struct {
	region    string
	addresses []string
}

// connect tries the known servers in turn, then looks for new ones.
func (l *link) connect(ctx context.Context) (*conn, error) {
	known, err := l.discover(ctx)
	if err != nil {
		return nil, err
	}
	c, err := l.dialAny(ctx, known)
	if err == nil || l.config.RPCAddress != "" {
		return c, err
	}
	fresh, lookupErr := l.lookUp(ctx)
	if lookupErr != nil || slices.Equal(fresh.addresses, known.addresses) {
		return nil, err
	}
	l.servers.Store(fresh)
	return l.dialAny(ctx, fresh)
}

// nextDialAfter is how long a server has to itself before the next is tried too.
const nextDialAfter = 200 * time.Millisecond

// dialAny takes the first server that answers, and passes over those before it from then on.
func (l *link) dialAny(ctx context.Context, among *servers) (*conn, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var winner atomic.Pointer[conn]
	var dials sync.WaitGroup
	faults := make([]error, len(among.addresses))
	for i, address := range among.addresses {
		ended := make(chan struct{})
		dials.Go(func() {
			defer close(ended)
			c, err := l.dial(ctx, address, among.region)
			if faults[i] = err; err != nil {
				l.demote(address)
			} else if winner.CompareAndSwap(nil, c) {
				cancel()
			} else {
				c.socket.Close()
			}
		})
		select {
		case <-ended:
		case <-time.After(nextDialAfter):
		}
		if winner.Load() != nil {
			break
		}
	}
	if dials.Wait(); winner.Load() == nil {
		return nil, cmp.Or(faults...)
	}
	return winner.Load(), nil
}

// demote makes a server the last to be tried.
func (l *link) demote(address string) {
	known := l.servers.Load()
	if i := slices.Index(known.addresses, address); i >= 0 {
		l.servers.CompareAndSwap(known, &servers{known.region, append(slices.Delete(slices.Clone(known.addresses), i, i+1), address)})
	}
}

func (l *link) discover(ctx context.Context) (*servers, error) {
	if known := l.servers.Load(); known != nil {
		return known, nil
	}
	found, err := l.lookUp(ctx)
	if err != nil {
		return nil, err
	}
	l.servers.Store(found)
	return found, nil
}

// lookUp reads stale, since a server would forward any other read to a leader that may be dead.
func (l *link) lookUp(ctx context.Context) (*servers, error) {
	if l.config.RPCAddress != "" {
		region, err := l.homeRegion(ctx)
		if err != nil {
			region, err = l.regionOverRPC(ctx)
		}
		return &servers{region, []string{l.config.RPCAddress}}, err
	}
	region, err := l.homeRegion(ctx)
	if err != nil {
		return nil, err
	}
	peers, err := l.Peers(ctx)
	if err == nil && len(peers) == 0 {
		err = ErrNoLeader
	}
	return &servers{region, peers}, err
}

// homeRegion finds the region of the configured address with calls that need no token.
func (l *link) homeRegion(ctx context.Context) (string, error) {
	regions, err := get[[]string](ctx, l, "/v1/regions", "")
	if err != nil {
		return "", err
	}
	if len(regions) == 1 {
		return regions[0], nil
	}
	leader, err := get[string](ctx, l, "/v1/status/leader", "stale")
	if err != nil {
		return "", err
	}
	for _, region := range regions {
		if theirs, err := get[string](ctx, l, "/v1/status/leader", "region="+url.QueryEscape(region)); err == nil && theirs == leader {
			return region, nil
		}
	}
	return "", ErrNoLeader
}

// regionOverRPC serves a config that gives only an RPC address.
func (l *link) regionOverRPC(ctx context.Context) (string, error) {
	if l.config.Region != "" {
		return l.config.Region, nil
	}
	c, err := l.dial(ctx, l.config.RPCAddress, "global")
	if err != nil {
		return "", err
	}
	defer c.socket.Close()
	var regions []string
	if err := c.call(ctx, rpcRegions, &Header{}, &regions); err != nil {
		return "", err
	}
	if len(regions) != 1 {
		return "", fmt.Errorf("the servers know the regions %q: choose one with -region or NOMAD_REGION", regions)
	}
	return regions[0], nil
}
