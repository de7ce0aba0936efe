package decide

import (
	"errors"
	"testing"
	"time"

	"github.com/nomad-csi/nomad-csi/nomad/outage"
	"github.com/nomad-csi/nomad-csi/nomad/state"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// These test package outage, on the regions that its only user decides on.

func ofN1[Seen any](look func(outage.Outage) Seen) func(*region) Seen {
	return func(r *region) Seen { return look(r.plan().Outages.Of("n1")) }
}

func down(r *region)   { r.set(structs.NodeDown, "n1") }
func purged(r *region) { r.set(structs.NodeGone, "n1") }

func guard(r *region) {
	r.change("n1", func(n *structs.Node) {
		n.Guard, n.Duty = structs.Guard{Mode: structs.GuardWatchdog, Window: guardWindow}, structs.DutyGuards
	})
}

func TestPhase(t *testing.T) {
	aWeek := func(r *region) { r.wait(outage.ForgetAfter + time.Second) }
	vary(t, asItIs, ofN1(func(o outage.Outage) outage.Phase { return o.Phase }), []variant[outage.Phase]{
		{"ready", asItIs, outage.Heard},
		{"it answers, whoever says it is off", func(r *region) { r.powerIsOff("n1"); r.tells() }, outage.Heard},
		{"a probe fails", func(r *region) { r.probeN1(false) }, outage.Unanswered},
		{"which says nothing of a guard", func(r *region) { guard(r); r.probeN1(false) }, outage.Unanswered},
		{"a word about another", func(r *region) { r.probeN1(false); r.tells(); r.order.Node = "n2" }, outage.Unanswered},
		{"a word about it", func(r *region) { r.probeN1(false); r.tells() }, outage.Stopped},
		{"down, where only a stored word counts", func(r *region) { down(r); r.tells() }, outage.Silent},
		{"a week on", func(r *region) { down(r); aWeek(r) }, outage.Silent},
		{"its guard's window is over", func(r *region) { guard(r); down(r); r.wait(guardWindow) }, outage.Stopped},
		{"a new watcher waits for that", func(r *region) { guard(r); down(r); r.wait(guardWindow); r.restart() }, outage.Silent},
		{"a command does not", func(r *region) { guard(r); down(r); r.wait(guardWindow); r.asCommand() }, outage.Stopped},
		{"unless Nomad has no time for it", func(r *region) { guard(r); purged(r); r.config.OneOff = true }, outage.Silent},
		{"gone", purged, outage.Silent},
		{"for a week", func(r *region) { purged(r); aWeek(r) }, outage.Forgotten},
		{"with a claim", func(r *region) { lost(r); purged(r); aWeek(r) }, outage.Silent},
	})
	vary(t, asItIs, ofN1(outage.Outage.Status), []variant[structs.NodeStatus]{
		{"off", (*region).unnoticed, outage.StatusOff},
		{"and down", func(r *region) { r.unnoticed(); down(r) }, structs.NodeDown},
	})
}

func TestWordLasts(t *testing.T) {
	vary(t, (*region).tells, ofN1(func(o outage.Outage) bool { return o.Told }), truths{
		{"when Nomad catches up", func(r *region) { r.probeN1(false); r.wait(time.Second); down(r) }, true},
		{"not into a later outage", func(r *region) { r.wait(time.Minute); r.probeN1(false); down(r) }, false},
	})
	vary(t, func(r *region) { purged(r); r.mark("n1") }, ofN1(func(o outage.Outage) bool { return o.Marked }), truths{
		{"on a purged node", asItIs, true},
		{"until it is back", func(r *region) { r.install("n1", "worker-1", "h1"); down(r) }, false},
		{"or shows that it was", func(r *region) { r.claim("db", "n1", structs.AllocGone) }, false},
	})
}

func TestOutageOutlastsARestart(t *testing.T) {
	age := func(r *region) time.Duration {
		r.wait(time.Hour)
		r.restart()
		return r.now.Sub(r.plan().Outages.Of("n1").Since)
	}
	vary(t, func(r *region) { r.set(structs.NodeDisconnected, "n1"); r.keepRecords() }, age, []variant[time.Duration]{
		{"Nomad moves its own time", func(r *region) { r.wait(time.Hour); down(r) }, 2 * time.Hour},
		{"or forgets it", purged, time.Hour},
		{"another outage", func(r *region) { r.wait(time.Hour); r.set(structs.NodeReady, "n1"); down(r) }, time.Hour},
		{"one that no watcher saw", func(r *region) { r.set(structs.NodeReady, "n1"); r.keepRecords(); purged(r) }, 0},
	})
}

func TestAWatcherThatIsBehindKeepsAnothersRecordOfAnOutage(t *testing.T) {
	kept := func(r *region) bool {
		r.remember(structs.NodeRecord{NodeID: "n1", Name: "worker-1", SilentSince: r.now, Outage: structs.OutageID(r.node("n1").ModifyIndex + 1)})
		r.keepRecords()
		return !r.plan().View.Memory.Nodes["n1"].SilentSince.IsZero()
	}
	vary(t, asItIs, kept, truths{{"the node still reads ready", asItIs, true}})
}

func TestTrustInAFence(t *testing.T) {
	saidOn := func(r *region) { r.fence(false); r.fenceSays("n1", false); r.keepRecords() }
	vary(t, asItIs, ofN1(func(o outage.Outage) outage.Trust { return o.Fence }), []variant[outage.Trust]{
		{"by its plug", func(r *region) { r.config.Fences = outage.Fences{{Plugs: map[string]string{"worker-1": "1"}}} }, outage.Unproven},
		{"not for a node with no name", func(r *region) {
			r.config.Fences = outage.Fences{{Nodes: []string{"*"}}}
			r.change("n1", func(n *structs.Node) { n.Name = "" })
		}, outage.NoFence},
		{"it has said on to an earlier watcher", func(r *region) { saidOn(r); r.restart() }, outage.Believed},
		{"and has lied since", func(r *region) { saidOn(r); r.fenceSays("n1", true); r.wait(time.Second); r.probeN1(true) }, outage.Unproven},
		{"it is out of the config", func(r *region) { saidOn(r); r.config.Fences = nil }, outage.NoFence},
		{"a command cannot read the record", func(r *region) {
			r.asCommand()
			r.update(func(txn *state.Txn) {
				txn.PutUnreadable(structs.NodeRecord{NodeID: "n1"}.Path(), 1, errors.New("lost key"))
			})
		}, outage.Unproven},
	})
	vary(t, func(r *region) { r.fence(false) }, func(r *region) structs.FenceReach { return r.config.Fences[0].Reach() }, []variant[structs.FenceReach]{
		{"one that only asks reaches nothing", func(r *region) { r.config.Fences[0].PowerOff = false }, ""},
	})
}

func TestWhoMakesAStorm(t *testing.T) {
	storms := func(r *region) bool { return len(r.plan().Outages.Storms) > 0 }
	three := func(r *region) { r.install("n7", "worker-7", "h7"); r.set(structs.NodeDown, "n1", "n2", "n3") }
	seen := func(r *region) { r.update(func(txn *state.Txn) { txn.NoteStorm(r.node("n1"), r.now.Add(time.Hour)) }) }
	vary(t, three, storms, truths{
		{"three of seven", asItIs, true},
		{"one is back under a new ID", func(r *region) { r.install("n1b", "worker-1", "h1") }, false},
		{"one is gone, and held nothing", purged, false},
		{"one that held a claim", func(r *region) { r.claim("db", "n1", structs.AllocLost); purged(r) }, true},
		{"one whose work had ended", func(r *region) { r.allocs("n1", user("a", "db", structs.AllocComplete)) }, false},
		{"one that was seen in it", func(r *region) { seen(r); purged(r); r.wait(30 * time.Minute) }, true},
	})
	vary(t, asItIs, storms, truths{
		{"long dead nodes do not dilute it", func(r *region) {
			r.set(structs.NodeDown, "n4", "n5", "n6")
			r.wait(time.Hour)
			r.set(structs.NodeDown, "n1", "n2")
		}, true},
		{"one of two is none", func(r *region) { r.set(structs.NodeDown, "n3", "n4", "n5", "n6"); r.wait(time.Hour); down(r) }, false},
	})
}

func TestWhoIsAskedAndProbed(t *testing.T) {
	fenced := func(r *region) { r.fence(false); r.allocs("n1") }
	vary(t, fenced, func(r *region) int { return len(r.plan().Vet) }, []variant[int]{
		{"each fence is vetted", asItIs, 6},
		{"until it says on", func(r *region) { r.fenceSays("n1", false) }, 5},
		{"where there is a plugin", func(r *region) { r.change("n1", noHost) }, 5},
	})
	hangs := func(r *region) { r.detachFences(); lost(r); r.wait(PowerOffDelay) }
	vary(t, fenced, fenceOrders, variants{
		{"a detach that has just begun", func(r *region) { r.detachFences(); lost(r) }, ""},
		{"one that hangs", hangs, "off n1"},
		{"one that cannot begin", func(r *region) {
			hangs(r)
			r.pause()
			r.remember(structs.PluginRecord{Plugin: "san", Attaches: true})
			r.noController()
		}, ""},
		{"one on an operator's word", func(r *region) { hangs(r); r.mark("n1") }, ""},
		{"an answer of off is renewed", func(r *region) { lost(r); r.powerIsOff("n1") }, "ask n1"},
		{"once for a ready node", func(r *region) { running(r); r.unnoticed() }, "ask n1"},
		{"a strict task may be hidden", func(r *region) { lost(r); r.wait(PowerOffDelay); r.hideSome() }, "ask n1"},
		{"a reader waits, and no writer", func(r *region) {
			r.lose("db", "n1", readOnly)
			r.claim("logs", "n1", structs.AllocRunning)
			r.wait(PowerOffDelay)
		}, "ask n1"},
	})
	elected := func(r *region) {
		r.update(func(txn *state.Txn) {
			txn.SetRegion(structs.Region{Leader: "a"})
			txn.SetRegion(structs.Region{Leader: "b"})
		})
	}
	vary(t, running, func(r *region) int { return len(r.plan().Probe) }, []variant[int]{
		{"a writer with a fence", fenced, 1},
		{"not for an order about another", func(r *region) { fenced(r); r.forces("n2") }, 0},
		{"nor once it is silent", func(r *region) { fenced(r); down(r) }, 0},
		{"still once its claim is gone", func(r *region) { r.unnoticed(); r.free("db", "n1") }, 1},
		{"with a guard, after an election", func(r *region) { guard(r); elected(r) }, 1},
		{"with one that does not count", func(r *region) {
			guard(r)
			elected(r)
			r.update(func(txn *state.Txn) { txn.SetWindows(structs.Windows{Shortest: time.Second}) })
		}, 0},
	})
	vary(t, func(r *region) { guard(r); elected(r); r.probeN1(false) }, moved, variants{
		{"a watcher restarts its timer", asItIs, "restart-timer"},
		{"a command does not", func(r *region) { r.forces("n2") }, ""},
	})
}

func TestMarkComesLast(t *testing.T) {
	vary(t, func(r *region) { r.unnoticed(); r.allocs("n1") }, moved, variants{
		{"after the release", running, ""},
		{"and its answer, however late", func(r *region) { running(r); r.takeSlot("db"); r.wait(ReleaseFirstFor); r.probeN1(false) }, ""},
		{"not after another node's", func(r *region) {
			r.lose("logs", "n2", begun)
			r.set(structs.NodeGone, "n2")
			r.mark("n2")
			r.retry("logs")
		}, "mark-down"},
		{"nor after an attachment's", func(r *region) {
			r.free("db", "")
			r.wantDB()
			r.remember(structs.OwedDetach{Plugin: "san", ExternalID: "db", Host: "h1", NodeID: "n1"})
		}, "mark-down"},
	})
}

func TestDeadControllerIsTakenOut(t *testing.T) {
	own, other := structs.Instance{NodeID: "n1", AllocID: "ctl", Healthy: true, Attaches: true}, structs.Instance{NodeID: "n6", Healthy: true, Attaches: true}
	two := func(r *region) {
		r.controllers(own, other)
		running(r)
		r.allocs("n1", &structs.Alloc{ID: "ctl", Status: structs.AllocRunning})
		r.unnoticed()
	}
	vary(t, two, owing, variants{{"its disk is remembered meanwhile", asItIs, "0 1 0"}})
	vary(t, two, moved, variants{
		{"before the mark", asItIs, "stop-controller ctl"},
		{"which does not wait long", func(r *region) { r.wait(controllerLeaves) }, "stop-controller ctl, mark-down"},
		{"not the only one", func(r *region) { r.controllers(own) }, "mark-down"},
		{"nor where the fault is another's", func(r *region) { r.controllers(other, structs.Instance{NodeID: "n5"}) }, "mark-down"},
		{"nor for another node's claim", func(r *region) { r.free("db", "n1"); r.lose("logs", "n2", begun); r.mark("n2") }, "mark-down"},
		{"nor for another plugin's", func(r *region) {
			r.edit("db", "n1", func(v *structs.Volume, _ *structs.Claim) { v.Disk.Plugin = "other" })
		}, "mark-down"},
		{"nor for a share", func(r *region) {
			r.controllers(structs.Instance{NodeID: "n1", AllocID: "ctl", Healthy: true}, structs.Instance{NodeID: "n6", Healthy: true})
		}, ""},
	})
}

func TestWhatBarsAPurge(t *testing.T) {
	windows := func(w structs.Windows) func(*region) {
		return func(r *region) { r.update(func(txn *state.Txn) { txn.SetWindows(w) }) }
	}
	stays := func(status structs.AllocStatus) func(*region) {
		return func(r *region) { r.allocs("n1", &structs.Alloc{Status: status, Group: structs.Group{NoReplace: true}}) }
	}
	unread := windows(structs.Windows{Unread: "denied"})
	vary(t, func(r *region) { r.unnoticed(); r.allocs("n1", user("a", "db", structs.AllocRunning)) }, func(r *region) PurgeBar { return r.plan().Moves[0].NoPurge },
		[]variant[PurgeBar]{
			{"nothing, by default", asItIs, ""},
			{"the setting", func(r *region) { r.config.Purge = PurgeNever }, PurgeForbidden},
			{"host volumes", func(r *region) { r.change("n1", func(n *structs.Node) { n.LosesVolumes = true }) }, HasHostVolumes},
			{"strict introduction", windows(structs.Windows{Servers: []structs.Server{{StrictIntroduction: true}}}), NeedsIntroduction},
			{"settings that cannot be read", unread, IntroductionUnread},
			{"unless it is asked for", func(r *region) { unread(r); r.config.Purge = PurgeUnlessHarmful }, ""},
			{"the dead server's need not be", windows(structs.Windows{Servers: []structs.Server{{}}, Unread: "no answer"}), ""},
			{"replace = false", stays(structs.AllocRunning), KeepsItsAllocs},
			{"once that has ended", stays(structs.AllocComplete), ""},
			{"allocations that are not read", func(r *region) { r.restart(); r.unnoticed() }, KeepsItsAllocs},
		})
}
