package doctor

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/nomad-csi/nomad-csi/api"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

var db = structs.Key{Namespace: "default", ID: "db"}

func TestFixForAnUnreplacedAllocationDependsOnItsNode(t *testing.T) {
	for status, fix := range map[structs.NodeStatus]string{
		structs.NodeDisconnected: "node out-of-service pi",
		structs.NodeGone:         "alloc stop -detach -namespace default a-db",
	} {
		h := newHealthy()
		h.node.Status, h.volume.Claims, h.allocs[db][0].Status = status, nil, structs.AllocUnknown
		found := h.findings()[0]
		require.Equal(t, api.KindUnreplacedAlloc, found.Kind)
		require.Contains(t, found.Command, fix)
	}
}

func TestAJobThatNoNodeTakesIsCriticalAndItsNodeIsNamed(t *testing.T) {
	h := newHealthy()
	h.block(structs.Refusal{Words: "a constraint"})
	h.blocked[0].OnVolume, h.node.Ineligible, h.node.Draining = false, true, true
	found := h.findings()[0]
	require.Equal(t, []any{api.Critical, `Job "db" is down: the scheduler finds no node for it.`}, []any{found.Severity, found.What})
	require.Contains(t, found.Why, `"pi" is draining`)
}

func TestAnAllocationThatOnlyWaitsForItsRetryIsNoEmergency(t *testing.T) {
	h := newHealthy()
	h.volume.Claims, h.allocs[db] = nil, nil
	h.add(structs.AllocStub{Status: structs.AllocPending, CreateTime: now.Add(-40e9)})
	found := h.findings()[0]
	require.Equal(t, api.Warning, found.Severity)
	require.Contains(t, found.Why, "asks for it again in about 22s")
}

func TestACanaryIsNamedBeforeAndAfterItsDeployment(t *testing.T) {
	for says, change := range map[string]func(*healthy){
		"can never start beside": func(h *healthy) { h.job.Groups[0].Canaries = 1 },
		"has failed for its canary": func(h *healthy) {
			h.FailedDeployments = []structs.FailedDeployment{{Job: db, Version: 2, CanaryGroups: []string{""}}}
		},
		"was rolled back for its canary": func(h *healthy) {
			h.FailedDeployments = []structs.FailedDeployment{{Job: db, Version: 1, RolledBack: true, CanaryGroups: []string{""}}}
		},
	} {
		h := newHealthy()
		h.job.Groups[0].Volumes[0].AccessMode = structs.SingleNodeWriter
		change(h)
		findings := h.findings()
		require.Len(t, findings, 1)
		require.Contains(t, findings[0].What+findings[0].Why, says)
		require.Contains(t, findings[0].Cure, "canary = 0")
	}
}

func TestNoFixStopsARival(t *testing.T) {
	h := newHealthy()
	h.blocked = []*structs.BlockedJob{{Job: structs.Key{Namespace: "default", ID: `the "other"`}, EvalID: "e", OnVolume: true, Groups: h.job.Groups}}
	findings := h.findings()
	found := findings[slices.IndexFunc(findings, func(f api.Finding) bool { return f.Kind == api.KindBlockedJob })]
	require.Equal(t, `Job "the "other"" is down: job "db" has its volume.`, found.What)
	require.NotContains(t, found.Command, "stop")
}
