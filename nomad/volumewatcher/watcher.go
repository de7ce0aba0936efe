package volumewatcher

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/nomad-csi/nomad-csi/helper/backoff"
	"github.com/nomad-csi/nomad-csi/nomad/events"
	"github.com/nomad-csi/nomad-csi/nomad/evidence"
	"github.com/nomad-csi/nomad-csi/nomad/executor"
	"github.com/nomad-csi/nomad-csi/nomad/mirror"
	"github.com/nomad-csi/nomad-csi/nomad/plugins"
	"github.com/nomad-csi/nomad-csi/nomad/rpc"
	"github.com/nomad-csi/nomad-csi/nomad/state"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
	"github.com/nomad-csi/nomad-csi/nomad/volumewatcher/decide"
)

// leaderPoll is a part of each failover in which the leader dies. The local server answers it by itself.
const leaderPoll = 250 * time.Millisecond

// Options configure a watcher.
type Options struct {
	Config decide.Config
	Fences map[string]evidence.Fencer
	Events events.Sink
	DryRun bool
	// Leads, if set, says whether this watcher is the one to act. The others only watch, so that
	// their timers are running when their turn comes.
	Leads func(context.Context) (bool, error)
	// History, if set, gives the entries that are stored or on their way there, oldest first.
	History func(context.Context) ([]structs.Entry, error)
}

// Watcher runs the loop until it is stopped, with feeds, fences and listings to inform it.
type Watcher struct {
	*Loop
	cluster    Cluster
	options    Options
	journal    *journal
	jobMonitor *jobMonitor
	events     events.Sink
	actor      *executor.Actor
	tasks      sync.WaitGroup
	leading    atomic.Bool
	// unhalted is from the last plan.
	unhalted atomic.Bool
	power    powerWork
	probes   *probeWork

	// The rest belongs to the loop's goroutine.
	schedules map[string]*listingSchedule
	previous  *decide.Plan
	holds     holds
	// tended is the last election after which the schedulers were seen to, if they ever were.
	tended *time.Time
	// dropped are owed detaches that have yet to be saved.
	dropped []structs.OwedDetach
}

// NewWatcher returns a watcher that has not started.
func NewWatcher(cluster Cluster, options Options) *Watcher {
	w := &Watcher{
		Loop: NewLoop(cluster, options.Config, options.Fences), cluster: cluster, options: options, events: options.Events,
		journal: newJournal(options), jobMonitor: newJobMonitor(), holds: holds{called: map[structs.NodeID]bool{}}, schedules: map[string]*listingSchedule{}, probes: newProbeWork(),
		power: powerWork{suspicions: rate.NewLimiter(rate.Every(suspicionEvery), suspicionBurst)},
	}
	w.actor = &executor.Actor{Credential: executor.With(cluster), Events: events.All(w.journal.noteStep, w.NoteRelease, options.Events)}
	w.leading.Store(options.Leads == nil)
	return w
}

// Watch waits out a cluster that is down, and returns when the context ends.
func (w *Watcher) Watch(ctx context.Context) {
	defer w.tasks.Wait()
	w.tasks.Go(func() { w.keepTelling(ctx) })
	if !w.awaitCluster(ctx) {
		return
	}
	w.tasks.Go(func() { w.keepPulse(ctx) })
	w.tasks.Go(func() { w.keepInspecting(ctx) })
	w.tasks.Go(func() {
		w.Mirror.Follow(ctx, w.cluster, func(feeds mirror.Sync, err error) {
			w.journal.synced(feeds, err)
			w.poke()
		})
	})
	w.tasks.Go(func() { w.followLeader(ctx) })
	w.tasks.Go(func() {
		for fence, doubts := range w.Fences.Doubts() {
			for _, doubt := range doubts {
				w.events(events.Event{Kind: events.FenceOptions, Why: fmt.Sprintf("fence %s: %s", fence, doubt)})
			}
		}
	})
	w.tasks.Go(func() {
		plugins.Sweeper{
			Remover: plugins.Remover{Mirror: w.Mirror, Executor: w.Executor, Credential: w.actor.Credential, DryRun: w.options.DryRun},
			Config:  w.Config, Events: w.events, Leads: w.leading.Load,
		}.Run(ctx)
	})
	w.Run(ctx, Goal{
		Actor: w.actor, followed: true,
		Review: func(plan *decide.Plan) Next { return w.review(ctx, plan) },
		Failed: func(err error) Next {
			w.events.Fail(events.OpRelease, err, events.Event{})
			return Wait
		},
	})
}

func (w *Watcher) awaitCluster(ctx context.Context) bool {
	for ctx.Err() == nil {
		view, err := w.Mirror.Read(ctx, mirror.BeforeWrite|mirror.Blocked|mirror.Stalled)
		if ctx.Err() != nil {
			break
		}
		if err != nil {
			w.journal.synced(mirror.Sync{Err: err}, err)
			backoff.Sleep(ctx, busyTick)
			continue
		}
		w.journal.synced(mirror.Sync{At: time.Now()}, nil)
		if _, err := w.cluster.Variables(ctx); errors.Is(err, rpc.ErrUnsupported) {
			w.events(events.Event{Kind: events.NoVariables})
		}
		w.events(events.Event{Kind: events.Watching, Why: fmt.Sprintf("volumes %d, past claims %d, nodes %d, dry run %t",
			len(view.Volumes), len(view.PastClaims()), len(view.Nodes), w.options.DryRun)})
		return true
	}
	return false
}

func (w *Watcher) followLeader(ctx context.Context) {
	for ; w.options.Leads != nil && ctx.Err() == nil; backoff.Sleep(ctx, leaderPoll) {
		leads, _ := w.options.Leads(ctx) // with no answer it does not lead; the feeds report why
		if w.leading.Swap(leads) != leads {
			w.events(events.Event{Kind: map[bool]events.Kind{true: events.Leading, false: events.StandingBy}[leads]})
			if w.poke(); leads {
				// No feed may wake for a while, and much depends on knowing of the election.
				_ = w.Mirror.Refresh(ctx, mirror.Region) // the feeds report a failure
				w.poke()
			}
		}
	}
}

// Acts reports whether this watcher is the one to change things, and is not paused.
func (w *Watcher) Acts() bool {
	return w.mayWrite() && w.unhalted.Load()
}

// Records reports whether this watcher may write to the history. One that stands by has things to tell too.
func (w *Watcher) Records() bool { return !w.options.DryRun && w.unhalted.Load() }

// mayWrite reports whether this watcher is the one to change things.
func (w *Watcher) mayWrite() bool { return w.leading.Load() && !w.options.DryRun }

func (w *Watcher) review(ctx context.Context, plan *decide.Plan) Next {
	w.unhalted.Store(decide.Halted(plan.View) == "")
	w.note(plan)
	w.jobMonitor.observe(plan)
	w.journal.review(plan, w.leading.Load())
	for _, e := range w.holds.review(plan) {
		if w.leading.Load() {
			w.events(e)
		}
	}
	w.vetFences(ctx, plan)
	if !w.leading.Load() {
		w.probeNodes(ctx, w.holdersToProbe(plan, nil))
		return Wait
	}
	w.probeNodes(ctx, w.holdersToProbe(plan, plan.Probe))
	w.fence(ctx, plan)
	w.followStorage(ctx, plan.View)
	if !w.mayWrite() {
		return Wait
	}
	w.tendSchedulers(ctx, plan)
	w.Executor.KeepRecords(ctx, w.actor, plan, w.dropped)
	return Act
}

// schedulersHang is the longest that scheduler workers wait for a dead leader.
const schedulersHang = 40 * time.Second

func (w *Watcher) tendSchedulers(ctx context.Context, plan *decide.Plan) {
	elected := plan.View.ElectedAt
	if w.tended != nil && w.tended.Equal(elected) || plan.Gate != "" || len(plan.View.Volumes) == 0 {
		return
	}
	w.tended = &elected
	w.tasks.Go(func() {
		if plan.Now.Sub(elected) < schedulersHang {
			w.Executor.FreeSchedulers(ctx, w.actor, plan)
		}
		w.Executor.TidySchedulers(ctx, w.actor)
	})
}

// note keeps what later plans cannot work out from a single view.
func (w *Watcher) note(plan *decide.Plan) {
	if w.previous != nil {
		w.forgetFailures(w.previous, plan)
		w.dropped = append(w.dropped, decide.Dropped(w.previous, plan)...)
	}
	w.previous = plan
	w.dropped = slices.DeleteFunc(w.dropped, func(owed structs.OwedDetach) bool {
		// The watcher that acts has seen the same, unless it has just died.
		leftToAnother := !w.mayWrite() && plan.Now.Sub(owed.Since) > time.Minute
		return leftToAnother || plan.View.Memory.ByPath[owed.Path()].Record != nil
	})
	if len(plan.Outages.Storms)+len(plan.Expired) == 0 {
		return
	}
	w.Mirror.Store().Update(plan.Now, func(txn *state.Txn) {
		for _, storm := range plan.Outages.Storms {
			for _, node := range storm.Nodes {
				txn.NoteStorm(node, storm.Until)
			}
		}
		for _, id := range plan.Expired {
			txn.DeleteNode(id)
		}
	})
}
