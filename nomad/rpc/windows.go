package rpc

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

const (
	// windowLasts can be long, since the settings change only with a restart.
	windowLasts    = time.Minute
	usualKeepAlive = 30 * time.Second
)

// serverWindow is what is known of one server. A window that was read outlasts the server's death.
type serverWindow struct {
	mu       sync.Mutex
	settings structs.Server
	fault    error
	askedAt  time.Time
}

// Windows reads every server's heartbeat settings. Only a server's own HTTP API has them. Only the
// first call waits for a server, and later ones answer from memory.
func (c *Client) Windows(ctx context.Context) (structs.Windows, error) {
	servers, err := c.regionServers(ctx)
	if err != nil {
		return structs.Windows{}, err
	}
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

func (s *serverWindow) note(settings structs.Server, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.settings, s.fault = cmp.Or(settings, s.settings), err
}

func (s *serverWindow) addTo(windows *structs.Windows, name string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.settings.Name == "" {
		windows.Unread = fmt.Sprintf("server %q: %v", name, s.fault)
		return
	}
	if windows.Servers = append(windows.Servers, s.settings); windows.Shortest == 0 || s.settings.Window() < windows.Shortest {
		windows.Shortest, windows.Server = s.settings.Window(), name
	}
}

func (c *Client) readWindow(ctx context.Context, server member) (structs.Server, error) {
	agent, err := c.findAgent(ctx, server)
	if err != nil {
		return structs.Server{}, err
	}
	settings := structs.Server{Name: server.shortName(), Heartbeats: agent.Config.Server.Heartbeats,
		StrictIntroduction: agent.Config.Server.ClientIntroduction.Enforcement == "strict"}
	if server.runsAtLeast(nomad110) {
		settings.KeepAlive = cmp.Or(agent.Config.RPC.KeepAliveInterval, usualKeepAlive)
	}
	return settings, nil
}
