package volumewatcher

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/nomad-csi/nomad-csi/helper/backoff"
	"github.com/nomad-csi/nomad-csi/nomad/events"
	"github.com/nomad-csi/nomad-csi/nomad/evidence"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
	"github.com/nomad-csi/nomad-csi/nomad/volumewatcher/decide"
)

const askEvery = 3 * time.Second

// powerWork is the watcher's use of fence agents.
type powerWork struct {
	offs backoff.Keyed[structs.NodeID]

	mu sync.Mutex
	// engaged holds the nodes that an agent is at work on, or was a moment ago.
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
		case w.power.engage(id, false):
			w.tasks.Go(func() {
				defer w.power.disengage(id, false)
				w.heard(ctx, order, w.Fences.Ask(ctx, order.Node, order.Machine))
				backoff.Sleep(ctx, askEvery)
			})
		}
	}
}

func (w *Watcher) heard(ctx context.Context, order decide.FenceOrder, answer evidence.Answer) {
	switch {
	case answer.Err != nil && ctx.Err() == nil:
		w.events.Fail(events.OpFence, answer.Err, events.Event{Machine: &order})
	case answer.Off && !order.Node.Seen.Power.Off:
		w.events(events.Event{Kind: events.MachineOff, Machine: &order})
	}
	w.poke()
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
