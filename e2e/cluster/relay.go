package cluster

import (
	"io"
	"net"
	"sync"
)

// relay is a worker's only link to the servers. It listens on their addresses inside the worker's
// own network namespace, so the addresses that the servers advertise lead through it too.
type relay struct {
	listeners []net.Listener

	mu    sync.Mutex
	cut   bool
	conns map[net.Conn]struct{}
}

func newRelay(servers int) (*relay, error) {
	r := &relay{conns: map[net.Conn]struct{}{}}
	for i := range servers {
		listener, err := net.Listen("tcp", RPCAddress(i))
		if err != nil {
			return nil, err
		}
		r.listeners = append(r.listeners, listener)
		go r.accept(listener)
	}
	return r, nil
}

func (r *relay) accept(listener net.Listener) {
	for {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		go r.carry(conn)
	}
}

func (r *relay) carry(worker net.Conn) {
	defer worker.Close()
	if !r.admit(worker) {
		return
	}
	defer r.forget(worker)
	server, err := net.Dial("tcp", worker.LocalAddr().String())
	if err != nil {
		return
	}
	go func() {
		_, _ = io.Copy(server, worker) // an error ends the link just as EOF does
		server.Close()
	}()
	_, _ = io.Copy(worker, server)
}

func (r *relay) admit(conn net.Conn) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.cut {
		r.conns[conn] = struct{}{}
	}
	return !r.cut
}

func (r *relay) forget(conn net.Conn) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.conns, conn)
}

func (r *relay) setCut(cut bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.cut = cut
	if cut {
		for conn := range r.conns {
			conn.Close()
		}
	}
}

func (r *relay) close() {
	r.setCut(true)
	for _, listener := range r.listeners {
		listener.Close()
	}
}
