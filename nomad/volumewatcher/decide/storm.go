package decide

import (
	"maps"
	"slices"

	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// Storm is many of a plugin's nodes falling silent together. The fault is then more likely in the
// network or the servers than in the nodes, whose tasks go on writing.
type Storm struct {
	Plugin string
	// Nodes are those that have neither returned nor been marked out of service.
	Nodes []*structs.Node
}

func (d *decider) findStorms() {
	silent, sizes := map[string][]*structs.Node{}, map[string]int{}
	var holders map[structs.NodeID]bool
	for _, node := range d.view.Nodes {
		if node.Status == structs.NodeGone {
			if holders == nil {
				holders = d.holders()
			}
			if !holders[node.ID] {
				continue // retired, as when a cluster is scaled in
			}
		}
		for plugin, host := range d.hostsOf(node) {
			if !node.Silent() {
				sizes[plugin]++
			} else if len(d.liveNodesOn(plugin, host)) == 0 { // else it has returned under a new ID
				sizes[plugin]++
				silent[plugin] = append(silent[plugin], node)
			}
		}
	}
	for _, plugin := range slices.Sorted(maps.Keys(silent)) {
		if nodes := slices.DeleteFunc(stormNodes(silent[plugin], sizes[plugin]), d.marked); len(nodes) > 0 {
			d.stormy[plugin] = true
			d.plan.Storms = append(d.plan.Storms, Storm{Plugin: plugin, Nodes: nodes})
		}
	}
}

// stormNodes picks the silent nodes that fell in a storm, or were seen to.
func stormNodes(silent []*structs.Node, size int) []*structs.Node {
	slices.SortFunc(silent, byFall)
	var members []*structs.Node
	last, stormEnd := 0, 0
	for i, node := range silent {
		for last < len(silent) && silent[last].Seen.FellSilent.Sub(node.Seen.FellSilent) <= StormWindow {
			last++
		}
		if together := last - i; together > 1 && 3*together > size {
			stormEnd = last
		}
		if i < stormEnd || node.Seen.InStorm {
			members = append(members, node)
		}
	}
	return members
}

// holders are the nodes that hold a claim or are owed a detach.
func (d *decider) holders() map[structs.NodeID]bool {
	holders := map[structs.NodeID]bool{}
	for _, volume := range d.view.Volumes {
		for i := range volume.Claims {
			holders[volume.Claims[i].NodeID] = true
		}
	}
	for _, debt := range d.view.Memory.Owed {
		holders[debt.NodeID] = true
	}
	return holders
}

// hostsOf joins the node's storage IDs with those remembered for it.
func (d *decider) hostsOf(node *structs.Node) map[string]structs.HostID {
	hosts := map[string]structs.HostID{}
	maps.Copy(hosts, d.view.Memory.Nodes[node.ID].Hosts)
	for plugin, host := range node.Hosts {
		if host != "" {
			hosts[plugin] = host
		}
	}
	return hosts
}
