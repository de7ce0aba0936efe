package protection

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/nomad-csi/nomad-csi/nomad/outage"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
	"github.com/nomad-csi/nomad-csi/nomad/volumewatcher/decide"
)

// shape is all that sets one claim on a node apart from another.
type shape struct {
	plugin string
	mode   structs.ClaimMode
	access structs.AccessMode
	strict bool
	// writes is about its whole group, since a guard pauses all of that or nothing.
	writes bool
}

func shapeOf(u use) shape {
	group := u.claim.Alloc.Group
	return shape{u.volume.Disk.Plugin, u.claim.Mode, u.claim.AccessMode, group.Strict, group.Writes()}
}

// control is what a node's failure does to a plugin's controllers.
type control int

const (
	controlStays control = iota
	// controlShared means that one dies, and another is left.
	controlShared
	controlRestarts
	controlLost
)

// situation is all that sets one node's failure apart from another's, and that a change could alter.
type situation struct {
	watched, paused bool
	guard           structs.Guard
	duty            structs.Duty
	fence           fence
	// marks and changes are MayMark and MayChange.
	marks, changes bool
	server, leads  bool
	purgeBar       decide.PurgeBar
	heartbeats     structs.Heartbeats
	control        map[string]control
	// blocked means that the claims which are held now would still be.
	blocked bool
}

type fence struct {
	present, believed bool
	reach             structs.FenceReach
}

func (a *assessment) situationOf(node *structs.Node, uses []use) situation {
	s := situation{
		watched: a.Watched, paused: a.view.Memory.Pause != nil, guard: node.Guard, duty: node.Duty, fence: a.fenceOf(node), marks: a.MayMark, changes: a.MayChange,
		purgeBar: decide.BarToPurge(a.view, a.Config, node),
		server:   a.isServer(node), leads: node.Name == a.view.Region.LeaderName, control: map[string]control{}, blocked: len(a.plan.Blockers) > 0,
	}
	for _, server := range a.view.Windows.Servers {
		if s.heartbeats == (structs.Heartbeats{}) || server.Name == a.view.Region.LeaderName {
			s.heartbeats = server.Heartbeats
		}
	}
	for _, u := range uses {
		if id := u.volume.Disk.Plugin; a.view.Plugins[id] != nil {
			s.control[id] = a.controlOf(a.view.Plugins[id], node)
		}
	}
	return s
}

// fenceOf goes by the watcher's record where a command has no config.
func (a *assessment) fenceOf(node *structs.Node) fence {
	rule, _ := a.Config.Fences.For(node.Name)
	if record := a.view.Memory.Nodes[node.ID]; rule == nil && a.Config.OneOff {
		return fence{record.Fenced, record.SaidOn != "", record.FenceReach}
	}
	return fence{rule != nil, a.plan.Outages.Of(node.ID).Fence == outage.Believed, rule.Reach()}
}

func (a *assessment) controlOf(plugin *structs.Plugin, node *structs.Node) control {
	others := without(plugin.Controllers, node.ID)
	switch {
	case len(others) == len(plugin.Controllers):
		return controlStays
	case a.view.CountHealthy(others) > 0:
		return controlShared
	case a.view.ControllerCanLeave(plugin, node.ID):
		return controlRestarts
	}
	return controlLost
}

func without(instances []structs.Instance, node structs.NodeID) []structs.Instance {
	return slices.DeleteFunc(slices.Clone(instances), func(i structs.Instance) bool { return i.NodeID == node })
}

// change is something that an operator could do.
type change struct {
	advice string
	make   func(*situation)
}

// changes are in the order of preference.
var changes = []change{
	{"Run the guard on the node, with its watchdog.", func(s *situation) {
		s.guard = structs.Guard{Mode: structs.GuardWatchdog, Window: s.heartbeats.Window()}
		if s.duty != structs.DutyAlone {
			s.duty = structs.DutyGuards
		}
	}},
	{"Run two controllers, on different nodes.", func(s *situation) {
		s.control = maps.Clone(s.control)
		for plugin, c := range s.control {
			s.control[plugin] = min(c, controlShared)
		}
	}},
	{`End the claim that is held now, which "nomad-csi csi doctor" names.`, func(s *situation) { s.blocked = false }},
	{`Set failover_heartbeat_ttl = "60s" on every server.`, func(s *situation) {
		s.heartbeats.FailoverHeartbeatTTL = min(s.heartbeats.FailoverTTL(), time.Minute)
	}},
	{"Give the node a fence that has reported it as on, and let it power the machine off.", func(s *situation) {
		s.fence = fence{true, true, cmp.Or(s.fence.reach, structs.PowersOffDown)}
	}},
	{"Set include_disconnected in the node's fence.", func(s *situation) {
		if s.fence.reach != "" {
			s.fence.reach = structs.PowersOffSilent
		}
	}},
	{"Give the watcher's token the policy failover.hcl.", func(s *situation) { s.changes = true }},
	{"Take purge_off_nodes = false out of the config.", func(s *situation) {
		if s.purgeBar == decide.PurgeForbidden {
			s.purgeBar = ""
		}
	}},
}

// worthwhile is how many seconds a change must save, in both faults together.
const worthwhile = 10

// answersFor imagines one claim of each shape, all at once, since one can block another.
func (a *assessment) answersFor(node *structs.Node, uses []use) map[shape]answer {
	samples := map[shape]use{}
	for _, u := range uses {
		samples[shapeOf(u)] = u
	}
	uses = slices.SortedFunc(maps.Values(samples), func(x, y use) int { return cmp.Compare(fmt.Sprint(shapeOf(x)), fmt.Sprint(shapeOf(y))) })
	present := a.situationOf(node, uses)
	key := fmt.Sprint(present)
	for _, u := range uses {
		key += fmt.Sprint(shapeOf(u))
	}
	if a.answers[key] == nil {
		a.answers[key] = a.advise(node, uses, present)
	}
	return a.answers[key]
}

func (a *assessment) advise(node *structs.Node, uses []use, present situation) map[shape]answer {
	answers := a.imagine(node, uses, present)
	best := map[shape]int{}
	for _, c := range changes {
		changed := present
		c.make(&changed)
		for its, then := range a.imagine(node, uses, changed) {
			now := answers[its]
			if gain := now.penalty() - then.penalty(); gain >= worthwhile && gain > best[its] {
				now.change, best[its] = c.advice, gain
			}
			// Nothing else helps much until a watcher acts.
			if !present.watched {
				now.change = `Run the watcher: "nomad-csi csi setup" on each machine starts it.`
			} else if present.paused {
				now.change = `Resume the watchers with "nomad-csi csi resume".`
			}
			answers[its] = now
		}
	}
	return answers
}
