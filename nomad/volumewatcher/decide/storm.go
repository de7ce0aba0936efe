package decide

import (
	"maps"
	"slices"
	"time"

	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// Storm is many of a plugin's working nodes falling silent together.
type Storm struct {
	Plugin string
	// Nodes are those that have neither returned nor been marked out of service.
	Nodes []*structs.Node
	// Until is when it ends, if no more nodes fall silent and the servers stay steady.
	Until time.Time
}

func (d *decider) findStorms() {
	fallen, heard := map[string][]*structs.Node{}, map[string]int{}
	for _, node := range d.view.Nodes {
		lately := node.Silent() && (d.now.Sub(fell(node)) <= StormWindow+StormCalm || d.now.Before(node.Seen.StormUntil))
		for plugin, host := range d.hostsOf(node) {
			if !node.Silent() {
				heard[plugin]++
			} else if lately && len(d.liveNodesOn(plugin, host)) == 0 { // else it has returned under a new ID
				fallen[plugin] = append(fallen[plugin], node)
			}
		}
	}
	for _, plugin := range slices.Sorted(maps.Keys(fallen)) {
		nodes := fallen[plugin]
		// Few enough are no storm whatever they were doing, which saves reading their allocations.
		if len(stormNodes(nodes, heard[plugin], d.now)) > 0 {
			d.addStorm(plugin, stormNodes(slices.DeleteFunc(nodes, d.wasIdle), heard[plugin], d.now))
		}
	}
}

func fell(node *structs.Node) time.Time { return earliest(node.Seen.FellSilent, node.Seen.Since) }

func (d *decider) addStorm(plugin string, nodes []*structs.Node) {
	storm := Storm{Plugin: plugin}
	for _, node := range nodes {
		storm.Until = latest(storm.Until, latest(fell(node).Add(StormCalm), node.Seen.StormUntil))
	}
	if storm.Nodes = slices.DeleteFunc(nodes, d.marked); len(storm.Nodes) > 0 && d.now.Before(storm.Until) {
		storm.Until = latest(storm.Until, d.view.UnsteadyAt.Add(StormCalm))
		d.storms[plugin], d.plan.Storms = storm.Until, append(d.plan.Storms, storm)
	}
}

// wasIdle reports whether a node's silence says nothing about the network, as when a cluster is scaled in.
func (d *decider) wasIdle(node *structs.Node) bool {
	switch {
	case d.holds(node) || d.now.Before(node.Seen.StormUntil):
		return false
	case node.Drained || node.Status == structs.NodeGone:
		return true
	}
	allocs, read := d.allocsOn(node)
	return read && !slices.ContainsFunc(allocs, func(a *structs.Alloc) bool { return !a.System && !a.Status.Finished() })
}

// stormNodes picks the silent nodes that fell in a storm, or were seen to.
func stormNodes(silent []*structs.Node, heard int, now time.Time) []*structs.Node {
	slices.SortFunc(silent, byFall)
	var members []*structs.Node
	last, stormEnd := 0, 0
	for i, node := range silent {
		for last < len(silent) && fell(silent[last]).Sub(fell(node)) <= StormWindow {
			last++
		}
		if together := last - i; together > 1 && 3*together > heard+len(silent) {
			stormEnd = last
		}
		if i < stormEnd || now.Before(node.Seen.StormUntil) {
			members = append(members, node)
		}
	}
	return members
}
