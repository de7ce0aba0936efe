package guard

import (
	"context"
	"maps"
	"slices"

	"github.com/nomad-csi/nomad-csi/client/guard/lease"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// standing is what an allocation means to the guard.
type standing int

const (
	unread standing = iota
	// unconcerned uses no CSI volume.
	unconcerned
	live
	// Nomad lets go the volumes of one that is over or lost, whether or not its processes have ended.
	over
	lost
)

// allocs follows the node's allocations at the leader.
type allocs struct {
	byID map[string]standing
	// The next list and the next read wait for a change after these.
	listed, read uint64
}

func standingOf(alloc *structs.Alloc) standing {
	switch {
	case len(alloc.Group.Volumes) == 0:
		return unconcerned
	case alloc.Status == structs.AllocLost:
		return lost
	// A poststop task runs on under an allocation that has failed.
	case alloc.Status.Ended() && !alloc.TasksAlive:
		return over
	}
	return live
}

func (a *allocs) with(wanted standing) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(a.byID)), func(id string) bool { return a.byID[id] != wanted })
}

// followAllocs finds a task that has outlived its allocation, as a container does its dead engine, and a
// volume that is coming before it is mounted.
func (g *Guard) followAllocs(ctx context.Context, server string) {
	wait := g.machine.Window
	g.callFor(ctx, errand{"list allocations", server}, wait+2*g.machine.Beat(), func() job {
		after := g.allocs.listed
		return func(ctx context.Context, _ lease.Instant) func(lease.Instant) {
			ids, index, err := g.Nomad.Allocs(ctx, server, after, wait)
			return func(lease.Instant) {
				if g.allocs.listed = 0; g.complain("cannot list the node's allocations", err) {
					return
				}
				g.allocs.listed = index
				g.listAllocs(ids)
			}
		}
	})
	g.readAllocs(ctx, errand{"read allocations", server}, unread)
	g.readAllocs(ctx, errand{"watch allocations", server}, live)
}

// readAllocs waits only a beat for a change, since one that is placed meanwhile is not watched until then.
func (g *Guard) readAllocs(ctx context.Context, e errand, which standing) {
	wait := g.machine.Beat()
	g.callFor(ctx, e, 3*wait, func() job {
		ids, after := g.allocs.with(which), g.allocs.read
		if which == unread {
			after = 0
		}
		if len(ids) == 0 {
			return nil
		}
		return func(ctx context.Context, _ lease.Instant) func(lease.Instant) {
			read, index, err := g.Nomad.ReadAllocs(ctx, e.server, ids, after, wait)
			return func(lease.Instant) {
				if g.complain("cannot read the node's allocations", err) {
					return
				}
				// The next watch must not pass over a change to an allocation that this call left out.
				if which == unread {
					g.allocs.read = 0
				} else if slices.Equal(ids, g.allocs.with(live)) {
					g.allocs.read = index
				}
				for _, alloc := range read {
					if was, listed := g.allocs.byID[alloc.ID]; listed && was < over {
						g.allocs.byID[alloc.ID] = standingOf(alloc)
					}
				}
				g.sawAllocs()
			}
		}
	})
}

// listAllocs reports whether each has been read.
func (g *Guard) listAllocs(ids []string) bool {
	known := g.allocs.byID
	g.allocs.byID = map[string]standing{}
	for _, id := range ids {
		g.allocs.byID[id] = known[id]
	}
	return g.sawAllocs()
}

func (g *Guard) sawAllocs() bool {
	whole := len(g.allocs.with(unread)) == 0
	if whole {
		g.machine.SawAllocs(lease.Allocs{Live: g.allocs.with(live), Over: g.allocs.with(over), Lost: g.allocs.with(lost)})
	}
	return whole
}
