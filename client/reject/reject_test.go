package reject

import (
	"context"
	"net/netip"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/stretchr/testify/require"
)

var addresses = []string{"10.0.0.1:4647", "10.0.0.2:4647", "10.0.0.3:4647"}

// network answers a knock after the server's delay.
type network struct {
	mu                sync.Mutex
	delays            map[string]time.Duration
	rejected, aborted []string
	renewedAt         time.Time
}

const never = time.Hour

func (n *network) Knock(ctx context.Context, server netip.AddrPort) bool {
	n.mu.Lock()
	delay := n.delays[server.String()]
	n.mu.Unlock()
	select {
	case <-time.After(delay):
		return true
	case <-ctx.Done():
		return false
	}
}

func (n *network) Reject(servers []netip.AddrPort) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.rejected, n.renewedAt = nil, time.Now()
	for _, server := range servers {
		n.rejected = append(n.rejected, server.String())
	}
	return nil
}

func (n *network) Abort(server netip.AddrPort) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.aborted = append(n.aborted, server.String())
	return nil
}

// pass gives the servers these delays, and returns those that are rejected after that long.
func (n *network) pass(d time.Duration, delays ...time.Duration) []string {
	n.mu.Lock()
	for i, delay := range delays {
		n.delays[addresses[i]] = delay
	}
	n.mu.Unlock()
	time.Sleep(d)
	synctest.Wait()
	n.mu.Lock()
	defer n.mu.Unlock()
	return slices.Clone(n.rejected)
}

func run(t *testing.T, name string, servers []string, story func(*testing.T, *network)) {
	t.Run(name, func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			n := &network{delays: map[string]time.Duration{}}
			ctx, stop := context.WithCancel(t.Context())
			var running sync.WaitGroup
			running.Go(func() {
				(&Rejecter{Kernel: n, Servers: func(context.Context) ([]string, error) { return servers, nil }, Every: Quick, Log: hclog.NewNullLogger()}).Run(ctx)
			})
			defer func() {
				stop()
				running.Wait()
				require.Empty(t, n.rejected, "a rejection outlasts its rejecter")
			}()
			n.pass(time.Second + time.Millisecond)
			story(t, n)
		})
	})
}

func TestRejecter(t *testing.T) {
	run(t, "a dead server is rejected until it answers", addresses, func(t *testing.T, n *network) {
		require.Zero(t, n.renewedAt, "a healthy cluster's firewall was touched")
		require.Empty(t, n.pass(time.Second, never))
		require.Equal(t, addresses[:1], n.pass(Quick))
		require.Equal(t, addresses[:1], n.pass(time.Minute))
		require.Less(t, time.Since(n.renewedAt), Lifetime)
		require.Equal(t, addresses[:1], n.aborted)
		require.Empty(t, n.pass(Quick, 0))
		n.pass(time.Minute, never)
	})
	run(t, "a slow link is no death", addresses, func(t *testing.T, n *network) {
		n.pass(time.Minute, 900*time.Millisecond)
		require.Empty(t, n.aborted)
	})
	run(t, "a machine that is cut off itself rejects nobody, also as its link returns", addresses, func(t *testing.T, n *network) {
		n.pass(time.Minute, 0, never, never)
		n.pass(2*Quick, 0, 0, never)
		n.pass(time.Minute, 0, 0, 0)
		require.Empty(t, n.aborted)
	})
	run(t, "one of two cannot be told from that", addresses[:2], func(t *testing.T, n *network) {
		require.Empty(t, n.pass(time.Minute, never))
	})
}
