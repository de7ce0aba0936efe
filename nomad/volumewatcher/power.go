package volumewatcher

import (
	"context"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/nomad-csi/nomad-csi/helper/backoff"
	"github.com/nomad-csi/nomad-csi/nomad/events"
	"github.com/nomad-csi/nomad-csi/nomad/evidence"
	"github.com/nomad-csi/nomad-csi/nomad/outage"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
	"github.com/nomad-csi/nomad-csi/nomad/volumewatcher/decide"
)

// A cloud's fence spends the quota that the detach needs.
const (
	// An answer of "off" is renewed before it lapses. Any other question is repeated ever more slowly, up to that.
	renewAfter = 2 * outage.PowerLifetime / 3
	// Ready nodes that do not answer lead to this many questions at most, however many they are.
	suspicionEvery = 10 * time.Second
	suspicionBurst = 20
	// vetAgainAfter is for a fence that has failed for a ready node a few times, or called it off.
	vetAgainAfter = 10 * time.Minute
)

// askKey starts over when the node falls silent.
type askKey struct {
	node  structs.NodeID
	since time.Time
}

// powerWork is the watcher's use of fence agents.
type powerWork struct {
	offs       backoff.Keyed[structs.NodeID]
	asks       backoff.Keyed[askKey]
	suspicions *rate.Limiter
	// vetted belongs to the loop's goroutine.
	vetted map[structs.Machine]vetting

	mu sync.Mutex
	// engaged holds the nodes that an agent is at work on.
	engaged   map[structs.NodeID]bool
	switching bool
}

func (p *powerWork) engage(id structs.NodeID, off bool) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.engaged[id] || off && p.switching {
		return false
	}
	if p.engaged == nil {
		p.engaged = map[structs.NodeID]bool{}
	}
	p.engaged[id], p.switching = true, p.switching || off
	return true
}

func (p *powerWork) disengage(id structs.NodeID, off bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.engaged, id)
	p.switching = p.switching && !off
}

func (w *Watcher) fence(ctx context.Context, plan *decide.Plan) {
	for _, order := range plan.Fence {
		id := order.Node.ID
		switch {
		case order.PowerOff && w.options.DryRun && w.power.offs.Take(id):
			w.events(events.Event{Kind: events.WouldPowerOff, Machine: &order})
		case order.PowerOff && !w.options.DryRun && w.power.offs.Due(id) && w.power.engage(id, true):
			w.tasks.Go(func() {
				defer w.power.disengage(id, true)
				w.powerOff(ctx, order)
				w.power.offs.Tried(id)
			})
		case w.power.mayAsk(order.Node) && w.power.engage(id, false):
			w.tasks.Go(func() {
				answer := w.Fences.Ask(ctx, order.Node, order.Machine)
				w.power.asked(order.Node, answer)
				w.power.disengage(id, false)
				w.heard(ctx, order, answer)
			})
		}
	}
}

func (p *powerWork) mayAsk(node *structs.Node) bool {
	return p.asks.Due(askKey{node.ID, node.Seen.Since}) && (node.Silent() || p.suspicions.Tokens() >= 1)
}

func (p *powerWork) asked(node *structs.Node, answer evidence.Answer) {
	const doublings = 4
	key := askKey{node.ID, node.Seen.Since}
	if p.asks.Tried(key); answer.Off || p.asks.Count(key) > doublings {
		p.asks.Wait(key, renewAfter)
	}
	if !node.Silent() {
		p.suspicions.Reserve()
	}
}

type vetting struct {
	tries int
	next  time.Time
}

// vetFences has each fence say "on" once. Watchers that stand by do so too, for the day that they lead.
func (w *Watcher) vetFences(ctx context.Context, plan *decide.Plan) {
	vetted := make(map[structs.Machine]vetting, len(plan.Vet))
	for _, order := range plan.Vet {
		last := w.power.vetted[order.Machine]
		if plan.Now.After(last.next) && w.power.engage(order.Node.ID, false) {
			last = vetting{last.tries + 1, plan.Now.Add(min(idleTick<<min(last.tries, 10), vetAgainAfter))}
			w.tasks.Go(func() {
				answer := w.Fences.Ask(ctx, order.Node, order.Machine)
				w.power.disengage(order.Node.ID, false)
				w.heard(ctx, order, answer)
			})
		}
		vetted[order.Machine] = last
	}
	w.power.vetted = vetted
}

func (w *Watcher) heard(ctx context.Context, order decide.FenceOrder, answer evidence.Answer) {
	switch {
	case answer.Err != nil && ctx.Err() == nil:
		w.events.Fail(events.OpFence, answer.Err, events.Event{Machine: &order})
	case answer.Off && !w.believesFence(order.Node):
		w.events(events.Event{Kind: events.FenceDoubted, Machine: &order})
	case answer.Off && !order.Node.Seen.Power.Off:
		w.events(events.Event{Kind: events.MachineOff, Machine: &order})
	}
	w.poke()
}

func (w *Watcher) believesFence(node *structs.Node) bool {
	return outage.Assess(w.Mirror.Store().View(), outage.Terms{Fences: w.Config.Fences}, time.Now()).Of(node.ID).Fence == outage.Believed
}

func (w *Watcher) powerOff(ctx context.Context, order decide.FenceOrder) {
	// The node may have come back, or a storm begun, since the plan or the last try.
	stillWanted := func() bool {
		plan, err := w.Fresh(ctx, nil)
		return err == nil && w.mayWrite() && slices.ContainsFunc(plan.Fence, func(o decide.FenceOrder) bool {
			return o.PowerOff && o.Node.ID == order.Node.ID && o.Node.Seen.Since.Equal(order.Node.Seen.Since)
		})
	}
	if stillWanted() {
		w.events(events.Event{Kind: events.PoweringOff, Machine: &order})
		err := w.Fences.PowerOff(ctx, order.Node, order.Machine, stillWanted)
		w.heard(ctx, order, evidence.Answer{Off: err == nil, Err: err})
	}
}
