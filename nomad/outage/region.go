package outage

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"github.com/nomad-csi/nomad-csi/nomad/state"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// Terms are what the view does not say.
type Terms struct {
	Fences Fences
	// OneOff is for a command, which has not been watching.
	OneOff bool
	// Confirmation is that of the present order, if it has one.
	Confirmation Confirmation
}

// Confirmation is an operator's, that a node's machine is off.
type Confirmation struct {
	Node structs.NodeID
	At   time.Time
	// AsStored has it count as the mark that it is about to become, for a dry run.
	AsStored bool
}

// Region is every node's outage at one moment.
type Region struct {
	Storms []Storm
	// Inspect are the nodes whose allocations the storms rest on.
	Inspect []structs.NodeID

	view  *state.View
	terms Terms
	now   time.Time
	all   map[structs.NodeID]*Outage
	// These are built on first use, since a healthy region never needs them.
	holders   func() map[structs.NodeID]uint64
	installed func() map[pluginHost][]Outage
}

// Assess works out the outages.
func Assess(view *state.View, terms Terms, now time.Time) *Region {
	r := &Region{view: view, terms: terms, now: now, all: make(map[structs.NodeID]*Outage, len(view.Nodes))}
	r.holders, r.installed = sync.OnceValue(r.findHolders), sync.OnceValue(r.findInstalled)
	for id, node := range view.Nodes {
		r.all[id] = r.assess(node)
	}
	r.findStorms()
	return r
}

// Of is a node's outage. One that was never read counts as heard, and has no status.
func (r *Region) Of(id structs.NodeID) Outage {
	if o := r.all[id]; o != nil {
		return *o
	}
	return Outage{Node: r.view.Node(id)}
}

func (r *Region) assess(node *structs.Node) *Outage {
	o := &Outage{Node: node, Guard: node.Guard.State(r.view.Windows), Fence: r.trust(node), Told: r.told(node)}
	switch {
	case node.Silent():
		o.Phase, o.GuardEnds, o.Marked = Silent, r.guardEnds(node), r.marked(node) || o.Told && r.terms.Confirmation.AsStored
		o.Since, o.Dated = r.silentSince(node)
	case r.now.Sub(node.Seen.UnansweredAt) < structs.ProbeLifetime:
		o.Phase, o.Since = Unanswered, node.Seen.UnansweredSince
	default:
		return o // a node that answers has not stopped, whoever says so
	}
	if r.isForgotten(o) {
		o.Phase = Forgotten
	} else if o.Proof, o.OffSince = r.prove(o); o.Proof != "" {
		o.Phase = Stopped
	}
	return o
}

func (r *Region) isForgotten(o *Outage) bool {
	return o.Node.Status == structs.NodeGone && r.now.Sub(o.Since) > ForgetAfter && !r.holds(o.Node)
}

// silentSince goes by the node's record too, since Nomad keeps no time for a node that is gone, and
// moves it when a disconnected one turns down.
func (r *Region) silentSince(node *structs.Node) (since time.Time, stored bool) {
	since = structs.Earliest(node.Seen.FellSilent, node.Seen.Since)
	record := r.view.Memory.Nodes[node.ID]
	// A watcher that starts after a purge cannot learn the outage's number.
	if record.SilentSince.IsZero() || !r.Lasts(node, record, record.Outage) && !r.Lasts(node, record, 0) {
		return since, false
	}
	return structs.Earliest(since, record.SilentSince), true
}

// Lasts reports whether the outage in which a record was made is the node's present one. A purged
// node has no number for its outage, so there the record counts until the node shows a later sign of life.
func (r *Region) Lasts(node *structs.Node, record structs.Record, made structs.OutageID) bool {
	if made != 0 {
		return made == node.Outage
	}
	return node.Status == structs.NodeGone && max(node.ModifyIndex, r.holders()[node.ID]) <= r.view.Memory.ByPath[record.Path()].MadeAt
}

// findHolders lists the nodes that hold a claim or are owed a detach, each with the latest Raft index
// at which its claims show it to have been alive.
func (r *Region) findHolders() map[structs.NodeID]uint64 {
	holders := map[structs.NodeID]uint64{}
	for _, owed := range r.view.Memory.Owed {
		holders[owed.NodeID] = 0
	}
	for _, volume := range r.view.Volumes {
		for i := range volume.Claims {
			claim, alive := &volume.Claims[i], uint64(0)
			if claim.LastSeen != nil {
				alive = claim.LastSeen.CreateIndex
			} else if !claim.Phase.Begun() { // any write since its allocation went would have begun it
				alive = volume.ModifyIndex
			}
			holders[claim.NodeID] = max(holders[claim.NodeID], alive)
		}
	}
	return holders
}

func (r *Region) holds(node *structs.Node) bool {
	_, holds := r.holders()[node.ID]
	return holds
}

type pluginHost struct {
	plugin string
	host   structs.HostID
}

func (r *Region) findInstalled() map[pluginHost][]Outage {
	installed := map[pluginHost][]Outage{}
	for _, o := range r.all {
		for plugin, host := range r.view.Hosts(o.Node) {
			installed[pluginHost{plugin, host}] = append(installed[pluginHost{plugin, host}], *o)
		}
	}
	return installed
}

// On lists the nodes that are, or were, installed on a host, in the order in which they fell silent.
func (r *Region) On(plugin string, host structs.HostID) []Outage {
	return slices.SortedFunc(slices.Values(r.installed()[pluginHost{plugin, host}]), BySince)
}

// LiveOn lists those that are not away.
func (r *Region) LiveOn(plugin string, host structs.HostID) []Outage {
	return slices.DeleteFunc(r.On(plugin, host), Outage.Away)
}

// BySince is the order in which outages began.
func BySince(a, b Outage) int {
	return cmp.Or(a.Since.Compare(b.Since), cmp.Compare(a.Node.ID, b.Node.ID))
}
