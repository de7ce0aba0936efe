package structs

import (
	"maps"
	"path"
	"slices"
	"strings"
)

// Trait is something about a node that a constraint can name.
type Trait string

// The traits that we follow. A node's other attributes and its meta could hold secrets.
const (
	TraitID         Trait = "${node.unique.id}"
	TraitName       Trait = "${node.unique.name}"
	TraitDatacenter Trait = "${node.datacenter}"
	TraitPool       Trait = "${node.pool}"
	TraitClass      Trait = "${node.class}"
	TraitHostname   Trait = "${attr.unique.hostname}"
)

// Site is where a node is.
type Site struct{ Datacenter, Pool, Class, Hostname string }

// Trait returns the node's value, and false for a trait that we do not follow.
func (n *Node) Trait(trait Trait) (string, bool) {
	switch trait {
	case TraitID:
		return string(n.ID), true
	case TraitName:
		return n.Name, true
	case TraitDatacenter:
		return n.Site.Datacenter, true
	case TraitPool:
		return n.Site.Pool, true
	case TraitClass:
		return n.Site.Class, true
	case TraitHostname:
		return n.Site.Hostname, true
	}
	return "", false
}

// Placement is what we know of where a group may run. The zero value allows every node.
type Placement struct {
	Datacenters []string
	Pool        string
	// Constraints are those on the traits that we follow. Demand has the rest.
	Constraints []Constraint
	Demand      Demand
}

// Allows leaves out resources, drivers and the traits that we do not follow.
func (p Placement) Allows(node *Node) bool {
	inDatacenter := len(p.Datacenters) == 0 || slices.ContainsFunc(p.Datacenters, func(pattern string) bool {
		matches, _ := path.Match(pattern, node.Site.Datacenter) // a name that is no pattern is compared as it is
		return matches || pattern == node.Site.Datacenter
	})
	inPool := p.Pool == "" || p.Pool == "all" || node.Site.Pool == "" || p.Pool == node.Site.Pool
	return inDatacenter && inPool && !slices.ContainsFunc(p.Constraints, func(c Constraint) bool {
		value, _ := node.Trait(c.Trait)
		return !c.Holds(value, true)
	})
}

// Topology is a place in the storage's own terms, such as a zone.
type Topology map[string]string

func (t Topology) String() string {
	var segments []string
	for _, key := range slices.Sorted(maps.Keys(t)) {
		segments = append(segments, key+"="+t[key])
	}
	return strings.Join(segments, ",")
}

// Reaches reports whether a node in this topology can use a volume that is in one of those.
func (t Topology) Reaches(volume []Topology) bool {
	return len(volume) == 0 || slices.ContainsFunc(volume, func(wanted Topology) bool {
		for key, value := range wanted {
			if t[key] != value {
				return false
			}
		}
		return true
	})
}
