// Package volumewatcher is the one loop: a change or a timer calls for a plan, and the plan goes to
// the executor. A watcher runs it without end, and a command until its goal is met.
package volumewatcher

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/nomad-csi/nomad-csi/helper/backoff"
	"github.com/nomad-csi/nomad-csi/nomad/evidence"
	"github.com/nomad-csi/nomad-csi/nomad/executor"
	"github.com/nomad-csi/nomad-csi/nomad/mirror"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
	"github.com/nomad-csi/nomad-csi/nomad/volumewatcher/decide"
)

const (
	// busyTick and idleTick are the longest times between two plans, with and without work.
	busyTick = time.Second
	idleTick = 5 * time.Second
	// A command has no feeds, so it reads again after a pause that grows from firstPoll to lastPoll.
	firstPoll = 10 * time.Millisecond
	lastPoll  = 500 * time.Millisecond
	// What is read on demand may be this old, for a plan that nothing is written on.
	allocsLast    = 5 * time.Second
	jobsLast      = 30 * time.Second
	jobAllocsLast = 250 * time.Millisecond
)

// Cluster is a region, reached with our own token.
type Cluster interface {
	mirror.Source
	mirror.Lister
	mirror.Waiter
	Prober
	executor.Writer
}

// Loop decides on one region. Any number of goals can run on it at once.
type Loop struct {
	Config   decide.Config
	Mirror   *mirror.Mirror
	Executor *executor.Executor
	Fences   *evidence.Fences

	lister   mirror.Lister
	prober   Prober
	listings backoff.Keyed[string]

	mu sync.Mutex
	// changed is closed, and replaced, when a new plan is due.
	changed chan struct{}
}

// NewLoop returns a loop that has read nothing yet. Fences are by name.
func NewLoop(cluster Cluster, config decide.Config, fences map[string]evidence.Fencer) *Loop {
	m := mirror.New(cluster)
	l := &Loop{Config: config, Mirror: m, Fences: evidence.NewFences(fences, config, m.Store()), lister: cluster, prober: cluster, changed: make(chan struct{})}
	l.Executor = executor.New(m, config, executor.With(cluster), l.poke)
	return l
}

// Next is what a goal wants done with a plan.
type Next int

// The ways to go on.
const (
	Act Next = iota
	Wait
	Stop
)

// Goal is what one run of the loop is for.
type Goal struct {
	// Order is nil to do what the rules allow unasked.
	Order *decide.Order
	Actor *executor.Actor
	// Review sees each plan. Failed sees each failure to make one or to act on it.
	Review func(*decide.Plan) Next
	Failed func(error) Next
	// followed means that feeds keep the store current.
	followed bool
}

// Run returns when the goal says so, or the context ends. The store must be current at the start.
func (l *Loop) Run(ctx context.Context, goal Goal) {
	var listing sync.WaitGroup
	defer listing.Wait()
	writes := ctx
	if !goal.followed {
		// An operator who hangs up must not leave a detach with its outcome unrecorded.
		writes = context.WithoutCancel(ctx)
	}
	defer l.Executor.Finish(writes, goal.Actor)
	afresh := func(ctx context.Context) (*decide.Plan, error) { return l.Fresh(ctx, goal.Order) }

	for poll, stale := firstPoll, false; ctx.Err() == nil; {
		changed, next, wait := l.nextChange(), Wait, busyTick
		decideOn := l.Plan
		if stale {
			decideOn = l.Fresh
		}
		plan, err := decideOn(ctx, goal.Order)
		if err == nil {
			next, wait = goal.Review(plan), untilNext(plan)
		}
		if next == Act {
			l.listFor(ctx, plan, &listing)
			err = l.Executor.Act(writes, goal.Actor, plan, afresh)
		}
		if err != nil && ctx.Err() == nil {
			next = goal.Failed(err)
		}
		if next == Stop {
			return
		}
		if !goal.followed && !l.Executor.Sending(goal.Actor) {
			wait = min(wait, poll)
		}
		select {
		case <-ctx.Done():
		case <-changed:
			poll, stale = firstPoll, false
		case <-time.After(wait):
			poll, stale = min(2*poll, lastPoll), !goal.followed
		}
	}
}

func untilNext(plan *decide.Plan) time.Duration {
	next := idleTick
	if len(plan.Steps)+len(plan.Evaluate)+len(plan.Fence)+len(plan.Owe)+len(plan.Remember)+len(plan.List)+len(plan.Moves)+len(plan.InspectJobs) > 0 {
		next = busyTick
	}
	if len(plan.View.Memory.Eligibilities)+len(plan.Broken)+len(plan.Delayed)+len(plan.View.Stalled) > 0 {
		next = busyTick
	}
	for _, c := range plan.Cases {
		if !c.Until.IsZero() {
			next = min(next, time.Until(c.Until))
		} else if c.Method != "" {
			next = min(next, busyTick)
		}
	}
	return next
}

func (l *Loop) nextChange() <-chan struct{} {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.changed
}

func (l *Loop) poke() {
	l.mu.Lock()
	defer l.mu.Unlock()
	close(l.changed)
	l.changed = make(chan struct{})
}

// Plan makes a plan from what the store has. The order may be nil.
func (l *Loop) Plan(ctx context.Context, order *decide.Order) (*decide.Plan, error) {
	now := time.Now()
	return l.plan(ctx, order, now.Add(-allocsLast), now.Add(-jobsLast))
}

// Fresh makes a plan from a read of the leader that begins now.
func (l *Loop) Fresh(ctx context.Context, order *decide.Order) (*decide.Plan, error) {
	now := time.Now()
	if err := l.Mirror.Refresh(ctx, mirror.BeforeWrite); err != nil {
		return nil, err
	}
	return l.plan(ctx, order, now, now.Add(-allocsLast))
}

// plan decides again after reading what the rules ask for, until nothing that they rest on is older
// than the given times.
func (l *Loop) plan(ctx context.Context, order *decide.Order, allocsSince, jobsSince time.Time) (*decide.Plan, error) {
	var nodesRead []structs.NodeID
	var jobsRead []structs.Key
	began := time.Now()
	for allJobsRead, probed := false, false; ; {
		view := l.Mirror.Store().View()
		plan := decide.Decide(view, l.Config, time.Now(), order)
		nodes := slices.DeleteFunc(slices.Clone(plan.Inspect), func(id structs.NodeID) bool {
			read := view.NodeAllocs[id]
			// A silent node's allocations turn lost a moment after it, and all that follows waits for that.
			settled := !view.Node(id).Silent() || !slices.ContainsFunc(read.Allocs, func(a *structs.Alloc) bool { return a.Status.Active() })
			return slices.Contains(nodesRead, id) || settled && read.ReadAt.After(allocsSince)
		})
		jobs := slices.DeleteFunc(slices.Clone(plan.InspectJobs), func(job structs.Key) bool {
			readAt := view.JobAllocs(job).ReadAt
			return slices.Contains(jobsRead, job) || readAt.After(allocsSince) && began.Sub(readAt) < jobAllocsLast
		})
		var err error
		switch {
		case order != nil && !probed && len(plan.Probe) > 0:
			probed, err = true, l.probeAll(ctx, plan.Probe, operatorPatience)
			if order.Off {
				break
			}
			err = ctx.Err() // a token that may not call a node still gets its verdict
		case plan.ReadJobs && !allJobsRead && !view.JobsReadAt.After(jobsSince):
			allJobsRead, err = true, l.Mirror.Refresh(ctx, mirror.Jobs)
		case len(nodes)+len(jobs) > 0:
			nodesRead, jobsRead, err = append(nodesRead, nodes...), append(jobsRead, jobs...), l.Mirror.Inspect(ctx, nodes, jobs)
		default:
			return plan, nil
		}
		if err != nil {
			return nil, err
		}
	}
}
