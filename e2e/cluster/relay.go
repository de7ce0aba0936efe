package cluster

import (
	"net"
	"sync"
	"time"
)

// Link is the state of a worker's way to the servers.
type Link string

// The states of a link.
const (
	Up Link = "up"
	// Refusing resets every connection. The others lose packets with no word, in one direction or both.
	Refusing      Link = "refusing"
	Silent        Link = "silent"
	LosesRequests Link = "loses-requests"
	LosesReplies  Link = "loses-replies"
)

// Relay is a worker's only link to the servers. It listens on their addresses inside the worker's
// own network namespace, so the addresses that the servers advertise lead through it too.
type Relay struct {
	listeners []net.Listener

	mu    sync.Mutex
	link  Link
	setAt time.Time
	// conns says of each connection whether it has lost data, after which it is of no more use.
	conns map[net.Conn]bool
	// orphans are the connections to the servers of a machine that has vanished, which get no word of that.
	orphans  []net.Conn
	vanished bool
}

// NewRelay listens on each key of the routes, for the server that is its value.
func NewRelay(routes map[string]string) (*Relay, error) {
	r := &Relay{link: Up, conns: map[net.Conn]bool{}}
	for address, server := range routes {
		listener, err := net.Listen("tcp", address)
		if err != nil {
			return nil, err
		}
		r.listeners = append(r.listeners, listener)
		go r.accept(listener, server)
	}
	return r, nil
}

func (r *Relay) accept(listener net.Listener, server string) {
	for {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		go r.carry(conn, server)
	}
}

func (r *Relay) carry(worker net.Conn, address string) {
	defer worker.Close()
	if !r.admit(worker) {
		return
	}
	defer r.forget(worker)
	server, err := net.Dial("tcp", address)
	if err != nil {
		return
	}
	go func() {
		r.pump(worker, server, worker, LosesRequests)
		r.mu.Lock()
		defer r.mu.Unlock()
		if r.vanished {
			r.orphans = append(r.orphans, server)
		} else {
			server.Close()
		}
	}()
	r.pump(server, worker, worker, LosesReplies)
}

func (r *Relay) pump(from, to, worker net.Conn, lossy Link) {
	buffer := make([]byte, 32<<10)
	for {
		n, err := from.Read(buffer)
		if err != nil {
			return
		}
		if !r.loses(worker, lossy) {
			_, _ = to.Write(buffer[:n]) // the other pump sees a closed connection too
		}
	}
}

func (r *Relay) loses(worker net.Conn, lossy Link) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	lost := r.link == Silent || r.link == lossy
	if lost {
		r.conns[worker] = true
	}
	return lost
}

func (r *Relay) admit(conn net.Conn) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.link != Refusing {
		r.conns[conn] = false
	}
	return r.link != Refusing
}

func (r *Relay) forget(conn net.Conn) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.conns, conn)
}

// Since is how long the link has been as it is.
func (r *Relay) Since() time.Duration {
	r.mu.Lock()
	defer r.mu.Unlock()
	return time.Since(r.setAt)
}

// Set changes the state of the link.
func (r *Relay) Set(link Link) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.link, r.setAt = link, time.Now()
	for conn, damaged := range r.conns {
		if damaged || link == Refusing {
			conn.Close()
		}
	}
}

func (r *Relay) vanish() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.vanished = true
}

func (r *Relay) close() {
	r.Set(Refusing)
	for _, listener := range r.listeners {
		listener.Close()
	}
}
