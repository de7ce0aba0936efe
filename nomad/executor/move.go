package executor

import (
	"context"
	"errors"
	"maps"
	"time"

	"github.com/nomad-csi/nomad-csi/helper/backoff"
	"github.com/nomad-csi/nomad-csi/nomad/events"
	"github.com/nomad-csi/nomad-csi/nomad/rpc"
	"github.com/nomad-csi/nomad-csi/nomad/volumewatcher/decide"
)

// mostMoves limits the moves that can succeed and still be called for. Each reschedule lengthens
// Nomad's next delay, and each new timer puts a node's end off.
var mostMoves = map[decide.MoveKind]int{decide.Reschedule: 3, decide.RestartTimer: 1}

// moveKey starts over with each outage of the node.
type moveKey struct {
	id    decide.MoveID
	spell time.Time
}

func keyOfMove(move decide.Move) moveKey { return moveKey{move.ID(), move.Node.Seen.Since} }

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
	if p.moves.Tried(key); errors.Is(err, rpc.ErrDenied) {
		p.moves.Wait(key, backoff.Longest)
	} else if err == nil {
		if p.made == nil {
			p.made = map[moveKey]tally{}
		}
		p.made[key] = tally{p.made[key].count + 1, time.Now()}
	}
}

func (*Executor) move(ctx context.Context, a *Actor, moves []decide.Move) {
	for _, move := range moves {
		done, err := makeMove(ctx, a.Credential.writer, move)
		switch a.pace.moved(move, err); {
		case err == nil:
			a.Events(events.Event{Kind: done, Move: &move})
		case errors.Is(err, rpc.ErrDenied):
			a.Events(events.Event{Kind: events.MoveRefused, Move: &move, Err: err})
		default:
			a.Events.Fail(events.OpMove, err, events.Event{Move: &move})
		}
	}
}

func makeMove(ctx context.Context, w Writer, move decide.Move) (events.Kind, error) {
	switch move.Kind {
	case decide.Reschedule:
		return events.Rescheduled, w.Reschedule(ctx, move.Alloc.Job)
	case decide.StopAlloc:
		return events.StoppedAlloc, w.StopAlloc(ctx, move.Alloc.Job.Namespace, move.Alloc.ID)
	case decide.RestartTimer:
		return events.RestartedTimer, w.RestartTimer(ctx, move.Node.ID)
	}
	err := w.MarkDown(ctx, move.Node.ID, "nomad-csi marked this node down: "+decide.Grounds(move.Evidence))
	if errors.Is(err, rpc.ErrDenied) && move.MayPurge {
		return events.PurgedNode, w.Purge(ctx, move.Node.ID)
	}
	return events.MarkedDown, err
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
