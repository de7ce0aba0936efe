package protection

import (
	"slices"
	"strings"

	"github.com/nomad-csi/nomad-csi/helper/text"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// mostOffers bounds the reads of one request. In a region that large, the other nodes are taken to have room.
const mostOffers = 64

func (a *assessment) noteTraits(demand structs.Demand) {
	for _, c := range demand.Constraints {
		if !slices.Contains(a.traits, c.Trait) {
			a.traits = append(a.traits, c.Trait)
		}
	}
}

func (a *assessment) offerOf(node *structs.Node) *structs.Offer {
	if _, read := a.offers[node.ID]; !read && a.Offer != nil && len(a.offers) < mostOffers {
		a.offers[node.ID] = a.Offer(node.ID, a.traits)
	}
	return a.offers[node.ID]
}

// room weighs what Nomad's scheduler would, for one node's failure. Each replacement leaves less for the next.
type room struct {
	*assessment
	victim   *structs.Node
	added    map[structs.NodeID][]structs.Lodger
	outcomes map[string]*refusals
}

func (a *assessment) newRoom(victim *structs.Node) *room {
	return &room{a, victim, map[structs.NodeID][]structs.Lodger{}, map[string]*refusals{}}
}

// refusals are why the first few nodes could not take an allocation.
type refusals struct {
	why []string
	// shut means that a node would be tried if it were eligible, and full that one lacks only the room.
	shut, full bool
}

func (r *refusals) words() string {
	if len(r.why) == 0 {
		return ""
	}
	return " (" + strings.Join(r.why[:min(len(r.why), 3)], "; ") + ")"
}

func (r *refusals) change() string {
	switch {
	case r.shut:
		return "Make a second node ready and eligible again."
	case r.full:
		return "Make room for the job on a second node, or have it ask for less."
	}
	return "Let the job run on a second node that has the node plugin and can reach the volume."
}

// place gives nil if some node would take the allocation.
func (r *room) place(alloc *structs.Alloc) *refusals {
	if outcome, tried := r.outcomes[alloc.ID]; tried {
		return outcome
	}
	var volumes []*structs.Volume
	for _, key := range alloc.Volumes() {
		if volume := r.view.Volume(key); volume != nil {
			volumes = append(volumes, volume)
		}
	}
	refused, lodger := &refusals{}, structs.Lodger{Job: alloc.Job, Group: alloc.Group.Name, Demand: alloc.Group.Placement.Demand}
	for _, node := range r.nodes {
		if node.ID == r.victim.ID || node.Status == structs.NodeGone || !alloc.Group.Placement.Allows(node) {
			continue
		}
		why := ""
		switch unavailable := node.Unavailable(); {
		case unavailable != "":
			why, refused.shut = "is "+unavailable, true
		case r.plan.Outages.Of(node.ID).Lost():
			why, refused.shut = "does not answer", true
		case !r.view.CanTake(node, alloc.Group.Placement, volumes):
			why = "has no healthy node plugin that can reach the volume"
		case r.offerOf(node) == nil, alloc.System: // which has its place there already
		default:
			if why = lacks(r.offerOf(node), lodger.Demand); why == "" {
				why = crowds(r.offerOf(node), r.added[node.ID], lodger)
				refused.full = refused.full || why != ""
			}
		}
		if why == "" {
			r.added[node.ID], r.outcomes[alloc.ID] = append(r.added[node.ID], lodger), nil
			return nil
		}
		refused.why = append(refused.why, text.Printable(node.Label())+" "+why)
	}
	r.outcomes[alloc.ID] = refused
	return refused
}

// lacks says what the node does not have, however empty it is.
func lacks(offer *structs.Offer, demand structs.Demand) string {
	for _, c := range demand.Constraints {
		if value, found := offer.Traits[c.Trait]; !c.Holds(value, found) {
			return "does not meet the constraint on " + string(c.Trait)
		}
	}
	for _, driver := range demand.Drivers {
		if !slices.Contains(offer.Drivers, driver) {
			return text.Sprintf("has no healthy driver %q", driver)
		}
	}
	for _, volume := range demand.HostVolumes {
		if !slices.Contains(offer.HostVolumes, volume) {
			return text.Sprintf("has no host volume %q", volume)
		}
	}
	return ""
}

// crowds says what the node's allocations leave too little of.
func crowds(offer *structs.Offer, added []structs.Lodger, lodger structs.Lodger) string {
	demand := lodger.Demand
	used := demand.Resources
	for _, other := range slices.Concat(offer.Allocs, added) {
		used = used.Plus(other.Demand.Resources)
		if other.Job == lodger.Job && (demand.JobApart || demand.Apart && other.Group == lodger.Group) {
			return "runs the job already, under distinct_hosts"
		}
		if i := slices.IndexFunc(demand.Ports, func(port int) bool { return slices.Contains(other.Demand.Ports, port) }); i >= 0 {
			return text.Sprintf("has port %d in use", demand.Ports[i])
		}
	}
	for _, resource := range []struct {
		name        string
		used, total int
	}{
		{"memory", used.MemoryMB, offer.Total.MemoryMB}, {"CPU", used.CPU, offer.Total.CPU},
		{"free cores", used.Cores, offer.Total.Cores}, {"disk", used.DiskMB, offer.Total.DiskMB},
	} {
		if resource.total > 0 && resource.used > resource.total {
			return "has not enough " + resource.name
		}
	}
	return ""
}
