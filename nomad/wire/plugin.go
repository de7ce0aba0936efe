package wire

import (
	"slices"

	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

type fingerprint struct {
	AllocID           string
	Healthy           bool
	HealthDescription string
	NodeInfo          struct {
		ID                 structs.HostID
		AccessibleTopology topology
	}
	ControllerInfo struct{ SupportsAttachDetach, SupportsListVolumes, SupportsListVolumesAttachedNodes bool }
}

type topology struct{ Segments structs.Topology }

// jobRefs maps a namespace and a job ID to the number of instances that Nomad expects.
type jobRefs map[string]map[string]struct{ Expected int }

// Plugin is a plugin, or a row of the plugin list.
type Plugin struct {
	structs.Counts
	ID, Provider             string
	ControllerRequired       bool
	Controllers, Nodes       map[structs.NodeID]fingerprint
	ControllerJobs, NodeJobs jobRefs
	ModifyIndex              uint64
}

// Domain converts a whole plugin.
func (p *Plugin) Domain() *structs.Plugin {
	plugin := &structs.Plugin{
		ID: p.ID, Provider: p.Provider, ControllerRequired: p.ControllerRequired, Counts: p.Counts,
		Controllers: instances(p.Controllers), Nodes: instances(p.Nodes), ModifyIndex: p.ModifyIndex,
	}
	for _, refs := range []jobRefs{p.ControllerJobs, p.NodeJobs} {
		for namespace, jobs := range refs {
			for id := range jobs {
				plugin.Jobs = append(plugin.Jobs, structs.Key{Namespace: namespace, ID: id})
			}
		}
	}
	slices.SortFunc(plugin.Jobs, structs.Key.Compare)
	plugin.Jobs = slices.Compact(plugin.Jobs)
	return plugin
}

func instances(byNode map[structs.NodeID]fingerprint) []structs.Instance {
	var all []structs.Instance
	for _, node := range keys(byNode) {
		info := byNode[node]
		can := info.ControllerInfo
		all = append(all, structs.Instance{
			NodeID: node, AllocID: info.AllocID, Healthy: info.Healthy, Health: info.HealthDescription, Topology: info.NodeInfo.AccessibleTopology.Segments,
			Attaches: can.SupportsAttachDetach, ListsHosts: can.SupportsListVolumes && can.SupportsListVolumesAttachedNodes,
		})
	}
	return all
}
