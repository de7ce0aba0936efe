package wire

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

func TestFailedIsStoppedOnlyIfTheClientSawEachExit(t *testing.T) {
	started, exit := taskEvent{Type: "Started"}, taskEvent{Type: "Terminated", ExitCode: 1}
	for name, task := range map[string]struct {
		events  []taskEvent
		stopped bool
	}{
		"it exited":                 {[]taskEvent{started, exit}, true},
		"its container exited":      {[]taskEvent{started, {Type: "Terminated", ExitCode: 137, Message: "OOM Killed"}}, true},
		"it exited with 0":          {[]taskEvent{started, {Type: "Terminated"}}, true},
		"it was not restored":       {[]taskEvent{started, {Type: "Setup Failure"}}, false},
		"only its first run exited": {[]taskEvent{started, exit, started, {Type: "Driver Failure"}}, false},
		"the engine went away":      {[]taskEvent{started, {Type: "Terminated", Message: "unexpected EOF"}}, false},
		"its events have rolled on": {[]taskEvent{{Type: "Restarting"}}, false},
	} {
		alloc := Alloc{AllocStub: AllocStub{ClientStatus: structs.AllocFailed, TaskStates: map[string]taskState{
			"never started": {State: "dead", Events: []taskEvent{{Type: "Setup Failure"}}},
			"main":          {State: "dead", StartedAt: time.Unix(1, 0), Events: task.events},
		}}}
		require.Equal(t, task.stopped, alloc.Domain().Stopped(), name)
	}
}

func TestFailedOnClaimIsToldFromOtherFailures(t *testing.T) {
	for message, onClaim := range map[string]bool{
		`pre-run hook "csi_hook" failed: claiming volumes: could not claim volume db: rpc error: EOF`: true,
		`pre-run hook "csi_hook" failed: claim volumes: could not claim volume db: rpc error: EOF`:    true,
		`pre-run hook "csi_hook" failed: mounting volumes: could not claim the device`:                false,
		`pre-run hook "network" failed: claim`:                                                        false,
	} {
		stub := AllocStub{ClientStatus: structs.AllocFailed, TaskStates: map[string]taskState{"main": {Events: []taskEvent{{DisplayMessage: message}}}}}
		require.Equal(t, onClaim, stub.Domain().FailedOnClaim, message)
	}
}

func TestAnAllocationIsBeingKilledOnceEachRunningTaskIs(t *testing.T) {
	started, killing := taskEvent{Type: "Started"}, taskEvent{Type: "Killing"}
	with := func(poststop taskState) bool {
		tasks := map[string]taskState{"main": {State: "running", Events: []taskEvent{started, killing}}, "poststop": poststop}
		return (&Alloc{AllocStub: AllocStub{TaskStates: tasks}}).Domain().BeingKilled
	}
	require.True(t, with(taskState{State: "pending"}))
	require.False(t, with(taskState{State: "running", Events: []taskEvent{killing, started}}))
}
