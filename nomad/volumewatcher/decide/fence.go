package decide

import (
	"maps"
	"slices"

	"github.com/nomad-csi/nomad-csi/nomad/outage"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// FenceOrder asks a fence agent about a node's machine.
type FenceOrder struct {
	Node    *structs.Node
	Machine structs.Machine
	// PowerOff is false to only ask. At most one order of a plan has it.
	PowerOff bool
}

// orderFences asks about every fenced node that a case waits for or rests on, or that has stopped answering.
func (d *decider) orderFences() {
	for id, node := range d.view.Nodes {
		fence, machine := d.config.Fences.For(node.Name)
		switch right, _ := d.view.FenceWasRight(machine); {
		case fence == nil, node.Silent():
		case d.outages.Of(id).Phase != outage.Heard:
			d.plan.Fence = append(d.plan.Fence, FenceOrder{Node: node, Machine: machine})
		case !right && len(node.Hosts) > 0:
			d.plan.Vet = append(d.plan.Vet, FenceOrder{Node: node, Machine: machine})
		}
	}
	d.orderFencesOfSilent()
}

// endedByPower are the holds that an answer of "off" ends.
var endedByPower = []Reason{AwaitsFence, FenceUnproven, GuardWindow, Strict, InStorm, HostInUse}

// waitsForPower also counts a claim that has outlasted its detach, which hangs where the machine must let go.
func (d *decider) waitsForPower(c *Case) bool {
	outlasts := c.Evidence == structs.EvidenceDetachFences && c.Method != "" && !d.within(PowerOffDelay, c.Node.Seen.Since)
	return outlasts || slices.Contains(endedByPower, c.Reason)
}

func (d *decider) orderFencesOfSilent() {
	asked, writes := map[structs.NodeID]outage.Outage{}, maps.Clone(d.overtaken)
	for _, node := range d.toAsk {
		asked[node.ID] = d.outages.Of(node.ID)
	}
	for _, c := range d.plan.Cases {
		waits := d.waitsForPower(c)
		if c.Node.Silent() && (waits || c.Evidence == structs.EvidencePower) {
			asked[c.Node.ID] = c.Outage
		}
		if waits && c.Claim != nil && c.Claim.Mode == structs.ClaimWrite {
			writes[c.Node.ID] = true
		}
	}
	mayChoose := Halted(d.view) == ""
	for _, o := range slices.SortedFunc(maps.Values(asked), outage.BySince) {
		fence, machine := d.config.Fences.For(o.Node.Name)
		if fence == nil {
			continue
		}
		installs := d.installsOn(o.Node, machine)
		if slices.ContainsFunc(installs, func(other outage.Outage) bool { return !other.Away() }) {
			continue // the machine lives on under another ID
		}
		order := FenceOrder{Node: o.Node, Machine: machine}
		if mayChoose && fence.PowerOff && writes[o.Node.ID] && !o.Node.Seen.Power.WasOff {
			order.PowerOff = !slices.ContainsFunc(installs, func(other outage.Outage) bool { return !d.mayPowerOff(other.Node, fence) })
			mayChoose = !order.PowerOff
		}
		d.plan.Fence = append(d.plan.Fence, order)
	}
}

// installsOn lists the nodes that the config or the storage puts on the same machine as this one.
func (d *decider) installsOn(node *structs.Node, machine structs.Machine) (installs []outage.Outage) {
	for id, other := range d.view.Nodes {
		if _, its := d.config.Fences.For(other.Name); its == machine {
			installs = append(installs, d.outages.Of(id))
		}
	}
	for plugin, host := range d.view.Hosts(node) {
		installs = append(installs, d.outages.On(plugin, host)...)
	}
	return installs
}

func (d *decider) mayPowerOff(node *structs.Node, fence *outage.Fence) bool {
	// The delay costs nothing only while a claim keeps the next writer out.
	if !node.Silent() || d.within(PowerOffDelay, node.Seen.Since) && !d.overtaken[node.ID] {
		return false
	}
	for plugin := range d.view.Hosts(node) {
		if !d.outages.StormEnds(plugin).IsZero() {
			return false
		}
	}
	if fence.IncludeDisconnected {
		return true
	}
	// Any job's owner may have asked for it to outlast a partition, with or without a volume.
	allocs, read := d.allocsOn(node)
	return read && d.view.Unseen() == "" && node.Status != structs.NodeDisconnected &&
		!slices.ContainsFunc(allocs, func(a *structs.Alloc) bool { return a.Status == structs.AllocUnknown })
}
