package volumewatcher

import (
	"fmt"
	"maps"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/nomad-csi/nomad-csi/nomad/structs"
	"github.com/nomad-csi/nomad-csi/nomad/volumewatcher/decide"
)

// Operation is a kind of work that can fail.
type Operation string

// The operations.
const (
	OpSync     Operation = "sync"
	OpRelease  Operation = "release"
	OpEvaluate Operation = "evaluate"
	OpRecord   Operation = "record"
	OpFence    Operation = "fence"
	OpList     Operation = "list"
	OpPlugin   Operation = "plugin"
)

// Operations lists them all.
var Operations = []Operation{OpSync, OpRelease, OpEvaluate, OpRecord, OpFence, OpList, OpPlugin}

// Meter counts what a watcher does. It is told nothing that names a volume.
type Meter interface {
	// Released is given the time from first seeing the case to seeing it gone.
	Released(evidence structs.Evidence, took time.Duration)
	Failed(Operation)
}

// Status is a watcher's state at its last plan.
type Status struct {
	Leading, Paused bool
	// LastSync is zero until the first good read.
	LastSync time.Time
	// Held counts the held claims by reason.
	Held map[decide.Reason]int
	// OldestHeld is zero if no claim is held or stuck in its release.
	OldestHeld time.Time
	Owed       int
}

// Status reports on the watcher.
func (w *Watcher) Status() Status {
	w.journal.mu.Lock()
	defer w.journal.mu.Unlock()
	return w.journal.status
}

// repeatAfter is how long the same warning stays out of the log.
const repeatAfter = 5 * time.Minute

// journal logs each change once, and keeps the status.
type journal struct {
	log   hclog.Logger
	meter Meter

	mu     sync.Mutex
	status Status
	cases  map[decide.CaseID]*entry
	// said holds when each warning was last logged.
	said      map[string]time.Time
	outOfSync bool
}

type entry struct {
	latest *decide.Case
	since  time.Time
	// logged is the last hold that was logged.
	logged decide.Reason
	// sentOn is the evidence that we wrote on, if we did.
	sentOn structs.Evidence
}

func newJournal(log hclog.Logger, meter Meter) *journal {
	return &journal{log: log, meter: meter, cases: map[decide.CaseID]*entry{}, said: map[string]time.Time{}}
}

func (j *journal) synced(err error) {
	if err != nil {
		j.failed(OpSync, err)
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	if err == nil {
		j.status.LastSync = time.Now()
		if j.outOfSync {
			j.log.Info("reading from Nomad again")
		}
	}
	j.outOfSync = err != nil
}

func (j *journal) failed(op Operation, err error, fields ...any) {
	j.meter.Failed(op)
	j.mu.Lock()
	defer j.mu.Unlock()
	j.warn(string(op)+" failed, will retry", append(fields, "error", hclog.Quote(err.Error()))...)
}

func (j *journal) warn(message string, fields ...any) {
	key := fmt.Sprint(message, fields)
	if time.Since(j.said[key]) >= repeatAfter {
		maps.DeleteFunc(j.said, func(_ string, at time.Time) bool { return time.Since(at) >= repeatAfter })
		j.said[key] = time.Now()
		j.log.Warn(message, fields...)
	}
}

func (j *journal) releasing(c *decide.Case, now time.Time) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.entry(c, now).sentOn = c.Evidence
	j.log.Info("releasing "+noun(c), append(about(c), "method", c.Method, "evidence", c.Evidence)...)
}

func (j *journal) entry(c *decide.Case, now time.Time) *entry {
	if j.cases[c.ID()] == nil {
		j.cases[c.ID()] = &entry{since: now}
	}
	j.cases[c.ID()].latest = c
	return j.cases[c.ID()]
}

// review compares a plan with the ones before it.
func (j *journal) review(d Decision, leading bool, options Options) {
	j.mu.Lock()
	defer j.mu.Unlock()
	status := Status{Leading: leading, Paused: d.View.Memory.Pause != nil, LastSync: j.status.LastSync, Held: map[decide.Reason]int{}}
	if status.Paused != j.status.Paused {
		j.log.Info(map[bool]string{true: "paused: writing nothing", false: "resumed"}[status.Paused])
	}
	present := make(map[decide.CaseID]bool, len(d.Cases))
	for _, c := range d.Cases {
		if c.Outcome == decide.InUse {
			continue
		}
		present[c.ID()] = true
		e := j.entry(c, d.Now)
		status.count(c, e.since)
		if leading {
			j.logVerdict(d, e, options.DryRun)
		}
	}
	for id, e := range j.cases {
		if !present[id] {
			delete(j.cases, id)
			j.logEnd(d, e)
		}
	}
	j.status = status
	if leading {
		j.logRegion(d, options.Config)
	}
}

func (s *Status) count(c *decide.Case, since time.Time) {
	if c.Debt != nil {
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

// wouldRelease stands in for a reason, so that a dry run logs each release once.
const wouldRelease decide.Reason = "dry-run"

func (j *journal) logVerdict(d Decision, e *entry, dryRun bool) {
	c, reason := e.latest, e.latest.Reason
	if dryRun && reason == "" {
		reason = wouldRelease
	}
	if reason == e.logged {
		return
	}
	switch e.logged = reason; reason {
	case "":
	case wouldRelease:
		j.log.Info("would release "+noun(c), append(about(c), "method", c.Method, "evidence", c.Evidence)...)
	default:
		fields := append(about(c), "reason", reason, "why", c.Explain(d.Now))
		if reason == decide.Blocked {
			first := d.Blockers[0]
			fields = append(fields, "blockers", len(d.Blockers), "blocker", hclog.Quote(first.Key().Namespace+"/"+first.Key().ID), "blocker_reason", first.Reason)
		}
		j.log.Info("holding "+noun(c), fields...)
	}
}

func (j *journal) logEnd(d Decision, e *entry) {
	switch c := e.latest; {
	case e.sentOn != "" && isGone(d.View, c):
		j.meter.Released(e.sentOn, d.Now.Sub(e.since))
		j.log.Info("released "+noun(c), append(about(c), "evidence", e.sentOn, "took", d.Now.Sub(e.since).Round(time.Millisecond))...)
	case e.logged != "" && isGone(d.View, c):
		j.log.Info("no longer holding "+noun(c)+": it went without a write of the watcher", about(c)...)
	case e.logged != "":
		j.log.Info("no longer holding "+noun(c)+": it is in use again", about(c)...)
	}
}

func (j *journal) logRegion(d Decision, config decide.Config) {
	if blind := d.View.BlindSpot(); blind != "" {
		j.warn("releasing nothing: "+decide.Blind.Text(), "cause", hclog.Quote(blind))
	}
	if fault := d.View.Memory.Fault; fault != "" {
		j.warn("writing nothing: "+decide.NoMemory.Text(), "cause", hclog.Quote(fault))
	}
	for _, storm := range d.Storms {
		j.warn("storm: "+decide.InStorm.Text(), "plugin", hclog.Quote(storm.Plugin), "nodes", len(storm.Nodes))
	}
	for _, found := range d.Foreign {
		j.warn("leaving alone an attachment to a host that Nomad never knew", "volume", hclog.Quote(found.Volume.ID), "host", hclog.Quote(found.Host))
	}
	for id := range d.View.Plugins {
		if decide.StorageOf(d.View, config, id).RefusesDetachFences() {
			j.warn("ignoring detach_fences: the plugin has no attach step, so a detach cuts nothing off", "plugin", hclog.Quote(id))
		}
	}
}
