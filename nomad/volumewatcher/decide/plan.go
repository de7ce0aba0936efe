package decide

import (
	"time"

	"github.com/nomad-csi/nomad-csi/nomad/outage"
	"github.com/nomad-csi/nomad-csi/nomad/state"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// Plan is what the rules make of one view.
type Plan struct {
	View *state.View
	Now  time.Time
	// Outages says of each node whether it is heard, and whether it has stopped.
	Outages *outage.Region

	// Cases has every claim that is not plainly in use, then every owed detach.
	Cases []*Case
	// Blockers are the held claims that any write would make Nomad release.
	Blockers []*Case
	// Gate says why nothing may lead to a volume write now. Steps, Evaluate and Moves are then empty.
	Gate Reason
	// Steps are the cases to write for. The first must succeed before anything else if it is Urgent.
	Steps    []*Case
	Evaluate []*structs.BlockedJob
	Moves    []Move
	// Sleepers are the replacements that leave a free volume unclaimed until their next try.
	Sleepers []Sleeper
	// Owe must be saved before a step, an evaluation or a move.
	Owe []structs.OwedDetach

	Remember []structs.Record
	Forget   []structs.Record
	// Expired are gone nodes that nothing needs any more.
	Expired []structs.NodeID
	// Probe are the ready nodes whose silence should be noticed before Nomad does.
	Probe []*structs.Node
	// Fence are the questions that something waits for. Vet are those about ready nodes, whose fences have yet to say "on".
	Fence, Vet []FenceOrder
	// Marks are those that count.
	Marks []structs.Mark
	// Foreign are attachments to hosts that Nomad never knew. They are left alone.
	Foreign []Attachment
	// Missing are the running claims whose disk the storage does not list on their host.
	Missing []*Case
	// Broken are the claims whose allocations have lost their disks or mounts.
	Broken []Broken
	// Ghosts are on nodes that answer, and are kept from ending by a claim that they cannot get.
	Ghosts []*structs.Alloc
	// Delayed are the jobs that are not hastened yet, since a second detach may be on its way.
	Delayed []structs.Key

	// The plan rests on things that are read only on demand: the allocations of these nodes and
	// jobs, all jobs, and new listings of these plugins. Until they are read, it holds.
	Inspect     []structs.NodeID
	InspectJobs []structs.Key
	ReadJobs    bool
	List        []string

	config Config
}

// Config is the one that the plan was made with.
func (p *Plan) Config() Config { return p.config }

// InUse is the case that a plan leaves out, for a claim that is plainly in use.
func (p *Plan) InUse(volume *structs.Volume, claim *structs.Claim) *Case {
	o := p.Outages.Of(claim.NodeID)
	return &Case{Volume: volume, Claim: claim, Node: o.Node, Outage: o, Host: p.View.Host(o.Node, volume.Disk.Plugin), Outcome: InUse, Reason: Running}
}

// Case is a claim or an owed detach, with its verdict.
type Case struct {
	// Volume is nil for an owed detach whose disk is no longer registered.
	Volume *structs.Volume
	// Exactly one of Claim and Owed is set.
	Claim *structs.Claim
	Owed  *structs.OwedDetach
	// Writer is the allocation as it was last seen, or nil.
	Writer *structs.Alloc
	Node   *structs.Node
	Outage outage.Outage
	// Host is empty if the storage-side ID is not known.
	Host structs.HostID
	// Swept means that the next write to any volume makes Nomad release the claim.
	Swept bool

	Outcome Outcome
	// Reason is set unless the case goes now.
	Reason Reason
	// Until is when a timer ends, if the reason is one. Undated means that it may have begun
	// earlier, since nothing says when.
	Until   time.Time
	Undated bool
	// Evidence is set once the writer is believed to have stopped.
	Evidence structs.Evidence
	// Method is set if the case may go.
	Method Method
	// Ordered means that an operator asked for this case. Collateral means that it goes only
	// along with the forced release of another.
	Ordered, Collateral bool
	// Urgent means that Nomad's own release would pull a disk in use, so this one must come first.
	Urgent bool

	// Suspected means that nothing shows the attachment but a job that cannot attach the disk elsewhere.
	Suspected bool
	// asks is the node whose observer could end the hold.
	asks *structs.Node
	// An owed detach is recorded if we know Nomad to have skipped it, and a stray if it was only listed.
	recorded, stray bool
	// carried is the evidence on which its claim was released, if that is of the present outage.
	carried structs.Evidence
}

// Attachment is the case's disk on its host.
func (c *Case) Attachment() structs.Attachment {
	return structs.Attachment{Disk: c.Disk(), Host: c.Host}
}

// AllocID is empty for an owed detach whose allocation is not known.
func (c *Case) AllocID() string {
	if c.Claim == nil {
		return c.Owed.AllocID
	}
	return c.Claim.AllocID
}

// StrictEnded reports whether a job's wish to outlast its node's silence no longer protects a writer
// that may be alive. An update or a stop of the job does that, and so does the end of lost_after.
func (c *Case) StrictEnded() bool {
	return c.Writer != nil && c.Writer.Group.Strict && c.Outage.Away() && c.Evidence == "" &&
		!c.Writer.Status.Finished() && (c.Swept || c.Writer.Stopping)
}

// AsOwed is the record of the case's detach.
func (c *Case) AsOwed(now time.Time) structs.OwedDetach {
	owed := owedOn(&structs.Volume{Key: c.Key(), Disk: c.Disk()}, c.Host, c.Node.ID)
	owed.AllocID, owed.Since = c.AllocID(), now.UTC().Truncate(time.Second)
	// An operator's word is about the node that they named, not those that went along with it.
	// Evidence is kept only for an outage that Nomad has numbered.
	if c.Node.Silent() && !c.Collateral {
		owed.Evidence, owed.Outage = c.Evidence, c.Node.OutageToRecord()
	}
	return owed
}

// GoneFrom tells a case that has left the plan by being released from a claim that is plainly in use again.
func (c *Case) GoneFrom(view *state.View) bool {
	volume := view.Volume(c.Key())
	return c.Claim == nil || volume == nil || volume.Claim(c.Claim.AllocID) == nil
}

// Key is the case's volume.
func (c *Case) Key() structs.Key {
	if c.Volume == nil {
		return structs.Key{Namespace: c.Owed.Namespace, ID: c.Owed.VolumeID}
	}
	return c.Volume.Key
}

// Disk is the case's disk.
func (c *Case) Disk() structs.Disk {
	if c.Volume == nil {
		return c.Owed.Disk()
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
	// Held means that we do not start the release. Nomad may, at any write to any volume.
	Held       Outcome = "held"
	Releasable Outcome = "releasable"
	// Releasing means that it may go and that the release has begun.
	Releasing Outcome = "releasing"
)

// Method is the way to release.
type Method string

// The methods.
const (
	// Wake leaves it to Nomad, which detaches once and then frees the claim.
	Wake Method = "wake"
	// Detach is a detach of our own, which leaves any claim in place. A later plan has Free.
	Detach Method = "detach-only"
	Free   Method = "free-only"
	// Await takes no step, since Nomad's release or a detach of ours is under way.
	Await Method = "await"
)

// Order is an operator's request to release.
type Order struct {
	// Volume is zero for all the volumes of Node.
	Volume structs.Key
	// Node is empty for every claim that is not in use.
	Node  structs.NodeID
	Force bool
	// Off is the operator's word that Node's machine is off, though Nomad may count it as ready. It was given at Since.
	Off bool
	// Preview is for a dry run of that word, which the real run would store as a mark.
	Preview bool
	// Host is a storage-side ID that the operator typed. It stands for one detach after Since.
	Host  structs.HostID
	Since time.Time
}

func (o *Order) covers(volume structs.Key, node structs.NodeID) bool {
	return o != nil && (o.Volume == volume || o.Volume == structs.Key{}) && (o.Node == node || o.Node == "")
}

func (o *Order) confirmation() outage.Confirmation {
	if o == nil || !o.Off {
		return outage.Confirmation{}
	}
	return outage.Confirmation{Node: o.Node, At: o.Since, AsStored: o.Preview}
}

// Attachment is a disk on a host.
type Attachment struct {
	Volume *structs.Volume
	Host   structs.HostID
}
