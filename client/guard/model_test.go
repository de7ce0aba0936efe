package guard_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/nomad-csi/nomad-csi/client/guard/lease"
	"github.com/nomad-csi/nomad-csi/nomad/rpc"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// This file models Nomad and the network. The leader always marks a node down at the first moment that it may.

const (
	window = 20 * time.Second
	step   = 100 * time.Millisecond
	nodeID = structs.NodeID("node")
)

type server struct {
	name                        string
	down                        bool
	losesRequests, losesReplies bool
	// knows is whom it takes for the leader.
	knows *server
}

// alloc is an allocation with one volume, as it truly is.
type alloc struct {
	lease.Holding
	strict     bool
	status     structs.AllocStatus
	wasUnknown bool
	// givenAway means that another node may be writing to its volume.
	givenAway bool

	mounted, running, frozen bool
	dirty, fileSystemFrozen  bool
	ran                      bool
}

func (a *alloc) writes() bool {
	journals := a.Kind == lease.Block && a.mounted && a.ran && !a.fileSystemFrozen
	return a.running && !a.frozen || a.dirty || journals
}

type world struct {
	mu     sync.Mutex
	random *rand.Rand
	story  []string
	broken string
	due    []event

	servers      []*server
	leader       *server
	failoverTTL  time.Duration
	delay        time.Duration
	lossOneIn    int
	claimsHidden bool
	terms        int
	stragglers   bool

	status   structs.NodeStatus
	stamp    time.Time
	deadline time.Time
	agentUp  bool
	// answeredAt is when a server last gave an answer that can renew a lease.
	agentUpAt, answeredAt time.Time
	allocs                []*alloc
	// slowMounts is the longest that a mount takes.
	slowMounts time.Duration
	machine
}

type event struct {
	at time.Time
	do func()
}

func (w *world) tell(format string, args ...any) {
	w.story = append(w.story, time.Now().Format("04:05.00 ")+fmt.Sprintf(format, args...))
}

func (w *world) require(holds bool, format string, args ...any) {
	if !holds && w.broken == "" {
		w.tell("BROKEN: "+format, args...)
		w.broken = strings.Join(w.story, "\n")
	}
}

func (w *world) locked(do func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	do()
}

func (w *world) upTo(d time.Duration) time.Duration {
	return time.Duration(w.random.Int64N(int64(d) + 1))
}

func (w *world) after(d time.Duration, do func()) {
	w.due = append(w.due, event{time.Now().Add(d), do})
}

func (w *world) pass(d time.Duration) {
	for end := time.Now().Add(d); time.Now().Before(end); time.Sleep(step) {
		w.locked(w.advance)
	}
}

func (w *world) advance() {
	waiting := w.due
	w.due = nil
	for _, e := range waiting {
		if time.Now().Before(e.at) {
			w.due = append(w.due, e)
		} else {
			e.do()
		}
	}
	if !w.resetAt.IsZero() && !time.Now().Before(w.resetAt) {
		w.reset()
	}
	if w.leader != nil && w.status == structs.NodeReady && !time.Now().Before(w.deadline) {
		w.markSilent()
	}
	if w.agentUp {
		w.agentUpAt = time.Now()
	}
	w.runAgent()
	for _, a := range w.allocs {
		a.dirty = a.dirty || a.running && !a.frozen
		w.require(!a.givenAway || !a.writes(), "%s writes to a volume that was given away: %+v", a.Alloc, *a)
	}
}

func (w *world) setStatus(status structs.NodeStatus) {
	w.status, w.stamp = status, time.Now()
	w.tell("the node is %s", status)
}

// markSilent gives the claims away. A release that was decided now lands even if the node has returned by then.
func (w *world) markSilent() {
	w.setStatus(structs.NodeDown)
	for _, a := range w.allocs {
		if a.strict && a.status == structs.AllocRunning {
			a.status, a.wasUnknown = structs.AllocUnknown, true
			if w.random.IntN(2) == 0 {
				continue // no watcher runs
			}
		}
		w.after(w.upTo(3*time.Second)*time.Duration(w.random.IntN(2)), func() {
			if a.givenAway = true; !a.wasUnknown {
				a.status = structs.AllocLost
			}
		})
	}
}

// runAgent is the Nomad client, which takes its time over everything.
func (w *world) runAgent() {
	reaches := w.agentUp && w.leader != nil && slices.ContainsFunc(w.servers, func(s *server) bool {
		return !s.down && !s.losesRequests && !s.losesReplies && s.knows == w.leader
	})
	if !reaches || w.random.IntN(10) != 0 {
		return
	}
	if w.status != structs.NodeReady {
		w.setStatus(structs.NodeReady)
		w.deadline = time.Now().Add(window)
	} else if w.random.IntN(10) == 0 {
		w.deadline = time.Now().Add(window)
	}
	w.allocs = slices.DeleteFunc(w.allocs, func(a *alloc) bool { return a.status.Ended() && !a.mounted && !a.running })
	live := 0
	for _, a := range w.allocs {
		switch {
		case a.status == structs.AllocUnknown:
			a.status = structs.AllocRunning
		case a.givenAway && !a.running && !a.writes():
			a.status, a.mounted = structs.AllocComplete, a.mounted && (w.covered || a.fileSystemFrozen)
		case !a.givenAway && !a.status.Ended():
			live++
		}
	}
	if live < 2 && w.marked && w.random.IntN(5) == 0 {
		w.place()
	}
}

func (w *world) place() {
	w.placed++
	name := fmt.Sprint("alloc-", w.placed)
	a := &alloc{status: structs.AllocRunning, strict: w.random.IntN(3) == 0,
		Holding: lease.Holding{Path: "/" + name, Alloc: name, Volume: name, Kind: []lease.Kind{lease.Share, lease.Share, lease.Block}[w.random.IntN(3)]}}
	w.allocs = append(w.allocs, a)
	boot, open := w.boots, !w.covered
	w.after(w.upTo(w.slowMounts), func() {
		if a.mounted = w.boots == boot && open; !a.mounted {
			a.status = structs.AllocFailed
			return
		}
		heardOfLoss := w.status == structs.NodeReady && (a.givenAway || time.Since(w.stamp) < 4*time.Second)
		if a.running = !w.covered && !heardOfLoss; a.running {
			a.ran = true
		} else {
			a.status = structs.AllocFailed
			w.after(5*time.Second, func() { a.mounted = a.mounted && (w.covered || a.fileSystemFrozen) })
		}
		w.tell("%s (%s) is mounted, and runs: %t", name, a.Kind, a.running)
	})
}

// elect ends the leader's term. The others notice later, and then choose one of those that are up, if they are enough.
func (w *world) elect(takes time.Duration) {
	old := w.leader
	if w.leader = nil; old != nil {
		old.knows = nil
	}
	w.terms++
	term := w.terms
	w.after(w.upTo(2*time.Second), func() {
		for _, s := range w.servers {
			if w.terms == term {
				s.knows = nil
			}
		}
	})
	var try func()
	try = func() {
		up := slices.DeleteFunc(slices.Clone(w.servers), func(s *server) bool { return s.down })
		switch {
		case w.terms != term:
		case 2*len(up) <= len(w.servers):
			w.after(time.Second, try)
		default:
			w.leader, w.deadline = up[w.random.IntN(len(up))], time.Now().Add(w.failoverTTL)
			w.tell("%s leads", w.leader.name)
			for _, s := range up {
				// A server that the leader cannot reach goes on saying that there is none.
				if s == w.leader || !w.stragglers || w.random.IntN(2) == 0 {
					s.knows = w.leader
				}
			}
		}
	}
	w.after(2*time.Second+takes, try)
}

// ask is a call over the network. A request that its sender gave up on does not arrive.
func ask[Reply any](ctx context.Context, p *process, name string, needsLeader bool, answer func(*server) Reply) (reply Reply, err error) {
	w := p.w
	s := w.servers[slices.IndexFunc(w.servers, func(s *server) bool { return s.name == name })]
	travel := func(lost *bool) bool {
		var delay time.Duration
		var dropped bool
		w.locked(func() {
			delay, dropped = w.upTo(w.delay), *lost || s.down || w.lossOneIn > 0 && w.random.IntN(w.lossOneIn) == 0
		})
		if dropped {
			delay = time.Hour
		}
		select {
		case <-time.After(delay + time.Millisecond):
		case <-ctx.Done():
		}
		return ctx.Err() == nil
	}
	if !travel(&s.losesRequests) {
		return reply, rpc.ErrUnreachable
	}
	served := false
	w.locked(func() {
		if served = !needsLeader || w.leader != nil && s.knows == w.leader; served {
			reply = answer(s)
		}
	})
	if !served {
		<-ctx.Done() // the server holds the call, or forwards it to a dead leader
	}
	if !travel(&s.losesReplies) {
		return *new(Reply), rpc.ErrUnreachable
	}
	return reply, nil
}

func (w *world) names() (names []string) {
	for _, s := range w.servers {
		names = append(names, s.name)
	}
	return names
}

func (p *process) FindServers(context.Context) ([]string, error) { return p.w.names(), nil }

func (p *process) AgentAnswers(context.Context) (err error) {
	p.w.locked(func() {
		if !p.w.agentUp {
			err = syscall.ECONNREFUSED
		}
	})
	return err
}

func (p *process) Heartbeat(ctx context.Context, name string) (rpc.Beat, error) {
	return ask(ctx, p, name, true, func(*server) rpc.Beat {
		if p.w.status != structs.NodeReady {
			// A read that said "ready" can be overtaken, but not by much.
			p.w.require(time.Since(p.w.stamp) < 9*time.Second, "the guard revived the node")
			p.w.setStatus(structs.NodeReady)
		}
		p.w.require(time.Since(p.w.agentUpAt) < 3*window, "the guard hides a dead agent")
		p.w.deadline, p.w.answeredAt = time.Now().Add(window), time.Now()
		return rpc.Beat{Node: nodeID, Leader: p.w.leader.name, Servers: p.w.names()}
	})
}

func (p *process) Poll(ctx context.Context, name string) (rpc.Ballot, error) {
	return ask(ctx, p, name, false, func(s *server) rpc.Ballot {
		if s.knows == nil {
			p.w.answeredAt = time.Now()
			return rpc.Ballot{Peers: p.w.names()}
		}
		return rpc.Ballot{Leader: s.knows.name, Peers: p.w.names()}
	})
}

func (p *process) Node(ctx context.Context, name string, _ uint64, _ time.Duration) (*structs.Node, error) {
	return ask(ctx, p, name, true, func(*server) *structs.Node {
		return &structs.Node{ID: nodeID, Status: p.w.status, StatusTime: p.w.stamp, Guard: structs.Guard{Mode: structs.GuardWatchdog, Window: window}}
	})
}

func (p *process) Standing(ctx context.Context, name, allocID, _ string) (rpc.Standing, error) {
	return ask(ctx, p, name, true, func(*server) rpc.Standing {
		i := slices.IndexFunc(p.w.allocs, func(a *alloc) bool { return a.Alloc == allocID })
		if i < 0 {
			return rpc.Standing{}
		}
		a := p.w.allocs[i]
		standing := rpc.Standing{Alloc: &structs.Alloc{NodeID: nodeID, Status: a.status}, WasUnknown: a.wasUnknown, Hidden: p.w.claimsHidden}
		if !standing.Hidden && !a.givenAway {
			standing.Claim = &structs.Claim{Phase: structs.PhaseTaken}
		}
		return standing
	})
}

func (p *process) Announce(ctx context.Context, name string, _ time.Time, _ string) error {
	_, err := ask(ctx, p, name, true, func(*server) bool { return true })
	return err
}
