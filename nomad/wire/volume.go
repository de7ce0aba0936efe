package wire

import (
	"cmp"
	"maps"
	"slices"

	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// ClaimMode is Nomad's number for a claim's mode.
type ClaimMode int

// The modes. ModeGC belongs to no allocation.
const (
	ModeRead ClaimMode = iota
	ModeWrite
	ModeGC
)

// ClaimState is Nomad's number for how far a release is.
type ClaimState int

// The states.
const (
	StateTaken ClaimState = iota
	StateUnmounted
	StateDetached
	StateReadyToFree
	StateUnpublishing
)

// Claim is a claim as Nomad stores it.
type Claim struct {
	AllocationID   string
	NodeID         structs.NodeID
	ExternalNodeID structs.HostID
	Mode           ClaimMode
	AccessMode     structs.AccessMode
	AttachmentMode structs.AttachmentMode
	State          ClaimState
}

// Volume is a volume, or a row of the volume list.
type Volume struct {
	ID, Namespace, ExternalID, PluginID string
	Context                             contextSum
	ReadAllocs, WriteAllocs             map[string]*Alloc
	ReadClaims, WriteClaims, PastClaims map[string]*Claim
	RequestedCapabilities               []structs.Capability
	Topologies                          []topology
	CreateIndex, ModifyIndex            uint64
}

// Stub converts a row of the list.
func (v *Volume) Stub() structs.VolumeStub {
	return structs.VolumeStub{
		Key:         structs.Key{Namespace: v.Namespace, ID: v.ID},
		Disk:        structs.Disk{Plugin: v.PluginID, ExternalID: cmp.Or(v.ExternalID, v.ID)},
		ModifyIndex: v.ModifyIndex,
	}
}

// Domain converts a whole volume.
func (v *Volume) Domain() *structs.Volume {
	stub := v.Stub()
	volume := &structs.Volume{
		Key: stub.Key, Disk: stub.Disk, ContextSum: v.Context, CreateIndex: v.CreateIndex, ModifyIndex: v.ModifyIndex,
		ForOneWriter: slices.ContainsFunc(v.RequestedCapabilities, structs.Capability.SingleWriter), Capabilities: v.RequestedCapabilities,
	}
	for _, place := range v.Topologies {
		if len(place.Segments) > 0 {
			volume.Topologies = append(volume.Topologies, place.Segments)
		}
	}
	ids := slices.Concat(keys(v.ReadAllocs), keys(v.WriteAllocs), keys(v.ReadClaims), keys(v.WriteClaims), keys(v.PastClaims))
	slices.Sort(ids)
	for _, id := range slices.Compact(ids) {
		volume.Claims = append(volume.Claims, v.claim(id))
	}
	return volume
}

// LookedUp reports whether a reply says what became of the allocation. Nomad does not look up
// one that is left only in the past claims, so there nil does not mean gone.
func (v *Volume) LookedUp(allocID string) bool {
	_, reads := v.ReadAllocs[allocID]
	_, writes := v.WriteAllocs[allocID]
	return reads || writes
}

func (v *Volume) claim(id string) structs.Claim {
	past := v.PastClaims[id]
	stored := cmp.Or(v.WriteClaims[id], v.ReadClaims[id], past, &Claim{})
	claim := structs.Claim{
		AllocID: id, NodeID: stored.NodeID, Mode: structs.ClaimWrite, Phase: phase(past), Remnant: !v.LookedUp(id),
		AccessMode: stored.AccessMode, AttachmentMode: stored.AttachmentMode,
	}
	if _, writes := v.WriteAllocs[id]; !writes && stored.Mode == ModeRead {
		claim.Mode = structs.ClaimRead
	}
	if alloc := cmp.Or(v.WriteAllocs[id], v.ReadAllocs[id]); alloc != nil {
		claim.Alloc = alloc.Domain()
		claim.NodeID = cmp.Or(claim.NodeID, alloc.NodeID)
	}
	return claim
}

// phase relies on a quirk: the checkpoints of a release drop the access mode, while a past claim
// that Nomad only inferred keeps it.
func phase(past *Claim) structs.Phase {
	switch {
	case past == nil:
		return structs.PhaseTaken
	case past.AccessMode != "":
		return structs.PhaseListed
	case past.State == StateUnpublishing:
		return structs.PhaseUnmounting
	default:
		return structs.PhaseDetaching
	}
}

func keys[K cmp.Ordered, V any](m map[K]V) []K { return slices.Sorted(maps.Keys(m)) }
