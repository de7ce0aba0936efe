package decide

import (
	"github.com/nomad-csi/nomad-csi/nomad/state"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// machineIsOff returns the evidence, if any, that belongs to the node's present outage.
func (d *decider) machineIsOff(node *structs.Node) structs.Evidence {
	// The word about a ready node lapses when that falls silent or registers again.
	countsAsReady := node.Status == structs.NodeReady || node.Status == structs.NodeOff
	if d.marked(node) || countsAsReady && d.order.saysOff(node) && !node.Seen.Since.After(d.order.Since) {
		return structs.EvidenceOperator
	}
	if power := node.Seen.Power; power.Off && d.now.Sub(power.AskedAt) < PowerLifetime && d.believesFence(node) {
		return structs.EvidencePower
	}
	return ""
}

func (d *decider) believesFence(node *structs.Node) bool {
	return BelievesFence(d.view, d.config, node)
}

// BelievesFence asks for an "on" first, since an agent that is set up wrongly can call every machine off.
func BelievesFence(view *state.View, config Config, node *structs.Node) bool {
	fence, machine := config.FenceFor(node.Name)
	if good, known := view.Credit(machine); known || fence == nil {
		return good && fence != nil
	}
	return view.Memory.Nodes[node.ID].SaidOn == fence.signature(machine)
}

// coversMachine reports whether the evidence speaks for every task on the machine, whatever the storage.
func coversMachine(evidence structs.Evidence) bool {
	return evidence == structs.EvidenceOperator || evidence == structs.EvidencePower || evidence == structs.EvidenceGuard
}

func (d *decider) marked(node *structs.Node) bool {
	mark, ok := d.view.Memory.Marks[node.ID]
	return ok && d.sameOutage(node, mark, mark.Outage)
}

func (d *decider) fenced(node *structs.Node) bool {
	fence, _ := d.config.FenceFor(node.Name)
	record := structs.NodeRecord{NodeID: node.ID}
	return fence != nil || d.config.OneOff && (d.view.Memory.Nodes[node.ID].Fenced || d.view.Memory.ByPath[record.Path()].Unreadable != nil)
}

// sameOutage reports whether a record, made in that outage, still speaks of the node. A purged node
// has no number for its outage, so there the record counts until the node shows a later sign of life.
func (d *decider) sameOutage(node *structs.Node, record structs.Record, outage structs.Outage) bool {
	if outage != 0 {
		return node.Silent() && outage == node.Outage
	}
	return node.Status == structs.NodeGone && max(node.ModifyIndex, d.holders()[node.ID]) <= d.view.Memory.ByPath[record.Path()].MadeAt
}

// holders are the nodes that hold a claim or are owed a detach, each with the latest Raft index at
// which its claims show it to have been alive.
func (d *decider) holders() map[structs.NodeID]uint64 {
	if d.holding != nil {
		return d.holding
	}
	d.holding = map[structs.NodeID]uint64{}
	for _, owed := range d.view.Memory.Owed {
		d.holding[owed.NodeID] = 0
	}
	for _, volume := range d.view.Volumes {
		for i := range volume.Claims {
			claim, alive := &volume.Claims[i], uint64(0)
			if claim.LastSeen != nil {
				alive = claim.LastSeen.CreateIndex
			} else if !claim.Phase.Begun() { // any write since its allocation went would have begun it
				alive = volume.ModifyIndex
			}
			d.holding[claim.NodeID] = max(d.holding[claim.NodeID], alive)
		}
	}
	return d.holding
}

func (d *decider) holds(node *structs.Node) bool {
	_, holds := d.holders()[node.ID]
	return holds
}
