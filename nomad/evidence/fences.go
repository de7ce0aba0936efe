package evidence

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/nomad-csi/nomad-csi/nomad/state"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
	"github.com/nomad-csi/nomad-csi/nomad/volumewatcher/decide"
)

// maxAsks is how many fence agents may run at once, as in a storm.
const maxAsks = 8

// Fencer is a fence agent.
type Fencer interface {
	IsOff(ctx context.Context, plug string) (bool, error)
	PowerOff(ctx context.Context, plug string, stillWanted func() bool) error
	Doubts(ctx context.Context, plug string) []string
}

// Fences runs the agents, and notes what they say in a store.
type Fences struct {
	agents map[string]Fencer
	config decide.Config
	store  *state.Store
	asking chan struct{}

	probing  sync.Mutex
	probedAt time.Time
	probed   map[structs.NodeID]Answer
	doubts   func() map[string][]string
}

// NewFences takes the agents by the names of their fences.
func NewFences(agents map[string]Fencer, config decide.Config, store *state.Store) *Fences {
	f := &Fences{agents: agents, config: config, store: store, asking: make(chan struct{}, maxAsks)}
	f.doubts = sync.OnceValue(func() map[string][]string {
		doubts := map[string][]string{}
		for _, fence := range config.Fences {
			// The check reaches no device, so any plug serves.
			plug := append(slices.Sorted(maps.Values(fence.Plugs)), "1")[0]
			doubts[fence.Name] = agents[fence.Name].Doubts(context.Background(), plug)
		}
		return doubts
	})
	return f
}

// Doubts lists what is wrong with each fence's options, by its name.
func (f *Fences) Doubts() map[string][]string { return f.doubts() }

// Answer is what a fence said about a machine.
type Answer struct {
	Off bool
	Err error
}

// Ask notes a failure as "not off": an earlier answer must not outlive the fence's knowledge.
func (f *Fences) Ask(ctx context.Context, node *structs.Node, machine structs.Machine) Answer {
	select {
	case f.asking <- struct{}{}:
		defer func() { <-f.asking }()
	case <-ctx.Done():
		return Answer{Err: ctx.Err()}
	}
	off, err := f.agents[machine.Fence].IsOff(ctx, machine.Plug)
	f.note(node, machine, Answer{off, err})
	return Answer{off, err}
}

// AskAll asks about each of the nodes that has a fence.
func (f *Fences) AskAll(ctx context.Context, nodes []*structs.Node) map[structs.NodeID]Answer {
	answers := map[structs.NodeID]Answer{}
	var mu sync.Mutex
	var asking sync.WaitGroup
	for _, node := range nodes {
		if fence, machine := f.config.Fences.For(node.Name); fence != nil {
			asking.Go(func() {
				answer := f.Ask(ctx, node, machine)
				mu.Lock()
				defer mu.Unlock()
				answers[node.ID] = answer
			})
		}
	}
	asking.Wait()
	return answers
}

// Probe is AskAll for ready nodes, whose answers are no evidence and so may be as old as since.
func (f *Fences) Probe(ctx context.Context, ready []*structs.Node, since time.Time) map[structs.NodeID]Answer {
	f.probing.Lock()
	defer f.probing.Unlock()
	if f.probedAt.Before(since) {
		f.probed, f.probedAt = f.AskAll(context.WithoutCancel(ctx), ready), time.Now()
	}
	return f.probed
}

// PowerOff switches a node's machine off.
func (f *Fences) PowerOff(ctx context.Context, node *structs.Node, machine structs.Machine, stillWanted func() bool) error {
	err := f.agents[machine.Fence].PowerOff(ctx, machine.Plug, stillWanted)
	if err == nil {
		f.note(node, machine, Answer{Off: true})
	}
	return err
}

func (f *Fences) note(node *structs.Node, machine structs.Machine, answer Answer) {
	f.store.Update(time.Now(), func(txn *state.Txn) { txn.NotePower(node, machine, answer.Off, answer.Err != nil) })
}
