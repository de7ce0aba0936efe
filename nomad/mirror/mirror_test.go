package mirror

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/nomad-csi/nomad-csi/nomad/rpc"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// emptyRegion takes its time to list the nodes, and never answers a wait for one table.
type emptyRegion struct {
	Source
	nodesTake time.Duration
	nodeReads int
	dead      structs.Table
}

func (r *emptyRegion) Nodes(context.Context) (map[structs.NodeID]uint64, error) {
	r.nodeReads++
	time.Sleep(r.nodesTake)
	return nil, nil
}

func (*emptyRegion) Region(context.Context) (structs.Region, error)        { return structs.Region{}, nil }
func (*emptyRegion) Windows(context.Context) (structs.Windows, error)      { return structs.Windows{}, nil }
func (*emptyRegion) Volumes(context.Context) ([]structs.VolumeStub, error) { return nil, nil }
func (*emptyRegion) Plugins(context.Context) (map[string]uint64, error)    { return nil, nil }
func (*emptyRegion) Variables(context.Context) (map[string]uint64, error)  { return nil, nil }
func (*emptyRegion) AllocIndex(context.Context) (uint64, error)            { return 1, nil }

func (*emptyRegion) Unsettled(context.Context) ([]structs.AllocStub, error) { return nil, nil }

func (*emptyRegion) Allocs(context.Context, int, ...structs.AllocStatus) ([]structs.AllocStub, error) {
	return nil, nil
}

func (*emptyRegion) BlockedJobs(context.Context, map[string]*structs.BlockedJob) ([]*structs.BlockedJob, error) {
	return nil, nil
}

func (r *emptyRegion) Wait(ctx context.Context, table structs.Table, _ uint64, timeout time.Duration) (uint64, error) {
	if table == r.dead {
		return 0, rpc.ErrUnreachable
	}
	select {
	case <-ctx.Done():
	case <-time.After(timeout):
	}
	return 1, nil
}

func TestLiveFeedsDoNotHideADeadOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		region, start := &emptyRegion{dead: structs.TableNodes}, time.Now()
		ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
		defer cancel()
		goodReads := 0
		New(region).Follow(ctx, region, func(feeds Sync, err error) {
			if err == nil {
				goodReads++
			}
			require.Equal(t, Sync{At: start, Err: rpc.ErrUnreachable}, feeds)
		})
		require.Positive(t, goodReads)
	})
}

func TestReportsShareTheirReadsAndLetAReleaseGoFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		region := &emptyRegion{nodesTake: time.Second}
		m := New(region)
		var callers sync.WaitGroup
		for range 100 {
			callers.Go(func() {
				_, err := m.Share(t.Context(), Nodes)
				require.NoError(t, err)
			})
		}
		synctest.Wait()
		start := time.Now()
		require.NoError(t, m.Refresh(t.Context(), Nodes))
		require.Equal(t, 2*region.nodesTake, time.Since(start))
		callers.Wait()
		require.Equal(t, 3, region.nodeReads)
	})
}

func (*emptyRegion) Jobs(context.Context) (map[structs.Key]uint64, error) { return nil, nil }

// guardedRegion has one node, whose index never moves.
type guardedRegion struct {
	emptyRegion
	duty structs.Duty
}

func (*guardedRegion) Nodes(context.Context) (map[structs.NodeID]uint64, error) {
	return map[structs.NodeID]uint64{"n1": 1}, nil
}

func (r *guardedRegion) Node(_ context.Context, id structs.NodeID) (*structs.Node, error) {
	return &structs.Node{ID: id, Status: structs.NodeReady, ModifyIndex: 1, Duty: r.duty, Hosts: map[string]structs.HostID{"nfs": "h"}}, nil
}

func TestAGuardsDutyIsFollowed(t *testing.T) {
	region := &guardedRegion{duty: structs.DutyIdle}
	m := New(region)
	require.NoError(t, m.Refresh(t.Context(), Nodes))
	region.duty = structs.DutyGuards
	view, err := m.Read(t.Context(), Reports)
	require.NoError(t, err)
	require.Equal(t, structs.DutyGuards, view.Node("n1").Duty)
}
