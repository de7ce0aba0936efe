// Package protection says what the failure of a machine would do. It has no rules of its own for a
// release: it plays Nomad's part on an excerpt of the region, and asks package decide. It does no I/O.
package protection

import (
	"cmp"
	"slices"
	"time"

	"github.com/nomad-csi/nomad-csi/api"
	"github.com/nomad-csi/nomad-csi/helper/text"
	"github.com/nomad-csi/nomad-csi/nomad/doctor"
	"github.com/nomad-csi/nomad-csi/nomad/health"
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
	// Offer, if set, gives a node's room and these traits of its. Where it gives nil, the node is taken to have room.
	Offer func(structs.NodeID, []structs.Trait) *structs.Offer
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
	nodes   []*structs.Node
	offers  map[structs.NodeID]*structs.Offer
	traits  []structs.Trait
}

// Assess gives the protection of each volume that is in use or stuck, on a node or, given "", on all. The worst come first.
func Assess(view *state.View, facts Facts, only structs.NodeID) []api.VolumeProtection {
	a := &assessment{Facts: facts, view: view, plan: decide.Decide(view, facts.Config, facts.Now, nil), nodes: view.SortedNodes(),
		answers: map[string]map[shape]answer{}, offers: map[structs.NodeID]*structs.Offer{}}
	all := slices.DeleteFunc(a.stuck(), func(v api.VolumeProtection) bool { return only != "" && v.NodeID != string(only) })
	type place struct{ namespace, volume, node string }
	told := map[place]bool{}
	for _, v := range all {
		told[place{v.Namespace, v.VolumeID, v.NodeID}] = true
	}
	uses := map[*structs.Node][]use{}
	for _, volume := range view.Volumes {
		for i := range volume.Claims {
			claim := &volume.Claims[i]
			node := view.Node(claim.NodeID)
			if claim.Wanted() && node.Status == structs.NodeReady && (only == "" || only == node.ID) && !told[place{volume.Namespace, volume.ID, string(node.ID)}] {
				uses[node] = append(uses[node], use{volume, claim})
				a.noteTraits(claim.Alloc.Group.Placement.Demand)
			}
		}
	}
	for node, its := range uses {
		all = append(all, a.foretell(node, its)...)
	}
	rank := func(v api.VolumeProtection) int {
		return penalties[v.Worst()] + map[bool]int{true: 1}[v.Slow()] + map[bool]int{true: 1e8}[v.Stuck]
	}
	slices.SortFunc(all, func(x, y api.VolumeProtection) int {
		if worse := rank(y) - rank(x); worse != 0 {
			return worse
		}
		return cmp.Or(cmp.Compare(x.Namespace, y.Namespace), text.Compare(x.VolumeID, y.VolumeID), cmp.Compare(x.NodeID, y.NodeID))
	})
	return all
}

func (a *assessment) foretell(node *structs.Node, uses []use) (all []api.VolumeProtection) {
	answers, room := a.answersFor(node, uses), a.newRoom(node)
	for _, u := range uses {
		answer := cmp.Or(a.obstacle(node, u, room), answers[shapeOf(u)])
		all = append(all, api.VolumeProtection{
			Namespace: u.volume.Namespace, VolumeID: u.volume.ID, PluginID: u.volume.Disk.Plugin, JobID: u.claim.Alloc.Job.ID,
			NodeID: string(node.ID), NodeName: node.Name, PowerCut: answer.PowerCut, Partition: answer.Partition, AsLeader: answer.asLeader, Change: answer.change,
		})
	}
	return all
}

// stuck has the volumes of the jobs that are down or have lost their node, and those that a lost node holds with no job waiting.
func (a *assessment) stuck() []api.VolumeProtection {
	all, told, scene := []api.VolumeProtection{}, map[structs.Key]bool{}, doctor.Scene{View: a.view, Plan: a.plan}
	add := func(key structs.Key, job string, node *structs.Node, reason decide.Reason, why string) {
		if volume := a.view.Volume(key); volume != nil && !told[key] {
			forecast := api.Forecast{Outcome: api.OutcomeWaits, Reason: api.Reason(reason), Why: why}
			told[key], all = true, append(all, api.VolumeProtection{
				Namespace: key.Namespace, VolumeID: key.ID, PluginID: volume.Disk.Plugin, JobID: job, NodeID: string(node.ID), NodeName: node.Name,
				PowerCut: forecast, Partition: forecast, Stuck: true, Change: `Fix that first: "nomad-csi csi doctor" says how.`,
			})
		}
	}
	for _, row := range health.Assess(a.plan) {
		for _, key := range row.Volumes {
			if row.State == health.Down || row.Fallen != nil {
				add(key, row.Job.ID, cmp.Or(row.Fallen, row.Cause.Node, &structs.Node{}), cmp.Or(row.Cause.Case, &decide.Case{}).Reason, "its job is "+string(row.State)+" now: "+scene.Clause(row))
			}
		}
	}
	for _, c := range a.plan.Cases {
		if c.Claim != nil && c.Outage.Lost() && c.Claim.AccessMode.SingleWriter() {
			add(c.Key(), cmp.Or(c.Writer, &structs.Alloc{}).Job.ID, c.Node, c.Reason, "a node that is lost holds it now")
		}
	}
	return all
}

func (a *assessment) isServer(node *structs.Node) bool {
	return node.Name == a.view.Region.LeaderName || a.view.Windows.HasServerOn(node)
}

// obstacle is what keeps Nomad from placing a replacement at all, whatever becomes of the claim.
func (a *assessment) obstacle(node *structs.Node, u use, room *room) answer {
	waits := func(why, change string) answer {
		forecast := api.Forecast{Outcome: api.OutcomeWaits, Why: why}
		return answer{Failure: api.Failure{PowerCut: forecast, Partition: forecast}, change: change}
	}
	switch servers := a.view.Region.Servers; {
	case a.isServer(node) && servers > 0 && servers < 3:
		return waits("the machine is a server too, and the others could not elect a leader", "Run three servers, or keep the job off the servers.")
	case u.claim.Alloc.Group.NoReplace:
		return waits("the job asks for no replacement", "Take replace = false or prevent_reschedule_on_lost out of the job, if it should move by itself.")
	}
	if refusals := room.place(u.claim.Alloc); refusals != nil {
		return waits("no other node could take the job"+refusals.words(), refusals.change())
	}
	return answer{}
}
