package executor

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/nomad-csi/nomad-csi/helper/backoff"
	"github.com/nomad-csi/nomad-csi/nomad/events"
	"github.com/nomad-csi/nomad-csi/nomad/rpc"
	"github.com/nomad-csi/nomad-csi/nomad/state"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
	"github.com/nomad-csi/nomad-csi/nomad/volumewatcher/decide"
)

const (
	// longestExclusion is how long the nodes stay ineligible for a scheduler that is slow to stop the sleepers.
	longestExclusion = 2 * time.Second
	stopPoll         = 20 * time.Millisecond
)

// rememberEligibility comes before any change to it. A record that is there already says what the
// node had before an earlier change, and that stays.
func (e *Executor) rememberEligibility(ctx context.Context, a *Actor, view *state.View, node *structs.Node, closed bool) error {
	record := structs.Eligibility{NodeID: node.ID, Name: node.Name, Eligible: !node.Ineligible, Closed: closed}
	if old, there := view.Memory.ByPath[record.Path()].Record.(structs.Eligibility); there && !closed {
		return nil
	} else if there {
		record.Eligible = old.Eligible
	}
	return e.keep(ctx, a, view, record)
}

// closeNode keeps new allocations off a node until a later plan opens it again.
func (e *Executor) closeNode(ctx context.Context, a *Actor, view *state.View, node *structs.Node) error {
	if err := e.rememberEligibility(ctx, a, view, node, true); err != nil {
		return err
	}
	return a.Credential.writer.SetEligibility(ctx, node.ID, false)
}

// replaceBroken stops all of a node's broken allocations while it is closed, so that no replacement gets the
// old mount or meets the old detach. With no right to close it, they are stopped all the same.
func (e *Executor) replaceBroken(ctx context.Context, a *Actor, view *state.View, moves []decide.Move) {
	closing := map[structs.NodeID]error{}
	for _, move := range moves {
		if _, tried := closing[move.Node.ID]; !tried {
			closing[move.Node.ID] = e.closeNode(ctx, a, view, move.Node)
		}
		err := closing[move.Node.ID]
		if err == nil || errors.Is(err, rpc.ErrDenied) {
			err = a.Credential.writer.StopAlloc(ctx, move.Alloc.Job.Namespace, move.Alloc.ID)
		}
		a.report(move, events.ReplacedBroken, err)
	}
}

func (e *Executor) restoreEligibility(ctx context.Context, a *Actor, was structs.Eligibility) error {
	// Nomad refuses to make a node eligible that an operator has begun to drain since, and rightly.
	if err := a.Credential.writer.SetEligibility(ctx, was.NodeID, was.Eligible); err != nil && !errors.Is(err, rpc.ErrDraining) {
		return err
	}
	return e.drop(ctx, a, e.mirror.Store().View(), was)
}

// replaceSleepers stops the sleepers while no node can take their jobs.
func (e *Executor) replaceSleepers(ctx context.Context, a *Actor, view *state.View, moves []decide.Move) {
	var takers []*structs.Node
	for _, move := range moves {
		takers = append(takers, slices.DeleteFunc(slices.Clone(move.Sleeper.Takers), func(n *structs.Node) bool { return slices.Contains(takers, n) })...)
	}
	excluded, err := e.exclude(ctx, a, view, takers)
	var stopped []structs.AllocStub
	for _, move := range moves {
		outcome := err
		if err == nil {
			outcome = a.Credential.writer.StopAlloc(ctx, move.Alloc.Job.Namespace, move.Sleeper.Alloc.ID)
		}
		if a.report(move, events.ReplacedSleeper, outcome); outcome == nil {
			stopped = append(stopped, move.Sleeper.Alloc)
		}
	}
	e.awaitStops(ctx, stopped)
	for _, was := range excluded {
		// A watcher finds the record of one that fails.
		if err := e.restoreEligibility(context.WithoutCancel(ctx), a, was); err != nil {
			a.Events.Fail(events.OpMove, err, events.Event{})
		}
	}
}

// exclude returns the nodes that may have been changed, also with an error.
func (e *Executor) exclude(ctx context.Context, a *Actor, view *state.View, nodes []*structs.Node) (changed []structs.Eligibility, err error) {
	for _, node := range nodes {
		if err := e.rememberEligibility(ctx, a, view, node, false); err != nil {
			return changed, err
		}
		was := structs.Eligibility{NodeID: node.ID, Name: node.Name, Eligible: true}
		err := a.Credential.writer.SetEligibility(ctx, node.ID, false)
		if errors.Is(err, rpc.ErrDenied) {
			return changed, errors.Join(err, e.drop(ctx, a, e.mirror.Store().View(), was))
		}
		if changed = append(changed, was); err != nil {
			return changed, err
		}
	}
	return changed, nil
}

// awaitStops returns once the scheduler has stopped the allocations. It tries to place their successors in the same step.
func (e *Executor) awaitStops(ctx context.Context, allocs []structs.AllocStub) {
	ctx, cancel := context.WithTimeout(ctx, longestExclusion)
	defer cancel()
	for _, alloc := range allocs {
		runsOn := func(now structs.AllocStub) bool { return now.ID == alloc.ID && !now.Stopping }
		for e.mirror.Inspect(ctx, nil, []structs.Key{alloc.Job}) == nil && slices.ContainsFunc(e.mirror.Store().View().JobAllocs(alloc.Job).Allocs, runsOn) {
			backoff.Sleep(ctx, stopPoll)
		}
	}
}
