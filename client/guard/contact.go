package guard

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/nomad-csi/nomad-csi/client/guard/lease"
	"github.com/nomad-csi/nomad-csi/nomad/rpc"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// Nomad is the local agent, and the servers as an rpc.Self reaches them.
type Nomad interface {
	// AgentAnswers also tells whether the agent is a server. AgentReaches has it call one.
	AgentAnswers(context.Context) (isServer bool, err error)
	AgentReaches(context.Context) error
	// FindServers gives addresses to begin with. The servers name the rest.
	FindServers(context.Context) ([]string, error)
	Heartbeat(ctx context.Context, server string) (rpc.Beat, error)
	Poll(ctx context.Context, server string) (rpc.Ballot, error)
	Node(ctx context.Context, server string, after uint64, wait time.Duration) (*structs.Node, error)
	Standing(ctx context.Context, server, allocID, volumeID string) (rpc.Standing, error)
	Allocs(ctx context.Context, server string, after uint64, wait time.Duration) ([]string, uint64, error)
	ReadAllocs(ctx context.Context, server string, ids []string, after uint64, wait time.Duration) ([]*structs.Alloc, uint64, error)
	Announce(ctx context.Context, server string, at time.Time, message string, duty structs.Duty) error
}

// contacts is who can be called, and when next.
type contacts struct {
	// servers are the leader's latest list, and found those that came from elsewhere.
	servers, found []string
	// favourite took the last heartbeat, or leads.
	favourite string
	// reached is the last that gave the leader's answer to anything, at reachedAt.
	reached   string
	reachedAt lease.Instant
	// heardAt is when any server last answered, with or without a leader.
	heardAt       lease.Instant
	agentIsServer bool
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

// job makes a call, and returns what the loop is to do with the outcome.
type job func(ctx context.Context, sent lease.Instant) func(now lease.Instant)

// call runs an errand, unless the last is still out or began within the pause. The result may cut that short.
func (g *Guard) call(ctx context.Context, e errand, pause time.Duration, run job) {
	// The deadline ends within the window even for a heartbeat sent as the lease ends.
	g.send(ctx, e, pause, 2*g.machine.Beat(), func() job { return run })
}

// callFor is for an errand that waits at the server, and is prepared only when it is due. There may be none.
func (g *Guard) callFor(ctx context.Context, e errand, timeout time.Duration, prepare func() job) {
	g.send(ctx, e, 3*g.tick()/4, timeout, prepare)
}

func (g *Guard) send(ctx context.Context, e errand, pause, timeout time.Duration, prepare func() job) {
	if g.turns[e] == nil {
		g.turns[e] = &turn{}
	}
	t, sent := g.turns[e], g.Host.Now()
	if t.busy || sent < t.next {
		return
	}
	run := prepare()
	if run == nil {
		return
	}
	t.busy, t.next = true, sent+lease.Instant(pause-g.tick()/2)
	bounded, cancel := context.WithTimeout(ctx, timeout)
	g.start(ctx, func() func(lease.Instant) {
		defer cancel()
		result := run(bounded, sent)
		return func(now lease.Instant) {
			t.busy = false
			result(now)
		}
	})
}

func (g *Guard) contact(ctx context.Context, now lease.Instant, covered bool) {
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
	case !mayBeat:
		for _, server := range g.everyServer(ctx) {
			g.awaitReady(ctx, server)
		}
	}
	// What follows needs a server, and no lease.
	server := g.reached
	if server == "" || now.Sub(g.reachedAt) > 3*m.Beat() {
		return
	}
	if m.WantsAudit() {
		g.audit(ctx, server, now)
	}
	g.look(ctx, server)
	g.followAllocs(ctx, server)
	if covered {
		g.announce(ctx, server, now)
	}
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
			g.reached, g.reachedAt, g.heardAt = cmp.Or(g.favourite, server), now, now
			g.machine.Alone = len(beat.Servers) == 1 && g.agentIsServer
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
				g.heardAt = now
				g.machine.Leaderless(server, ballot.Peers, sent, now)
			}
		}
	})
}

// awaitReady waits at the server, so that the mounts are open again before a new allocation needs one.
func (g *Guard) awaitReady(ctx context.Context, server string) {
	e, after, wait := errand{"await", server}, g.awaited, g.machine.Beat()/2
	pause := g.tick()
	if !g.machine.HasAgent(g.Host.Now()) {
		pause = g.machine.Beat()
	}
	g.call(ctx, e, pause, func(ctx context.Context, sent lease.Instant) func(lease.Instant) {
		node, err := g.Nomad.Node(ctx, server, after, wait)
		return func(now lease.Instant) {
			if g.told.lastFault = err; g.complain("cannot read the node", err) {
				return
			}
			g.machine.Saw(asLease(node), sent, now)
			g.reached, g.reachedAt, g.heardAt = server, now, now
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
	return lease.Node{Ready: node.Status == structs.NodeReady, Marked: node.Guard.Mode != "" || node.MarkInMeta, Stamp: node.StatusTime.Unix()}
}

// look keeps up with the mark and the duty on the servers.
func (g *Guard) look(ctx context.Context, server string) {
	e, pause := errand{what: "look"}, 3*g.machine.Beat()
	if g.machine.Withdrawn != 0 {
		e, pause = errand{what: "look for the label to go"}, g.machine.Beat()
	}
	g.call(ctx, e, pause, func(ctx context.Context, sent lease.Instant) func(lease.Instant) {
		node, err := g.Nomad.Node(ctx, server, 0, 0)
		return func(now lease.Instant) {
			if err == nil {
				g.machine.Saw(asLease(node), sent, now)
				g.tellMark(node.Guard)
				g.checkDuty(node, sent)
			}
		}
	})
}
