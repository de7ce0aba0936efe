package executor

import (
	"errors"
	"fmt"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/nomad-csi/nomad-csi/helper/backoff"
	"github.com/nomad-csi/nomad-csi/nomad/rpc"
	"github.com/nomad-csi/nomad-csi/nomad/state"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
	"github.com/nomad-csi/nomad-csi/nomad/volumewatcher/decide"
)

const (
	// quickFrees is how often a claim is freed again at once. Where Nomad retries a release without
	// pause, most frees are undone by a retry that was under way, and one soon falls in between.
	quickFrees = 100
	// Clouds allow a few thousand requests an hour, and the attach needs some of them. However many
	// disks a plugin refuses, their retries fail this often at most, after a burst.
	failureEvery = 10 * time.Second
	failureBurst = 10
)

// pace holds back only what was sent and has to be sent again.
type pace struct {
	steps   backoff.Keyed[stepKey]
	evals   backoff.Keyed[string]
	records backoff.Keyed[recordKey]
	moves   backoff.Keyed[moveKey]

	mu       sync.Mutex
	failures map[string]*rate.Limiter
	// made counts the moves that must not go on for ever, and since when.
	made map[moveKey]tally
}

type stepKey struct {
	id     decide.CaseID
	method decide.Method
}

type freeKey struct {
	id          decide.CaseID
	volumeIndex uint64
}

func keyOfFree(c *decide.Case) freeKey { return freeKey{c.ID(), c.Volume.ModifyIndex} }

func keyOfStep(c *decide.Case) stepKey { return stepKey{c.ID(), c.Method} }

// recordKey tells a new value, which is written at once, from a repeat, which backs off: two
// watchers with different rules would otherwise overwrite each other without pause.
type recordKey struct{ path, value string }

func keyOfRecord(record structs.Record) recordKey {
	if owed, ok := record.(structs.OwedDetach); ok {
		owed.Since = time.Time{} // it is the time of the plan until it is saved
		record = owed
	}
	return recordKey{record.Path(), fmt.Sprint(record)}
}

// firstConflict reports whether a check-and-set has lost a race, so that a new read will help. One
// that fails again on the same index has some other cause, and is a failure.
func (p *pace) firstConflict(err error, view *state.View, record structs.Record) bool {
	key := recordKey{record.Path(), fmt.Sprint("conflict at ", view.Memory.ByPath[record.Path()].Index)}
	return errors.Is(err, rpc.ErrConflict) && p.records.Take(key)
}

func (p *pace) budget(plugin string) *rate.Limiter {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.failures == nil {
		p.failures = map[string]*rate.Limiter{}
	}
	if p.failures[plugin] == nil {
		p.failures[plugin] = rate.NewLimiter(rate.Every(failureEvery), failureBurst)
	}
	return p.failures[plugin]
}

func (p *pace) stepIsDue(c *decide.Case) bool {
	retriesDetach := c.Method == decide.Detach && p.steps.Count(keyOfStep(c)) > 0
	return p.steps.Due(keyOfStep(c)) && (!retriesDetach || p.budget(c.Disk().Plugin).Tokens() >= 1)
}

func (p *pace) ended(c *decide.Case, err error) {
	switch key := keyOfStep(c); {
	case err != nil && c.Method == decide.Detach:
		p.budget(c.Disk().Plugin).Allow()
	case err == nil && c.Method == decide.Free && p.steps.Count(key) < quickFrees:
		p.steps.Wait(key, 0)
	}
}

func (p *pace) evaluated(job *structs.BlockedJob, err error) {
	if p.evals.Tried(job.EvalID); err == nil {
		p.evals.Wait(job.EvalID, backoff.Longest) // the scheduler may be slow to look
	}
}

// putOff is for work that could not be tried, because what must come first has failed.
func (p *pace) putOff(due work) {
	for _, move := range due.moves {
		p.moves.Wait(keyOfMove(move), time.Second)
	}
	for _, c := range due.steps {
		p.steps.Wait(keyOfStep(c), time.Second)
	}
	for _, job := range due.jobs {
		p.evals.Wait(job.EvalID, time.Second)
	}
}
