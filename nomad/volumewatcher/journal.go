package volumewatcher

import (
	"cmp"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/nomad-csi/nomad-csi/nomad/events"
	"github.com/nomad-csi/nomad-csi/nomad/health"
	"github.com/nomad-csi/nomad-csi/nomad/mirror"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
	"github.com/nomad-csi/nomad-csi/nomad/volumewatcher/decide"
)

const staleAfter = 2 * time.Minute

// Status is a watcher's state at its last plan.
type Status struct {
	Leading, Paused bool
	// LastSync is the last good read of the feed that is furthest behind. It is zero until the first.
	LastSync time.Time
	// Stale means that Nomad does not answer, or that a feed fails or has not read for much longer than its sweep takes.
	Stale bool
	// BlindSince is zero unless it is stale, or its token cannot see every volume. BlindFor says why.
	BlindSince time.Time
	BlindFor   string
	// Jobs counts the task groups with volumes. LongestOutage is that of those which do not write now.
	Jobs          map[health.State]int
	LongestOutage time.Duration
	// Held counts the held claims by reason.
	Held map[decide.Reason]int
	// OldestHeld is zero if no claim is held or stuck in its release.
	OldestHeld    time.Time
	Owed, Missing int
	// Guards counts the ready nodes that run a node plugin, by the state of their guard.
	Guards map[structs.GuardState]int
}

// Status reports on the watcher.
func (w *Watcher) Status() Status {
	status := w.journal.report()
	w.jobMonitor.count(&status)
	return status
}

func (j *journal) report() Status {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.sight(j.status)
}

// sight fills in whether the watcher can see, and keeps since when it cannot.
func (j *journal) sight(status Status) Status {
	failure := cmp.Or(j.pulseFails, j.feedFails)
	if failure == nil && time.Since(status.LastSync) > staleAfter {
		failure = errors.New("it has not read from Nomad lately")
	}
	if status.Stale, status.BlindFor = failure != nil, j.unseen; status.Stale {
		status.BlindFor = failure.Error()
	}
	if j.blindSince = cmp.Or(j.blindSince, time.Now()); status.BlindFor == "" {
		j.blindSince = time.Time{}
	}
	status.BlindSince = j.blindSince
	return status
}

// journal turns the differences between plans into events, and keeps the status.
type journal struct {
	emit   events.Sink
	config decide.Config
	dryRun bool

	mu     sync.Mutex
	status Status
	cases  map[decide.CaseID]*entry
	// unseen is why the last view may lack some claims.
	unseen                string
	feedFails, pulseFails error
	blindSince            time.Time
}

type entry struct {
	latest *decide.Case
	since  time.Time
	// told is the last hold that was reported.
	told decide.Reason
	// sentOn is the evidence that we wrote on, if we did.
	sentOn structs.Evidence
}

func newJournal(options Options) *journal {
	return &journal{emit: options.Events, config: options.Config, dryRun: options.DryRun, cases: map[decide.CaseID]*entry{}}
}

func (j *journal) synced(feeds mirror.Sync, err error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if err != nil {
		j.emit.Fail(events.OpSync, err, events.Event{})
	} else if j.feedFails != nil && feeds.Err == nil {
		j.emit(events.Event{Kind: events.InSync})
	}
	j.status.LastSync, j.feedFails = feeds.At, feeds.Err
}

func (j *journal) pulsed(err error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.pulseFails = err; err != nil && j.feedFails == nil {
		j.emit.Fail(events.OpSync, err, events.Event{})
	}
}

func (j *journal) noteStep(e events.Event) {
	if e.Kind == events.Releasing {
		j.mu.Lock()
		defer j.mu.Unlock()
		j.entry(e.Case, time.Now()).sentOn = e.Case.Evidence
	}
}

func (j *journal) entry(c *decide.Case, now time.Time) *entry {
	if j.cases[c.ID()] == nil {
		j.cases[c.ID()] = &entry{since: now}
	}
	j.cases[c.ID()].latest = c
	return j.cases[c.ID()]
}

// review compares a plan with the ones before it.
func (j *journal) review(plan *decide.Plan, leading bool) {
	j.mu.Lock()
	defer j.mu.Unlock()
	status := Status{
		Leading: leading, Paused: plan.View.Memory.Pause != nil, LastSync: j.status.LastSync, Held: map[decide.Reason]int{}, Missing: len(plan.Missing),
		Guards: map[structs.GuardState]int{},
	}
	for _, node := range plan.View.Nodes {
		if !plan.Outages.Of(node.ID).Away() && len(node.Hosts) > 0 {
			status.Guards[node.Guard.State(plan.View.Windows)]++
		}
	}
	if status.Paused != j.status.Paused {
		j.emit(events.Event{Kind: map[bool]events.Kind{true: events.Paused, false: events.Resumed}[status.Paused]})
	}
	present := make(map[decide.CaseID]bool, len(plan.Cases))
	for _, c := range plan.Cases {
		if c.Outcome == decide.InUse {
			continue
		}
		present[c.ID()] = true
		e := j.entry(c, plan.Now)
		if status.count(c, e.since); leading {
			j.tellVerdict(plan, e)
		}
		if leading && c.StrictEnded() {
			j.emit(events.Event{Kind: events.StrictEnded, Case: c})
		}
	}
	for id, e := range j.cases {
		if !present[id] {
			delete(j.cases, id)
			j.tellEnd(plan, e, leading)
		}
	}
	if j.status, j.unseen = status, plan.View.Unseen(); leading {
		j.tellRegion(plan)
	}
}

func (s *Status) count(c *decide.Case, since time.Time) {
	if c.Owed != nil {
		s.Owed++
		return
	}
	if c.Outcome == decide.Held {
		s.Held[c.Reason]++
	}
	if s.OldestHeld.IsZero() || since.Before(s.OldestHeld) {
		s.OldestHeld = since
	}
}

// wouldRelease stands in for a reason, so that a dry run reports each release once.
const wouldRelease decide.Reason = "dry-run"

func (j *journal) tellVerdict(plan *decide.Plan, e *entry) {
	c, reason := e.latest, e.latest.Reason
	if j.dryRun && reason == "" {
		reason = wouldRelease
	}
	// In a batch, each case is waiting its turn again and again.
	if reason == e.told || reason == "" && e.told == decide.Moving {
		return
	}
	switch e.told = reason; reason {
	case "":
	case wouldRelease:
		j.emit(events.Event{Kind: events.WouldRelease, Case: c})
	default:
		j.emit(events.Event{Kind: events.Holding, Case: c, Blockers: plan.Blockers, Why: c.Explain(plan.Now)})
	}
}

func (j *journal) tellEnd(plan *decide.Plan, e *entry, leading bool) {
	switch gone := e.latest.GoneFrom(plan.View); {
	case e.sentOn != "" && gone:
		j.emit(events.Event{Kind: events.Released, Case: e.latest, Evidence: e.sentOn, Took: plan.Now.Sub(e.since)})
	case gone && (e.told != "" || leading && e.latest.Outage.Away()):
		j.emit(events.Event{Kind: events.WentUnaided, Case: e.latest})
	case e.told != "":
		j.emit(events.Event{Kind: events.InUseAgain, Case: e.latest})
	}
}

func (j *journal) tellRegion(plan *decide.Plan) {
	view := plan.View
	if unseen := view.Unseen(); unseen != "" {
		j.emit(events.Event{Kind: events.PartialView, Why: decide.PartialView.Text() + ": " + unseen})
	}
	if fault := view.Memory.Fault; fault != "" {
		j.emit(events.Event{Kind: events.NoRecords, Why: decide.NoRecords.Text() + ": " + fault})
	}
	for _, path := range view.Memory.Unreadable {
		j.emit(events.Event{Kind: events.RecordUnreadable, Why: "the Variable " + path, Err: view.Memory.ByPath[path].Unreadable})
	}
	for _, move := range plan.Moves {
		if j.dryRun {
			j.emit(events.Event{Kind: events.WouldMove, Move: &move})
		}
	}
	for _, sleeper := range plan.Sleepers {
		j.emit(events.Event{Kind: events.Sleeps, Node: sleeper.Node, Job: sleeper.Alloc.Job, Why: "it asks again at about " + sleeper.WakesAt.Format(time.TimeOnly)})
	}
	for _, c := range plan.Missing {
		j.emit(events.Event{Kind: events.DiskMissing, Case: c})
	}
	for _, b := range plan.Broken {
		if b.Mount != "" {
			j.emit(events.Event{Kind: events.MountDead, Case: b.Case, Why: b.Mount})
		}
	}
	for _, storm := range plan.Outages.Storms {
		j.emit(events.Event{Kind: events.Storm, Plugin: storm.Plugin, Why: fmt.Sprintf("%s (%d nodes)", decide.InStorm.Text(), len(storm.Nodes))})
	}
	for _, found := range plan.Foreign {
		j.emit(events.Event{Kind: events.Foreign, Foreign: &found})
	}
	for id := range view.Plugins {
		if refusal := decide.StorageOf(view, j.config, id).Refusal; refusal != "" {
			j.emit(events.Event{Kind: events.SettingRefused, Plugin: id, Why: refusal})
		}
	}
}
