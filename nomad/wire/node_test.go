package wire

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

func TestOnlyThisOutagesEventShowsATimeout(t *testing.T) {
	for index, timedOut := range map[uint64]bool{40: true, 12: false} {
		node := Node{Status: structs.NodeDown, LastMissedHeartbeatIndex: 40, Events: []nodeEvent{{Message: missedHeartbeat, CreateIndex: index}, {Message: "Set down", CreateIndex: 40}}}
		require.Equal(t, timedOut, node.Domain().TimedOut)
	}
}

func TestAMarkThatIsNotUnderstoodPromisesNothing(t *testing.T) {
	armed := structs.Guard{Mode: structs.GuardWatchdog, Window: 20 * time.Second}
	for mark, guard := range map[string]structs.Guard{
		"mode=watchdog window=20s": armed, "mode=watchdog window=20s newer=1": armed,
		"": {}, "true": {}, "mode=newer window=20s": {}, "mode=watchdog": {}, "mode=watchdog window=-1s": {},
	} {
		node := Node{HostVolumes: map[string]struct{ ID string }{structs.GuardVolumePrefix + mark: {}}}
		require.Equal(t, guard, node.Domain().Guard, mark)
	}
}

func TestAMarkThatATokenCanSetPromisesNothing(t *testing.T) {
	const mark = "mode=watchdog window=20s"
	node := Node{HostVolumes: map[string]struct{ ID string }{structs.GuardVolumePrefix + mark: {ID: "dynamic"}}}
	node.Meta.Guard = mark
	require.Zero(t, node.Domain().Guard)
	require.True(t, node.Domain().MarkInMeta)
}

func TestOnlyTheGuardsLastDutyCounts(t *testing.T) {
	node := Node{Events: make([]nodeEvent, 5)}
	require.False(t, node.Domain().Duty.Binds())
	node.Events[1].Details.Duty, node.Events[2].Details.Duty = structs.DutyGuards, structs.DutyIdle
	require.Equal(t, structs.DutyIdle, node.Domain().Duty)
	require.Equal(t, 2, node.Domain().EventsSinceDuty)
}

func TestOnlyDynamicHostVolumesGoWithANode(t *testing.T) {
	node := Node{GCVolumesOnNodeGC: true, HostVolumes: map[string]struct{ ID string }{"static": {}}}
	require.False(t, node.Domain().LosesVolumes)
	node.HostVolumes["dynamic"] = struct{ ID string }{"4f2a"}
	require.True(t, node.Domain().LosesVolumes)
	node.GCVolumesOnNodeGC = false
	require.False(t, node.Domain().LosesVolumes)
}

func TestOnlyTheObserversLastReportCounts(t *testing.T) {
	reports := func(texts ...string) *structs.Report {
		var node Node
		for _, text := range texts {
			event := nodeEvent{Subsystem: structs.ReportSubsystem}
			event.Details.Report = text
			node.Events = append(node.Events, event, nodeEvent{Subsystem: "Driver"})
		}
		return node.Domain().Report
	}
	require.Nil(t, reports())
	require.Equal(t, "2", reports(`{"answer":{"question":"1"}}`, `{"answer":{"question":"2"},"newer":1}`).Answer.Question)
	require.Nil(t, reports(`{"answer":{"question":"1"}}`, `{"answer":{"question":"2","tenants":3}}`))
}
