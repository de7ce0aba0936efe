package decide

import (
	"cmp"
	"fmt"
	"time"

	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// Reason is why a case does not go now. The values appear in JSON and as metric labels.
type Reason string

// Reasons why the writer may not have stopped.
const (
	Running       Reason = "running"
	Stopping      Reason = "stopping"
	NoAnswer      Reason = "no-answer"
	Observed      Reason = "observed"
	Asking        Reason = "asking"
	TasksAlive    Reason = "tasks-alive"
	Grace         Reason = "client-grace"
	StopTime      Reason = "stop-time"
	Timer         Reason = "release-after"
	NoEvidence    Reason = "no-evidence"
	AwaitsFence   Reason = "fence"
	FenceUnproven Reason = "fence-unproven"
	GuardWindow   Reason = "guard-window"
	InStorm       Reason = "storm"
	Strict        Reason = "strict"
	Unsettled     Reason = "unsettled"
)

// Reasons why the release would go wrong.
const (
	NoController Reason = "no-controller"
	NoNodePlugin Reason = "no-node-plugin"
	UnknownHost  Reason = "unknown-host"
	SharedDisk   Reason = "shared-disk"
	HostInUse    Reason = "host-in-use"
	NotNeeded    Reason = "not-needed"
	Unregistered Reason = "unregistered"
)

// Reasons why a detach of our own waits its turn.
const (
	Moving       Reason = "moving"
	StillListed  Reason = "still-listed"
	NeedsListing Reason = "needs-listing"
)

// Reasons that stop every write in the region.
const (
	Blocked     Reason = "blocked"
	PartialView Reason = "blind"
	NoRecords   Reason = "no-memory"
	Paused      Reason = "paused"
)

var explanations = map[Reason]string{
	Running:       "the allocation is running on a ready node",
	Stopping:      "the allocation was told to stop and is still running",
	NoAnswer:      "the node reads ready and does not answer, so it may be cut off while its tasks write on",
	Observed:      "the node's observer sees a task that uses the volume, whatever the servers say",
	Asking:        "the node's observer is being asked whether anything there uses the volume",
	TasksAlive:    "a task of the allocation is still alive",
	Grace:         "the client has time for its own release",
	StopTime:      "the tasks may still be shutting down",
	Timer:         "nothing shows that the writer has stopped, so release_after is running",
	NoEvidence:    "nothing shows that the writer has stopped, and no timer runs",
	AwaitsFence:   "the node's fence has not confirmed that the machine is off",
	FenceUnproven: "the node's fence says off, but is not believed until it has once reported that machine as on",
	GuardWindow:   "the node's guard may still be stopping its writes",
	InStorm:       "many nodes fell silent together, so only a guard, a power-off or your confirmation frees the volume",
	Strict:        "the node may still be writing, so the volume stays locked until an armed guard, a fence or you confirm that it has stopped",
	Unsettled:     "the allocation and its node disagree, and Nomad has yet to settle it",
	NoController:  "the plugin has no healthy controller, or one on a machine that is off, so the disk would stay attached",
	NoNodePlugin:  "the node is ready but its plugin has not registered, and Nomad needs that to detach",
	StillListed:   "the detach was reported as done, but the storage still lists the disk on that host",
	NeedsListing:  "the detach waits for a new listing that names that host",
	UnknownHost:   "the storage's ID for the node is not known, so the disk cannot be detached",
	SharedDisk:    "Nomad's detach would pull the disk from another allocation on that host",
	HostInUse:     "an allocation on that host may be using the disk",
	NotNeeded:     "no job is known to need the disk on another host, and it may have been attached by hand",
	Unregistered:  "the disk is not registered as a volume, and Nomad detaches only those that are",
	Blocked:       "any write would also make Nomad release another claim that must stay",
	PartialView:   "the token cannot see every claim that a write would make Nomad release",
	NoRecords:     "our Variables cannot be read, so a pause or a stricter rule could be missed",
	Paused:        "the watchers are paused",
	Moving:        "another release is under way",
}

var grounds = map[structs.Evidence]string{
	structs.EvidenceOperator:     "an operator confirmed that the writer has stopped",
	structs.EvidencePower:        "the machine is off",
	structs.EvidenceGuard:        "the node's guard has stopped its writes",
	structs.EvidenceDetachFences: "the detach cuts the node off",
	structs.EvidenceTimer:        "release_after is over",
	structs.EvidenceTasksDead:    "every task is dead",
	structs.EvidenceObserver:     "the node's observer sees nothing that uses it",
	structs.EvidenceClientBegan:  "the release has begun",
	structs.EvidenceStopTime:     "the tasks' time to stop is over",
}

// Grounds is the evidence as a clause.
func Grounds(evidence structs.Evidence) string { return grounds[evidence] }

// Text is the reason as a clause. It names nothing, so anyone may see it.
func (r Reason) Text() string { return explanations[r] }

// Explain is the verdict as a clause.
func (c *Case) Explain(now time.Time) string {
	why := cmp.Or(c.Reason.Text(), grounds[c.Evidence])
	if left := max(c.Until.Sub(now).Round(time.Second), time.Second); c.Undated && !c.Until.IsZero() {
		why += fmt.Sprintf(" (only a watcher knows since when: at most %s left)", left)
	} else if !c.Until.IsZero() {
		why += fmt.Sprintf(" (%s left)", left)
	}
	return why
}

// Forceable reports whether an operator's -force overrides the case's own hold.
func (c *Case) Forceable() bool {
	switch c.Reason {
	case Grace, StopTime, Asking, Timer, NoEvidence, AwaitsFence, FenceUnproven, GuardWindow, InStorm, Strict:
		return true
	case NoAnswer:
		return !c.status().Active()
	case Unsettled, HostInUse:
		return c.Outage.Away()
	default:
		return false
	}
}
