package decide

import (
	"cmp"
	"maps"
	"slices"

	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

type pluginHost struct {
	plugin string
	host   structs.HostID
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

// nodesOn lists the nodes that are, or were, installed on a host, by when they fell silent.
func (d *decider) nodesOn(plugin string, host structs.HostID) []*structs.Node {
	if d.installed == nil {
		d.installed = map[pluginHost][]*structs.Node{}
		for _, node := range d.view.Nodes {
			for plugin, host := range d.hostsOf(node) {
				d.installed[pluginHost{plugin, host}] = append(d.installed[pluginHost{plugin, host}], node)
			}
		}
	}
	return slices.SortedFunc(slices.Values(d.installed[pluginHost{plugin, host}]), byFall)
}

func byFall(a, b *structs.Node) int { return cmp.Or(fell(a).Compare(fell(b)), cmp.Compare(a.ID, b.ID)) }

// liveNodesOn lists the nodes on a host that are not silent.
func (d *decider) liveNodesOn(plugin string, host structs.HostID) []*structs.Node {
	return slices.DeleteFunc(d.nodesOn(plugin, host), (*structs.Node).Silent)
}

// volumesOn lists the volumes that are registered for a disk.
func (d *decider) volumesOn(disk structs.Disk) []*structs.Volume {
	if d.sharing == nil {
		d.sharing = make(map[structs.Disk][]*structs.Volume, len(d.view.Volumes))
		for _, volume := range d.view.Volumes {
			d.sharing[volume.Disk] = append(d.sharing[volume.Disk], volume)
		}
	}
	return d.sharing[disk]
}

// allocsOn returns the allocations on a node, and false if they have yet to be read.
func (d *decider) allocsOn(node *structs.Node) ([]*structs.Alloc, bool) {
	d.plan.Inspect = append(d.plan.Inspect, node.ID)
	read, ok := d.view.NodeAllocs[node.ID]
	return read.Allocs, ok
}
