package operations

import (
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/nomad-csi/nomad-csi/helper/backoff"
	"github.com/nomad-csi/nomad-csi/nomad/events"
	"github.com/nomad-csi/nomad-csi/nomad/executor"
	"github.com/nomad-csi/nomad-csi/nomad/mirror"
	"github.com/nomad-csi/nomad-csi/nomad/rpc"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
	"github.com/nomad-csi/nomad-csi/nomad/volumewatcher"
	"github.com/nomad-csi/nomad-csi/nomad/volumewatcher/decide"
)

// run is one attended stretch of the loop. It reports only what it reads back.
type run struct {
	*request
	began time.Time
	// order is nil to do what a watcher would.
	order *decide.Order
	// deadline ends the retries. A call that is under way is never cut short.
	deadline time.Time
	// extension is how much time each release adds, up to maxWait in all.
	extension time.Duration
	// approve, if set, sees each plan before its writes, and ends the run by returning false.
	approve func(*decide.Plan) bool

	plan *decide.Plan
	// seen are the cases that the run has been about, and left those that still are.
	seen, left []*decide.Case
	seenIDs    map[decide.CaseID]bool
	// started are the other disks whose release our writes have begun, and that we see through.
	started         map[structs.Disk]bool
	acted, declined bool
	// tended means that the schedulers were seen to.
	tended bool

	mu       sync.Mutex
	failures map[structs.Disk]error
	// moves are the outcomes of those that were tried, in order.
	moves []events.Event
	fatal error
}

func (r *request) newRun(order *decide.Order, wait time.Duration) *run {
	return &run{request: r, order: order, began: time.Now(), deadline: time.Now().Add(wait),
		seenIDs: map[decide.CaseID]bool{}, started: map[structs.Disk]bool{}, failures: map[structs.Disk]error{}}
}

// release runs the loop until nothing is left that may go, and the storage has had its say. The store must be current.
func (r *run) release() error {
	actor := &executor.Actor{Credential: r.Credential, Events: r.hear, Wants: r.wants, Makes: r.makes, Wakes: func(*structs.BlockedJob) bool { return false }}
	actor.Approve = func(fresh *decide.Plan) bool {
		r.note(fresh)
		r.acted = true
		r.freeSchedulers(actor)
		return r.approved()
	}
	goal := volumewatcher.Goal{Order: r.order, Actor: actor, Review: r.review, Failed: func(err error) volumewatcher.Next {
		r.abort(err)
		return volumewatcher.Stop
	}}
	for {
		r.Loop.Run(r.ctx, goal)
		if err := errors.Join(r.fatal, r.ctx.Err()); err != nil || r.declined {
			return err
		}
		if err := r.readBack(); err != nil || !r.working() || r.outOfTime() {
			return err
		}
	}
}

// readBack asks Nomad and then, if Nomad has nothing left, the storage.
func (r *run) readBack() error {
	plan, err := r.Loop.Fresh(r.ctx, r.order)
	if err != nil {
		return err
	}
	if r.note(plan); len(r.left) > 0 {
		return nil
	}
	listed := map[string]bool{}
	for _, disk := range r.disks() {
		if !listed[disk.Plugin] {
			listed[disk.Plugin] = true
			r.Loop.List(r.ctx, disk.Plugin, plan.Now)
		}
	}
	if plan, err = r.Loop.Plan(r.ctx, r.order); err == nil {
		r.note(plan)
	}
	return err
}

// disks are those that the run is about.
func (r *run) disks() []structs.Disk {
	var disks []structs.Disk
	if r.order != nil && r.plan.View.Volume(r.order.Volume) != nil {
		disks = append(disks, r.plan.View.Volume(r.order.Volume).Disk)
	}
	for _, c := range r.seen {
		disks = append(disks, c.Disk())
	}
	return disks
}

func (r *run) review(plan *decide.Plan) volumewatcher.Next {
	r.note(plan)
	r.mu.Lock()
	aborted := r.fatal != nil
	r.mu.Unlock()
	if aborted || !r.working() || r.outOfTime() || !r.approved() {
		return volumewatcher.Stop
	}
	return volumewatcher.Act
}

// outOfTime gives even the shortest wait one try.
func (r *run) outOfTime() bool {
	// Once some of a node's claims are gone, no later request would know to mark it down.
	if r.outage().Unnoticed() && time.Since(r.began) < 2*decide.ReleaseFirstFor || slices.ContainsFunc(r.plan.Moves, r.makes) {
		return false
	}
	return time.Now().After(r.deadline) && (r.acted || !slices.ContainsFunc(r.plan.Steps, r.wants))
}

func (r *run) approved() bool {
	r.declined = r.declined || r.approve != nil && !r.approve(r.plan)
	return !r.declined
}

func (r *run) note(plan *decide.Plan) {
	before := len(r.left)
	r.plan, r.left = plan, nil
	for _, c := range plan.Cases {
		if c.Ordered || r.order == nil && c.Method != "" {
			if r.left = append(r.left, c); !r.seenIDs[c.ID()] {
				r.seenIDs[c.ID()], r.seen = true, append(r.seen, c)
			}
		}
	}
	if extended := plan.Now.Add(r.extension); len(r.left) < before && extended.After(r.deadline) && extended.Sub(r.began) < MaxWait {
		r.deadline = extended
	}
	if !r.unfinished() {
		return
	}
	for _, c := range plan.Cases {
		if c.Swept && !c.Claim.Phase.Begun() && c.Method != "" {
			r.started[c.Disk()] = true
		}
	}
}

func (r *run) wants(c *decide.Case) bool {
	return r.order == nil || c.Ordered || r.started[c.Disk()] || r.order.Off && c.Node.ID == r.order.Node
}

func (r *run) mayGo(c *decide.Case) bool {
	return c.Method == decide.Await || c.Method != "" && r.plan.Gate == ""
}

// unfinished reports whether some case of the run's own may go, and has not.
func (r *run) unfinished() bool { return slices.ContainsFunc(r.left, r.mayGo) }

// working also counts the cases that went along, if Nomad cannot finish them.
func (r *run) working() bool {
	return r.unfinished() || slices.ContainsFunc(r.plan.Moves, r.makes) || slices.ContainsFunc(r.plan.Cases, func(c *decide.Case) bool {
		needsUs := c.Method != decide.Await || c.Node.Status == structs.NodeGone || c.Outage.Unnoticed()
		return r.order == nil && c.Reason == decide.Asking || (r.started[c.Disk()] || c.Collateral && c.Outage.Unnoticed()) && r.mayGo(c) && needsUs && r.failure(c) == nil
	})
}

func (r *run) hear(e events.Event) {
	if e.Move != nil {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.moves = append(r.moves, e)
		return
	}
	if e.Kind != events.Failed || e.Case == nil {
		return
	}
	if !errors.Is(e.Err, rpc.ErrDenied) {
		r.Loop.NoteRelease(e)
	}
	if errors.Is(e.Err, rpc.ErrDenied) && (e.Case.Ordered || e.Case.Urgent || r.order == nil) {
		r.abort(e.Err)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.failures[e.Case.Disk()] = e.Err
}

func (r *run) abort(err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.fatal = err
}

func (r *run) failure(c *decide.Case) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.failures[c.Disk()]
}

// released are the cases that the run was about and that are gone.
func (r *run) released() []*decide.Case {
	present := map[decide.CaseID]bool{}
	for _, c := range r.plan.Cases {
		present[c.ID()] = true
	}
	return slices.DeleteFunc(slices.Clone(r.seen), func(c *decide.Case) bool { return present[c.ID()] || !c.GoneFrom(r.plan.View) })
}

const schedulerWait = 500 * time.Millisecond

// wakeJobs evaluates the blocked jobs whose volumes are free, and returns their IDs. A job that the
// caller may not evaluate is left out.
func (r *run) wakeJobs(wanted func(*structs.BlockedJob) bool) ([]string, error) {
	if err := r.Loop.Mirror.Refresh(r.ctx, mirror.Blocked); err != nil {
		return nil, err
	}
	ids, passes, began := []string{}, 0, time.Now()
	var woken []structs.Key
	var failure error
	actor := &executor.Actor{Credential: r.Credential, Wants: func(*decide.Case) bool { return false }, Makes: func(decide.Move) bool { return false },
		Wakes: wanted, Events: func(e events.Event) {
			if e.Kind == events.Evaluated {
				ids, woken = append(ids, e.Job.ID), append(woken, e.Job)
			} else if e.Operation == events.OpEvaluate && !errors.Is(e.Err, rpc.ErrDenied) {
				failure = e.Err
			}
		}}
	r.Loop.Run(r.ctx, volumewatcher.Goal{Order: r.order, Actor: actor,
		Review: func(plan *decide.Plan) volumewatcher.Next {
			isDelayed := func(job *structs.BlockedJob) bool { return wanted(job) && slices.Contains(plan.Delayed, job.Job) }
			if slices.ContainsFunc(plan.View.Blocked, isDelayed) && time.Since(began) < DefaultWait {
				return volumewatcher.Wait
			}
			// The first pass may only record what a write could leave attached.
			if passes++; passes > 2 || len(woken) > 0 || !slices.ContainsFunc(plan.Evaluate, wanted) {
				return volumewatcher.Stop
			}
			return volumewatcher.Act
		},
		Failed: func(err error) volumewatcher.Next {
			failure = err
			return volumewatcher.Stop
		},
	})
	// Give the scheduler a moment, so that a report made next does not still show them as blocked.
	for deadline := time.Now().Add(schedulerWait); len(woken) > 0 && time.Now().Before(deadline); backoff.Sleep(r.ctx, 20*time.Millisecond) {
		view, err := r.Loop.Mirror.Read(r.ctx, mirror.Blocked)
		if err != nil || !slices.ContainsFunc(decide.Wakeable(view), func(job *structs.BlockedJob) bool { return slices.Contains(woken, job.Job) }) {
			break
		}
	}
	return ids, failure
}

// needsReleased reports whether a job asks for a volume that the run was about.
func (r *run) needsReleased(job *structs.BlockedJob) bool {
	return slices.ContainsFunc(slices.Concat(decide.Needs(job)...), func(n decide.Need) bool {
		return n.Volume == r.order.Volume || slices.ContainsFunc(r.seen, func(c *decide.Case) bool { return c.Key() == n.Volume })
	})
}
