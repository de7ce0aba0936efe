package decide

import (
	"reflect"
	"time"

	"github.com/nomad-csi/nomad-csi/nomad/outage"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// keepRecords lists the records that differ from what is stored, so a healthy region gets no writes.
func (d *decider) keepRecords() {
	for _, mark := range d.view.Memory.Marks {
		if d.outages.Of(mark.NodeID).Marked {
			d.plan.Marks = append(d.plan.Marks, mark)
		} else if d.view.Nodes[mark.NodeID] != nil {
			d.plan.Forget = append(d.plan.Forget, mark)
		}
	}
	d.keepNodes()
	d.keepPlugins()
	d.freeSlots()
}

func (d *decider) keepNodes() {
	for id := range d.view.Nodes {
		o := d.outages.Of(id)
		if o.Phase == outage.Forgotten {
			d.expire(id)
		} else if record := d.recordOf(o); len(record.Hosts) > 0 && !reflect.DeepEqual(record, d.view.Memory.Nodes[id]) {
			d.plan.Remember = append(d.plan.Remember, record)
		}
	}
}

func (d *decider) recordOf(o outage.Outage) structs.NodeRecord {
	fence, machine := d.config.Fences.For(o.Node.Name)
	record := structs.NodeRecord{NodeID: o.Node.ID, Name: o.Node.Name, Hosts: d.view.Hosts(o.Node), Fenced: o.Fence != outage.NoFence, FenceReach: fence.Reach()}
	if o.Fence == outage.Believed {
		record.SaidOn = fence.Signature(machine)
	}
	// Watchers differ by a moment in when they saw a node fall, so the first one's time stands. Its record can arrive before the node's change.
	old := d.view.Memory.Nodes[o.Node.ID]
	if behind := !o.Node.Silent() && uint64(old.Outage) > o.Node.ModifyIndex; o.Dated || behind {
		record.SilentSince, record.Outage = old.SilentSince, old.Outage
	} else if o.Node.Silent() {
		record.SilentSince, record.Outage = o.Since.UTC().Truncate(time.Second), o.Node.Outage
	}
	return record
}

// expire takes one record at a time, and the one with the outage's date last.
func (d *decider) expire(id structs.NodeID) {
	for _, record := range []structs.Record{structs.Mark{NodeID: id}, structs.Eligibility{NodeID: id}, structs.NodeRecord{NodeID: id}} {
		if stored := d.view.Memory.ByPath[record.Path()].Record; stored != nil {
			d.plan.Forget = append(d.plan.Forget, stored)
			return
		}
	}
	d.plan.Expired = append(d.plan.Expired, id)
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
