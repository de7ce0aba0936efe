package mirror

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/nomad-csi/nomad-csi/helper/backoff"
	"github.com/nomad-csi/nomad-csi/nomad/rpc"
	"github.com/nomad-csi/nomad-csi/nomad/state"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// Waiter waits for a table to change, as rpc.Client does.
type Waiter interface {
	Wait(ctx context.Context, table structs.Table, index uint64, timeout time.Duration) (uint64, error)
}

const (
	// sweepEvery bounds each wait. Waits miss some changes, so they give speed, and the reads
	// that follow a timeout give correctness.
	sweepEvery = 30 * time.Second
	retryAfter = time.Second
	// restFactor keeps each feed to a fiftieth of the time, up to its longest rest.
	restFactor = 50
)

// feed reads a scope whenever a table changes, and rests in between.
type feed struct {
	table                  structs.Table
	scope                  Scope
	shortRest, longestRest time.Duration
}

var feeds = []feed{
	{structs.TableNodes, Nodes, 10 * time.Millisecond, time.Second},
	{structs.TableAllocs, Suspects, 10 * time.Millisecond, 500 * time.Millisecond},
	{structs.TableAllocs, Region | Claims | Plugins | Settings, 250 * time.Millisecond, sweepEvery},
	{structs.TableAllocs, Stalled, 500 * time.Millisecond, 10 * time.Second},
	{structs.TableNodes, Reports, 500 * time.Millisecond, 15 * time.Second},
	{structs.TableVolumes, Volumes, 50 * time.Millisecond, 2 * time.Second},
	{structs.TablePlugins, Plugins, 50 * time.Millisecond, 2 * time.Second},
	{structs.TableEvals, Blocked, 200 * time.Millisecond, 5 * time.Second},
	{structs.TableEvals, Jobs, 500 * time.Millisecond, 15 * time.Second},
	{structs.TableRecords, Records, 50 * time.Millisecond, 2 * time.Second},
}

// Sync is how the feeds are doing.
type Sync struct {
	// At is when the feed that is furthest behind last read well.
	At time.Time
	// Err is set while any feed fails.
	Err error
}

// Follow keeps the store current until the context ends. The store must be current at the start.
// It calls report, one call at a time, after each refresh and each failure, which it also passes.
func (m *Mirror) Follow(ctx context.Context, waiter Waiter, report func(Sync, error)) {
	var running sync.WaitGroup
	var mu sync.Mutex
	readAt, failures := slices.Repeat([]time.Time{time.Now()}, len(feeds)), make([]error, len(feeds))
	for i, f := range feeds {
		running.Go(func() {
			m.follow(ctx, waiter, f, func(err error) {
				mu.Lock()
				defer mu.Unlock()
				if failures[i] = err; err == nil {
					readAt[i] = time.Now()
				} else {
					m.store.Update(m.now(), (*state.Txn).NoteUnsteady)
				}
				m.inSync.Store(cmp.Or(failures...) == nil)
				report(Sync{At: slices.MinFunc(readAt, time.Time.Compare), Err: cmp.Or(failures...)}, err)
			})
		})
	}
	running.Wait()
}

func (m *Mirror) follow(ctx context.Context, waiter Waiter, f feed, report func(error)) {
	var index uint64
	for ctx.Err() == nil {
		next, err := waiter.Wait(ctx, f.table, index, sweepEvery)
		rest := f.shortRest
		if errors.Is(err, rpc.ErrUnsupported) || errors.Is(err, rpc.ErrDenied) {
			// The refresh knows what a missing table or right means for its scope.
			err, rest = nil, sweepEvery
		}
		if err == nil {
			var cost time.Duration
			cost, err = m.timedRefresh(ctx, f.scope)
			rest = max(rest, min(restFactor*cost, f.longestRest))
		}
		if index = next; err != nil {
			index, rest = 0, retryAfter
		}
		if ctx.Err() == nil {
			report(err)
		}
		backoff.Sleep(ctx, rest)
	}
}
