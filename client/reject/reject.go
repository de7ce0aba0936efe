// Package reject makes this machine's calls to a dead Nomad server fail at once. A machine without
// power refuses nothing, so Nomad would wait up to 40 s on each connection to it, and 10 s for each new one.
package reject

import (
	"context"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
)

const (
	// Quick is how often a server is knocked at once it has missed a knock.
	Quick = 250 * time.Millisecond
	// deadAfter knocks in a row get no answer from a dead server's kernel. They are counted and not
	// timed, so that a stall of our own proves nothing.
	deadAfter = 4
	// knockPatience lets a late answer count, as on a slow link.
	knockPatience = 2 * time.Second
	// Lifetime is how long a rejection lasts if we die.
	Lifetime       = 3 * time.Second
	listEvery      = 10 * time.Second
	listAgainAfter = time.Second
)

// Kernel is this machine's network.
type Kernel interface {
	// Knock reports whether the server's machine answers on that port at all, if only to refuse. No rejection stops it.
	Knock(ctx context.Context, server netip.AddrPort) bool
	// Reject replaces the rejected servers, for one Lifetime. With none it leaves no trace.
	Reject(servers []netip.AddrPort) error
	// Abort ends the connections to a server.
	Abort(server netip.AddrPort) error
}

// Rejecter follows one region's servers.
type Rejecter struct {
	Kernel Kernel
	// Servers lists their RPC addresses.
	Servers func(context.Context) ([]string, error)
	// Every is how often a server that answers is knocked at.
	Every time.Duration
	Log   hclog.Logger

	mu      sync.Mutex
	servers map[netip.AddrPort]*server
}

type server struct {
	// unanswered counts the knocks since its last answer, and missed those of them at which most servers answered.
	unanswered, missed int
	knockedAt          time.Time
}

// Run returns when the context ends, with nothing rejected.
func (r *Rejecter) Run(ctx context.Context) {
	var running sync.WaitGroup
	defer running.Wait()
	running.Go(func() { r.followServers(ctx) })
	answered := make(chan struct{}, 1)
	var rejected []netip.AddrPort
	for ticks := time.Tick(Quick); ctx.Err() == nil; {
		select {
		case <-ctx.Done():
		case <-answered:
		case <-ticks:
			for _, address := range r.due() {
				running.Go(func() { r.knock(ctx, address, answered) })
			}
		}
		rejected = r.apply(rejected, r.dead())
	}
	r.apply(rejected, nil)
}

func (r *Rejecter) followServers(ctx context.Context) {
	for {
		// The last list stays while there is no new one, since a dead server may be the cause.
		wait := listAgainAfter
		if listed, err := r.Servers(ctx); err == nil && len(listed) > 0 {
			wait = listEvery
			r.setServers(listed)
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(wait):
		}
	}
}

func (r *Rejecter) setServers(listed []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	known := r.servers
	r.servers = map[netip.AddrPort]*server{}
	for _, text := range listed {
		if address, err := netip.ParseAddrPort(text); err == nil && known[address] != nil {
			r.servers[address] = known[address]
		} else if err == nil {
			r.servers[address] = &server{}
		}
	}
}

// due counts the knocks that it calls for. With under three servers, none can be spared or rejected.
func (r *Rejecter) due() (due []netip.AddrPort) {
	r.mu.Lock()
	defer r.mu.Unlock()
	counts := r.mostAnswer()
	for address, s := range r.servers {
		if len(r.servers) < 3 || s.unanswered == 0 && time.Since(s.knockedAt) < r.Every-Quick/2 {
			continue
		}
		s.unanswered, s.missed, s.knockedAt, due = s.unanswered+1, s.missed+1, time.Now(), append(due, address)
		if !counts {
			s.missed = 0
		}
	}
	return due
}

// mostAnswer is false where the fault may be this machine's. A connection that is left alone may outlast that.
func (r *Rejecter) mostAnswer() bool {
	answering := 0
	for _, s := range r.servers {
		if s.unanswered <= 1 { // the last knock may be on its way
			answering++
		}
	}
	return 2*answering > len(r.servers)
}

func (r *Rejecter) knock(ctx context.Context, address netip.AddrPort, answered chan<- struct{}) {
	ctx, cancel := context.WithTimeout(ctx, knockPatience)
	defer cancel()
	if !r.Kernel.Knock(ctx, address) {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if s := r.servers[address]; s != nil {
		if s.missed > deadAfter {
			select {
			case answered <- struct{}{}:
			default:
			}
		}
		s.unanswered, s.missed = 0, 0
	}
}

func (r *Rejecter) dead() (dead []netip.AddrPort) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for address, s := range r.servers {
		if s.missed > deadAfter {
			dead = append(dead, address)
		}
	}
	return dead
}

func (r *Rejecter) apply(before, dead []netip.AddrPort) []netip.AddrPort {
	if len(before)+len(dead) == 0 {
		return nil
	}
	err := r.Kernel.Reject(dead)
	for _, address := range dead {
		if slices.Contains(before, address) {
			continue
		}
		if err != nil {
			r.Log.Warn("a server does not answer, and calls to it cannot be rejected", "server", address, "error", err)
			continue
		}
		r.Log.Warn("a server does not answer: rejecting this machine's calls to its RPC port until it does", "server", address)
		if err := r.Kernel.Abort(address); err != nil {
			r.Log.Warn("its open connections end only when they next send", "server", address, "error", err)
		}
	}
	for _, address := range before {
		if !slices.Contains(dead, address) {
			r.Log.Info("no longer rejecting calls to a server", "server", address)
		}
	}
	return dead
}
