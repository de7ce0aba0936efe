package structs

import (
	"strings"
	"time"
)

// AllocStatus is an allocation's client status.
type AllocStatus string

// The statuses of an allocation. AllocGone is ours: Nomad has no record.
const (
	AllocPending  AllocStatus = "pending"
	AllocRunning  AllocStatus = "running"
	AllocUnknown  AllocStatus = "unknown"
	AllocComplete AllocStatus = "complete"
	AllocFailed   AllocStatus = "failed"
	AllocLost     AllocStatus = "lost"
	AllocGone     AllocStatus = "gone"
)

// Active reports whether the allocation is pending or running.
func (s AllocStatus) Active() bool { return s == AllocPending || s == AllocRunning }

// Finished reports whether the client said that the allocation is over.
func (s AllocStatus) Finished() bool { return s == AllocComplete || s == AllocFailed }

// Ended reports whether the allocation is finished, lost or gone.
func (s AllocStatus) Ended() bool { return s.Finished() || s == AllocLost || s == AllocGone }

// Alloc is an allocation.
type Alloc struct {
	ID       string
	Name     string
	Job      Key
	NodeID   NodeID
	NodeName string
	Status   AllocStatus
	// Stopping means that the servers have told it to stop.
	Stopping bool
	// Moved means that someone has asked for it to be stopped and replaced.
	Moved bool
	// TasksAlive means that some task is not dead.
	TasksAlive bool
	// TasksStarted means that some task has started. ExitUnseen means that its client never saw such a task exit.
	TasksStarted, ExitUnseen bool
	// SetUp means that its client has got past the volumes, to the tasks.
	SetUp bool
	// Unrestored means that its client has not found a task again after a restart, and has not started it since.
	Unrestored bool
	// BeingKilled means that its client has begun to kill each task that reads as running.
	BeingKilled bool
	// VolumeError is the client's words, if it could not claim or mount a volume.
	VolumeError string
	// Replaced means that it has a successor. Rescheduling means that Nomad has set a time for one.
	Replaced, Rescheduling bool
	// System means that its job runs on every node.
	System bool
	// Batch means that it is meant to run to an end.
	Batch  bool
	Canary bool
	Group  Group
	// StartedAt is when its last task to start did.
	StartedAt                time.Time
	CreateTime               time.Time
	ModifyTime               time.Time
	CreateIndex, ModifyIndex uint64
}

// Stopped reports whether the client has seen all of its tasks end. Nomad can fail an allocation,
// and call its tasks dead, while they run on.
func (a *Alloc) Stopped() bool {
	return !a.TasksAlive && (a.Status == AllocComplete || a.Status == AllocFailed && !a.ExitUnseen)
}

// Ghost reports whether it was told to stop, and may be waiting for a volume instead, since its client then does not hear that.
// One whose machine has booted waits too, and can read as running, as its client last stored it.
func (a *Alloc) Ghost() bool {
	return a.Stopping && (a.Status == AllocPending || a.Status == AllocRunning && a.BeingKilled) && len(a.Group.Volumes) > 0
}

// FailedToAttach reports whether the storage would not give it a disk.
func (a *Alloc) FailedToAttach() bool {
	return a.Status == AllocFailed && strings.Contains(a.VolumeError, "attach volume")
}

// Volumes lists the CSI volumes that the allocation asks for.
func (a *Alloc) Volumes() []Key {
	var keys []Key
	for _, request := range a.Group.Volumes {
		key := Key{Namespace: a.Job.Namespace, ID: request.Source}
		if i := strings.LastIndexByte(a.Name, '['); request.PerAlloc && i >= 0 {
			key.ID += a.Name[i:]
		}
		keys = append(keys, key)
	}
	return keys
}

// ShortID is the form of an allocation's or node's ID that Nomad prints.
func ShortID[ID ~string](id ID) string { return string(id[:min(len(id), 8)]) }
