package volumewatcher

import (
	"context"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/nomad-csi/nomad-csi/nomad/mirror"
	"github.com/nomad-csi/nomad-csi/nomad/state"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
	"github.com/nomad-csi/nomad-csi/nomad/volumewatcher/decide"
)

const (
	askEvery = 3 * time.Second
	// maxAsks is how many fence agents may run at once, as in a storm.
	maxAsks = 8
)

// AskFences asks the fences about the nodes, and returns what failed or was said to be off. It
// powers nothing off.
func (e *Engine) AskFences(ctx context.Context, nodes []*structs.Node) (off map[structs.NodeID]bool, failures map[structs.NodeID]error) {
	off, failures = map[structs.NodeID]bool{}, map[structs.NodeID]error{}
	var mu sync.Mutex
	var asking errgroup.Group
	asking.SetLimit(maxAsks)
	for _, node := range nodes {
		if fence, machine := e.config.FenceFor(node.Name); fence != nil {
			asking.Go(func() error {
				isOff, err := e.ask(ctx, node, machine)
				mu.Lock()
				defer mu.Unlock()
				if off[node.ID] = isOff; err != nil {
					failures[node.ID] = err
				}
				return nil
			})
		}
	}
	_ = asking.Wait() // each failure is in the map
	return off, failures
}

// ask notes a failure as "not off": an earlier answer must not outlive the fence's knowledge.
func (e *Engine) ask(ctx context.Context, node *structs.Node, machine decide.Machine) (bool, error) {
	off, err := e.fences[machine.Fence].IsOff(ctx, machine.Plug)
	e.update(func(txn *state.Txn) { txn.NotePower(node, off, time.Now()) })
	return off, err
}

// powerWork is the watcher's use of fence agents.
type powerWork struct {
	offs backoff[structs.NodeID]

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

func (w *Watcher) fence(ctx context.Context, d Decision) {
	for _, order := range d.Fence {
		id := order.Node.ID
		switch {
		case order.PowerOff && w.options.DryRun && w.power.offs.take(id):
			w.options.Log.Info("would power off a machine", aboutMachine(order)...)
		case order.PowerOff && !w.options.DryRun && w.power.offs.due(id) && w.power.engage(id, true):
			w.tasks.Go(func() {
				defer w.power.disengage(id, true)
				w.powerOff(ctx, order)
				w.power.offs.tried(id)
			})
		case w.power.engage(id, false):
			w.tasks.Go(func() {
				defer w.power.disengage(id, false)
				w.askOnce(ctx, order)
				mirror.Sleep(ctx, askEvery)
			})
		}
	}
}

func (w *Watcher) askOnce(ctx context.Context, order decide.FenceOrder) {
	select {
	case w.asking <- struct{}{}:
		defer func() { <-w.asking }()
	case <-ctx.Done():
		return
	}
	off, err := w.ask(ctx, order.Node, order.Machine)
	switch {
	case err != nil && ctx.Err() == nil:
		w.journal.failed(OpFence, err, aboutMachine(order)...)
	case off && !order.Node.Seen.Power.Off:
		w.options.Log.Info("the machine is off", aboutMachine(order)...)
	}
	w.poke()
}

func (w *Watcher) powerOff(ctx context.Context, order decide.FenceOrder) {
	// The node may have come back, or a storm begun, since the plan or the last try.
	stillWanted := func() bool {
		d, err := w.Decide(ctx, mirror.BeforeWrite, nil)
		return err == nil && w.mayWrite() && slices.ContainsFunc(d.Fence, func(o decide.FenceOrder) bool {
			return o.PowerOff && o.Node.ID == order.Node.ID && o.Node.Seen.Since.Equal(order.Node.Seen.Since)
		})
	}
	if !stillWanted() {
		return
	}
	w.options.Log.Warn("powering off a machine that holds a write claim", aboutMachine(order)...)
	if err := w.fences[order.Machine.Fence].PowerOff(ctx, order.Machine.Plug, stillWanted); err != nil {
		w.journal.failed(OpFence, err, aboutMachine(order)...)
		return
	}
	w.update(func(txn *state.Txn) { txn.NotePower(order.Node, true, time.Now()) })
	w.options.Log.Info("the machine is off", aboutMachine(order)...)
	w.poke()
}
