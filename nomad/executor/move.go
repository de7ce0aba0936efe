package executor

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"time"

	"github.com/nomad-csi/nomad-csi/helper/backoff"
	"github.com/nomad-csi/nomad-csi/nomad/events"
	"github.com/nomad-csi/nomad-csi/nomad/mirror"
	"github.com/nomad-csi/nomad-csi/nomad/rpc"
	"github.com/nomad-csi/nomad-csi/nomad/state"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
	"github.com/nomad-csi/nomad-csi/nomad/volumewatcher/decide"
)

// mostMoves limits the moves that can succeed and still be called for. Each reschedule lengthens
// Nomad's next delay, each replaced sleeper leaves a ghost, and each new timer puts a node's end off.
// The count lapses when none has been made for decide.FollowUpFor.
var mostMoves = map[decide.MoveKind]int{
	decide.Reschedule: 3, decide.ReplaceSleeper: 2, decide.StopController: 1, decide.RestartTimer: 1,
	decide.ReplaceBroken: 3, decide.Revive: 2, decide.CloseNode: 3,
}

// moveKey starts over with each outage of the node.
type moveKey struct {
	id    decide.MoveID
	since time.Time
}

func keyOfMove(move decide.Move) moveKey {
	switch move.Kind {
	case decide.ReplaceBroken: // each replacement has another ID, and may have another node
		return moveKey{id: decide.MoveID{Kind: move.Kind, Alloc: move.Alloc.Job.Namespace + " " + move.Alloc.Name}}
	case decide.CloseNode, decide.AskObserver, decide.Revive:
		return moveKey{id: move.ID()}
	}
	return moveKey{move.ID(), move.Node.Seen.Since}
}

type tally struct {
	count int
	last  time.Time
}

func (p *pace) moveIsDue(move decide.Move) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	maps.DeleteFunc(p.made, func(_ moveKey, t tally) bool { return time.Since(t.last) > decide.FollowUpFor })
	most, limited := mostMoves[move.Kind]
	return p.moves.Due(keyOfMove(move)) && (!limited || p.made[keyOfMove(move)].count < most)
}

func (p *pace) moved(move decide.Move, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	key := keyOfMove(move)
	if p.moves.Tried(key); errors.Is(err, rpc.ErrDenied) || errors.Is(err, rpc.ErrUnsupported) {
		p.moves.Wait(key, backoff.Longest)
	} else if err == nil {
		if p.made == nil {
			p.made = map[moveKey]tally{}
		}
		p.made[key] = tally{p.made[key].count + 1, time.Now()}
	}
}

func (e *Executor) move(ctx context.Context, a *Actor, view *state.View, moves []decide.Move) {
	var sleepers, broken []decide.Move
	for _, move := range moves {
		switch w := a.Credential.writer; move.Kind {
		case decide.RestoreEligibility:
			a.report(move, events.RestoredEligibility, e.restoreEligibility(ctx, a, move.Eligibility))
		case decide.AskObserver:
			a.report(move, events.AskedObserver, e.ask(ctx, a, move.Node))
		case decide.CloseNode:
			a.report(move, events.ClosedNode, e.closeNode(ctx, a, view, move.Node))
		case decide.ReplaceBroken:
			broken = append(broken, move)
		case decide.EndGhost:
			a.report(move, events.EndedGhost, w.DropAlloc(ctx, move.Alloc.Job.Namespace, move.Alloc.ID))
		case decide.Revive:
			a.report(move, events.Revived, w.Evaluate(ctx, move.Alloc.Job))
		case decide.Reschedule:
			a.report(move, events.Rescheduled, w.Reschedule(ctx, move.Alloc.Job))
		case decide.ReplaceSleeper:
			sleepers = append(sleepers, move)
		case decide.StopAlloc:
			a.report(move, events.StoppedAlloc, w.StopAlloc(ctx, move.Alloc.Job.Namespace, move.Alloc.ID))
		case decide.RetireAlloc:
			a.report(move, events.RetiredAlloc, w.StopAlloc(ctx, move.Alloc.Job.Namespace, move.Alloc.ID))
		case decide.StopController:
			a.report(move, events.StoppedController, e.stopController(ctx, a, move.Alloc))
		case decide.RestartTimer:
			a.report(move, events.RestartedTimer, w.RestartTimer(ctx, move.Node.ID))
		case decide.MarkDown:
			e.markDown(ctx, a, view, move)
		}
	}
	e.replaceBroken(ctx, a, view, broken)
	if len(sleepers) > 0 {
		e.replaceSleepers(ctx, a, view, sleepers)
	}
}

func (a *Actor) report(move decide.Move, done events.Kind, err error) {
	switch a.pace.moved(move, err); {
	case err == nil:
		a.Events(events.Event{Kind: done, Move: &move})
	case errors.Is(err, rpc.ErrDenied):
		a.Events(events.Event{Kind: events.MoveRefused, Move: &move, Err: err})
	default:
		a.Events.Fail(events.OpMove, err, events.Event{Move: &move})
	}
}

func (e *Executor) ask(ctx context.Context, a *Actor, node *structs.Node) error {
	question, askedAt := rand.Text(), time.Now()
	err := a.Credential.writer.Ask(ctx, node.ID, question)
	if err == nil {
		e.update(func(txn *state.Txn) { txn.NoteQuestion(node.ID, question, askedAt) })
	}
	return err
}

// stopController reads the plugins itself, since no wait for them ends when Nomad drops a controller.
func (e *Executor) stopController(ctx context.Context, a *Actor, alloc *structs.Alloc) error {
	if err := a.Credential.writer.StopAlloc(ctx, alloc.Job.Namespace, alloc.ID); err != nil {
		return err
	}
	e.awaitStops(ctx, []structs.AllocStub{{ID: alloc.ID, Job: alloc.Job}})
	return e.mirror.Refresh(ctx, mirror.Region|mirror.Plugins)
}

func (e *Executor) markDown(ctx context.Context, a *Actor, view *state.View, move decide.Move) {
	err := a.Credential.writer.MarkDown(ctx, move.Node.ID, "nomad-csi marked this node down: "+decide.Grounds(move.Evidence))
	if !errors.Is(err, rpc.ErrDenied) {
		a.report(move, events.MarkedDown, err)
		return
	}
	a.report(move, events.PurgedNode, e.purge(ctx, a, view, move))
}

// purge reads the servers' settings only now, since a process that has none yet waits for the dead server's.
func (e *Executor) purge(ctx context.Context, a *Actor, view *state.View, move decide.Move) (err error) {
	bar, node := move.NoPurge, move.Node
	if bar == "" && len(view.Windows.Servers) == 0 {
		if view, err = e.mirror.Read(ctx, mirror.Region|mirror.Settings); err != nil {
			return err
		}
		bar = decide.BarToPurge(view, e.config, node)
	}
	if bar != "" {
		return fmt.Errorf("%w, and the node is not purged in its place, since %s", rpc.ErrDenied, bar)
	}
	for _, owed := range move.Owe {
		if err := e.keep(ctx, a, view, owed); err != nil {
			return fmt.Errorf("the node was not purged, since a disk would stay attached with no record of it: %w", err)
		}
	}
	// A purged node comes back eligible.
	if node.Ineligible {
		if err := e.rememberEligibility(ctx, a, view, node, false); err != nil {
			return err
		}
	}
	return a.Credential.writer.Purge(ctx, node.ID)
}

// FreeSchedulers replaces the scheduler workers that hang on a dead server, if the token may. It only
// hastens what Nomad would do, and yet waits for the gate, since the jobs that they place claim volumes.
func (*Executor) FreeSchedulers(ctx context.Context, a *Actor, plan *decide.Plan) {
	if plan.Gate != "" {
		return
	}
	if freed, err := a.Credential.writer.FreeSchedulers(ctx); freed {
		a.Events(events.Event{Kind: events.FreedSchedulers})
	} else if err != nil && ctx.Err() == nil {
		a.Events.Fail(events.OpMove, err, events.Event{})
	}
}

// TidySchedulers puts back a setting that a crash in FreeSchedulers has left changed.
func (*Executor) TidySchedulers(ctx context.Context, a *Actor) {
	_ = a.Credential.writer.TidySchedulers(ctx) // a token that may not has changed nothing, and the change does no harm
}
