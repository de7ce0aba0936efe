package rpc

import (
	"context"
	"errors"
	"sync"
)

// maxIdle is small because Nomad allows 100 connections from one address, shared with any agent there.
const maxIdle = 16

type pool struct {
	mu   sync.Mutex
	idle []*conn
}

func (p *pool) take() *conn {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.idle) == 0 {
		return nil
	}
	c := p.idle[len(p.idle)-1]
	p.idle = p.idle[:len(p.idle)-1]
	return c
}

func (p *pool) offer(c *conn) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.idle) == maxIdle {
		return false
	}
	p.idle = append(p.idle, c)
	return true
}

func (p *pool) drain() {
	for c := p.take(); c != nil; c = p.take() {
		c.socket.Close()
	}
}

// withConn runs a call on an idle connection or a new one. An idle one may have died unnoticed, and
// any may hang: a read is then sent again. A write must not be, and is preceded by a ping.
func (l *link) withConn(ctx context.Context, m method, use func(context.Context, *conn) error) error {
	for {
		c := l.pool.take()
		wasIdle := c != nil
		if wasIdle && m.write && c.ping(ctx) != nil {
			c.socket.Close()
			l.pool.drain()
			c = nil
		}
		if c == nil {
			var err error
			if c, err = l.connect(ctx); err != nil {
				return err
			}
		}
		err := l.useAndReturn(ctx, m, c, use)
		again := errors.Is(err, errAbandoned) || wasIdle && errors.Is(err, ErrUnreachable)
		if m.write || ctx.Err() != nil || !again {
			return err
		}
		l.pool.drain()
	}
}

func (l *link) useAndReturn(ctx context.Context, m method, c *conn, use func(context.Context, *conn) error) error {
	if !m.patient {
		var done func()
		ctx, done = l.abandonIfHung(ctx, c.address)
		defer done()
	}
	err := use(ctx, c)
	if errors.Is(err, ErrNoLeader) {
		// This server may be the one that is cut off.
		c.broken = true
		l.demote(c.address)
	}
	if c.broken || c.credentials != l.credentials.Load() || !l.pool.offer(c) {
		c.socket.Close()
	}
	return err
}
