// Package executor is the only code that changes Nomad. It takes steps only from a plan that was
// just made from a fresh read, in a safe order and at a safe pace.
package executor

import (
	"context"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/nomad-csi/nomad-csi/helper/backoff"
	"github.com/nomad-csi/nomad-csi/nomad/events"
	"github.com/nomad-csi/nomad-csi/nomad/mirror"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
	"github.com/nomad-csi/nomad-csi/nomad/volumewatcher/decide"
)

// Writer is every change that we ever make to Nomad.
type Writer interface {
	Wake(ctx context.Context, volume structs.Key) error
	Detach(ctx context.Context, volume structs.Key, host structs.HostID) error
	Free(ctx context.Context, volume structs.Key, claim *structs.Claim) error
	Evaluate(ctx context.Context, job structs.Key) error
	Reschedule(ctx context.Context, job structs.Key) error
	StopAlloc(ctx context.Context, namespace, id string) error
	DropAlloc(ctx context.Context, namespace, id string) error
	Ask(ctx context.Context, node structs.NodeID, question string) error
	MarkDown(ctx context.Context, node structs.NodeID, why string) error
	RestartTimer(ctx context.Context, node structs.NodeID) error
	Purge(ctx context.Context, node structs.NodeID) error
	SetEligibility(ctx context.Context, node structs.NodeID, eligible bool) error
	FreeSchedulers(ctx context.Context) (freed bool, err error)
	TidySchedulers(ctx context.Context) error
	SetVariable(ctx context.Context, v structs.Variable) (uint64, error)
	DeleteVariable(ctx context.Context, path string, index uint64) error
	Lock(ctx context.Context, v structs.Variable) (id string, err error)
	RenewLock(ctx context.Context, path, id string) error
	Unlock(ctx context.Context, path, id string) error
	DeletePlugin(ctx context.Context, id string) (gone bool, err error)
	RegisterPlaceholder(ctx context.Context, job structs.Key, plugin string) error
	PurgePlaceholder(ctx context.Context, job structs.Key) error
}

// Credential is one token's power to write, which only an executor can use.
type Credential struct{ writer Writer }

// With wraps a writer.
func With(writer Writer) Credential { return Credential{writer} }

// Executor writes to one region, for any number of actors.
type Executor struct {
	mirror *mirror.Mirror
	config decide.Config
	// own keeps our records where an actor's token may not.
	own Credential
	// changed tells the loop that a new plan is due.
	changed func()
	// turn is held from a fresh read to the writes that rest on it.
	turn chan struct{}
	// freed keeps a plan that has yet to see a free of ours from asking for it again.
	freed backoff.Keyed[freeKey]

	mu      sync.Mutex
	flights map[string]*flight
}

// New returns an executor that notes the outcome of its writes in the mirror's store.
func New(m *mirror.Mirror, config decide.Config, own Credential, changed func()) *Executor {
	return &Executor{mirror: m, config: config, own: own, changed: changed, turn: make(chan struct{}, 1), flights: map[string]*flight{}}
}

// Actor is the watcher, or one request of an operator.
type Actor struct {
	Credential Credential
	Events     events.Sink
	// Wants, Wakes and Makes pick the steps, the jobs and the moves to act on. Approve has the last word on each
	// fresh plan. Any may be nil, for all.
	Wants   func(*decide.Case) bool
	Wakes   func(*structs.BlockedJob) bool
	Makes   func(decide.Move) bool
	Approve func(*decide.Plan) bool

	pace  pace
	calls sync.WaitGroup
}

const (
	// mostFrees keeps the last free of a batch from resting on an old read.
	mostFrees     = 32
	parallelFrees = 8
)

// Act looks for work in a plan that may be old. If there is some, it has a new plan made from a
// fresh read, and acts on that alone. Failed writes are events; the error is for one that could not be tried.
func (e *Executor) Act(ctx context.Context, a *Actor, plan *decide.Plan, afresh func(context.Context) (*decide.Plan, error)) error {
	select {
	case e.turn <- struct{}{}:
		defer func() { <-e.turn }()
	case <-ctx.Done():
		return ctx.Err()
	}
	e.abandonFlights(plan)
	defer func() { e.freeSlots(ctx, a, plan.View) }()
	due := e.due(a, plan)
	if due.none() {
		return nil
	}
	sending := e.Sending(a)
	fresh, err := afresh(ctx)
	if err == nil {
		plan = fresh
		err = e.carryOut(ctx, a, plan)
	}
	if err != nil {
		a.pace.putOff(due)
		return err
	}
	if sentDetach := !sending && e.Sending(a); !sentDetach { // else its answer calls for the next plan
		e.changed()
	}
	return nil
}

// work is what an actor is to do of a plan now.
type work struct {
	steps []*decide.Case
	jobs  []*structs.BlockedJob
	moves []decide.Move
}

func (w work) none() bool { return len(w.steps)+len(w.jobs)+len(w.moves) == 0 }

func (e *Executor) due(a *Actor, plan *decide.Plan) (due work) {
	for _, c := range plan.Steps {
		justFreed := c.Method == decide.Free && !e.freed.Due(keyOfFree(c))
		if (a.Wants == nil || a.Wants(c)) && !e.waitsForFlight(a, c) && !justFreed && a.pace.stepIsDue(c) {
			due.steps = append(due.steps, c)
		}
	}
	for _, job := range plan.Evaluate {
		if (a.Wakes == nil || a.Wakes(job)) && a.pace.evals.Due(job.EvalID) {
			due.jobs = append(due.jobs, job)
		}
	}
	for _, move := range plan.Moves {
		if (a.Makes == nil || a.Makes(move)) && a.pace.moveIsDue(move) {
			due.moves = append(due.moves, move)
		}
	}
	// An operator's token may be good for the ordered volume only.
	slices.SortStableFunc(due.steps, func(x, y *decide.Case) int { return rank[x.Ordered] - rank[y.Ordered] })
	return due
}

var rank = map[bool]int{true: 0, false: 1}

func (e *Executor) carryOut(ctx context.Context, a *Actor, plan *decide.Plan) error {
	approved := a.Approve == nil || a.Approve(plan)
	due := e.due(a, plan)
	if !approved || due.none() {
		return nil
	}
	if len(plan.Owe) > 0 {
		return e.recordOwed(ctx, a, plan) // the plan is then too old to act on
	}
	if len(plan.Steps) > 0 && plan.Steps[0].Urgent {
		// Whether or not it is due: any other write would let Nomad get to it first.
		if !e.free(ctx, a, plan.Steps[:1]) {
			a.pace.putOff(due)
		}
		return nil
	}
	by := map[decide.Method][]*decide.Case{}
	for _, c := range due.steps {
		by[c.Method] = append(by[c.Method], c)
	}
	frees := by[decide.Free][:min(len(by[decide.Free]), mostFrees)]
	if len(due.moves) > 0 {
		// A node that is down changes how its other claims go, so those wait for the next plan.
		e.free(ctx, a, frees)
		e.move(ctx, a, plan.View, due.moves)
		return nil
	}
	e.wake(ctx, a, by[decide.Wake])
	tried := map[string]bool{}
	for _, c := range by[decide.Detach] {
		if plugin := c.Disk().Plugin; !tried[plugin] {
			tried[plugin] = true
			e.detach(ctx, a, plan, c)
		}
	}
	// These come after the detach, since each lets a waiting attach into the leader's lock.
	e.free(ctx, a, frees)
	if slices.ContainsFunc(frees, func(c *decide.Case) bool { return c.Outage.Unnoticed() }) {
		_ = e.mirror.Refresh(ctx, mirror.Volumes) // the node's mark waits to see them gone, and the feed may be resting
	}
	e.evaluate(ctx, a, due.jobs)
	return nil
}

func (a *Actor) begin(c *decide.Case) {
	a.pace.steps.Tried(keyOfStep(c))
	a.Events(events.Event{Kind: events.Releasing, Case: c})
}

func (a *Actor) end(c *decide.Case, err error) {
	if a.pace.ended(c, err); err != nil {
		a.Events.Fail(events.OpRelease, err, events.Event{Case: c})
	}
}

// wake makes one write, which is enough for every past claim.
func (*Executor) wake(ctx context.Context, a *Actor, cases []*decide.Case) {
	if len(cases) == 0 {
		return
	}
	for _, c := range cases {
		a.begin(c)
	}
	err := a.Credential.writer.Wake(ctx, cases[0].Key())
	for _, c := range cases {
		a.end(c, err)
	}
}

func (e *Executor) free(ctx context.Context, a *Actor, cases []*decide.Case) (all bool) {
	var calls errgroup.Group
	calls.SetLimit(parallelFrees)
	for _, c := range cases {
		a.begin(c)
		calls.Go(func() error {
			err := a.Credential.writer.Free(ctx, c.Key(), c.Claim)
			if a.end(c, err); err == nil {
				e.freed.Tried(keyOfFree(c))
			}
			return err
		})
	}
	return calls.Wait() == nil
}

func (*Executor) evaluate(ctx context.Context, a *Actor, jobs []*structs.BlockedJob) {
	for _, job := range jobs {
		err := a.Credential.writer.Evaluate(ctx, job.Job)
		if a.pace.evaluated(job, err); err != nil {
			a.Events.Fail(events.OpEvaluate, err, events.Event{Job: job.Job})
		} else {
			a.Events(events.Event{Kind: events.Evaluated, Job: job.Job})
		}
	}
}
