package state

import (
	"slices"

	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// CanTake reports whether a node could run a group with these volumes. It does not weigh resources.
func (v *View) CanTake(node *structs.Node, placement structs.Placement, wanted []*structs.Volume) bool {
	if node.Status != structs.NodeReady || node.Ineligible || !placement.Allows(node) {
		return false
	}
	return !slices.ContainsFunc(wanted, func(volume *structs.Volume) bool {
		instance := v.Plugins[volume.Disk.Plugin].On(node.ID)
		return !instance.Healthy || !instance.Topology.Reaches(volume.Topologies)
	})
}

// ControllerCanLeave reports whether Nomad could start a controller of the plugin on another node.
// One whose job was not read is taken to.
func (v *View) ControllerCanLeave(plugin *structs.Plugin, from structs.NodeID) bool {
	controls := func(t structs.PluginTask) bool { return t.Plugin == plugin.ID && t.Controller }
	unread := true
	for _, job := range jobs.referringTo(v.txn, plugin.ID) {
		if job.Job == nil || job.Job.Stopped {
			continue
		}
		for _, group := range job.Job.Groups {
			if !slices.ContainsFunc(group.Plugins, controls) {
				continue
			}
			unread = false
			for _, node := range v.Nodes {
				if node.ID != from && !job.Job.OnEveryNode && v.CanTake(node, group.Placement, nil) {
					return true
				}
			}
		}
	}
	return unread
}
