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

// withConn runs a call on an idle connection or a new one. An idle one may have died unnoticed:
// a read is then sent again, and a write, which must not be, is preceded by a ping.
func (l *link) withConn(ctx context.Context, m method, use func(*conn) error) error {
	if c := l.pool.take(); c != nil {
		if m.write && c.ping(ctx) != nil {
			c.socket.Close()
		} else if err := l.useAndReturn(c, use); m.write || ctx.Err() != nil || !errors.Is(err, ErrUnreachable) {
			return err
		}
		l.pool.drain()
	}
	c, err := l.connect(ctx)
	if err != nil {
		return err
	}
	return l.useAndReturn(c, use)
}

func (l *link) useAndReturn(c *conn, use func(*conn) error) error {
	err := use(c)
	if errors.Is(err, ErrNoLeader) {
		// This server may be the one that is cut off.
		c.broken = true
		l.demote(c.socket.RemoteAddr().String())
	}
	if c.broken || c.credentials != l.credentials.Load() || !l.pool.offer(c) {
		c.socket.Close()
	}
	return err
}
