// Package structs holds the domain types. They are narrow on purpose: Nomad's replies carry
// secrets, and no field here could hold one.
//
// A value that has been put in the state store is never changed again.
package structs

import (
	"cmp"
	"crypto/sha256"
	"slices"
	"strings"
	"time"
)

// DefaultNamespace is Nomad's namespace for whatever names none.
const DefaultNamespace = "default"

// Key names a volume or a job.
type Key struct {
	Namespace string
	ID        string
}

// Compare orders keys by namespace, then ID.
func (k Key) Compare(other Key) int {
	return cmp.Or(cmp.Compare(k.Namespace, other.Namespace), cmp.Compare(k.ID, other.ID))
}

// Disk is a volume as the storage knows it. Two volumes can share one.
type Disk struct {
	Plugin     string
	ExternalID string
}

// AccessMode says how many nodes may use a volume, and how.
type AccessMode string

// The access modes.
const (
	SingleNodeReader      AccessMode = "single-node-reader-only"
	SingleNodeWriter      AccessMode = "single-node-writer"
	MultiNodeReader       AccessMode = "multi-node-reader-only"
	MultiNodeSingleWriter AccessMode = "multi-node-single-writer"
	MultiNodeMultiWriter  AccessMode = "multi-node-multi-writer"
)

// SingleNode reports whether the mode keeps the disk on one host.
func (m AccessMode) SingleNode() bool { return strings.HasPrefix(string(m), "single-node") }

// SingleWriter reports whether the mode allows exactly one writer.
func (m AccessMode) SingleWriter() bool { return m == SingleNodeWriter || m == MultiNodeSingleWriter }

// AttachmentMode says how a task sees a volume.
type AttachmentMode string

// The attachment modes.
const (
	FileSystem  AttachmentMode = "file-system"
	BlockDevice AttachmentMode = "block-device"
)

// Capability is one way to use a volume.
type Capability struct {
	AccessMode     AccessMode
	AttachmentMode AttachmentMode
}

// SingleWriter reports whether its mode allows exactly one writer.
func (c Capability) SingleWriter() bool { return c.AccessMode.SingleWriter() }

// Volume is a registered volume with its claims.
type Volume struct {
	Key
	Disk Disk
	// ForOneWriter means that it may be claimed in a mode that allows no second.
	ForOneWriter bool
	// Capabilities are the ways in which it was registered to be used.
	Capabilities []Capability
	// ContextSum tells contexts apart, and holds nothing of them.
	ContextSum [sha256.Size]byte
	// Topologies are the places from which it can be used. None means any.
	Topologies []Topology
	// Claims is sorted by allocation ID.
	Claims                   []Claim
	CreateIndex, ModifyIndex uint64
	// ChangedAt is when the store first had it with this ModifyIndex.
	ChangedAt time.Time
	// Departures are the last claim that the store saw go from each node, oldest first.
	Departures []Departure
	// Unreadable means that the volume is listed but the token may not read its claims.
	Unreadable bool
}

// Departure is a claim that has gone.
type Departure struct {
	Claim
	At time.Time
}

// LastOn is the last claim that went from a node, or the zero value.
func (v *Volume) LastOn(node NodeID) Departure {
	if i := slices.IndexFunc(v.Departures, func(d Departure) bool { return d.NodeID == node }); i >= 0 {
		return v.Departures[i]
	}
	return Departure{}
}

// LastDeparture is when a claim was last seen to go, if one was.
func (v *Volume) LastDeparture() time.Time {
	if len(v.Departures) == 0 {
		return time.Time{}
	}
	return v.Departures[len(v.Departures)-1].At
}

// Claim returns the claim of an allocation, or nil.
func (v *Volume) Claim(allocID string) *Claim {
	if i := slices.IndexFunc(v.Claims, func(c Claim) bool { return c.AllocID == allocID }); i >= 0 {
		return &v.Claims[i]
	}
	return nil
}

// ClaimMode says whether a claim's allocation may write.
type ClaimMode string

// The claim modes.
const (
	ClaimRead  ClaimMode = "read"
	ClaimWrite ClaimMode = "write"
)

// Phase is how far Nomad is with a claim.
type Phase string

// The phases, in order.
const (
	PhaseTaken Phase = "taken"
	// PhaseListed means that Nomad lists the claim as past, and will release it at the next write
	// to any volume.
	PhaseListed     Phase = "past"
	PhaseUnmounting Phase = "unmounting"
	PhaseDetaching  Phase = "detaching"
)

// Begun reports whether Nomad or its client has begun the release.
func (p Phase) Begun() bool { return p == PhaseUnmounting || p == PhaseDetaching }

// Claim is an allocation's hold on a volume.
type Claim struct {
	AllocID        string
	NodeID         NodeID
	Mode           ClaimMode
	AccessMode     AccessMode
	AttachmentMode AttachmentMode
	Phase          Phase
	// Remnant means that the claim was freed, and one of Nomad's retries has put it back among the past ones.
	Remnant bool
	// Alloc is nil when the allocation is gone.
	Alloc *Alloc

	// The state store fills in the rest, from what this process has seen.

	// LastSeen is Alloc, or what it last was before it went. It is nil if it was never seen.
	LastSeen *Alloc
	// EndedAt is when the claim was first seen with an ended allocation, or with its last task dead.
	EndedAt time.Time
	// PhaseAt is when the claim was first seen in its phase.
	PhaseAt time.Time
	// Rewrites are the last writes to the volume that were seen in this phase of a release, latest
	// first. Each try of Nomad's is such a write, and a release in which nothing fails makes fewer.
	Rewrites [3]time.Time
}

// Ended reports whether the allocation is finished, lost or gone. Its tasks may still be writing.
func (c *Claim) Ended() bool { return c.Alloc == nil || c.Alloc.Status.Ended() }

// Past reports whether the allocation has ended, or its node is down or gone.
func (c *Claim) Past(node *Node) bool {
	return c.Ended() || node.Status == NodeDown || node.Status == NodeGone
}

// RetryingSince is zero unless the release has failed and been tried again.
func (c *Claim) RetryingSince() time.Time { return c.Rewrites[len(c.Rewrites)-1] }

// Wanted reports whether the allocation is pending or running, and is meant to be.
func (c *Claim) Wanted() bool { return c.AllocStatus().Active() && !c.Alloc.Stopping }

// Runs reports whether the allocation runs on a ready node, and is meant to.
func (c *Claim) Runs(node *Node) bool {
	return c.AllocStatus() == AllocRunning && !c.Alloc.Stopping && c.Phase == PhaseTaken && node.Status == NodeReady
}

// AllocStatus is the allocation's status, or AllocGone.
func (c *Claim) AllocStatus() AllocStatus {
	if c.Alloc == nil {
		return AllocGone
	}
	return c.Alloc.Status
}
