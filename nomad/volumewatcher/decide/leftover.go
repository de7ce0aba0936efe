package decide

import (
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// leftover describes the detach that a claim leaves behind if it goes without one.
func (s subject) leftover() (structs.OwedDetach, bool) {
	owed := s.AsOwed(s.now)
	if old, _ := s.view.Memory.ByPath[owed.Path()].Record.(structs.OwedDetach); old.NodeID == owed.NodeID {
		// Two claims on one host share a record.
		here, _ := s.claimsOn(owed.Attachment())
		sameWriter := old.AllocID == owed.AllocID || len(here) > 1
		if sameWriter && (owed.Evidence == "" || old.Evidence != "" && s.outages.Lasts(s.Node, old, old.Outage)) {
			return old, false
		}
	}
	return owed, s.Host != "" && s.storage().Attaches && !s.detached()
}

// exposed reports whether Nomad, releasing a claim on this node by itself, would send no detach.
func (d *decider) exposed(node *structs.Node, plugin string) bool {
	return !d.storageOf(plugin).CanDetach || node.Status == structs.NodeGone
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
		owed, isNew := s.leftover()
		mark := d.plan.markOf(c.Node)
		mayGo := c.Method == Free || (c.Swept || c.Outage.Away()) && d.exposed(c.Node, s.plugin())
		switch purged := mark != nil && mark.NoPurge == ""; {
		case !mayGo && !purged:
			continue
		case !isNew:
		case !mayGo:
			mark.Owe = append(mark.Owe, owed)
		case c.Method != "" || mark != nil:
			d.plan.Owe = append(d.plan.Owe, owed)
		default:
			d.plan.Remember = append(d.plan.Remember, owed)
		}
		seen[c.Attachment()] = true
	}
}

// Dropped returns the detaches owed for claims that went between two plans, too fast for them to be
// recorded beforehand: Nomad freed them with no detach, or their volume was deregistered by force.
func Dropped(last, next *Plan) []structs.OwedDetach {
	d, earlier, before, after := newDecider(next, nil), newDecider(last, nil), last.View, next.View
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
			s := subject{d, next.InUse(old, claim)}
			if owed, isNew := s.leftover(); isNew && before.Memory.ByPath[owed.Path()].Record == nil {
				dropped = append(dropped, owed)
			}
		}
	}
	return dropped
}
