package wire

import (
	"cmp"
	"time"

	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// AllocStub is a row of an allocation list.
type AllocStub struct {
	ID, Name, Namespace, JobID, TaskGroup         string
	NodeID                                        structs.NodeID
	ClientStatus                                  structs.AllocStatus
	DesiredStatus, NextAllocation, FollowupEvalID string
	TaskStates                                    map[string]taskState
	DeploymentStatus                              struct{ Canary bool }
	JobVersion, CreateIndex, ModifyIndex          uint64
	DesiredTransition                             struct{ Migrate bool }
	CreateTime, ModifyTime                        int64
}

// Domain converts the row.
func (a *AllocStub) Domain() structs.AllocStub {
	stub := structs.AllocStub{
		ID: a.ID, Name: a.Name, Job: structs.Key{Namespace: a.Namespace, ID: a.JobID}, JobVersion: a.JobVersion, Group: a.TaskGroup,
		NodeID: a.NodeID, Status: a.ClientStatus, Stopping: a.DesiredStatus != "run", CreateIndex: a.CreateIndex, ModifyIndex: a.ModifyIndex,
		Canary: a.DeploymentStatus.Canary, CreateTime: time.Unix(0, a.CreateTime), Replaced: a.NextAllocation != "", Moved: a.DesiredTransition.Migrate,
	}
	for _, name := range keys(a.TaskStates) {
		task := a.TaskStates[name]
		stub.SetUp, stub.TaskFault, stub.EndedAt = stub.SetUp || task.setUp(), cmp.Or(stub.TaskFault, task.fault()), structs.Latest(stub.EndedAt, task.FinishedAt)
		if stub.VolumeError = cmp.Or(stub.VolumeError, task.volumeError()); task.StartedAt.After(stub.StartedAt) {
			stub.StartedAt = task.StartedAt
		}
		stub.FailedOnClaim = stub.FailedOnClaim || stub.Status == structs.AllocFailed && task.failedOnClaim()
	}
	if !stub.Status.Finished() || stub.EndedAt.IsZero() {
		stub.EndedAt = time.Unix(0, a.ModifyTime)
	}
	return stub
}

// Alloc is an allocation.
type Alloc struct {
	AllocStub
	NodeName string
	Job      Job
}

// Domain converts a whole allocation.
func (a *Alloc) Domain() *structs.Alloc {
	stub := a.AllocStub.Domain()
	alloc := &structs.Alloc{
		ID: a.ID, Name: a.Name, Job: stub.Job, SetUp: stub.SetUp, StartedAt: stub.StartedAt, VolumeError: stub.VolumeError, NodeID: a.NodeID, NodeName: a.NodeName,
		Status: a.ClientStatus, Stopping: a.DesiredStatus != "run", Moved: a.DesiredTransition.Migrate, Canary: a.DeploymentStatus.Canary,
		Group: a.Job.group(a.TaskGroup), CreateTime: time.Unix(0, a.CreateTime), ModifyTime: time.Unix(0, a.ModifyTime),
		CreateIndex: a.CreateIndex, ModifyIndex: a.ModifyIndex, System: a.Job.onEveryNode(), Batch: a.Job.Type == "batch" || a.Job.Type == "sysbatch",
		Replaced: a.NextAllocation != "", Rescheduling: a.FollowupEvalID != "",
	}
	alloc.BeingKilled = len(a.TaskStates) > 0
	for _, task := range a.TaskStates {
		alloc.BeingKilled = alloc.BeingKilled && !task.mayWork()
		alloc.TasksAlive = alloc.TasksAlive || task.State != "dead"
		alloc.TasksStarted = alloc.TasksStarted || !task.StartedAt.IsZero()
		alloc.ExitUnseen = alloc.ExitUnseen || task.exitUnseen()
		alloc.Unrestored = alloc.Unrestored || task.unrestored()
	}
	return alloc
}
