package outage

import (
	"maps"
	"slices"
	"time"

	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

const (
	// StormWindow is how close together nodes fall silent in a storm.
	StormWindow = 5 * time.Minute
	// StormCalm is how long no node may fall silent, and the servers must be steady, for a storm to end.
	StormCalm = 5 * time.Minute
)

// Storm is many of a plugin's working nodes falling silent together.
type Storm struct {
	Plugin string
	// Nodes are those that have neither returned nor been marked out of service.
	Nodes []*structs.Node
	// Until is when it ends, if no more nodes fall silent and the servers stay steady.
	Until time.Time
}

// StormEnds is zero for a plugin that has no storm.
func (r *Region) StormEnds(plugin string) time.Time {
	if i := slices.IndexFunc(r.Storms, func(s Storm) bool { return s.Plugin == plugin }); i >= 0 {
		return r.Storms[i].Until
	}
	return time.Time{}
}

func (r *Region) findStorms() {
	fallen, heard := map[string][]Outage{}, map[string]int{}
	for _, o := range r.all {
		lately := r.now.Sub(o.Since) <= StormWindow+StormCalm || r.seenInStorm(*o)
		for plugin, host := range r.view.Hosts(o.Node) {
			if !o.Node.Silent() {
				heard[plugin]++
			} else if lately && len(r.LiveOn(plugin, host)) == 0 { // else it has returned under a new ID
				fallen[plugin] = append(fallen[plugin], *o)
			}
		}
	}
	for _, plugin := range slices.Sorted(maps.Keys(fallen)) {
		// Few enough are no storm whatever they were doing, which saves reading their allocations.
		if silent := fallen[plugin]; len(r.fellTogether(silent, heard[plugin])) > 0 {
			r.addStorm(plugin, r.fellTogether(slices.DeleteFunc(silent, r.wasIdle), heard[plugin]))
		}
	}
}

func (r *Region) seenInStorm(o Outage) bool { return r.now.Before(o.Node.Seen.StormUntil) }

func (r *Region) addStorm(plugin string, members []Outage) {
	storm := Storm{Plugin: plugin}
	for _, o := range members {
		if storm.Until = structs.Latest(storm.Until, o.Since.Add(StormCalm), o.Node.Seen.StormUntil); !o.Marked {
			storm.Nodes = append(storm.Nodes, o.Node)
		}
	}
	if len(storm.Nodes) > 0 && r.now.Before(storm.Until) {
		storm.Until = structs.Latest(storm.Until, r.view.UnsteadyAt.Add(StormCalm))
		r.Storms = append(r.Storms, storm)
	}
}

// wasIdle reports whether a node's silence says nothing about the network, as when a cluster is scaled in.
func (r *Region) wasIdle(o Outage) bool {
	switch {
	case r.holds(o.Node) || r.seenInStorm(o):
		return false
	case o.Node.Drained || o.Node.Status == structs.NodeGone:
		return true
	}
	r.Inspect = append(r.Inspect, o.Node.ID)
	on, read := r.view.NodeAllocs[o.Node.ID]
	return read && !slices.ContainsFunc(on.Allocs, func(a *structs.Alloc) bool { return !a.System && !a.Status.Finished() })
}

// fellTogether picks the silent nodes that fell in a storm, or were seen to.
func (r *Region) fellTogether(silent []Outage, heard int) (members []Outage) {
	slices.SortFunc(silent, BySince)
	last, stormEnd := 0, 0
	for i, o := range silent {
		for last < len(silent) && silent[last].Since.Sub(o.Since) <= StormWindow {
			last++
		}
		if together := last - i; together > 1 && 3*together > heard+len(silent) {
			stormEnd = last
		}
		if i < stormEnd || r.seenInStorm(o) {
			members = append(members, o)
		}
	}
	return members
}
