package decide

import (
	"slices"

	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// FenceOrder asks a fence agent about a node's machine.
type FenceOrder struct {
	Node    *structs.Node
	Machine Machine
	// PowerOff is false to only ask. At most one order of a plan has it.
	PowerOff bool
}

// orderFences asks about every fenced node that a case waits for or rests on, or that has stopped answering.
func (d *decider) orderFences() {
	for _, node := range d.view.Nodes {
		fence, machine := d.config.FenceFor(node.Name)
		if fence == nil || node.Silent() && node.Status != structs.NodeOff {
			continue
		}
		order := FenceOrder{Node: node, Machine: machine}
		if node.Status == structs.NodeOff || d.unanswered(node) {
			d.plan.Fence = append(d.plan.Fence, order)
		} else if good, _ := d.view.Credit(machine); !good && len(node.Hosts) > 0 {
			d.plan.Vet = append(d.plan.Vet, order)
		}
	}
	d.orderFencesOfSilent()
}

// waitsForPower also counts a claim that has outlasted its detach, which hangs where the machine must let go.
func (d *decider) waitsForPower(c *Case) bool {
	outlasts := c.Evidence == structs.EvidenceDetachFences && c.Method != "" && d.now.Sub(c.Node.Seen.Since) >= PowerOffDelay
	return outlasts || slices.Contains([]Reason{AwaitsFence, FenceUnproven, GuardWindow, Strict, InStorm, HostInUse}, c.Reason)
}

func (d *decider) orderFencesOfSilent() {
	nodes := d.unproven
	writes := map[structs.NodeID]bool{}
	for _, c := range d.plan.Cases {
		waits := d.waitsForPower(c)
		if !c.Node.Silent() || c.Node.Status == structs.NodeOff || !waits && c.Evidence != structs.EvidencePower {
			continue
		}
		if !slices.Contains(nodes, c.Node) {
			nodes = append(nodes, c.Node)
		}
		writes[c.Node.ID] = writes[c.Node.ID] || waits && c.Claim != nil && c.Claim.Mode == structs.ClaimWrite
	}
	slices.SortFunc(nodes, byFall)
	chosen := false
	for _, node := range nodes {
		fence, machine := d.config.FenceFor(node.Name)
		if fence == nil {
			continue
		}
		installs := d.nodesOnMachine(node, machine)
		if slices.ContainsFunc(installs, func(n *structs.Node) bool { return !n.Silent() }) {
			continue // the machine lives on under another ID
		}
		off := !chosen && fence.PowerOff && writes[node.ID] && !node.Seen.Power.WasOff && Halted(d.view) == "" &&
			!slices.ContainsFunc(installs, func(n *structs.Node) bool { return !d.mayPowerOff(n, fence) })
		chosen = chosen || off
		d.plan.Fence = append(d.plan.Fence, FenceOrder{Node: node, Machine: machine, PowerOff: off})
	}
}

// nodesOnMachine lists the nodes that the config or the storage puts on the same machine as this one.
func (d *decider) nodesOnMachine(node *structs.Node, machine Machine) []*structs.Node {
	var installs []*structs.Node
	for _, other := range d.view.Nodes {
		if _, its := d.config.FenceFor(other.Name); its == machine {
			installs = append(installs, other)
		}
	}
	for plugin, host := range d.hostsOf(node) {
		installs = append(installs, d.nodesOn(plugin, host)...)
	}
	return installs
}

func (d *decider) mayPowerOff(node *structs.Node, fence *Fence) bool {
	if d.now.Sub(node.Seen.Since) < PowerOffDelay {
		return false
	}
	for plugin := range d.hostsOf(node) {
		if !d.storms[plugin].IsZero() {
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
