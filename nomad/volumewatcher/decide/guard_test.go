package decide

import (
	"testing"
	"time"

	"github.com/nomad-csi/nomad-csi/nomad/state"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

const guardWindow = 20 * time.Second

// guardedRegion has a share, and guards on n1 to n3, whose silences the leader's timer finds.
func guardedRegion(mode structs.GuardMode, servers structs.Windows) *region {
	r := newRegion()
	r.fileShare()
	for _, id := range []structs.NodeID{"n1", "n2", "n3"} {
		r.change(id, func(node *structs.Node) {
			node.Guard, node.Duty, node.TimedOut = structs.Guard{Mode: mode, Window: guardWindow}, structs.DutyGuards, true
		})
	}
	r.update(func(txn *state.Txn) { txn.SetWindows(servers) })
	return r
}

func (r *region) change(id structs.NodeID, change func(*structs.Node)) {
	node := *r.node(id)
	change(&node)
	r.update(func(txn *state.Txn) { txn.PutNode(&node) })
}

var checked = structs.Windows{Shortest: guardWindow}

func TestGuardEvidence(t *testing.T) {
	t.Run("counts in a storm, and before a fence", func(t *testing.T) {
		r := guardedRegion(structs.GuardWatchdog, checked)
		r.fence(false)
		for id, node := range map[string]structs.NodeID{"a": "n1", "b": "n2", "c": "n3"} {
			r.lose(id, node)
		}
		r.expect(t, "a: wake on guard", "b: wake on guard", "c: wake on guard")
	})
	t.Run("frees a strict job's claim only if it is armed", func(t *testing.T) {
		for mode, verdict := range map[structs.GuardMode]string{structs.GuardWatchdog: "db: free-only on guard", structs.GuardUnarmed: "db: strict"} {
			r := guardedRegion(mode, checked)
			r.set(structs.NodeDisconnected, "n1")
			r.claim("db", "n1", structs.AllocUnknown)
			r.expect(t, verdict)
		}
	})
	t.Run("does not count if it assumes too long a window", func(t *testing.T) {
		r := guardedRegion(structs.GuardWatchdog, structs.Windows{Shortest: guardWindow - time.Second})
		r.lose("db", "n1")
		r.wait(time.Minute)
		r.expect(t, "db: release-after")
	})
	t.Run("does not count unless the guard has said that it is on duty", func(t *testing.T) {
		for _, duty := range []structs.Duty{"", structs.DutyIdle, structs.DutyAlone} {
			r := guardedRegion(structs.GuardWatchdog, checked)
			r.change("n1", func(node *structs.Node) { node.Duty = duty })
			r.lose("db", "n1")
			r.expect(t, "db: release-after")
		}
	})
	t.Run("says nothing of a node that is heard", func(t *testing.T) {
		r := guardedRegion(structs.GuardWatchdog, checked)
		r.claim("db", "n1", structs.AllocGone)
		r.expect(t, "db: no-evidence")
	})
}

func TestGuardGetsAWindowUnlessTheLeadersTimerRanOut(t *testing.T) {
	for name, silence := range map[string]func(*region){
		"set down by someone": func(r *region) {
			r.change("n1", func(node *structs.Node) { node.TimedOut = false })
			r.lose("db", "n1")
		},
		"purged": func(r *region) {
			r.change("n1", func(node *structs.Node) { node.TimedOut = false })
			r.set(structs.NodeGone, "n1")
			r.claim("db", "n1", structs.AllocLost)
		},
		"a server's window is not known": func(r *region) {
			r.update(func(txn *state.Txn) { txn.SetWindows(structs.Windows{Shortest: guardWindow, Unread: "denied"}) })
			r.lose("db", "n1")
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := guardedRegion(structs.GuardWatchdog, checked)
			silence(r)
			r.wait(guardWindow - time.Second)
			r.expect(t, "db: guard-window")
			// Servers with no leader renew a lease.
			r.update((*state.Txn).NoteUnsteady)
			r.wait(guardWindow - time.Second)
			r.expect(t, "db: guard-window")
			r.wait(time.Second)
			r.expect(t, "db: wake on guard")
		})
	}
}

func TestGuardDelaysNoCloudDisk(t *testing.T) {
	r := guardedRegion(structs.GuardWatchdog, structs.Windows{Unread: "denied"})
	r.controllers(structs.Instance{NodeID: "n6", Healthy: true, Attaches: true})
	r.detachFences()
	r.lose("db", "n1")
	r.expect(t, "db: wake on detach_fences")
}
