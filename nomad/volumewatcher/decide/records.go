package decide

import (
	"maps"

	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// keepRecords lists the records that differ from what is stored, so a healthy region gets no writes.
func (d *decider) keepRecords() {
	for _, mark := range d.view.Memory.Marks {
		if node := d.view.Nodes[mark.NodeID]; node != nil && d.marked(node) {
			d.plan.Marks = append(d.plan.Marks, mark)
		} else if node != nil {
			d.plan.Forget = append(d.plan.Forget, mark)
		}
	}
	d.keepNodes()
	d.keepPlugins()
}

func (d *decider) keepNodes() {
	for _, node := range d.view.Nodes {
		old, stored := d.view.Memory.Nodes[node.ID]
		if node.Status == structs.NodeGone && d.now.Sub(node.Seen.Since) > ForgetAfter && !d.holds(node) {
			d.expire(node)
			continue
		}
		record := structs.NodeRecord{NodeID: node.ID, Name: node.Name, Hosts: d.hostsOf(node), Fenced: d.fenced(node)}
		fence, machine := d.config.FenceFor(node.Name)
		if record.FenceReach = fence.Reach(); d.believesFence(node) {
			record.SaidOn = fence.signature(machine)
		}
		same := stored && old.Name == record.Name && old.SaidOn == record.SaidOn && old.Fenced == record.Fenced &&
			old.FenceReach == record.FenceReach && maps.Equal(old.Hosts, record.Hosts)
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
		if !s.Sure && (s.Attaches || !d.view.HasVolumes(id)) {
			continue
		}
		record := structs.PluginRecord{Plugin: id, Provider: s.provider, Attaches: s.Attaches, DetachFences: s.Fences(), ReleaseAfter: s.ReleaseAfter}
		if d.view.Memory.Plugins[id] != record {
			d.plan.Remember = append(d.plan.Remember, record)
		}
	}
	for id, record := range d.view.Memory.Plugins {
		if d.view.Plugins[id] == nil && d.view.Unseen() == "" && !d.view.HasVolumes(id) {
			d.plan.Forget = append(d.plan.Forget, record)
			if slot, ok := d.view.Memory.Slots[id]; ok {
				d.plan.Forget = append(d.plan.Forget, slot)
			}
		}
	}
}
