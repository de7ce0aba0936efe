package guard

import (
	"context"
	"errors"
	"slices"
	"syscall"
	"time"

	"github.com/nomad-csi/nomad-csi/client/guard/lease"
	"github.com/nomad-csi/nomad-csi/nomad/rpc"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// Nomad is the local agent, and the servers as an rpc.Self reaches them.
type Nomad interface {
	AgentAnswers(context.Context) error
	// FindServers gives addresses to begin with. The servers name the rest.
	FindServers(context.Context) ([]string, error)
	Heartbeat(ctx context.Context, server string) (rpc.Beat, error)
	Poll(ctx context.Context, server string) (rpc.Ballot, error)
	Node(ctx context.Context, server string, after uint64, wait time.Duration) (*structs.Node, error)
	Standing(ctx context.Context, server, allocID, volumeID string) (rpc.Standing, error)
	Announce(ctx context.Context, server string, at time.Time, message string) error
}

// contacts is who can be called, and when next.
type contacts struct {
	// servers are the leader's latest list, and found those that came from elsewhere.
	servers, found []string
	// favourite took the last heartbeat, or leads.
	favourite string
	// awaited is the index at which the node was last seen not to be ready.
	awaited uint64
	turns   map[errand]*turn
}

func newContacts(servers []string) contacts {
	return contacts{servers: servers, turns: map[errand]*turn{}}
}

// errand is a kind of call, of which one at a time is made to each server.
type errand struct{ what, server string }

type turn struct {
	busy bool
	next lease.Instant
}

// call runs an errand, unless the last is still out or began within the pause. The result may cut that short.
func (g *Guard) call(ctx context.Context, e errand, pause time.Duration, job func(context.Context, lease.Instant) func(lease.Instant)) {
	if g.turns[e] == nil {
		g.turns[e] = &turn{}
	}
	t, sent := g.turns[e], g.Host.Now()
	if t.busy || sent < t.next {
		return
	}
	t.busy, t.next = true, sent+lease.Instant(pause-g.tick()/2)
	// The deadline ends within the window even for a heartbeat sent as the lease ends.
	bounded, cancel := context.WithTimeout(ctx, 2*g.machine.Beat())
	g.start(ctx, func() func(lease.Instant) {
		defer cancel()
		result := job(bounded, sent)
		return func(now lease.Instant) {
			t.busy = false
			result(now)
		}
	})
}

func (g *Guard) contact(ctx context.Context, now lease.Instant) {
	m := g.machine
	g.probeAgent(ctx, now)
	age := now.Sub(m.Renewed)
	switch mayBeat := m.MayBeat(now); {
	case mayBeat && (!m.Holds(now) || age >= 3*m.Beat()/2):
		// Any one of them may be dead, or hang on a dead leader.
		for _, server := range g.everyServer(ctx) {
			g.beat(ctx, server)
			g.poll(ctx, server)
		}
	case mayBeat && age >= m.Beat()-g.tick()/2 && g.favourite != "":
		g.beat(ctx, g.favourite)
	case !mayBeat && m.HasAgent(now):
		for _, server := range g.everyServer(ctx) {
			g.awaitReady(ctx, server)
		}
	}
	if !m.Holds(now) || g.favourite == "" {
		return
	}
	if m.WantsAudit(now) {
		g.audit(ctx, g.favourite)
	}
	g.look(ctx, g.favourite)
	g.announce(ctx, g.favourite)
}

func (g *Guard) probeAgent(ctx context.Context, now lease.Instant) {
	pause := g.machine.Beat()
	if !g.machine.HasAgent(now) {
		pause = g.tick()
	}
	g.call(ctx, errand{what: "probe"}, pause, func(bounded context.Context, sent lease.Instant) func(lease.Instant) {
		err := g.Nomad.AgentAnswers(bounded)
		return func(lease.Instant) {
			agent := lease.AgentAnswers
			if errors.Is(err, syscall.ECONNREFUSED) {
				agent = lease.AgentAbsent
			} else if err != nil {
				agent = lease.AgentHangs
			}
			g.complain("the agent does not answer", err)
			if g.machine.Probed(agent, sent); g.machine.Withdrawn != 0 && !g.asking {
				g.askShutdown(ctx, func() {})
			}
		}
	})
}

// everyServer also looks for more, since those that are known have not served.
func (g *Guard) everyServer(ctx context.Context) []string {
	pause := g.machine.Window // each failed call sends the agent to another server
	if len(g.servers)+len(g.found) == 0 {
		pause = g.tick()
	}
	g.call(ctx, errand{what: "find"}, pause, func(ctx context.Context, _ lease.Instant) func(lease.Instant) {
		found, err := g.Nomad.FindServers(ctx)
		return func(lease.Instant) {
			if g.learn(found); len(g.servers)+len(g.found) == 0 {
				g.complain("knows no server", err)
			}
		}
	})
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(g.servers, g.found))))
}

func (g *Guard) learn(servers []string) {
	g.found = slices.Compact(slices.Sorted(slices.Values(slices.Concat(g.found, servers))))
}

func (g *Guard) beat(ctx context.Context, server string) {
	g.call(ctx, errand{"beat", server}, g.tick(), func(ctx context.Context, sent lease.Instant) func(lease.Instant) {
		beat, err := g.Nomad.Heartbeat(ctx, server)
		return func(now lease.Instant) {
			if g.told.lastFault = err; err != nil {
				return
			}
			// The leader is asked directly if it can be. What served is kept, for it may be the only way in.
			if server == beat.Leader || sent > g.machine.Renewed {
				g.favourite = server
			}
			g.servers, g.found = slices.Sorted(slices.Values(beat.Servers)), []string{server}
			g.machine.Accepted(beat.Node, sent, now)
		}
	})
}

func (g *Guard) poll(ctx context.Context, server string) {
	g.call(ctx, errand{"poll", server}, g.tick(), func(ctx context.Context, sent lease.Instant) func(lease.Instant) {
		ballot, err := g.Nomad.Poll(ctx, server)
		return func(now lease.Instant) {
			if g.learn(ballot.Peers); err == nil && ballot.Leader == "" {
				g.machine.Leaderless(server, ballot.Peers, sent, now)
			}
		}
	})
}

// awaitReady waits at the server, so that the mounts are open again before a new allocation needs one.
func (g *Guard) awaitReady(ctx context.Context, server string) {
	e, after, wait := errand{"await", server}, g.awaited, g.machine.Beat()/2
	g.call(ctx, e, g.tick(), func(ctx context.Context, sent lease.Instant) func(lease.Instant) {
		node, err := g.Nomad.Node(ctx, server, after, wait)
		return func(now lease.Instant) {
			if g.told.lastFault = err; g.complain("cannot read the node", err) {
				return
			}
			g.machine.Saw(asLease(node), sent, now)
			if g.awaited = 0; node.Status != structs.NodeReady {
				g.awaited = node.ModifyIndex
			}
			if g.awaited > after {
				g.turns[e].next = now
			}
		}
	})
}

func asLease(node *structs.Node) lease.Node {
	return lease.Node{Ready: node.Status == structs.NodeReady, Marked: node.Guard.Mode != "", Stamp: node.StatusTime.Unix()}
}

// look keeps up with the mark on the servers.
func (g *Guard) look(ctx context.Context, server string) {
	e, pause := errand{what: "look"}, g.machine.Window
	if g.machine.Withdrawn != 0 {
		e, pause = errand{what: "look for the mark to go"}, g.machine.Beat()
	}
	g.call(ctx, e, pause, func(ctx context.Context, sent lease.Instant) func(lease.Instant) {
		node, err := g.Nomad.Node(ctx, server, 0, 0)
		return func(now lease.Instant) {
			if err == nil {
				g.machine.Saw(asLease(node), sent, now)
				g.tellMark(node.Guard)
			}
		}
	})
}
