package rpc

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"
)

// pulseEvery is how often a server that keeps a call waiting must show that it is alive.
// It is a part of each failover in which the leader dies.
const pulseEvery = 300 * time.Millisecond

// firstPulse comes sooner, so that a new process learns who led when its call was forwarded.
const firstPulse = 50 * time.Millisecond

// errAbandoned ends a call that would otherwise hang until its timeout: its server is frozen or
// drops packets, or has passed it on to a leader that does.
var errAbandoned = errors.New("gave up on the call")

// pulse is one server's last word on who leads. All the calls that wait on it share it.
type pulse struct {
	// turn is a channel, so that a call can stop waiting for it.
	turn chan struct{}
	conn *conn
	at   time.Time
	err  error

	mu     sync.Mutex
	leader string
}

func (l *link) pulseOf(address string) *pulse {
	known, ok := l.pulses.Load(address)
	if !ok {
		known, _ = l.pulses.LoadOrStore(address, &pulse{turn: make(chan struct{}, 1)})
	}
	return known.(*pulse)
}

func (p *pulse) lastLeader() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.leader
}

// abandonIfHung returns a context that ends if the server stops answering, or names another leader.
func (l *link) abandonIfHung(ctx context.Context, address string) (context.Context, func()) {
	ctx, abandon := context.WithCancelCause(ctx)
	p := l.pulseOf(address)
	leader, wait := p.lastLeader(), pulseEvery
	if leader == "" {
		wait = firstPulse
	}
	watch := time.AfterFunc(wait, func() {
		for ticks := time.Tick(pulseEvery); ctx.Err() == nil; <-ticks {
			err, now := l.takePulse(ctx, p, address), p.lastLeader()
			switch {
			case err != nil && len(l.servers.Load().addresses) > 1: // an only server may just be slow
				l.demote(address)
				l.pool.drain()
				abandon(fmt.Errorf("%w: the server does not answer a ping", errAbandoned))
			case leader != "" && now != leader:
				abandon(fmt.Errorf("%w: the leader has changed", errAbandoned))
			}
			leader = now
		}
	})
	return ctx, func() {
		watch.Stop()
		abandon(nil)
	}
}

func (l *link) takePulse(caller context.Context, p *pulse, address string) error {
	select {
	case p.turn <- struct{}{}:
		defer func() { <-p.turn }()
	case <-caller.Done():
		return nil
	}
	if time.Since(p.at) < pulseEvery {
		return p.err
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(caller), dialTimeout)
	defer cancel()
	region, leader := l.servers.Load().region, ""
	if p.conn == nil {
		p.conn, p.err = l.dial(ctx, address, region)
	}
	if p.conn != nil {
		// A stale read is answered by the server itself.
		if p.err = p.conn.call(ctx, rpcLeader, &Header{Region: region, AllowStale: true}, &leader); p.conn.broken {
			p.conn.socket.Close()
			p.conn = nil
		}
	}
	if p.at = time.Now(); p.err == nil {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.leader = leader
	}
	return p.err
}
