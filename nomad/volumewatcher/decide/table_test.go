package decide

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/nomad-csi/nomad-csi/nomad/outage"
	"github.com/nomad-csi/nomad-csi/nomad/state"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

func (r *region) expect(t *testing.T, want ...string) {
	t.Helper()
	require.Equal(t, want, verdicts(r.plan()))
}

// expectAfter checks that the verdict changes exactly when the time is over.
func (r *region) expectAfter(t *testing.T, wait time.Duration, before, after string) {
	t.Helper()
	r.wait(wait - time.Millisecond)
	r.expect(t, before)
	r.wait(time.Millisecond)
	r.expect(t, after)
}

func TestActiveAllocationOnAReadyNodeNeverGoes(t *testing.T) {
	for _, status := range []structs.AllocStatus{structs.AllocPending, structs.AllocRunning} {
		r := newRegion()
		r.detachFences()
		r.claim("db", "n1", status)
		r.wait(time.Hour)
		r.expect(t)
		require.Equal(t, []string{"db: running"}, verdicts(r.force("db", "n1")))
		require.Empty(t, r.force("db", "").Cases)
	}
}

func TestFinishedAllocationWaitsForItsTasksAndItsClient(t *testing.T) {
	r := newRegion()
	r.claim("db", "n1", structs.AllocFailed, tasksAlive)
	r.wait(time.Hour)
	r.expect(t, "db: tasks-alive")
	require.Equal(t, []string{"db: tasks-alive"}, verdicts(r.force("db", "n1")))
	r.claim("db", "n1", structs.AllocFailed)
	r.expectAfter(t, ClientGrace, "db: client-grace", "db: wake on tasks_dead")
}

func TestFailedAllocationWithNoSeenExitIsNoEvidence(t *testing.T) {
	r := newRegion()
	r.claim("db", "n1", structs.AllocFailed, exitUnseen, stopping)
	r.wait(time.Hour)
	r.expect(t, "db: no-evidence")
}

func TestNodeThatIsBackWaitsForItsPluginAndBlocksNothing(t *testing.T) {
	r := newRegion()
	r.remember(structs.NodeRecord{NodeID: "n1", Hosts: map[string]structs.HostID{"san": "h1"}})
	r.install("n1", "worker-1", "")
	r.claim("db", "n1", structs.AllocComplete)
	r.wait(time.Hour)
	r.expect(t, "db: no-node-plugin")
	require.Empty(t, r.plan().Blockers)
	r.install("n1", "worker-1", "h1")
	r.expectAfter(t, ClientGrace, "db: client-grace", "db: wake on tasks_dead")
}

func TestPurgedAllocationOnAReadyNode(t *testing.T) {
	t.Run("seen running, so its client may have missed the purge", func(t *testing.T) {
		r := newRegion()
		r.detachFences()
		r.claim("db", "n1", structs.AllocRunning)
		r.wait(time.Hour)
		r.claim("db", "n1", structs.AllocGone)
		r.expectAfter(t, stopTime+StopMargin, "db: stop-time", "db: no-evidence")
	})
	t.Run("told to stop before, so its client has heard", func(t *testing.T) {
		r := newRegion()
		r.claim("db", "n1", structs.AllocRunning, stopping)
		r.claim("db", "n1", structs.AllocGone)
		r.expectAfter(t, stopTime+StopMargin, "db: stop-time", "db: wake on stop_time")
	})
	t.Run("with a poststop task", func(t *testing.T) {
		r := newRegion()
		r.claim("db", "n1", structs.AllocRunning, poststop)
		r.claim("db", "n1", structs.AllocGone)
		r.wait(time.Hour)
		r.expect(t, "db: no-evidence")
	})
	t.Run("never seen", func(t *testing.T) {
		r := newRegion()
		r.claim("db", "n1", structs.AllocGone)
		r.wait(time.Hour)
		r.expect(t, "db: no-evidence")
	})
	t.Run("with an unmount that hangs", func(t *testing.T) {
		r := newRegion()
		r.claim("db", "n1", structs.AllocGone, unmounting)
		r.wait(StallAfter)
		r.expect(t, "db: await")
		r.allocs("n1")
		require.Equal(t, Detach, r.force("db", "n1").Steps[0].Method)
	})
}

func TestEndedAllocationOnASilentNode(t *testing.T) {
	for _, status := range []structs.AllocStatus{structs.AllocLost, structs.AllocGone} {
		for _, silence := range []structs.NodeStatus{structs.NodeDown, structs.NodeDisconnected} {
			for want, evidence := range map[string]func(*region){
				"db: release-after":         func(*region) {},
				"db: wake on operator":      func(r *region) { r.mark("n1") },
				"db: wake on power":         func(r *region) { r.powerIsOff("n1") },
				"db: wake on detach_fences": (*region).detachFences,
			} {
				r := newRegion()
				r.set(silence, "n1")
				r.claim("db", "n1", status)
				evidence(r)
				r.expect(t, want)
			}
		}
	}
}

func TestReleaseAfter(t *testing.T) {
	t.Run("starts over when the node is heard from", func(t *testing.T) {
		r := newRegion()
		r.lose("db", "n1")
		r.wait(4 * time.Minute)
		r.set(structs.NodeReady, "n1")
		r.set(structs.NodeDown, "n1")
		r.expectAfter(t, releaseAfter, "db: release-after", "db: wake on release_after")
	})
	t.Run("runs on when the node is purged", func(t *testing.T) {
		r := newRegion()
		r.lose("db", "n1")
		r.wait(time.Minute)
		r.set(structs.NodeGone, "n1")
		r.expectAfter(t, 4*time.Minute, "db: release-after", "db: detach-only on release_after")
	})
	for want, setup := range map[string]func(*region){
		"db: no-evidence": func(r *region) { r.config.Plugins = nil },
		"db: fence":       func(r *region) { r.fence(false) },
	} {
		t.Run(want, func(t *testing.T) {
			r := newRegion()
			setup(r)
			r.lose("db", "n1")
			r.wait(24 * time.Hour)
			r.expect(t, want)
			require.Equal(t, []string{"db: wake on operator"}, verdicts(r.force("db", "n1")))
		})
	}
}

func TestOneOffCommandTimesFromNomadsTimestamps(t *testing.T) {
	r := newRegion()
	r.lose("db", "n1")
	view := r.store.View()
	r.wait(4 * time.Minute)
	fresh := newRegion()
	fresh.now = r.now
	fresh.update(func(txn *state.Txn) {
		txn.PutNode(view.Nodes["n1"])
		txn.PutVolume(view.Volumes[0])
	})
	require.Equal(t, r.now.Add(releaseAfter), fresh.plan().Cases[0].Until)
	fresh.config.OneOff = true
	fresh.expectAfter(t, time.Minute, "db: release-after", "db: wake on release_after")
}

func TestCommandFollowsTheWatchersRules(t *testing.T) {
	r := newRegion()
	r.config.Plugins["san"] = PluginRules{ReleaseAfter: structs.Never}
	r.config.Fences = outage.Fences{{Name: "power", Nodes: []string{"worker-2"}}}
	for _, record := range r.plan().Remember {
		r.remember(record)
	}
	r.config = Config{OneOff: true}
	r.lose("a", "n1")
	r.wait(time.Hour)
	r.lose("b", "n2")
	r.wait(time.Hour)
	r.expect(t, "a: no-evidence", "b: fence")
	r.config.Plugins = map[string]PluginRules{"san": {DetachFences: new(false)}}
	r.expect(t, "a: no-evidence", "b: fence")
	r.config.Plugins["san"] = PluginRules{ReleaseAfter: time.Minute}
	r.expect(t, "a: blocked", "b: fence")
}

func TestUnknownAllocationGoesOnlyWhenTheMachineIsOff(t *testing.T) {
	r := newRegion()
	r.detachFences()
	r.set(structs.NodeDisconnected, "n1")
	r.claim("db", "n1", structs.AllocUnknown)
	r.wait(time.Hour)
	r.expect(t, "db: strict")
	require.Empty(t, r.plan().Blockers, "Nomad never frees it, so it blocks nothing")
	r.powerIsOff("n1")
	r.expectAfter(t, outage.PowerLifetime, "db: detach-only on power", "db: strict")
	r.fileShare()
	r.mark("n1")
	r.expect(t, "db: free-only on operator")
}

func TestAnyOtherPairIsHeld(t *testing.T) {
	r := newRegion()
	r.detachFences()
	r.claim("a", "n1", structs.AllocUnknown)
	r.claim("b", "n2", structs.AllocRunning)
	r.set(structs.NodeDown, "n2")
	r.expect(t, "a: unsettled", "b: unsettled")
	require.Empty(t, r.force("a", "n1").Steps)
	require.Equal(t, Detach, r.force("b", "n2").Steps[0].Method)
}

func TestDetachFences(t *testing.T) {
	r := newRegion()
	r.lose("db", "n1")
	r.update(func(txn *state.Txn) {
		txn.PutPlugin(&structs.Plugin{ID: "san", Provider: "ebs.csi.aws.com", Controllers: []structs.Instance{{NodeID: "n6", Healthy: true, Attaches: true}}})
	})
	r.expect(t, "db: wake on detach_fences")
	r.config.Plugins[AnyPlugin] = PluginRules{DetachFences: new(false), ReleaseAfter: releaseAfter}
	r.expect(t, "db: release-after")
	r.detachFences()
	r.expect(t, "db: wake on detach_fences")
	r.fileShare()
	r.expect(t, "db: release-after")
}
