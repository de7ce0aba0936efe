// Package mirror keeps a state store current from a cluster or a snapshot.
package mirror

import (
	"context"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/nomad-csi/nomad-csi/nomad/state"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// Source is a region's state. A read of one thing returns nil, with no error, only if that thing
// is known not to exist.
type Source interface {
	Region(context.Context) (structs.Region, error)
	Volumes(context.Context) ([]structs.VolumeStub, error)
	Volume(context.Context, structs.Key) (*structs.Volume, error)
	Nodes(context.Context) (map[structs.NodeID]uint64, error)
	Node(context.Context, structs.NodeID) (*structs.Node, error)
	Tenants(context.Context, structs.NodeID) ([]*structs.Alloc, error)
	Plugins(context.Context) (map[string]uint64, error)
	Plugin(ctx context.Context, id string) (*structs.Plugin, error)
	Allocs(context.Context, ...structs.AllocStatus) ([]structs.AllocStub, error)
	Alloc(ctx context.Context, namespace, id string) (*structs.Alloc, error)
	Jobs(context.Context) (map[structs.Key]uint64, error)
	Job(context.Context, structs.Key) (*structs.Job, error)
	JobAllocs(context.Context, structs.Key) ([]structs.AllocStub, error)
	BlockedJobs(ctx context.Context, known map[string]*structs.BlockedJob) ([]*structs.BlockedJob, error)
	Records(context.Context) (map[string]uint64, error)
	Record(ctx context.Context, path string) (structs.Record, uint64, error)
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
	Pending
	// Jobs reads what refers to the plugins.
	Jobs

	// BeforeWrite is all that a decision to write rests on.
	BeforeWrite = Region | Records | Volumes | Claims | Plugins | Nodes
	// Everything is what the doctor looks at.
	Everything = BeforeWrite | Blocked | Pending | Jobs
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
}

// New returns a mirror with an empty store.
func New(source Source) *Mirror {
	return &Mirror{source: source, store: state.New(), turn: make(chan struct{}, 1), now: time.Now}
}

// NewAt returns a mirror of a source that shows one moment of the past.
func NewAt(source Source, then time.Time) *Mirror {
	m := New(source)
	m.now = func() time.Time { return then }
	return m
}

// Store is the store that the mirror fills.
func (m *Mirror) Store() *state.Store { return m.store }

// Refresh reads the scope. If any read fails, the store stays as it was.
func (m *Mirror) Refresh(ctx context.Context, scope Scope) error {
	_, err := m.timedRefresh(ctx, scope)
	return err
}

func (m *Mirror) timedRefresh(ctx context.Context, scope Scope) (cost time.Duration, err error) {
	err = m.Exclusively(ctx, func() error {
		start := time.Now()
		defer func() { cost = time.Since(start) }()
		r := &refresh{source: m.source, before: m.store.View(), scope: scope}
		if err := r.read(ctx); err != nil {
			return err
		}
		m.store.Update(m.now(), func(txn *state.Txn) {
			for _, change := range r.changes {
				change(txn)
			}
		})
		return nil
	})
	return cost, err
}

// Exclusively runs f while no refresh is under way.
func (m *Mirror) Exclusively(ctx context.Context, f func() error) error {
	select {
	case m.turn <- struct{}{}:
		defer func() { <-m.turn }()
		return f()
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Inspect reads the tenants of the nodes.
func (m *Mirror) Inspect(ctx context.Context, nodes []structs.NodeID) error {
	return m.Exclusively(ctx, func() error {
		tenants, err := readAll(ctx, nodes, m.source.Tenants)
		if err == nil {
			m.store.Update(m.now(), func(txn *state.Txn) { txn.SetTenants(tenants) })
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
