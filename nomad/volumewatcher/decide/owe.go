package decide

import (
	"time"

	"github.com/nomad-csi/nomad-csi/nomad/state"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// owe describes the detach that a claim leaves behind if it goes without one.
func (d *decider) owe(c *Case) (structs.OwedDetach, bool) {
	owed := structs.OwedDetach{
		Plugin: c.Volume.Disk.Plugin, ExternalID: c.Volume.Disk.ExternalID, Host: c.Host,
		Namespace: c.Volume.Namespace, VolumeID: c.Volume.ID, NodeID: c.Node.ID, Since: d.now.UTC().Truncate(time.Second),
	}
	// An operator's word is about the node that they named, not those that went along with it.
	if c.Node.Silent() && !c.Collateral {
		owed.Evidence, owed.Outage = c.Evidence, c.Node.OutageToRecord()
	}
	if old, ok := d.view.Memory.ByPath[owed.Path()].Record.(structs.OwedDetach); ok && old.NodeID == owed.NodeID {
		if owed.Evidence == "" || old.Evidence != "" && c.Node.InOutage(old.Outage) {
			return old, true
		}
	}
	return owed, c.Host != "" && d.storageOf(owed.Plugin).Attaches && !d.detached(c)
}

// exposed reports whether Nomad, releasing a claim on this node by itself, would leave the disk attached.
func (d *decider) exposed(node *structs.Node, plugin string) bool {
	storage := d.storageOf(plugin)
	return storage.Attaches && (!storage.CanDetach || !nomadCanDetach(node, plugin))
}

// Dropped returns the detaches owed for claims that Nomad freed between two views, too fast for
// them to be recorded beforehand.
func Dropped(before, after *state.View, config Config, now time.Time) []structs.OwedDetach {
	d, earlier := newDecider(after, config, now, nil), newDecider(before, config, now, nil)
	var dropped []structs.OwedDetach
	for _, old := range before.Volumes {
		for i := range old.Claims {
			claim := &old.Claims[i]
			node := after.Node(claim.NodeID)
			if !d.exposed(node, old.Disk.Plugin) && !earlier.exposed(before.Node(claim.NodeID), old.Disk.Plugin) {
				continue
			}
			if volume := after.Volume(old.Key); volume != nil && volume.Claim(claim.AllocID) != nil {
				continue
			}
			c := &Case{Volume: old, Claim: claim, Node: node, Host: after.Host(node, old.Disk.Plugin)}
			if owed, ok := d.owe(c); ok && before.Memory.ByPath[owed.Path()].Record == nil {
				dropped = append(dropped, owed)
			}
		}
	}
	return dropped
}
