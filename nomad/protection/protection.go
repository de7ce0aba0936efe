// Package protection says what the failure of a machine would do. It has no rules of its own for a
// release: it plays Nomad's part on an excerpt of the region, and asks package decide. It does no I/O.
package protection

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/nomad-csi/nomad-csi/api"
	"github.com/nomad-csi/nomad-csi/nomad/state"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
	"github.com/nomad-csi/nomad-csi/nomad/volumewatcher/decide"
)

// Facts are what the view does not say.
type Facts struct {
	Config decide.Config
	Now    time.Time
	// Watched means that a watcher acts. MayMark means that Nomad lets it mark a node down, and
	// MayChange that it may purge one and set its eligibility.
	Watched, MayMark, MayChange bool
}

// use is a claim that is in use.
type use struct {
	volume *structs.Volume
	claim  *structs.Claim
}

// assessment is the work on one view.
type assessment struct {
	Facts
	view *state.View
	// plan is the present one, whose blockers and silent nodes would still be there.
	plan *decide.Plan
	// Most nodes and jobs are alike, so each answer is worked out once.
	answers map[string]map[shape]answer
	takers  map[string][]structs.NodeID
}

// Assess gives the protection of each volume in use on a node or, given "", on all. The worst come first.
func Assess(view *state.View, facts Facts, only structs.NodeID) []api.VolumeProtection {
	a := &assessment{Facts: facts, view: view, plan: decide.Decide(view, facts.Config, facts.Now, nil),
		answers: map[string]map[shape]answer{}, takers: map[string][]structs.NodeID{}}
	uses := map[*structs.Node][]use{}
	for _, volume := range view.Volumes {
		for i := range volume.Claims {
			claim := &volume.Claims[i]
			if node := view.Node(claim.NodeID); claim.Wanted() && node.Status == structs.NodeReady && (only == "" || only == node.ID) {
				uses[node] = append(uses[node], use{volume, claim})
			}
		}
	}
	all := []api.VolumeProtection{}
	for node, its := range uses {
		answers := a.answersFor(node, its)
		for _, u := range its {
			answer := cmp.Or(a.obstacle(node, u), answers[shapeOf(u)])
			all = append(all, api.VolumeProtection{
				Namespace: u.volume.Namespace, VolumeID: u.volume.ID, PluginID: u.volume.Disk.Plugin, JobID: u.claim.Alloc.Job.ID,
				NodeID: string(node.ID), NodeName: node.Name, PowerCut: answer.powerCut, Partition: answer.partition, Change: answer.change,
			})
		}
	}
	slices.SortFunc(all, func(x, y api.VolumeProtection) int {
		return cmp.Or(penalties[y.Worst()]-penalties[x.Worst()], cmp.Compare(x.Namespace, y.Namespace), cmp.Compare(x.VolumeID, y.VolumeID), cmp.Compare(x.NodeID, y.NodeID))
	})
	return all
}

// obstacle is what keeps Nomad from placing a replacement at all, whatever becomes of the claim.
func (a *assessment) obstacle(node *structs.Node, u use) answer {
	waits := func(why, change string) answer {
		forecast := api.Forecast{Outcome: api.OutcomeWaits, Why: why}
		return answer{forecast, forecast, change}
	}
	isServer := node.Name == a.view.Region.LeaderName || slices.ContainsFunc(a.view.Windows.Servers, func(s structs.Server) bool { return s.Name == node.Name })
	switch servers := a.view.Region.Servers; {
	case isServer && servers > 0 && servers < 3:
		return waits("the machine is a server too, and the others cannot elect a leader", "Run three servers, or keep the job off the servers.")
	case u.claim.Alloc.Group.NoReplace:
		return waits("the job asks for no replacement", "Take replace = false or prevent_reschedule_on_lost out of the job, if it should move by itself.")
	case !slices.ContainsFunc(a.takersOf(u.claim.Alloc), func(id structs.NodeID) bool { return id != node.ID }):
		return waits("no other node could take the job", "Let the job run on a second node that has the node plugin and can reach the volume.")
	}
	return answer{}
}

// takersOf finds two nodes that could run such an allocation, which is enough for one to be another.
func (a *assessment) takersOf(alloc *structs.Alloc) []structs.NodeID {
	key := fmt.Sprint(alloc.Group.Placement)
	var volumes []*structs.Volume
	for _, wanted := range alloc.Volumes() {
		if volume := a.view.Volume(wanted); volume != nil {
			volumes, key = append(volumes, volume), fmt.Sprintf("%s %q %v", key, volume.Disk.Plugin, volume.Topologies)
		}
	}
	if _, known := a.takers[key]; !known {
		a.takers[key] = nil
		for id, node := range a.view.Nodes {
			if len(a.takers[key]) < 2 && a.view.CanTake(node, alloc.Group.Placement, volumes) {
				a.takers[key] = append(a.takers[key], id)
			}
		}
	}
	return a.takers[key]
}
