package simtest

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/nomad-csi/nomad-csi/api"
)

// TestForecastsComeTrue predicts, causes the fault, and compares.
func TestForecastsComeTrue(t *testing.T) {
	for _, kind := range []Kind{Cloud, SAN, Share} {
		for bits := range 64 {
			is := func(bit int) bool { return bits&(1<<bit) != 0 }
			options, strict, partition, busy := Options{Guarded: is(0), Fenced: is(1), IncludeDisconnected: is(2), Guesses: true}, is(3), is(4), is(5)
			if options.IncludeDisconnected && (!options.Fenced || !strict) {
				continue
			}
			name := fmt.Sprintf("%s guard=%t fence=%t disconnected=%t strict=%t partition=%t busy=%t", kind, is(0), is(1), is(2), strict, partition, busy)
			Tell(t, name, options, func(s *Story) {
				s.Start(1, Job{Plugin: &Plugin{Kind: kind}, Strict: strict})
				s.StartWatcher()
				foretold := Ask(s, func(ctx context.Context) (*api.Protection, error) {
					return s.Watcher.Caller(Rights{}).Protection(ctx, "")
				}).Volumes[0]
				forecast, cause := foretold.PowerCut, s.PowerOff
				if partition {
					forecast, cause = foretold.Partition, s.Partition
				}
				cause(s.Victim)
				// Only a busy cluster shows whether there can be two writers, and only a quiet one how long it can take.
				outcome, took := s.outcome(busy)
				if busy || forecast.Outcome != api.OutcomeTwoWriters {
					s.Equal(forecast.Outcome, outcome, "%+v\n%s", forecast, s.Log())
				}
				if !busy && outcome != api.OutcomeWaits {
					s.InDelta(forecast.Seconds, took.Seconds(), 5, "%+v\n%s", forecast, s.Log())
				}
			})
		}
	}
}

func (s *Story) outcome(busy bool) (outcome api.Outcome, took time.Duration) {
	began := time.Now()
	moved := s.Until(4*time.Minute, func() bool {
		if busy {
			s.Stir()
		}
		return s.AllRun()
	})
	switch {
	case !moved:
		outcome = api.OutcomeWaits
	case slices.ContainsFunc(s.allocs, func(a *alloc) bool { return a.writing && a.node.host == s.Victim }):
		outcome = api.OutcomeTwoWriters
	default:
		outcome = api.OutcomeMoves
	}
	return outcome, time.Since(began)
}
