package health

import (
	"slices"
	"strings"
	"time"

	"github.com/nomad-csi/nomad-csi/nomad/structs"
	"github.com/nomad-csi/nomad-csi/nomad/volumewatcher/decide"
)

// How long each part of a start may take before it is no longer taken to be under way.
const (
	attachTime = 30 * time.Second
	retryTime  = 2 * time.Minute
	setUpTime  = 10 * time.Minute
)

func (g *group) examineScheduler(needs []decide.Need) {
	blocked := g.blocked[g.job.Key]
	if blocked != nil && !slices.ContainsFunc(blocked.Groups, func(its structs.Group) bool { return its.Name == g.spec.Name }) {
		blocked = nil
	}
	placed := slices.ContainsFunc(g.allocs, func(a structs.AllocStub) bool { return a.Status.Active() && !a.Stopping })
	if blocked == nil && placed {
		return
	}
	// The nodes are looked at as they are now, since the scheduler's words are from its first try.
	for _, need := range needs {
		if kind := g.reach(g.View.Volume(need.Volume)); kind != "" {
			g.add(Cause{Kind: kind, Volume: need.Volume})
			return
		}
	}
	if blocked == nil {
		return
	}
	var words []string
	for _, refusal := range blocked.Refusals {
		words = append(words, refusal.Words)
	}
	switch limit := slices.IndexFunc(blocked.Refusals, func(r structs.Refusal) bool { return r.Cause == structs.CauseVolumeLimit }); {
	case slices.Contains(g.wakeable, blocked):
		g.add(Cause{Kind: NotWoken, Ends: g.soonIf(g.watched && g.Gate == "")})
	case limit >= 0:
		g.add(Cause{Kind: VolumeLimit, Words: words[limit]})
	case !blocked.OnVolume || len(g.causes) == 0:
		g.add(Cause{Kind: Refused, Words: strings.Join(words[:min(len(words), 3)], "; ")})
	}
}

// reach says why no node that the group may use can use the volume, or returns "". The volume may be nil.
func (g *group) reach(volume *structs.Volume) CauseKind {
	if volume == nil || g.View.Plugins[volume.Disk.Plugin] == nil {
		return ""
	}
	var kind CauseKind
	for _, node := range g.View.Nodes {
		switch {
		case !g.View.CanTake(node, g.spec.Placement, nil):
		case g.View.CanTake(node, g.spec.Placement, []*structs.Volume{volume}):
			return ""
		case g.View.Plugins[volume.Disk.Plugin].On(node.ID).Healthy:
			kind = Topology
		case kind == "":
			kind = NoNodePlugin
		}
	}
	return kind
}

func (g *group) examineStart(alloc structs.AllocStub) {
	later := g.successors(alloc)
	cause := Cause{Node: g.View.Node(alloc.NodeID), Alloc: alloc}
	// A replacement that has yet to get past its volumes may fail in the same way.
	mayRecur := !slices.ContainsFunc(later, func(a structs.AllocStub) bool {
		return a.Status != structs.AllocPending || a.SetUp || alloc.FailedOnClaim
	})
	switch {
	case alloc.Status == structs.AllocFailed && alloc.VolumeError != "" && alloc.JobVersion == g.job.Version && mayRecur:
		volumes := g.volumesOf(alloc)
		cause.Volume = volumes[max(0, slices.IndexFunc(volumes, func(v structs.Key) bool { return strings.Contains(alloc.VolumeError, v.ID) }))]
		cause.Kind, cause.Words, cause.Ends = VolumeFails, alloc.VolumeError, g.soonIf(g.willMove())
	case len(later) > 0 || alloc.Stopping:
		return
	case alloc.Status == structs.AllocUnknown:
		cause.Kind, cause.Ends = Unreplaced, g.soonIf(g.willMove() || len(g.causes) > 0)
	case alloc.Status == structs.AllocFailed, alloc.Status == structs.AllocPending && alloc.TaskFault != "":
		cause.Kind, cause.Words = TaskFails, alloc.TaskFault
	case alloc.Status == structs.AllocPending && !g.Outages.Of(alloc.NodeID).Lost():
		cause = g.pending(cause)
	default:
		return
	}
	g.add(cause)
}

func (g *group) pending(cause Cause) Cause {
	alloc, claim := cause.Alloc, g.claims[cause.Alloc.ID]
	began := structs.Latest(alloc.CreateTime, alloc.EndedAt)
	if alloc.SetUp && claim != nil {
		cause.Kind, cause.Ends = Starting, g.soonIf(g.Now.Sub(began) < setUpTime)
		return cause
	}
	for _, key := range g.volumesOf(alloc) {
		volume := g.View.Volume(key)
		if volume != nil && !g.View.Plugins[volume.Disk.Plugin].On(alloc.NodeID).Healthy {
			cause.Kind, cause.Volume = NoNodePlugin, key
			return cause
		}
		// A command has not seen when a claim came or went.
		if volume != nil && !g.Config().OneOff {
			began = structs.Latest(began, volume.LastDeparture())
		}
	}
	if claim != nil {
		if !g.Config().OneOff {
			began = structs.Latest(began, claim.PhaseAt)
		}
		cause.Kind, cause.Ends = Starting, g.soonIf(g.Now.Sub(began) < attachTime)
		return cause
	}
	cause.Kind = Retrying
	if g.Config().OneOff || g.Now.Sub(began) < retryTime {
		cause.Ends = alloc.CreateTime.Add(decide.NextClaim(min(g.Now.Sub(alloc.CreateTime), 24*time.Hour)))
		if i := slices.IndexFunc(g.Sleepers, func(s decide.Sleeper) bool { return s.Alloc.ID == alloc.ID }); i >= 0 {
			cause.Ends = g.Sleepers[i].WakesAt
		}
		cause.Ends = structs.Latest(cause.Ends, g.Now.Add(time.Second))
	}
	return cause
}
