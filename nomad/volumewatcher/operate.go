package volumewatcher

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/nomad-csi/nomad-csi/nomad/mirror"
	"github.com/nomad-csi/nomad-csi/nomad/rpc"
	"github.com/nomad-csi/nomad-csi/nomad/state"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
	"github.com/nomad-csi/nomad-csi/nomad/volumewatcher/decide"
)

// Request is one attended run of releases.
type Request struct {
	// Order is nil to do what a watcher would.
	Order *decide.Order
	// Wait is how long to retry and to wait for Nomad. A call that is under way is never cut short.
	Wait time.Duration
	// Approve, if set, sees each plan before its writes, and ends the run by returning false.
	Approve func(Decision) bool
}

// Result is where a run ended, by its last read.
type Result struct {
	Decision
	// Released are the cases that the run was about and that are gone.
	Released []*decide.Case
	// Left are those that are still there.
	Left []*decide.Case
	// Unfinished means that the time ran out while some of them may go.
	Unfinished bool
	// Failure is the last error of a write for a case that is left.
	Failure error
}

// Release carries out a request with the caller's writer. It reports only what it reads back.
func (e *Engine) Release(ctx context.Context, w Writer, request Request) (*Result, error) {
	r := &run{engine: e, writer: w, request: request, failures: map[structs.Disk]error{}}
	if request.Order != nil {
		r.order = new(*request.Order)
	}
	deadline, pause := time.Now().Add(request.Wait), 10*time.Millisecond
	for sent := false; ; {
		d, err := e.Decide(ctx, mirror.BeforeWrite, r.order)
		if err != nil {
			return nil, err
		}
		result := r.review(d)
		if !result.Unfinished || sent && time.Now().After(deadline) || request.Approve != nil && !request.Approve(d) {
			return result, nil
		}
		if wrote, err := e.recordDebts(ctx, w, d, true); err != nil {
			return nil, err
		} else if wrote {
			continue
		}
		if err := r.send(ctx, d); err != nil {
			return nil, err
		}
		sent = true
		mirror.Sleep(ctx, pause)
		pause = min(2*pause, 500*time.Millisecond)
	}
}

type run struct {
	engine  *Engine
	writer  Writer
	request Request
	order   *decide.Order
	retries stepRetries
	wanted  []*decide.Case

	mu       sync.Mutex
	failures map[structs.Disk]error
}

func (r *run) review(d Decision) *Result {
	result := &Result{Decision: d}
	open := d.Gate == "" || d.Gate == decide.Moving
	present := map[decide.CaseID]bool{}
	for _, c := range d.Cases {
		present[c.ID()] = true
		if !c.Ordered && (r.order != nil || c.Method == "") {
			continue
		}
		result.Left = append(result.Left, c)
		result.Unfinished = result.Unfinished || open && c.Method != ""
		result.Failure = cmp.Or(result.Failure, r.failures[c.Disk()])
		if !slices.ContainsFunc(r.wanted, func(old *decide.Case) bool { return old.ID() == c.ID() }) {
			r.wanted = append(r.wanted, c)
		}
	}
	for _, c := range r.wanted {
		if !present[c.ID()] && isGone(d.View, c) {
			result.Released = append(result.Released, c)
		}
	}
	return result
}

// isGone tells a case that was released from a claim that left the plan by being plainly in use again.
func isGone(view *state.View, c *decide.Case) bool {
	volume := view.Volume(c.Key())
	return c.Claim == nil || volume == nil || volume.Claim(c.Claim.AllocID) == nil
}

func (r *run) send(ctx context.Context, d Decision) error {
	var calls sync.WaitGroup
	var denied error
	typedHostDone := false
	due := func(c *decide.Case) bool { return r.engine.hasRoom(c) && r.retries.take(keyOfStep(c)) }
	// A write goes on if the caller hangs up, so that its outcome is read back and recorded.
	r.engine.send(context.WithoutCancel(ctx), r.writer, d, due, &calls, func(c *decide.Case, err error) {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.failures[c.Disk()] = err
		r.retries.ended(c, err)
		if errors.Is(err, rpc.ErrDenied) && (c.Ordered || c.Urgent || r.order == nil) {
			denied = err
		}
		if err == nil && c.Ordered && c.Host == r.order.Host {
			typedHostDone = c.Method != decide.FreeOnly
		}
	})
	calls.Wait()
	if typedHostDone {
		r.order.Host = "" // or it would stand for another detach
	}
	return denied
}

const schedulerWait = 500 * time.Millisecond

// WakeJobs evaluates the blocked jobs whose volumes are free, and returns them. A job that the
// writer may not evaluate is left out.
func (e *Engine) WakeJobs(ctx context.Context, w Writer, wanted func(*structs.BlockedJob) bool) ([]structs.Key, error) {
	view, err := e.Read(ctx, mirror.Blocked|mirror.Volumes)
	if err != nil {
		return nil, err
	}
	var woken []structs.Key
	var evals []string
	for _, job := range decide.Wakeable(view) {
		if !wanted(job) {
			continue
		}
		if err := w.Evaluate(ctx, job.Job); err == nil {
			woken, evals = append(woken, job.Job), append(evals, job.EvalID)
		} else if !errors.Is(err, rpc.ErrDenied) {
			return woken, err
		}
	}
	// Give the scheduler a moment, so that a report made next does not still show them as blocked.
	for deadline := time.Now().Add(schedulerWait); len(evals) > 0 && time.Now().Before(deadline); mirror.Sleep(ctx, 20*time.Millisecond) {
		if view, err = e.Read(ctx, mirror.Blocked); err != nil ||
			!slices.ContainsFunc(view.Blocked, func(job *structs.BlockedJob) bool { return slices.Contains(evals, job.EvalID) }) {
			break
		}
	}
	return woken, err
}
