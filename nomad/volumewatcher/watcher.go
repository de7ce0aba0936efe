package volumewatcher

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/nomad-csi/nomad-csi/nomad/mirror"
	"github.com/nomad-csi/nomad-csi/nomad/rpc"
	"github.com/nomad-csi/nomad-csi/nomad/state"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
	"github.com/nomad-csi/nomad-csi/nomad/volumewatcher/decide"
)

const (
	// tickEvery is the longest time between two plans when nothing changes.
	tickEvery = time.Second
	// tenantsRecent is how old a read of a node's tenants may be, for a plan that writes nothing.
	tenantsRecent = 5 * time.Second
)

// Cluster is a region, reached with the watcher's own token.
type Cluster interface {
	Reader
	Writer
	mirror.Waiter
}

// Options configure a watcher.
type Options struct {
	Config decide.Config
	Fences map[string]Fencer
	Log    hclog.Logger
	Meter  Meter
	DryRun bool
	// Leads, if set, says whether this watcher is the one to act. The others only watch, so that
	// their timers are running when their turn comes.
	Leads func(context.Context) (bool, error)
}

// Watcher releases claims, finishes detaches and wakes jobs until it is stopped.
type Watcher struct {
	*Engine
	cluster Cluster
	options Options
	journal *journal
	changed chan struct{}
	tasks   sync.WaitGroup
	leading atomic.Bool

	steps   stepRetries
	records backoff[recordKey]
	evals   backoff[string]
	power   powerWork
	asking  chan struct{}
	// previous is the view of the last plan.
	previous *state.View
	// dropped are owed detaches that have yet to be saved.
	dropped []structs.OwedDetach
}

// NewWatcher returns a watcher that has not started.
func NewWatcher(cluster Cluster, options Options) *Watcher {
	w := &Watcher{
		Engine: NewEngine(cluster, options.Config, options.Fences), cluster: cluster, options: options,
		journal: newJournal(options.Log, options.Meter), changed: make(chan struct{}, 1), asking: make(chan struct{}, maxAsks),
	}
	w.leading.Store(options.Leads == nil)
	return w
}

// Run waits out a cluster that is down, and returns when the context ends.
func (w *Watcher) Run(ctx context.Context) {
	defer w.tasks.Wait()
	if !w.awaitCluster(ctx) {
		return
	}
	w.tasks.Go(func() {
		w.mirror.Follow(ctx, w.cluster, func(err error) {
			w.journal.synced(err)
			w.poke()
		})
	})
	w.tasks.Go(func() { w.followLeader(ctx) })
	w.tasks.Go(func() { w.followStorage(ctx) })
	w.tasks.Go(func() { w.removeStalePlugins(ctx) })
	for {
		next := w.tick(ctx)
		select {
		case <-ctx.Done():
			return
		case <-w.changed:
		case <-time.After(next):
		}
	}
}

func (w *Watcher) awaitCluster(ctx context.Context) bool {
	for ctx.Err() == nil {
		view, err := w.Read(ctx, mirror.BeforeWrite|mirror.Blocked)
		if ctx.Err() != nil {
			break
		}
		if w.journal.synced(err); err != nil {
			mirror.Sleep(ctx, tickEvery)
			continue
		}
		if _, err := w.cluster.Records(ctx); errors.Is(err, rpc.ErrUnsupported) {
			w.options.Log.Warn("this release of Nomad has no Variables: storage IDs, owed detaches, marks and the pause are lost when the watcher restarts")
		}
		w.options.Log.Info("watching the region", "volumes", len(view.Volumes), "past_claims", len(view.PastClaims()),
			"nodes", len(view.Nodes), "dry_run", w.options.DryRun)
		return true
	}
	return false
}

func (w *Watcher) poke() {
	select {
	case w.changed <- struct{}{}:
	default:
	}
}

func (w *Watcher) followLeader(ctx context.Context) {
	for w.options.Leads != nil && ctx.Err() == nil {
		leads, _ := w.options.Leads(ctx) // with no answer it does not lead; the feeds report why
		if w.leading.Swap(leads) != leads {
			w.options.Log.Info(map[bool]string{true: "this server leads: acting", false: "this server does not lead: standing by"}[leads])
			w.poke()
		}
		mirror.Sleep(ctx, tickEvery)
	}
}

// mayWrite reports whether this watcher is the one to change things.
func (w *Watcher) mayWrite() bool { return w.leading.Load() && !w.options.DryRun }

// tick makes one plan and acts on it. It returns how soon the next is due.
func (w *Watcher) tick(ctx context.Context) time.Duration {
	d, err := w.decideInspecting(ctx, nil, tenantsRecent)
	if err != nil {
		w.journal.synced(err)
		return tickEvery
	}
	w.note(d)
	w.journal.review(d, w.leading.Load(), w.options)
	if w.leading.Load() {
		w.fence(ctx, d)
	}
	if w.mayWrite() {
		w.release(ctx, d)
		w.evaluate(ctx, d)
		w.keepRecords(ctx, d)
	}
	next := tickEvery
	for _, c := range d.Cases {
		if !c.Until.IsZero() {
			next = min(next, time.Until(c.Until))
		}
	}
	return next
}

// note keeps what later plans cannot work out from a single view.
func (w *Watcher) note(d Decision) {
	if w.previous != nil {
		w.dropped = append(w.dropped, decide.Dropped(w.previous, d.View, w.config, d.Now)...)
	}
	w.previous = d.View
	if !w.mayWrite() {
		// The watcher that acts has seen the same, unless it has just died.
		w.dropped = slices.DeleteFunc(w.dropped, func(owed structs.OwedDetach) bool { return d.Now.Sub(owed.Since) > time.Minute })
	}
	if len(d.Storms)+len(d.Expired) == 0 {
		return
	}
	w.update(func(txn *state.Txn) {
		for _, storm := range d.Storms {
			for _, node := range storm.Nodes {
				txn.NoteStorm(node)
			}
		}
		for _, id := range d.Expired {
			txn.DeleteNode(id)
		}
	})
}

// release acts on a second plan, from a read that is made for it.
func (w *Watcher) release(ctx context.Context, cached Decision) {
	due := func(c *decide.Case) bool { return w.hasRoom(c) && w.steps.due(keyOfStep(c)) }
	if !slices.ContainsFunc(cached.Steps, due) {
		return
	}
	d, err := w.Decide(ctx, mirror.BeforeWrite, nil)
	wrote := false
	if err == nil {
		wrote, err = w.recordDebts(ctx, w.cluster, d, false)
	}
	if err != nil {
		w.journal.failed(OpRelease, err)
		for _, c := range cached.Steps {
			w.steps.take(keyOfStep(c))
		}
		return
	}
	if wrote {
		w.poke()
		return
	}
	w.send(ctx, w.cluster, d, func(c *decide.Case) bool {
		if !due(c) {
			return false
		}
		w.steps.tried(keyOfStep(c))
		w.journal.releasing(c, d.Now)
		return true
	}, &w.tasks, func(c *decide.Case, err error) {
		if w.steps.ended(c, err); err != nil && ctx.Err() == nil {
			w.journal.failed(OpRelease, err, about(c)...)
		}
		w.poke()
	})
}

func (w *Watcher) evaluate(ctx context.Context, d Decision) {
	for _, job := range d.Evaluate {
		if !w.evals.take(job.EvalID) {
			continue
		}
		if err := w.cluster.Evaluate(ctx, job.Job); err != nil {
			w.journal.failed(OpEvaluate, err, aboutJob(job.Job)...)
		} else {
			w.evals.done(job.EvalID)
			w.options.Log.Info("evaluated a job that was blocked on a volume", aboutJob(job.Job)...)
		}
	}
}
