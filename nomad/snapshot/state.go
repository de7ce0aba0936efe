package snapshot

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/nomad-csi/nomad-csi/nomad/rpc"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
	"github.com/nomad-csi/nomad-csi/nomad/wire"
)

// State is the CSI part of a snapshot. It answers as a cluster would, so it is a mirror.Source.
type State struct {
	Index   uint64
	TakenAt time.Time

	nodes   map[structs.NodeID]*structs.Node
	plugins map[string]*structs.Plugin
	volumes map[structs.Key]*structs.Volume
	jobs    map[structs.Key]*structs.Job
	allocs  map[string]*structs.Alloc
	stubs   []structs.AllocStub
	blocked []*wire.Eval
}

func newState() *State {
	return &State{
		nodes: map[structs.NodeID]*structs.Node{}, plugins: map[string]*structs.Plugin{}, volumes: map[structs.Key]*structs.Volume{},
		jobs: map[structs.Key]*structs.Job{}, allocs: map[string]*structs.Alloc{},
	}
}

func indexes[K comparable, V any](all map[K]V) map[K]uint64 {
	listed := make(map[K]uint64, len(all))
	for key := range all {
		listed[key] = 1 // a snapshot never changes
	}
	return listed
}

// Region assumes the worst, since a snapshot does not say which release wrote it.
func (s *State) Region(context.Context) (structs.Region, error) { return structs.Region{}, nil }

// Volumes implements mirror.Source.
func (s *State) Volumes(context.Context) ([]structs.VolumeStub, error) {
	var stubs []structs.VolumeStub
	for _, volume := range s.volumes {
		stubs = append(stubs, structs.VolumeStub{Key: volume.Key, Disk: volume.Disk, ModifyIndex: volume.ModifyIndex})
	}
	return stubs, nil
}

// Volume joins the claims with their allocations, as a server does when it is read.
func (s *State) Volume(_ context.Context, key structs.Key) (*structs.Volume, error) {
	if s.volumes[key] == nil {
		return nil, nil
	}
	volume := *s.volumes[key]
	volume.Claims = slices.Clone(volume.Claims)
	for i := range volume.Claims {
		claim := &volume.Claims[i]
		if claim.Alloc = s.allocs[claim.AllocID]; claim.Ended() && claim.Phase == structs.PhaseTaken {
			claim.Phase = structs.PhaseListed
		}
	}
	return &volume, nil
}

// Windows knows nothing, since a snapshot holds no server's config.
func (s *State) Windows(context.Context) (structs.Windows, error) { return structs.Windows{}, nil }

// Nodes implements mirror.Source.
func (s *State) Nodes(context.Context) (map[structs.NodeID]uint64, error) {
	return indexes(s.nodes), nil
}

// Node implements mirror.Source.
func (s *State) Node(_ context.Context, id structs.NodeID) (*structs.Node, error) {
	return s.nodes[id], nil
}

// NodeAllocs implements mirror.Source, for the allocations that have to do with CSI.
func (s *State) NodeAllocs(_ context.Context, id structs.NodeID) ([]*structs.Alloc, error) {
	return slices.DeleteFunc(slices.Collect(maps.Values(s.allocs)), func(a *structs.Alloc) bool { return a.NodeID != id }), nil
}

// Plugins implements mirror.Source.
func (s *State) Plugins(context.Context) (map[string]uint64, error) { return indexes(s.plugins), nil }

// Plugin implements mirror.Source.
func (s *State) Plugin(_ context.Context, id string) (*structs.Plugin, error) {
	return s.plugins[id], nil
}

// AllocIndex implements mirror.Source.
func (*State) AllocIndex(context.Context) (uint64, error) { return 1, nil }

// Allocs implements mirror.Source.
func (s *State) Allocs(_ context.Context, _ int, statuses ...structs.AllocStatus) ([]structs.AllocStub, error) {
	return s.stubsWhere(func(a structs.AllocStub) bool { return slices.Contains(statuses, a.Status) }), nil
}

// Unsettled implements mirror.Source.
func (s *State) Unsettled(context.Context) ([]structs.AllocStub, error) {
	return s.stubsWhere(structs.AllocStub.Stalled), nil
}

// JobAllocs implements mirror.Source.
func (s *State) JobAllocs(_ context.Context, job structs.Key) ([]structs.AllocStub, error) {
	return s.stubsWhere(func(a structs.AllocStub) bool { return a.Job == job }), nil
}

func (s *State) stubsWhere(wanted func(structs.AllocStub) bool) []structs.AllocStub {
	var found []structs.AllocStub
	for _, stub := range s.stubs {
		if wanted(stub) {
			found = append(found, stub)
		}
	}
	return found
}

// Alloc implements mirror.Source.
func (s *State) Alloc(_ context.Context, _, id string) (*structs.Alloc, error) {
	return s.allocs[id], nil
}

// Jobs implements mirror.Source.
func (s *State) Jobs(context.Context) (map[structs.Key]uint64, error) { return indexes(s.jobs), nil }

// Job implements mirror.Source.
func (s *State) Job(_ context.Context, key structs.Key) (*structs.Job, error) {
	return s.jobs[key], nil
}

// BlockedJobs implements mirror.Source.
func (s *State) BlockedJobs(context.Context, map[string]*structs.BlockedJob) ([]*structs.BlockedJob, error) {
	var all []*structs.BlockedJob
	for _, eval := range s.blocked {
		all = append(all, eval.Blocked(s.jobs[eval.Job()]))
	}
	return all, nil
}

// Variables has none to give: Variables are encrypted in a snapshot.
func (s *State) Variables(context.Context) (map[string]uint64, error) {
	return nil, rpc.ErrUnsupported
}

// Variable has none to give.
func (s *State) Variable(context.Context, string) (*structs.Variable, error) {
	return nil, rpc.ErrUnsupported
}
