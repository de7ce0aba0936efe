// Package volumewatcher feeds package decide and carries out its plans: without end in Watcher,
// and once for an operator in Engine.
package volumewatcher

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/nomad-csi/nomad-csi/nomad/mirror"
	"github.com/nomad-csi/nomad-csi/nomad/state"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
	"github.com/nomad-csi/nomad-csi/nomad/volumewatcher/decide"
)

// Reader is how an engine sees its region.
type Reader interface {
	mirror.Source
	mirror.Lister
}

// Writer changes Nomad's state with one token.
type Writer interface {
	Wake(ctx context.Context, volume structs.Key) error
	ReleaseClaim(ctx context.Context, volume structs.Key, claim *structs.Claim, host structs.HostID) error
	Detach(ctx context.Context, volume structs.Key, host structs.HostID) error
	Free(ctx context.Context, volume structs.Key, claim *structs.Claim) error
	Evaluate(ctx context.Context, job structs.Key) error
	SaveRecord(ctx context.Context, record structs.Record, index uint64) (uint64, error)
	DeleteRecord(ctx context.Context, path string, index uint64) error
	DeletePlugin(ctx context.Context, id string) (gone bool, err error)
}

// Fencer is a fence agent.
type Fencer interface {
	IsOff(ctx context.Context, plug string) (bool, error)
	PowerOff(ctx context.Context, plug string, stillWanted func() bool) error
}

// Engine decides on one region. It holds no Writer: whoever asks for a change brings their own.
type Engine struct {
	reader Reader
	mirror *mirror.Mirror
	config decide.Config
	fences map[string]Fencer

	mu sync.Mutex
	// busy holds the disks that one of our own calls is at work on.
	busy map[structs.Disk]bool
}

// NewEngine returns an engine that has read nothing yet. Fences are by name.
func NewEngine(reader Reader, config decide.Config, fences map[string]Fencer) *Engine {
	return &Engine{reader: reader, mirror: mirror.New(reader), config: config, fences: fences, busy: map[structs.Disk]bool{}}
}

// Config is the rules that the engine decides by.
func (e *Engine) Config() decide.Config { return e.config }

// Decision is a plan with what it was made from.
type Decision struct {
	*decide.Plan
	View *state.View
	Now  time.Time
}

// Read reads the scope from the leader and returns the view.
func (e *Engine) Read(ctx context.Context, scope mirror.Scope) (*state.View, error) {
	if err := e.mirror.Refresh(ctx, scope); err != nil {
		return nil, err
	}
	return e.mirror.Store().View(), nil
}

// Decide reads the scope, if any, from the leader and makes a plan. The order may be nil.
func (e *Engine) Decide(ctx context.Context, scope mirror.Scope, order *decide.Order) (Decision, error) {
	if err := e.mirror.Refresh(ctx, scope); err != nil {
		return Decision{}, err
	}
	return e.decideInspecting(ctx, order, 0)
}

// decideInspecting plans from the store, reading the tenants that it needs unless they are recent enough.
func (e *Engine) decideInspecting(ctx context.Context, order *decide.Order, recent time.Duration) (Decision, error) {
	d := e.decideNow(order)
	if !slices.ContainsFunc(d.Inspect, func(id structs.NodeID) bool { return d.Now.Sub(d.View.Tenants[id].ReadAt) >= recent }) {
		return d, nil
	}
	if err := e.mirror.Inspect(ctx, d.Inspect); err != nil {
		return Decision{}, err
	}
	return e.decideNow(order), nil
}

func (e *Engine) decideNow(order *decide.Order) Decision {
	view, now := e.mirror.Store().View(), time.Now()
	return Decision{Plan: decide.Decide(view, e.config, now, order), View: view, Now: now}
}

func (e *Engine) update(change func(*state.Txn)) { e.mirror.Store().Update(time.Now(), change) }

// listTimeout keeps a controller that hangs from holding up a command.
const listTimeout = 10 * time.Second

// CompareWithStorage looks for attachments with no claim, for one plugin or, given "", for all that
// can list theirs. It returns the failures by plugin.
func (e *Engine) CompareWithStorage(ctx context.Context, only string) map[string]error {
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	failures := map[string]error{}
	var mu sync.Mutex
	var listing sync.WaitGroup
	for _, plugin := range mirror.Listable(e.mirror.Store().View()) {
		if only != "" && only != plugin {
			continue
		}
		listing.Go(func() {
			if err := e.mirror.CompareWithStorage(ctx, e.reader, plugin); err != nil {
				mu.Lock()
				defer mu.Unlock()
				failures[plugin] = err
			}
		})
	}
	listing.Wait()
	return failures
}

// Unconfigured is the config of a process that has neither watched a region nor read its rules.
var Unconfigured = decide.Config{OneOff: true, Inherit: true}
