package volumewatcher

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/nomad-csi/nomad-csi/helper/backoff"
	"github.com/nomad-csi/nomad-csi/nomad/events"
	"github.com/nomad-csi/nomad-csi/nomad/health"
	"github.com/nomad-csi/nomad-csi/nomad/history"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
	"github.com/nomad-csi/nomad-csi/nomad/volumewatcher/decide"
)

const (
	pulseEvery = 2 * time.Second
	// The allocations of a job that is short of some are read this often, and those of a healthy batch or system job less so.
	inspectEvery     = 2 * time.Second
	inspectWellEvery = 10 * time.Second
	// recallPatience keeps a history that cannot be read from holding up a notification.
	recallPatience = 3 * time.Second
	// Work that takes longer than cheapWork is followed by a rest of restFactor times as long.
	cheapWork  = 5 * time.Millisecond
	restFactor = 10
)

// jobMonitor is the watcher's work on the health of the jobs. None of its reads holds up a release.
type jobMonitor struct {
	mu        sync.Mutex
	downtimes downtimes
	restUntil time.Time
	// toTell and toInspect wake their goroutines.
	toTell, toInspect chan struct{}
}

func newJobMonitor() *jobMonitor {
	return &jobMonitor{downtimes: downtimes{open: map[structs.Key]*downtime{}}, toTell: make(chan struct{}, 1), toInspect: make(chan struct{}, 1)}
}

func wake(sleeper chan struct{}) {
	select {
	case sleeper <- struct{}{}:
	default:
	}
}

// await returns false when the context has ended.
func await(ctx context.Context, woken chan struct{}, timeout <-chan time.Time) bool {
	select {
	case <-ctx.Done():
	case <-woken:
	case <-timeout:
	}
	return ctx.Err() == nil
}

// observe takes each plan, since a failover with a fence is over in a moment.
func (v *jobMonitor) observe(plan *decide.Plan) {
	began := time.Now()
	if began.Before(v.restUntil) {
		return
	}
	rows := health.Assess(plan)
	v.mu.Lock()
	v.downtimes.observe(plan, rows)
	v.mu.Unlock()
	if cost := time.Since(began); cost > cheapWork {
		v.restUntil = time.Now().Add(restFactor * cost)
	}
	wake(v.toTell)
	wake(v.toInspect)
}

func (v *jobMonitor) unclaimed() []*structs.Node {
	v.mu.Lock()
	defer v.mu.Unlock()
	return health.Unclaimed(v.downtimes.rows)
}

// outdated lists the jobs whose allocations are due to be read, and says whether any will be.
func (v *jobMonitor) outdated() (jobs []structs.Key, some bool) {
	v.mu.Lock()
	defer v.mu.Unlock()
	for _, job := range health.Inspect(v.downtimes.rows) {
		every := inspectWellEvery
		if v.downtimes.open[history.AsStored(job)] != nil {
			every = inspectEvery
		}
		if some = true; time.Since(v.downtimes.plan.View.JobAllocs(job).ReadAt) >= every {
			jobs = append(jobs, job)
		}
	}
	return jobs, some
}

func (w *Watcher) keepInspecting(ctx context.Context) {
	for again := (<-chan time.Time)(nil); await(ctx, w.jobMonitor.toInspect, again); {
		began := time.Now()
		jobs, some := w.jobMonitor.outdated()
		if again = nil; some {
			again = time.After(inspectEvery)
		}
		// A turn of the mirror's is kept short, for a release that may be waiting.
		for few := range slices.Chunk(jobs, 24) {
			if w.Mirror.Inspect(ctx, nil, few) != nil {
				break // the feeds report why
			}
		}
		if len(jobs) > 0 {
			w.poke()
			backoff.Sleep(ctx, min(max(restFactor*time.Since(began), inspectEvery/4), inspectWellEvery))
		}
	}
}

func (w *Watcher) keepPulse(ctx context.Context) {
	for ; ctx.Err() == nil; backoff.Sleep(ctx, pulseEvery) {
		if err := w.Mirror.Pulse(ctx); ctx.Err() == nil {
			w.journal.pulsed(err)
		}
	}
}

// keepTelling opens and closes the incidents while this watcher leads. Each tells of its own blindness, since then none may lead.
func (w *Watcher) keepTelling(ctx context.Context) {
	var ledger history.Ledger
	var recallAt, blindSince time.Time
	recalled, tick := false, time.NewTicker(time.Second)
	defer tick.Stop()
	for await(ctx, w.jobMonitor.toTell, tick.C) {
		status, now := w.journal.report(), time.Now()
		if blindSince = w.tellSight(status, blindSince); !w.leading.Load() {
			ledger, recalled, recallAt = history.Ledger{}, false, time.Time{}
			w.jobMonitor.standBy(now)
			continue
		} else if status.Stale {
			continue
		}
		if !recalled && now.After(recallAt) {
			entries, err := w.recall(ctx)
			if recalled, recallAt = err == nil, now.Add(health.TooLong); recalled || ledger.Open == nil {
				ledger = history.NewLedger(entries)
			}
		}
		for _, e := range w.jobMonitor.compareWithHistory(ledger) {
			w.events(e)
		}
	}
}

func (w *Watcher) recall(ctx context.Context) ([]structs.Entry, error) {
	if w.options.History == nil {
		return nil, nil
	}
	ctx, cancel := context.WithTimeout(ctx, recallPatience)
	defer cancel()
	return w.options.History(ctx)
}

// tellSight takes and gives the start of the blindness that has been told of, or zero.
func (w *Watcher) tellSight(status Status, told time.Time) time.Time {
	switch since := status.BlindSince; {
	case told.IsZero() && !since.IsZero() && time.Since(since) >= health.TooLong:
		w.events(events.Event{Kind: events.Blind, Since: since, Took: time.Since(since), Why: status.BlindFor})
		return since
	case !told.IsZero() && since.IsZero():
		w.events(events.Event{Kind: events.Sees, Why: time.Since(told).Round(time.Second).String()})
		return time.Time{}
	}
	return told
}

func (v *jobMonitor) standBy(now time.Time) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.downtimes.ended = slices.DeleteFunc(v.downtimes.ended, func(its *downtime) bool { return now.Sub(its.ended) > keepEnded })
}

func (v *jobMonitor) compareWithHistory(ledger history.Ledger) []events.Event {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.downtimes.plan == nil {
		return nil
	}
	return compareWithHistory(&v.downtimes, ledger, time.Now())
}

// count adds the jobs to a status. What a stale watcher has of them is not known.
func (v *jobMonitor) count(status *Status) {
	v.mu.Lock()
	defer v.mu.Unlock()
	status.Jobs = map[health.State]int{}
	if status.Stale {
		status.Jobs[health.Unknown] = len(v.downtimes.rows)
		return
	}
	for _, row := range v.downtimes.rows {
		status.Jobs[row.State]++
	}
	status.LongestOutage = v.downtimes.longest(time.Now())
}
