package decide

import (
	"slices"

	"github.com/nomad-csi/nomad-csi/nomad/state"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// PurgePolicy says whether a node that is off is purged, where Nomad will not let us mark it down.
type PurgePolicy int

// The policies.
const (
	PurgeWhereSafe PurgePolicy = iota
	// PurgeUnlessHarmful also purges where the servers' settings cannot be read.
	PurgeUnlessHarmful
	PurgeNever
)

// PurgeBar is why a node may not be purged, as a clause.
type PurgeBar string

// The bars.
const (
	PurgeForbidden     PurgeBar = "purge_off_nodes is false"
	NotKnownOff        PurgeBar = "its machine is not known to be off"
	KeepsItsAllocs     PurgeBar = "it may have an allocation that is not to be replaced"
	HasHostVolumes     PurgeBar = "that would delete its dynamic host volumes, under gc_volumes_on_node_gc"
	NeedsIntroduction  PurgeBar = "it could not register again, under strict client_introduction"
	IntroductionUnread PurgeBar = "the servers' client_introduction cannot be read, so it might not register again"
)

func (d *decider) purgeBar(node *structs.Node, evidence structs.Evidence) PurgeBar {
	if evidence == structs.EvidenceGuard {
		return NotKnownOff
	}
	if bar := BarToPurge(d.view, d.config, node); bar != "" {
		return bar
	}
	// A purge overrides that wish.
	allocs, read := d.allocsOn(node)
	if !read || slices.ContainsFunc(allocs, func(a *structs.Alloc) bool { return !a.Status.Ended() && staysPut(a, evidence) }) {
		return KeepsItsAllocs
	}
	return ""
}

// BarToPurge finds what holds whatever runs on the node. It goes by the servers' settings only once
// they have been asked for, which must come before a purge.
func BarToPurge(view *state.View, config Config, node *structs.Node) PurgeBar {
	servers := view.Windows.Servers
	switch {
	case config.Purge == PurgeNever:
		return PurgeForbidden
	case node.LosesVolumes:
		return HasHostVolumes
	case slices.ContainsFunc(servers, func(s structs.Server) bool { return s.StrictIntroduction }):
		return NeedsIntroduction
	case len(servers) == 0 && view.Windows.Unread != "" && config.Purge == PurgeWhereSafe:
		return IntroductionUnread
	}
	return ""
}
