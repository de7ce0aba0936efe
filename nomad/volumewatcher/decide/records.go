package decide

import (
	"maps"

	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// keepRecords lists the records that differ from what is stored, so a healthy region gets no writes.
func (d *decider) keepRecords() {
	d.keepNodes()
	d.keepPlugins()
	for _, mark := range d.view.Memory.Marks {
		if node := d.view.Nodes[mark.NodeID]; node != nil && !node.InOutage(mark.Outage) {
			d.plan.Forget = append(d.plan.Forget, mark)
		}
	}
	for _, paid := range d.view.Memory.Paid {
		d.plan.Forget = append(d.plan.Forget, paid)
	}
	// Nomad may free an exposed claim at any moment, so its detach is recorded beforehand.
	for _, c := range d.plan.Cases {
		if c.Claim == nil || !d.swept(c.Claim) && !c.Node.Silent() || !d.exposed(c.Node, c.Volume.Disk.Plugin) {
			continue
		}
		if owed, ok := d.owe(c); ok && d.view.Memory.ByPath[owed.Path()].Record == nil {
			d.plan.Remember = append(d.plan.Remember, owed)
		}
	}
}

func (d *decider) keepNodes() {
	var holders map[structs.NodeID]bool
	for _, node := range d.view.Nodes {
		old, stored := d.view.Memory.Nodes[node.ID]
		if node.Status == structs.NodeGone && d.now.Sub(node.Seen.Since) > ForgetAfter {
			if holders == nil {
				holders = d.holders()
			}
			if !holders[node.ID] {
				d.expire(node)
				continue
			}
		}
		record := structs.NodeRecord{NodeID: node.ID, Name: node.Name, Hosts: d.hostsOf(node), Fenced: d.fenced(node)}
		same := stored && old.Name == record.Name && old.Fenced == record.Fenced && maps.Equal(old.Hosts, record.Hosts)
		if !same && len(record.Hosts) > 0 {
			d.plan.Remember = append(d.plan.Remember, record)
		}
	}
}

func (d *decider) expire(node *structs.Node) {
	record, stored := d.view.Memory.Nodes[node.ID]
	mark, marked := d.view.Memory.Marks[node.ID]
	switch {
	case marked:
		d.plan.Forget = append(d.plan.Forget, mark)
	case stored:
		d.plan.Forget = append(d.plan.Forget, record)
	default:
		d.plan.Expired = append(d.plan.Expired, node.ID)
	}
}

func (d *decider) keepPlugins() {
	for id := range d.view.Plugins {
		s := d.storageOf(id)
		// A plugin whose controller has yet to start must not be recorded as having none. Nomad
		// registers no volume until it has.
		if !s.sure && (s.Attaches || !d.view.HasVolumes(id)) {
			continue
		}
		record := structs.PluginRecord{Plugin: id, Provider: s.provider, Attaches: s.Attaches, DetachFences: s.DetachFences, ReleaseAfter: s.ReleaseAfter}
		if d.view.Memory.Plugins[id] != record {
			d.plan.Remember = append(d.plan.Remember, record)
		}
	}
	for id, record := range d.view.Memory.Plugins {
		if d.view.Plugins[id] == nil && d.view.BlindSpot() == "" && !d.view.HasVolumes(id) {
			d.plan.Forget = append(d.plan.Forget, record)
		}
	}
}
