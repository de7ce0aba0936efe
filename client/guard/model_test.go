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
	strict    bool
	status    structs.AllocStatus
	unknownAt time.Time
	// givenAway means that another node may be writing to its volume, and promised that this rested on the guard's word.
	givenAway, promised bool

	mounted, running, frozen bool
	// waits is for a mount or a task that stands at the gate.
	waits bool
	// dirty is how long its storage needs for what it has yet to write, and drained how much that has taken in all.
	dirty, drained time.Duration
	syncs          int
	sealed, ran    bool
	// outlives means that Nomad takes its task for ended.
	outlives bool
}

func (w *world) isBarred(a *alloc) bool { return w.barred && a.Server != "" }

func (w *world) writes(a *alloc) bool {
	journals := a.Kind == lease.Block && a.mounted && a.ran && !a.sealed
	return (a.running && !a.frozen || a.dirty > 0 || journals) && !w.isBarred(a)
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
	// isServer means that the guarded machine is one of the servers.
	isServer bool

	// log is what the leader has yet to apply. Its disk is stalled until logStalls.
	log       []func()
	logStalls time.Time
	// onTimeout is called once, when the leader's timer runs out.
	onTimeout func()
	duty      structs.Duty

	status   structs.NodeStatus
	stamp    time.Time
	deadline time.Time
	// An agent that is stuck answers, and reaches no server.
	agentUp, agentStuck bool
	// answeredAt is when a server last gave an answer that can renew a lease.
	agentUpAt, answeredAt time.Time
	allocs                []*alloc
	wanted                int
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
	if w.leader != nil && w.status == structs.NodeReady && !w.deadline.IsZero() && !time.Now().Before(w.deadline) {
		w.deadline = time.Time{}
		w.tell("the leader's timer runs out")
		if hook := w.onTimeout; hook != nil {
			w.onTimeout = nil
			hook()
		}
		w.write(w.markSilent)
	}
	w.write()
	if w.agentUp && !w.agentStuck {
		w.agentUpAt = time.Now()
	}
	w.runAgent()
	for _, a := range w.allocs {
		if a.running && !a.frozen {
			a.dirty = min(a.dirty+3*step, max(w.backlog, step))
		}
		if a.syncs > 0 && !w.storageHangs && !w.isBarred(a) {
			a.dirty, a.drained = max(0, a.dirty-step), a.drained+step
		}
		w.require(!a.promised || !w.writes(a), "%s writes to a volume that was given away: %+v", a.Alloc, *a)
	}
}

// write adds to the leader's log, and applies that in order unless its disk is stalled.
func (w *world) write(entries ...func()) {
	w.log = append(w.log, entries...)
	for len(w.log) > 0 && w.leader != nil && time.Now().After(w.logStalls) {
		entry := w.log[0]
		w.log = w.log[1:]
		entry()
	}
}

func (w *world) setStatus(status structs.NodeStatus) {
	w.status, w.stamp = status, time.Now()
	w.tell("the node is %s", status)
}

// markSilent gives the claims away, by an evaluation and then a plan. That lands even if the node has returned by then.
func (w *world) markSilent() {
	w.setStatus(structs.NodeDown)
	for _, a := range w.allocs {
		if a.strict && a.status == structs.AllocRunning {
			a.status, a.unknownAt = structs.AllocUnknown, time.Now()
			if w.random.IntN(2) == 0 {
				continue // no watcher runs
			}
		}
		boot, binds := w.boots, w.duty.Binds()
		plan := func() {
			if a.givenAway, a.promised = true, binds && w.boots == boot; a.unknownAt.IsZero() {
				a.status = structs.AllocLost
			}
		}
		if w.random.IntN(2) == 0 {
			plan()
			continue
		}
		w.write(func() { w.after(w.upTo(1500*time.Millisecond), func() { w.write(plan) }) })
	}
}

// runAgent is the Nomad client, which takes its time over everything.
func (w *world) runAgent() {
	reaches := w.agentUp && !w.agentStuck && w.leader != nil && slices.ContainsFunc(w.servers, func(s *server) bool {
		return !s.down && !s.losesRequests && !s.losesReplies && s.knows == w.leader
	})
	if !reaches || w.random.IntN(10) != 0 {
		return
	}
	if w.status != structs.NodeReady {
		w.write(w.revive)
	} else if w.random.IntN(10) == 0 {
		w.deadline = time.Now().Add(window)
	}
	w.allocs = slices.DeleteFunc(w.allocs, func(a *alloc) bool { return a.status.Ended() && !a.mounted && !a.running })
	live := 0
	for _, a := range w.allocs {
		switch {
		case a.status == structs.AllocUnknown:
			a.status = structs.AllocRunning
		case a.givenAway && !a.promised && !w.covered && !a.sealed:
			a.running, a.frozen, a.dirty, a.mounted, a.status = false, false, 0, false, structs.AllocComplete
		case a.givenAway && !a.running && !w.writes(a), a.status.Ended() && !a.running && a.dirty == 0:
			a.status, a.mounted = structs.AllocComplete, a.mounted && w.covered
		case !a.givenAway && !a.status.Ended():
			live++
		}
	}
	if live < w.wanted && w.marked && w.random.IntN(5) == 0 {
		w.place()
	}
}

func (w *world) revive() {
	if w.deadline = time.Now().Add(window); w.status != structs.NodeReady {
		w.setStatus(structs.NodeReady)
	}
}

func (w *world) place() {
	w.placed++
	name := fmt.Sprint("alloc-", w.placed)
	a := &alloc{status: structs.AllocRunning, strict: w.random.IntN(3) == 0, Holding: pick(w, lease.Holding{Kind: lease.Share},
		lease.Holding{Kind: lease.Share, Server: "nas:445"}, lease.Holding{Kind: lease.Block})}
	a.Path, a.Alloc, a.Volume, a.Device = "/"+name, name, name, lease.DeviceID(name)
	w.allocs = append(w.allocs, a)
	boot, open := w.boots, !w.covered
	w.after(w.upTo(w.slowMounts), func() {
		// A mount that began before the gate closed ends beneath it.
		if a.mounted, a.waits = w.boots == boot && open, w.boots == boot; !a.waits {
			a.status = structs.AllocFailed
		} else if !w.covered {
			heardOfLoss := w.status == structs.NodeReady && (a.givenAway || time.Since(w.stamp) < 4*time.Second)
			w.letIn(a, !heardOfLoss)
		}
	})
}

func (w *world) letIn(a *alloc, passes bool) {
	if a.waits, a.running = false, passes; passes {
		a.mounted, a.ran = true, true
	} else {
		a.status = structs.AllocFailed
	}
	w.tell("%s (%s) runs: %t", a.Alloc, a.Kind, a.running)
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

// askToWrite is a call that is answered once its entry has been applied.
func askToWrite(ctx context.Context, p *process, name string, entry func()) error {
	applied, err := ask(ctx, p, name, true, func(*server) chan struct{} {
		applied := make(chan struct{})
		p.w.write(entry, func() { close(applied) })
		return applied
	})
	if err != nil {
		return err
	}
	select {
	case <-applied:
		return nil
	case <-ctx.Done():
		return rpc.ErrUnreachable
	}
}

func (p *process) AgentAnswers(context.Context) (isServer bool, err error) {
	p.w.locked(func() {
		if !p.w.agentUp {
			err = syscall.ECONNREFUSED
		}
	})
	return p.w.isServer, err
}

func (p *process) AgentReaches(ctx context.Context) error {
	var name string
	p.w.locked(func() {
		// The agent goes on to the next server when a call fails.
		name = p.w.servers[max(0, slices.IndexFunc(p.w.servers, func(s *server) bool { return !s.down && !s.losesRequests && !s.losesReplies }))].name
	})
	works, err := ask(ctx, p, name, false, func(*server) bool { return p.w.agentUp && !p.w.agentStuck })
	if err == nil && !works {
		err = rpc.ErrUnreachable
	}
	return err
}

func (p *process) Heartbeat(ctx context.Context, name string) (rpc.Beat, error) {
	beat, err := ask(ctx, p, name, true, func(*server) rpc.Beat {
		w := p.w
		w.require(time.Since(w.agentUpAt) < 3*window, "the guard hides an agent that does no work")
		if w.status != structs.NodeReady {
			// A read that said "ready" can be overtaken, but not by much.
			w.require(time.Since(w.stamp) < window, "the guard revived the node")
			if w.write(w.revive); w.status != structs.NodeReady {
				return rpc.Beat{}
			}
		}
		// For a node that is ready this needs no write, whatever waits in the log.
		w.deadline, w.answeredAt = time.Now().Add(window), time.Now()
		return rpc.Beat{Node: nodeID, Leader: w.leader.name, Servers: w.names()}
	})
	if beat.Node == "" {
		return beat, rpc.ErrUnreachable
	}
	return beat, err
}

func (p *process) Allocs(ctx context.Context, name string, _ uint64, _ time.Duration) ([]string, uint64, error) {
	ids, err := ask(ctx, p, name, true, func(*server) (ids []string) {
		for _, a := range p.w.allocs {
			ids = append(ids, a.Alloc)
		}
		return ids
	})
	return ids, 0, err
}

func (a *alloc) onRecord() *structs.Alloc {
	return &structs.Alloc{ID: a.Alloc, NodeID: nodeID, Status: a.status, Group: structs.Group{Volumes: make([]structs.VolumeRequest, 1)}}
}

func (p *process) ReadAllocs(ctx context.Context, name string, ids []string, _ uint64, _ time.Duration) ([]*structs.Alloc, uint64, error) {
	read, err := ask(ctx, p, name, true, func(*server) (read []*structs.Alloc) {
		for _, a := range p.w.allocs {
			if slices.Contains(ids, a.Alloc) {
				read = append(read, a.onRecord())
			}
		}
		return read
	})
	return read, 0, err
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
		return &structs.Node{ID: nodeID, Status: p.w.status, StatusTime: p.w.stamp, Duty: p.w.duty,
			Guard: structs.Guard{Mode: structs.GuardWatchdog, Window: window}}
	})
}

func (p *process) Standing(ctx context.Context, name, allocID, volumeID string) (rpc.Standing, error) {
	return ask(ctx, p, name, true, func(*server) rpc.Standing {
		i := slices.IndexFunc(p.w.allocs, func(a *alloc) bool { return a.Alloc == allocID })
		if i < 0 {
			return rpc.Standing{}
		}
		a := p.w.allocs[i]
		standing := rpc.Standing{Alloc: a.onRecord(), UnknownAt: a.unknownAt, Hidden: p.w.claimsHidden || volumeID == ""}
		if !standing.Hidden && !a.givenAway {
			standing.Claim = &structs.Claim{Phase: structs.PhaseTaken}
		}
		return standing
	})
}

func (p *process) Announce(ctx context.Context, name string, _ time.Time, _ string, duty structs.Duty) error {
	return askToWrite(ctx, p, name, func() { p.w.duty = duty })
}
