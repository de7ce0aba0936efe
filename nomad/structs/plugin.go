package structs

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
}
