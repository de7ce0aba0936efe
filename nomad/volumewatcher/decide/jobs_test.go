package decide

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/nomad-csi/nomad-csi/nomad/state"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

func (r *region) block(onVolume bool, count int, requests ...structs.VolumeRequest) {
	for i := range requests {
		requests[i].AccessMode = structs.SingleNodeWriter
	}
	job := &structs.BlockedJob{Job: key("web"), EvalID: "e", SeenIndex: r.index, OnVolume: onVolume, Groups: []structs.Group{{Count: count, Volumes: requests}}}
	r.update(func(txn *state.Txn) { txn.SetBlocked([]*structs.BlockedJob{job}) })
}

func TestJobIsWokenOnceAllItsVolumesAreFree(t *testing.T) {
	for _, onVolume := range []bool{true, false} {
		r := newRegion()
		r.claim("a", "n1", structs.AllocGone)
		r.block(onVolume, 1, structs.VolumeRequest{Source: "a"}, structs.VolumeRequest{Source: "b"})
		r.free("b", "")
		require.Empty(t, r.plan().Evaluate)
		r.free("a", "n1")
		require.Len(t, r.plan().Evaluate, 1)

		r.block(onVolume, 1, structs.VolumeRequest{Source: "a"}, structs.VolumeRequest{Source: "b"})
		require.Empty(t, r.plan().Evaluate, "the scheduler has seen them free")
	}
}

func TestPerAllocJobIsWokenByAnyOfItsVolumes(t *testing.T) {
	r := newRegion()
	r.block(true, 2, structs.VolumeRequest{Source: "part", PerAlloc: true})
	r.free("part[2]", "")
	r.claim("part[0]", "n1", structs.AllocRunning)
	require.Empty(t, r.plan().Evaluate)
	r.free("part[1]", "")
	require.Len(t, r.plan().Evaluate, 1)
}

func TestInvariant1NoJobIsWokenWhileAClaimMustStay(t *testing.T) {
	r := newRegion()
	r.block(true, 1, structs.VolumeRequest{Source: "late"})
	r.free("late", "")
	r.lose("share", "n1")
	require.Empty(t, r.plan().Evaluate)
	r.mark("n1")
	require.Len(t, r.plan().Evaluate, 1)
}
