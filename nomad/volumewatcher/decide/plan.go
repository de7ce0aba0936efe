package decide

import (
	"time"

	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// Plan is what the rules make of one view.
type Plan struct {
	// Cases has every claim that is not plainly in use, then every owed detach.
	Cases []*Case
	// Blockers are the held claims that any write would set off.
	Blockers []*Case
	// Gate says why no step may be taken now, though some case may go. It is empty if steps may.
	Gate Reason
	// Steps are the cases to write for. The first must succeed before the others if it is Urgent.
	Steps []*Case
	// Owe must be saved before the first step.
	Owe []structs.OwedDetach

	Remember []structs.Record
	Forget   []structs.Record
	// Expired are gone nodes that nothing needs any more.
	Expired  []structs.NodeID
	Evaluate []*structs.BlockedJob
	Fence    []FenceOrder
	Storms   []Storm
	// Foreign are attachments to hosts that Nomad never knew. They are left alone.
	Foreign []Attachment
	// Inspect are the nodes whose tenants the plan needs. Until they are read, it holds.
	Inspect []structs.NodeID
}

// Case is a claim or an owed detach, with its verdict.
type Case struct {
	// Volume is nil for an owed detach whose disk is no longer registered.
	Volume *structs.Volume
	// Exactly one of Claim and Debt is set.
	Claim *structs.Claim
	Debt  *structs.OwedDetach
	Node  *structs.Node
	// Host is empty if the storage-side ID is not known.
	Host structs.HostID

	Outcome Outcome
	// Reason is set unless the case goes now.
	Reason Reason
	// Until is when a timer ends, if the reason is one.
	Until time.Time
	// Evidence is set once the writer is believed to have stopped.
	Evidence structs.Evidence
	// Method is set if the case may go.
	Method Method
	// Ordered means that an operator asked for this case. Collateral means that it goes only
	// because a forced release of another sets it off.
	Ordered, Collateral bool
	// Urgent means that Nomad's own release would pull a disk in use, so this one must come first.
	Urgent bool
}

// Key is the case's volume.
func (c *Case) Key() structs.Key {
	if c.Volume == nil {
		return structs.Key{Namespace: c.Debt.Namespace, ID: c.Debt.VolumeID}
	}
	return c.Volume.Key
}

// Disk is the case's disk.
func (c *Case) Disk() structs.Disk {
	if c.Volume == nil {
		return c.Debt.Disk()
	}
	return c.Volume.Disk
}

// CaseID tells cases apart from one plan to the next.
type CaseID struct {
	Volume structs.Key
	Alloc  string
	Host   structs.HostID
}

// ID identifies the case.
func (c *Case) ID() CaseID {
	if c.Claim != nil {
		return CaseID{Volume: c.Key(), Alloc: c.Claim.AllocID}
	}
	return CaseID{Volume: c.Key(), Host: c.Host}
}

// Outcome is the short verdict on a case.
type Outcome string

// The outcomes.
const (
	InUse Outcome = "in-use"
	// Held means that we do not set the release off. Nomad may, at any write to any volume.
	Held       Outcome = "held"
	Releasable Outcome = "releasable"
	// Releasing means that it may go and that Nomad has begun.
	Releasing Outcome = "releasing"
)

// Method is the way to release.
type Method string

// The methods.
const (
	// Wake leaves it to Nomad, which detaches once. Sending the whole claim would add a second,
	// late detach that can pull the disk from the replacement.
	Wake Method = "wake"
	// WholeClaim gives Nomad the storage ID that it lacks, or skips an unmount that keeps failing.
	WholeClaim Method = "whole-claim"
	// DetachThenFree is for a claim that Nomad does not count as past: it stays if the detach fails.
	// The step is the detach. A later plan, from a fresh read, has FreeOnly.
	DetachThenFree Method = "detach-then-free"
	FreeOnly       Method = "free-only"
	DetachOnly     Method = "detach-only"
)

// Order is an operator's request to release.
type Order struct {
	// Volume is zero for all the volumes of Node.
	Volume structs.Key
	// Node is empty for every claim that is not in use.
	Node  structs.NodeID
	Force bool
	// Host is a storage-side ID that the operator typed.
	Host structs.HostID
}

func (o *Order) covers(volume structs.Key, node structs.NodeID) bool {
	return o != nil && (o.Volume == volume || o.Volume == structs.Key{}) && (o.Node == node || o.Node == "")
}

// Attachment is a disk on a host.
type Attachment struct {
	Volume *structs.Volume
	Host   structs.HostID
}
