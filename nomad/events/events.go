// Package events says what happened, as typed values that the log, the metrics, the history,
// notifications and commands all read.
package events

import (
	"time"

	"github.com/nomad-csi/nomad-csi/nomad/structs"
	"github.com/nomad-csi/nomad-csi/nomad/volumewatcher/decide"
)

// Kind is what happened. Its value is the log's message, where a %s stands for the case or the record.
type Kind string

// What happens to a case.
const (
	Holding      Kind = "holding %s"
	WouldRelease Kind = "would release %s"
	Releasing    Kind = "releasing %s"
	Released     Kind = "released %s"
	WentUnaided  Kind = "no longer holding %s: it went without a write of the watcher"
	InUseAgain   Kind = "no longer holding %s: it is in use again"
	StrictEnded  Kind = "strict mode has ended for %s, by an update or a stop of its job or by lost_after: Nomad may free it at any write"
	MountDead    Kind = "a task's mount is dead"
	DiskMissing  Kind = "a running task has lost its disk: the storage does not list it on that host"
)

// What happens to a job, a record, a machine or a plugin.
const (
	Evaluated           Kind = "evaluated a job that was blocked on a volume"
	Rescheduled         Kind = "rescheduled an allocation that had failed only on its claim"
	StoppedAlloc        Kind = "stopped an unknown allocation, so that it is replaced"
	RetiredAlloc        Kind = "stopped an unknown allocation that has a successor, so that it cannot take over again"
	StoppedController   Kind = "stopped the controller on a machine that is off, so that another detaches its disks"
	Sleeps              Kind = "a replacement's volume is free, and it waits for its next try"
	ReplacedSleeper     Kind = "replaced an allocation that waited for its next try at a free volume"
	ReplacedBroken      Kind = "stopped an allocation that had lost its storage, so that it is replaced"
	EndedGhost          Kind = "ended an allocation that was told to stop and went on waiting for its volume"
	Revived             Kind = "evaluated a job that Nomad had left with a failed allocation"
	AskedObserver       Kind = "asked a node's observer what uses its volumes"
	ClosedNode          Kind = "made a node ineligible until a disk is detached from it"
	RestoredEligibility Kind = "gave a node its eligibility back"
	RestartedTimer      Kind = "gave a guarded node that does not answer an ordinary heartbeat timer"
	MarkedDown          Kind = "marked a node down"
	PurgedNode          Kind = "purged a node that is off, since Nomad would not let us mark it down"
	MoveRefused         Kind = "the token may not %s, so that is left to Nomad"
	WouldMove           Kind = "would %s"
	FreedSchedulers     Kind = "replaced the leader's scheduler workers, since a server drops packets"
	Unanswered          Kind = "a ready node does not answer"
	FenceOptions        Kind = "a fence's options look wrong"
	FenceDoubted        Kind = "not believing a fence that says off: it has yet to report that machine as on"
	Remembered          Kind = "remembered %s"
	Forgot              Kind = "forgot %s"
	RecordUnreadable    Kind = "doing without a record that cannot be read"
	WouldPowerOff       Kind = "would power off a machine"
	PoweringOff         Kind = "powering off a machine that holds a write claim"
	MachineOff          Kind = "the machine is off"
	WouldRemovePlugin   Kind = "would remove a stale plugin"
	RemovedPlugin       Kind = "removed a stale plugin"
	PluginStays         Kind = `leaving a stale plugin that Nomad's own call cannot remove: run "nomad-csi plugin deregister"`
	Foreign             Kind = "leaving alone an attachment to a host that Nomad never knew"
	SettingRefused      Kind = "ignoring detach_fences"
)

// What happens while jobs are down. Each is told once, with all the jobs that it is about, and with the node whose loss began it.
const (
	NodeSilent  Kind = "a node with volumes in use has fallen silent"
	JobDown     Kind = "jobs have been unable to write for too long"
	RunsAgain   Kind = "jobs write again"
	JobStopped  Kind = "jobs that were down have been stopped"
	Recovered   Kind = "no job of the node is down any more"
	NodeBack    Kind = "the node is back"
	NeedsPerson Kind = "volumes wait for a person"
)

// What an operator does.
const (
	Ordered Kind = "an operator acted"
	Drilled Kind = "a drill has ended"
)

// What happens to the region and the watcher.
const (
	Watching    Kind = "watching the region"
	NoVariables Kind = "this release of Nomad has no Variables: storage IDs, owed detaches, out-of-service nodes and the pause are lost when the watcher restarts"
	Leading     Kind = "this server leads: acting"
	StandingBy  Kind = "this server does not lead: standing by"
	InSync      Kind = "reading from Nomad again"
	Blind       Kind = "the watcher has been unable to see for too long"
	Sees        Kind = "the watcher sees again"
	Paused      Kind = "paused: writing nothing"
	Resumed     Kind = "resumed"
	PartialView Kind = "releasing nothing"
	NoRecords   Kind = "writing nothing"
	Storm       Kind = "storm"
	Failed      Kind = "%s failed, will retry"
)

// Operation is a kind of work that can fail.
type Operation string

// The operations.
const (
	OpSync     Operation = "sync"
	OpRelease  Operation = "release"
	OpEvaluate Operation = "evaluate"
	OpMove     Operation = "move"
	OpRecord   Operation = "record"
	OpFence    Operation = "fence"
	OpList     Operation = "list"
	OpPlugin   Operation = "plugin"
	OpNotify   Operation = "notify"
)

// Operations lists them all.
var Operations = []Operation{OpSync, OpRelease, OpEvaluate, OpMove, OpRecord, OpFence, OpList, OpPlugin, OpNotify}

// Event is one thing that happened. Only the fields that apply are set.
type Event struct {
	Kind Kind
	Case *decide.Case
	// Blockers are what a case that is held as blocked waits for.
	Blockers []*decide.Case
	Job      structs.Key
	Record   structs.Record
	Machine  *decide.FenceOrder
	Move     *decide.Move
	Plugin   string
	Foreign  *decide.Attachment
	// Node and Volumes are for an outage or an operator's action. Since is when that began, or was asked for.
	Node    *structs.Node
	Volumes []structs.Key
	Since   time.Time
	// Jobs are those that an outage's event is about, with their volumes.
	Jobs []JobVolumes
	// At is when it happened, if that is not now.
	At time.Time
	// Actor is the name of an operator's token.
	Actor string
	// Evidence is what a case was released on, and Took the time since it was first seen.
	Evidence structs.Evidence
	Took     time.Duration
	// Why is the reason in words.
	Why       string
	Operation Operation
	Err       error
}

// JobVolumes is a job with the volumes that it could not use.
type JobVolumes struct {
	Job     structs.Key
	Volumes []structs.Key
}

// Sink takes events. It may be called from several goroutines.
type Sink func(Event)

// Fail reports the failure of an operation on whatever the event is about.
func (s Sink) Fail(op Operation, err error, about Event) {
	about.Kind, about.Operation, about.Err = Failed, op, err
	s(about)
}

// All passes each event to several sinks.
func All(sinks ...Sink) Sink {
	return func(e Event) {
		for _, sink := range sinks {
			sink(e)
		}
	}
}
