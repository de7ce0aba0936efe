package structs

import (
	"cmp"
	"slices"
)

// Plugin is Nomad's record of a CSI plugin.
type Plugin struct {
	ID                 string
	Provider           string
	ControllerRequired bool
	// Controllers and Nodes are sorted by node ID.
	Controllers []Instance
	Nodes       []Instance
	// Jobs are the jobs that Nomad believes to run the plugin.
	Jobs []Key
	// Counts are Nomad's cached numbers, which can be wrong.
	Counts      Counts
	ModifyIndex uint64
}

// On is the node plugin on a node, or the zero value. The plugin may be nil.
func (p *Plugin) On(node NodeID) Instance {
	if p != nil {
		if i, found := slices.BinarySearchFunc(p.Nodes, node, func(i Instance, id NodeID) int { return cmp.Compare(i.NodeID, id) }); found {
			return p.Nodes[i]
		}
	}
	return Instance{}
}

// Counts are the numbers of a plugin's instances.
type Counts struct {
	ControllersHealthy  int
	ControllersExpected int
	NodesHealthy        int
	NodesExpected       int
}

// Instance is one fingerprint of a plugin.
type Instance struct {
	NodeID  NodeID
	AllocID string
	Healthy bool
	// Health is Nomad's reason for Healthy.
	Health string
	// Attaches and ListsHosts are capabilities of a controller.
	Attaches   bool
	ListsHosts bool
	// Topology is where a node plugin is.
	Topology Topology
}
