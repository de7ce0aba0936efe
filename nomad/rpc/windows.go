package rpc

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

const (
	// windowLasts can be long, since the settings change only with a restart.
	windowLasts   = time.Minute
	windowTimeout = 2 * time.Second
)

// serverWindow is what is known of one server. A window that was read outlasts the server's death.
type serverWindow struct {
	mu      sync.Mutex
	window  time.Duration
	fault   error
	askedAt time.Time
}

// Windows reads every server's heartbeat settings. Only a server's own HTTP API has them. Only the
// first call waits for a server, and later ones answer from memory.
func (c *Client) Windows(ctx context.Context) (structs.Windows, error) {
	region, err := c.RegionName(ctx)
	if err != nil {
		return structs.Windows{}, err
	}
	reply, err := call[members](ctx, c, rpcMembers, &Header{})
	if err != nil {
		return structs.Windows{}, err
	}
	servers := slices.DeleteFunc(reply.Members, func(m member) bool { return m.Tags.Region != region || m.Status == "left" })
	known := make([]*serverWindow, len(servers))
	var first sync.WaitGroup
	for i, server := range servers {
		stored, _ := c.windows.LoadOrStore(server.Name, &serverWindow{fault: errors.New("no answer yet")})
		known[i] = stored.(*serverWindow)
		read := func() { known[i].note(c.readWindow(context.WithoutCancel(ctx), server)) }
		if last, due := known[i].ask(); due && last.IsZero() {
			first.Go(read)
		} else if due {
			go read()
		}
	}
	first.Wait()
	var windows structs.Windows
	for i, server := range known {
		server.addTo(&windows, servers[i].Name)
	}
	return windows, nil
}

func (s *serverWindow) ask() (last time.Time, due bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if last, due = s.askedAt, time.Since(s.askedAt) > windowLasts; due {
		s.askedAt = time.Now()
	}
	return last, due
}

func (s *serverWindow) note(window time.Duration, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.window, s.fault = cmp.Or(window, s.window), err
}

func (s *serverWindow) addTo(windows *structs.Windows, name string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.window == 0:
		windows.Unread = fmt.Sprintf("server %q: %v", name, s.fault)
	case windows.Shortest == 0 || s.window < windows.Shortest:
		windows.Shortest, windows.Server = s.window, name
	}
}

// readWindow has to guess at the HTTP port, which servers do not announce. The reply says whose it is.
func (c *Client) readWindow(ctx context.Context, server member) (time.Duration, error) {
	ctx, cancel := context.WithTimeout(ctx, windowTimeout)
	defer cancel()
	rpcPort, _ := strconv.Atoi(server.Tags.Port) // a bad one finds nothing
	candidates := []*url.URL{c.URL()}
	for _, port := range slices.Compact([]string{strconv.Itoa(rpcPort - 1), cmp.Or(c.URL().Port(), "4646")}) {
		candidates = append(candidates, &url.URL{
			Scheme: map[bool]string{true: "https", false: "http"}[c.ServesTLS()], Host: net.JoinHostPort(cmp.Or(server.Tags.RPCAddr, server.Addr.String()), port),
		})
	}
	direct := c.tcpTransport(c.credentials.Load().certs)
	direct.TLSClientConfig = c.rpcTLS(c.credentials.Load(), candidates[1].Host, server.Tags.Region)
	direct.DisableKeepAlives = true

	fault := errors.New("another agent answers at its address")
	for i, base := range candidates {
		transport := c.Transport()
		if i > 0 {
			transport = direct
		}
		var self struct {
			Config struct{ Server structs.Heartbeats }
			Member struct{ Name string }
		}
		body, err := c.fetch(ctx, transport, base.JoinPath("/v1/agent/self"))
		if err == nil {
			err = json.Unmarshal(body, &self)
		}
		if err == nil && self.Member.Name == server.Name {
			return self.Config.Server.Window(), nil
		}
		if i == 1 {
			fault = cmp.Or(err, fault)
		}
	}
	return 0, fault
}
