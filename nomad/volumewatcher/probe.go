package volumewatcher

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"

	"github.com/nomad-csi/nomad-csi/helper/backoff"
	"github.com/nomad-csi/nomad-csi/nomad/events"
	"github.com/nomad-csi/nomad-csi/nomad/state"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
	"github.com/nomad-csi/nomad-csi/nomad/volumewatcher/decide"
)

// Prober calls a node through the servers, as rpc.Client does.
type Prober interface {
	Answers(context.Context, structs.NodeID) (bool, error)
}

const (
	probeEvery = time.Second
	// A call to a dead node keeps its connection at the server for up to 40 s, and Nomad allows one
	// address 100, among them Raft's. So a node that does not answer is called less often.
	afterNoAnswer = 3 * time.Second
	// A watcher's probe only leads to a question to the fence. An operator's stands alone, so it waits longer.
	watcherPatience  = time.Second
	operatorPatience = 1500 * time.Millisecond
	// probesPerSecond makes a large cluster slower to notice, and no harder on its servers. With
	// mostProbes, it also keeps hanging calls within Nomad's limit on connections.
	probesPerSecond = 20
	mostProbes      = 8
)

func (l *Loop) probe(ctx context.Context, node *structs.Node, patience time.Duration) (answered bool, err error) {
	sent := time.Now()
	bounded, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if answered, err = l.prober.Answers(bounded, node.ID); err != nil || ctx.Err() != nil {
		return false, cmp.Or(err, ctx.Err())
	}
	// Most probes find what the last one did.
	if seen := node.Seen; !answered || !seen.UnansweredAt.IsZero() || seen.Power.Off {
		_, machine := l.Config.Fences.For(node.Name)
		l.Mirror.Store().Update(time.Now(), func(txn *state.Txn) { txn.NoteProbe(node, machine, sent, answered) })
		l.poke()
	}
	return answered, nil
}

const (
	// A report waits longer than anyone, since it calls a silence a fault.
	reportsPatience = 3 * time.Second
	// No call of a round starts after probeRound, so a large cluster gets as many as there is time for.
	probeRound = 100 * time.Millisecond
)

// probeAll leaves out a node that has just been found not to answer.
func (l *Loop) probeAll(ctx context.Context, nodes []*structs.Node, patience time.Duration) error {
	var calls errgroup.Group
	calls.SetLimit(mostProbes)
	began := time.Now()
	for _, node := range nodes {
		known := time.Since(node.Seen.UnansweredAt) < structs.ProbeLifetime/2 && time.Since(node.Seen.UnansweredSince) >= patience
		if !known && node.Status == structs.NodeReady && time.Since(began) <= probeRound {
			calls.Go(func() error {
				_, err := l.probe(ctx, node, patience)
				return err
			})
		}
	}
	return calls.Wait()
}

// Hear calls the ready nodes that hold a past claim or one of the wanted ones, so that a report does not take one that is cut off for healthy.
func (l *Loop) Hear(ctx context.Context, wanted func(*structs.Volume, *structs.Claim) bool) {
	view, holders := l.Mirror.Store().View(), map[*structs.Node]bool{}
	for _, volume := range view.Volumes {
		for i := range volume.Claims {
			if claim := &volume.Claims[i]; claim.Ended() || wanted(volume, claim) {
				holders[view.Node(claim.NodeID)] = true
			}
		}
	}
	l.HearNodes(ctx, slices.Collect(maps.Keys(holders)))
}

// HearNodes calls those that are ready.
func (l *Loop) HearNodes(ctx context.Context, nodes []*structs.Node) {
	_ = l.probeAll(ctx, nodes, reportsPatience) // a token that may not call a node still gets its report
}

// probeWork is the watcher's calls to the nodes of its latest plan.
type probeWork struct {
	mu      sync.Mutex
	wanted  map[structs.NodeID]*structs.Node
	running map[structs.NodeID]bool
	budget  *rate.Limiter
	slots   chan struct{}
}

func newProbeWork() *probeWork {
	return &probeWork{running: map[structs.NodeID]bool{}, budget: rate.NewLimiter(probesPerSecond, probesPerSecond), slots: make(chan struct{}, mostProbes)}
}

// mostMissing is how many nodes may be unanswering before no more are called for the jobs' health alone. Each
// such call keeps a connection at a server, and Nomad finds the nodes itself within its timer.
const mostMissing = 4

// holdersToProbe adds the ready nodes that hold a claim to those that the plan wants called, so that a job on a dead one is not taken for well.
func (w *Watcher) holdersToProbe(plan *decide.Plan, needed []*structs.Node) []*structs.Node {
	holders, missing := map[*structs.Node]bool{}, 0
	for _, node := range w.jobMonitor.unclaimed() {
		holders[plan.View.Node(node.ID)] = true
	}
	for _, volume := range plan.View.Volumes {
		for i := range volume.Claims {
			holders[plan.View.Node(volume.Claims[i].NodeID)] = true
		}
	}
	nodes := slices.Clone(needed)
	for _, node := range plan.View.Nodes {
		if node.Status == structs.NodeReady && !node.Seen.UnansweredAt.IsZero() {
			nodes, missing = append(nodes, node), missing+1
		}
	}
	for node := range holders {
		if node.Status == structs.NodeReady && missing < mostMissing {
			nodes = append(nodes, node)
		}
	}
	return nodes
}

func (w *Watcher) probeNodes(ctx context.Context, nodes []*structs.Node) {
	p := w.probes
	p.mu.Lock()
	defer p.mu.Unlock()
	p.wanted = make(map[structs.NodeID]*structs.Node, len(nodes))
	for _, node := range nodes {
		if p.wanted[node.ID] = node; !p.running[node.ID] {
			p.running[node.ID] = true
			w.tasks.Go(func() { w.keepProbing(ctx, node.ID) })
		}
	}
}

// next is nil once the node is no longer wanted.
func (p *probeWork) next(id structs.NodeID) *structs.Node {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.wanted[id] == nil {
		delete(p.running, id)
	}
	return p.wanted[id]
}

func (w *Watcher) keepProbing(ctx context.Context, id structs.NodeID) {
	told := false
	var answeredAt time.Time
	for pace := rate.NewLimiter(rate.Every(probeEvery), 1); pace.Wait(ctx) == nil && w.probes.budget.Wait(ctx) == nil; {
		node := w.probes.next(id)
		if node == nil {
			return
		}
		w.probes.slots <- struct{}{}
		answered, err := w.probe(ctx, node, watcherPatience)
		<-w.probes.slots
		if err != nil {
			continue // that is the feeds' to report
		}
		if _, machine := w.Config.Fences.For(node.Name); answered {
			answeredAt = time.Now()
		} else if !told {
			w.Mirror.Store().Update(time.Now(), func(txn *state.Txn) { txn.NoteLastAnswer(node, answeredAt) })
			w.events(events.Event{Kind: events.Unanswered, Machine: &decide.FenceOrder{Node: node, Machine: machine}})
		}
		if told = !answered; !answered {
			backoff.Sleep(ctx, afterNoAnswer)
		}
	}
}
