package wire

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"
	"time"

	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// Node is a node, or a row of the node list.
type Node struct {
	ID                                    structs.NodeID
	Name                                  string
	Status                                structs.NodeStatus
	SchedulingEligibility                 string
	DrainStrategy, LastDrain              *struct{}
	StatusUpdatedAt                       int64
	LastMissedHeartbeatIndex, ModifyIndex uint64
	CSINodePlugins, CSIControllerPlugins  map[string]fingerprint
	Meta                                  struct {
		Guard    string `codec:"nomad-csi.guard"`
		Question string `codec:"unique.nomad-csi.question"`
		Cut      string `codec:"unique.nomad-csi.cut"`
	}
	GCVolumesOnNodeGC bool
	// HostVolumes have an ID if they are dynamic.
	HostVolumes                     map[string]struct{ ID string }
	Events                          []nodeEvent
	Datacenter, NodePool, NodeClass string
	Attributes                      struct {
		Hostname string `codec:"unique.hostname"`
	}
}

type nodeEvent struct {
	Message, Subsystem string
	Details            struct {
		Report string       `codec:"report"`
		Duty   structs.Duty `codec:"guard"`
	}
	CreateIndex uint64
}

// report is the last among the node's events. One that cannot be read says nothing.
func (n *Node) report() (report *structs.Report) {
	for _, event := range slices.Backward(n.Events) {
		if event.Subsystem != structs.ReportSubsystem {
			continue
		}
		if json.Unmarshal([]byte(event.Details.Report), &report) != nil {
			return nil
		}
		break
	}
	return report
}

// missedHeartbeat is the event that the leader's timer leaves.
const missedHeartbeat = "Node heartbeat missed"

// Domain converts a whole node.
func (n *Node) Domain() *structs.Node {
	node := &structs.Node{
		ID: n.ID, Name: n.Name, Status: n.Status, ModifyIndex: n.ModifyIndex,
		// Nomad keeps whole seconds. Rounding up keeps a timer from ending early.
		StatusTime: time.Unix(n.StatusUpdatedAt+1, 0),
		MarkInMeta: n.Meta.Guard != "",
		Report:     n.report(), Question: n.Meta.Question, Cut: structs.ParseCutOrder(n.Meta.Cut),
		Hosts:      map[string]structs.HostID{},
		Site:       structs.Site{Datacenter: n.Datacenter, Pool: n.NodePool, Class: n.NodeClass, Hostname: n.Attributes.Hostname},
		Ineligible: n.SchedulingEligibility == "ineligible",
		Draining:   n.DrainStrategy != nil,
		Drained:    n.SchedulingEligibility == "ineligible" && (n.DrainStrategy != nil || n.LastDrain != nil),
	}
	if node.Silent() {
		// ModifyIndex moves at least as often, so where the first is missing evidence only lapses sooner.
		node.Outage = structs.OutageID(cmp.Or(n.LastMissedHeartbeatIndex, n.ModifyIndex))
		node.TimedOut = slices.ContainsFunc(n.Events, func(e nodeEvent) bool { return e.Message == missedHeartbeat && e.CreateIndex == uint64(node.Outage) })
	}
	for i, event := range n.Events {
		if event.Details.Duty != "" {
			node.Duty, node.EventsSinceDuty = event.Details.Duty, len(n.Events)-1-i
		}
	}
	for name, volume := range n.HostVolumes {
		if mark, ok := strings.CutPrefix(name, structs.GuardVolumePrefix); ok && volume.ID == "" {
			node.Guard = structs.ParseGuard(mark)
		}
		node.LosesVolumes = node.LosesVolumes || n.GCVolumesOnNodeGC && volume.ID != ""
	}
	for plugin, info := range n.CSINodePlugins {
		node.Hosts[plugin] = info.NodeInfo.ID
	}
	for _, id := range slices.Concat(keys(n.CSINodePlugins), keys(n.CSIControllerPlugins)) {
		if (n.CSINodePlugins[id].Healthy || n.CSIControllerPlugins[id].Healthy) && !slices.Contains(node.Reports, id) {
			node.Reports = append(node.Reports, id)
		}
	}
	return node
}
