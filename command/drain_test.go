package command

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/nomad-csi/nomad-csi/api"
)

func TestADrainWaitsOnlyForBlockersThatNobodyAgreedTo(t *testing.T) {
	shown, own := api.Hold{VolumeID: "shown", AllocID: "a", NodeID: "dead"}, api.Hold{VolumeID: "own", AllocID: "b", NodeID: "drained"}
	later := api.Hold{VolumeID: "later", AllocID: "c", NodeID: "dead"}
	d := &drain{node: "drained", accepted: []api.Hold{shown}, use: &api.NodeUse{Blockers: []api.Hold{shown, own}}}
	_, blocked := d.blocker()
	require.False(t, blocked)

	d.use.Blockers = append(d.use.Blockers, later)
	hold, _ := d.blocker()
	require.Equal(t, later, hold)

	d.deadline = time.Now().Add(-time.Second)
	_, blocked = d.blocker()
	require.False(t, blocked, "the deadline is the operator's word")
}
