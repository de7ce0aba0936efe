package decide

import (
	"time"

	"github.com/nomad-csi/nomad-csi/nomad/state"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// leftover describes the detach that a claim leaves behind if it goes without one.
func (s subject) leftover() (structs.OwedDetach, bool) {
	owed := s.AsOwed(s.now)
	if old, ok := s.view.Memory.ByPath[owed.Path()].Record.(structs.OwedDetach); ok && old.NodeID == owed.NodeID {
		// Two claims on one host share a record.
		here, _ := s.claimsOn(owed.Attachment())
		sameWriter := old.AllocID == owed.AllocID || len(here) > 1
		if sameWriter && (owed.Evidence == "" || old.Evidence != "" && s.sameOutage(s.Node, old, old.Outage)) {
			return old, false
		}
	}
	return owed, s.Host != "" && s.storage().Attaches && !s.detached()
}

// exposed reports whether Nomad, releasing a claim on this node by itself, would leave the disk attached.
func (d *decider) exposed(node *structs.Node, plugin string) bool {
	storage := d.storageOf(plugin)
	return storage.Attaches && (!storage.CanDetach || node.Status == structs.NodeGone)
}

// oweLeftovers lists the detaches to record before a claim can go without one: through a step of
// ours, or at any moment through Nomad.
func (d *decider) oweLeftovers() {
	seen := map[structs.Attachment]bool{}
	for _, c := range d.plan.Cases {
		s := subject{d, c}
		if c.Claim == nil || seen[c.Attachment()] {
			continue
		}
		mark, marked := d.plan.markOf(c.Node)
		if nomadMayDrop := mark.MayPurge || (c.Swept || c.Node.Silent()) && d.exposed(c.Node, s.plugin()); c.Method != Free && !nomadMayDrop {
			continue
		}
		seen[c.Attachment()] = true
		if owed, isNew := s.leftover(); isNew && (c.Method != "" || marked) {
			d.plan.Owe = append(d.plan.Owe, owed)
		} else if isNew {
			d.plan.Remember = append(d.plan.Remember, owed)
		}
	}
}

// Dropped returns the detaches owed for claims that went between two views, too fast for them to be
// recorded beforehand: Nomad freed them with no detach, or their volume was deregistered by force.
func Dropped(before, after *state.View, config Config, now time.Time) []structs.OwedDetach {
	d, earlier := newDecider(after, config, now, nil), newDecider(before, config, now, nil)
	var dropped []structs.OwedDetach
	for _, old := range before.Volumes {
		if len(old.Claims) == 0 {
			continue
		}
		volume, plugin := after.Volume(old.Key), old.Disk.Plugin
		deregistered := volume == nil || volume.CreateIndex != old.CreateIndex
		for i := range old.Claims {
			claim := &old.Claims[i]
			if !deregistered && volume.Claim(claim.AllocID) != nil {
				continue
			}
			node := after.Node(claim.NodeID)
			if !deregistered && !d.exposed(node, plugin) && !earlier.exposed(before.Node(claim.NodeID), plugin) {
				continue
			}
			s := subject{d, &Case{Volume: old, Claim: claim, Node: node, Host: after.Host(node, plugin)}}
			if owed, isNew := s.leftover(); isNew && before.Memory.ByPath[owed.Path()].Record == nil {
				dropped = append(dropped, owed)
			}
		}
	}
	return dropped
}
