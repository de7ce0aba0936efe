// Package mirror keeps a state store current from a cluster or a snapshot.
package mirror

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/nomad-csi/nomad-csi/helper/backoff"
	"github.com/nomad-csi/nomad-csi/nomad/state"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// Source is a region's state. A read of one thing returns nil, with no error, only if that thing
// is known not to exist.
type Source interface {
	Region(context.Context) (structs.Region, error)
	Windows(context.Context) (structs.Windows, error)
	Volumes(context.Context) ([]structs.VolumeStub, error)
	Volume(context.Context, structs.Key) (*structs.Volume, error)
	Nodes(context.Context) (map[structs.NodeID]uint64, error)
	Node(context.Context, structs.NodeID) (*structs.Node, error)
	NodeAllocs(context.Context, structs.NodeID) ([]*structs.Alloc, error)
	Plugins(context.Context) (map[string]uint64, error)
	Plugin(ctx context.Context, id string) (*structs.Plugin, error)
	// AllocIndex moves with every change to any allocation.
	AllocIndex(context.Context) (uint64, error)
	Allocs(ctx context.Context, most int, statuses ...structs.AllocStatus) ([]structs.AllocStub, error)
	// Unsettled lists at least the allocations that are stalled.
	Unsettled(context.Context) ([]structs.AllocStub, error)
	Alloc(ctx context.Context, namespace, id string) (*structs.Alloc, error)
	Jobs(context.Context) (map[structs.Key]uint64, error)
	Job(context.Context, structs.Key) (*structs.Job, error)
	JobAllocs(context.Context, structs.Key) ([]structs.AllocStub, error)
	BlockedJobs(ctx context.Context, known map[string]*structs.BlockedJob) ([]*structs.BlockedJob, error)
	Variables(context.Context) (map[string]uint64, error)
	Variable(ctx context.Context, path string) (*structs.Variable, error)
}

// Scope is a set of things to read again.
type Scope uint

// The scopes.
const (
	Region Scope = 1 << iota
	Records
	// Volumes reads the volumes that were written. A claim turns past with no write to its volume.
	Volumes
	// Claims reads every claim.
	Claims
	// Suspects reads the claims that are past, or about to be.
	Suspects
	Plugins
	Nodes
	Blocked
	// Stalled reads the allocations that have got stuck on a volume.
	Stalled
	// Reports reads the nodes that hold a claim, since a report changes no index of theirs.
	Reports
	// Jobs reads what refers to the plugins.
	Jobs
	// Settings reads the servers' settings, also where no guard needs them.
	Settings

	// BeforeWrite is all that a decision to write rests on.
	BeforeWrite = Region | Records | Volumes | Claims | Plugins | Nodes
	// References is all that counting a plugin's references needs.
	References = Region | Volumes | Plugins | Nodes | Jobs
	// Everything is what the doctor looks at.
	Everything = BeforeWrite | Blocked | Stalled | Reports | Jobs | Settings
)

// parallelReads stays well within the 100 connections that Nomad allows one address.
const parallelReads = 6

// Mirror reads a source into a store.
type Mirror struct {
	source Source
	store  *state.Store
	// turn is held for a whole refresh, so that an older read never overwrites a newer one.
	turn chan struct{}
	now  func() time.Time
	// claimsReadAt is the index of the allocations when every claim was last read. It belongs to the turn.
	claimsReadAt uint64
	// reports is the turn among those who only report, and sharedAt when each scope was last read for them.
	reports   chan struct{}
	sharedAt  map[Scope]time.Time
	restUntil time.Time
	// listing holds a turn for each plugin, since some void one listing's pages for the next.
	listing sync.Map
	// inSync means that feeds run, and none fails.
	inSync atomic.Bool
}

// New returns a mirror with an empty store.
func New(source Source) *Mirror {
	return &Mirror{source: source, store: state.New(), turn: make(chan struct{}, 1), now: time.Now,
		reports: make(chan struct{}, 1), sharedAt: map[Scope]time.Time{}}
}

// NewAt returns a mirror of a source that shows one moment of the past.
func NewAt(source Source, then time.Time) *Mirror {
	m := New(source)
	m.now = func() time.Time { return then }
	return m
}

// Store is the store that the mirror fills.
func (m *Mirror) Store() *state.Store { return m.store }

// InSync reports whether feeds run, and none fails.
func (m *Mirror) InSync() bool { return m.inSync.Load() }

// Refresh reads the scope. If any read fails, the store stays as it was.
func (m *Mirror) Refresh(ctx context.Context, scope Scope) error {
	_, err := m.timedRefresh(ctx, scope)
	return err
}

// Read reads the scope and returns the view.
func (m *Mirror) Read(ctx context.Context, scope Scope) (*state.View, error) {
	if err := m.Refresh(ctx, scope); err != nil {
		return nil, err
	}
	return m.store.View(), nil
}

// Share is Read for those who only report. However many they are, they share their reads and leave
// the mirror to the others for two thirds of the time, so that no release waits behind them.
func (m *Mirror) Share(ctx context.Context, scope Scope) (*state.View, error) {
	arrived := time.Now()
	err := inTurn(ctx, m.reports, func() error {
		if m.sharedAt[scope].After(arrived) {
			return nil
		}
		backoff.Sleep(ctx, time.Until(m.restUntil))
		began := time.Now()
		cost, err := m.timedRefresh(ctx, scope)
		if m.restUntil = time.Now().Add(2 * cost); err == nil {
			m.sharedAt[scope] = began
		}
		return err
	})
	return m.store.View(), err
}

// manyVolumes is the size from which reading every claim again takes a good part of a second.
const manyVolumes = 1000

// Survey shares a read of everything. In a large region it leaves to the feeds what they keep current, so
// nothing may be written on its word alone.
func (m *Mirror) Survey(ctx context.Context) (*state.View, error) {
	if m.inSync.Load() && len(m.store.View().Volumes) >= manyVolumes {
		return m.Share(ctx, Region|Jobs|Settings)
	}
	return m.Share(ctx, Everything)
}

func (m *Mirror) timedRefresh(ctx context.Context, scope Scope) (cost time.Duration, err error) {
	err = inTurn(ctx, m.turn, func() error {
		start := time.Now()
		defer func() { cost = time.Since(start) }()
		r := &refresh{source: m.source, before: m.store.View(), scope: scope, claimsReadAt: m.claimsReadAt}
		if err := r.read(ctx); err != nil {
			return err
		}
		m.claimsReadAt = r.claimsReadAt
		m.store.Update(m.now(), func(txn *state.Txn) {
			for _, change := range r.changes {
				change(txn)
			}
		})
		return nil
	})
	return cost, err
}

func inTurn(ctx context.Context, turn chan struct{}, f func() error) error {
	select {
	case turn <- struct{}{}:
		defer func() { <-turn }()
		return f()
	case <-ctx.Done():
		return ctx.Err()
	}
}

// pulsePatience is how long the leader may take over the smallest read.
const pulsePatience = 5 * time.Second

// Pulse finds out whether Nomad answers now. A feed that waits for a change would not notice for a minute.
func (m *Mirror) Pulse(ctx context.Context) error {
	ctx, cancel := context.WithTimeoutCause(ctx, pulsePatience, fmt.Errorf("no answer within %s", pulsePatience))
	defer cancel()
	_, err := m.source.AllocIndex(ctx)
	return unlessDenied(err)
}

// Inspect reads the allocations of the nodes and of the jobs.
func (m *Mirror) Inspect(ctx context.Context, nodes []structs.NodeID, jobs []structs.Key) error {
	return inTurn(ctx, m.turn, func() error {
		byNode, err := readAll(ctx, nodes, m.source.NodeAllocs)
		if err != nil {
			return err
		}
		byJob, err := readAll(ctx, jobs, func(ctx context.Context, job structs.Key) ([]structs.AllocStub, error) {
			stubs, err := m.source.JobAllocs(ctx, job)
			return stubs, unlessDenied(err)
		})
		if err == nil {
			m.store.Update(m.now(), func(txn *state.Txn) {
				txn.SetNodeAllocs(byNode)
				txn.SetJobAllocs(byJob)
			})
		}
		return err
	})
}

// readAll reads several things at once.
func readAll[K comparable, V any](ctx context.Context, keys []K, read func(context.Context, K) (V, error)) (map[K]V, error) {
	values := make([]V, len(keys))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelReads)
	for i, key := range keys {
		group.Go(func() (err error) {
			if err = ctx.Err(); err == nil {
				values[i], err = read(ctx, key)
			}
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	byKey := make(map[K]V, len(keys))
	for i, key := range keys {
		byKey[key] = values[i]
	}
	return byKey, nil
}
