package structs

import "time"

// Region is what is known about the servers, and about how much of them the token can see.
// The zero value assumes the worst of the servers.
type Region struct {
	// KeepsStoppingClaims is set from 1.11.0. Before it, any write to a volume also frees the
	// claim of an allocation that was told to stop and still runs.
	KeepsStoppingClaims bool
	// PrunesPlugins is set from 1.8.0, where deleting a plugin drops references to purged jobs.
	PrunesPlugins bool
	// Leader is the leader's address. LeaderName is its name, without the region.
	Leader, LeaderName string
	// Servers is their number, or 0 if that is not known.
	Servers int
	// Unseen says why some volumes may be hidden from the token. It is empty if none can be.
	Unseen string
}

// Table is a part of Nomad's state that can be waited on.
type Table string

// The tables that the watcher follows.
const (
	TableVolumes Table = "volumes"
	TableNodes   Table = "nodes"
	TablePlugins Table = "plugins"
	TableAllocs  Table = "allocations"
	TableEvals   Table = "evaluations"
	TableRecords Table = "variables"
)

// VolumeStub is a row of the volume list.
type VolumeStub struct {
	Key
	Disk        Disk
	ModifyIndex uint64
}

// AllocStub is a row of an allocation list.
type AllocStub struct {
	ID, Name   string
	Job        Key
	JobVersion uint64
	Group      string
	NodeID     NodeID
	Status     AllocStatus
	Stopping   bool
	Replaced   bool
	// Moved and SetUp are as for an Alloc.
	Moved, SetUp bool
	// TaskFault is how a task last ended or failed to start, if it has not started since. It has none of the task's own words.
	TaskFault string
	// EndedAt is when it was last known to change while no task of it runs, or when the last one ended.
	EndedAt time.Time
	// FailedOnClaim means that it could not claim a volume, and so never began a task. Only a job's own list says.
	FailedOnClaim bool
	// VolumeError is the client's words, if it could not claim or mount a volume. StartedAt is when its last task to start did.
	VolumeError              string
	StartedAt, CreateTime    time.Time
	Canary                   bool
	CreateIndex, ModifyIndex uint64
}

// Stalled reports whether the allocation may have got stuck on a volume.
func (a AllocStub) Stalled() bool {
	if a.Status == AllocFailed {
		return !a.Replaced && a.VolumeError != ""
	}
	return a.Status.Active() && a.Stopping || a.Status == AllocPending && !a.StartedAt.IsZero()
}
