package decide

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/nomad-csi/nomad-csi/nomad/state"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

func lost(r *region)    { r.lose("db", "n1") }
func running(r *region) { r.claim("db", "n1", structs.AllocRunning) }

func TestOutcome(t *testing.T) {
	vary(t, running, first(func(s subject) Outcome { return s.Outcome }), []variant[Outcome]{
		{"Nomad has begun, and it runs", func(r *region) { r.edit("db", "n1", begun) }, InUse},
		{"told to stop", func(r *region) { r.edit("db", "n1", stopping) }, InUse},
		{"begun and forgotten", func(r *region) { r.lose("db", "n1", begun); r.wait(releaseAfter) }, Releasing},
		{"our detach is out", func(r *region) { r.strictClaim(); r.mark("n1"); r.takeSlot("db") }, Releasing},
	})
}

func (r *region) takeSlot(disk string) {
	r.remember(structs.DetachSlot{Plugin: "san", ExternalID: disk, Host: "h1", Since: r.now})
}

func TestWhatAnOrderCovers(t *testing.T) {
	anyNode := func(r *region) { r.order = &Order{Volume: key("db")} }
	vary(t, anyNode, first(func(s subject) bool { return s.Ordered }), truths{
		{"not one that is stopping", func(r *region) { r.claim("db", "n1", structs.AllocRunning, stopping) }, false},
		{"unless its node is named", func(r *region) { running(r); r.forces("n1") }, true},
		{"one that has ended", func(r *region) { r.claim("db", "n1", structs.AllocComplete) }, true},
		{"one on a silent node", func(r *region) { running(r); r.set(structs.NodeDown, "n1") }, true},
	})
	word := func(r *region) {
		running(r)
		r.probeN1(false)
		r.order = &Order{Volume: key("logs"), Node: "n1", Off: true, Since: r.now}
	}
	vary(t, word, first(func(s subject) bool { return s.Collateral }), truths{
		{"a word about a machine takes its other claims along", asItIs, true},
		{"its own is ordered", func(r *region) { r.order.Volume = key("db") }, false},
		{"a silent node is not marked down", func(r *region) { r.set(structs.NodeDown, "n1") }, false},
		{"a fence's word is no order", func(r *region) { r.order.Off = false; r.powerIsOff("n1") }, false},
	})
}

func TestStrictModeHasEnded(t *testing.T) {
	vary(t, func(r *region) { r.lose("db", "n1", strict) }, first(func(s subject) bool { return s.StrictEnded() }), truths{
		{"lost", asItIs, true},
		{"told to stop", func(r *region) { r.strictClaim(strict, stopping) }, true},
		{"still unknown", func(r *region) { r.strictClaim(strict) }, false},
		{"never strict", lost, false},
		{"never seen", func(r *region) { r.free("db", "n1"); r.claim("db", "n1", structs.AllocGone) }, false},
		{"its node is back", func(r *region) { r.set(structs.NodeReady, "n1") }, false},
		{"its machine is off", func(r *region) { r.mark("n1") }, false},
		{"it had finished", func(r *region) { r.claim("db", "n1", structs.AllocFailed, strict, exitUnseen) }, false},
	})
}

func TestGoneFrom(t *testing.T) {
	gone := func(then func(*region)) func(*region) bool {
		return func(r *region) bool {
			c := r.plan().Cases[0]
			then(r)
			return c.GoneFrom(r.store.View())
		}
	}
	vary(t, lost, gone(running), truths{{"in use again", asItIs, false}, {"an attachment", owed, true}})
	vary(t, lost, gone(func(r *region) { r.free("db", "n1") }), truths{{"freed", asItIs, true}})
	vary(t, lost, gone(func(r *region) { r.dropVolume("db") }), truths{{"deregistered", asItIs, true}})
}

func TestEvidenceIsRecordedOnlyForTheNamedNodesNumberedOutage(t *testing.T) {
	vary(t, asItIs, first(func(s subject) structs.Evidence { return s.AsOwed(s.now).Evidence }), []variant[structs.Evidence]{
		{"named", func(r *region) { lost(r); r.forces("n1") }, structs.EvidenceOperator},
		{"taken along", func(r *region) { r.lose("a", "n2"); lost(r); r.forces("n1") }, ""},
		{"not yet numbered", func(r *region) { running(r); r.unnoticed() }, ""},
	})
}

func TestMissingDisk(t *testing.T) {
	vary(t, func(r *region) { running(r); r.listing() }, func(r *region) int { return len(r.plan().Missing) }, []variant[int]{
		{"runs", asItIs, 1},
		{"deregistered since", func(r *region) { r.dropVolume("db") }, 0},
		{"freed since", func(r *region) { r.free("db", "n1") }, 0},
		{"its machine is off", (*region).unnoticed, 0},
	})
}

func TestWriterOnANodeThatIsHeard(t *testing.T) {
	vary(t, asItIs, says, variants{
		{"a node that is starting", func(r *region) { r.set(structs.NodeInitializing, "n1"); r.claim("db", "n1", structs.AllocComplete) }, "db: unsettled"},
		{"and runs it", func(r *region) { r.set(structs.NodeInitializing, "n1"); running(r) }, "db: unsettled"},
		{"a lost one's tasks are not known to live", func(r *region) { r.claim("db", "n1", structs.AllocLost, tasksAlive) }, "db: stop-time"},
		{"and get their time", func(r *region) { r.claim("db", "n1", structs.AllocLost); r.wait(time.Minute) }, "db: wake on stop_time"},
		{"which a poststop task has none of", func(r *region) { r.claim("db", "n1", structs.AllocLost, poststop); r.wait(time.Minute) }, "db: no-evidence"},
		{"nor are a purged one's", func(r *region) {
			r.claim("db", "n1", structs.AllocFailed, tasksAlive)
			r.claim("db", "n1", structs.AllocGone)
		}, "db: no-evidence"},
		{"a release that would pull a shared disk is no proof", func(r *region) {
			r.claim("db", "n1", structs.AllocGone, onSharedDisk, begun)
			r.claim("twin", "n1", structs.AllocRunning, onSharedDisk)
		}, "db: no-evidence"},
	})
}

func TestWriterOnASilentNode(t *testing.T) {
	guarded := func(r *region) {
		r.detachFences()
		r.change("n1", func(n *structs.Node) {
			n.Guard, n.Duty = structs.Guard{Mode: structs.GuardWatchdog, Window: guardWindow}, structs.DutyGuards
		})
	}
	vary(t, guarded, says, variants{
		{"a strict job waits for the guard", func(r *region) { r.strictClaim() }, "db: guard-window"},
		{"so does any in a storm", func(r *region) { lost(r); r.set(structs.NodeDown, "n2", "n3") }, "db: guard-window"},
		{"and one whose disk stays attached", func(r *region) {
			r.lose("db", "n1", onSharedDisk)
			r.install("n1b", "worker-1", "h1")
			r.claim("twin", "n1b", structs.AllocRunning, onSharedDisk)
		}, "db: guard-window"},
	})
	vary(t, func(r *region) { r.fence(false); lost(r) }, says, variants{
		{"a fence that has never said on", func(r *region) { r.fenceSays("n1", true) }, "db: fence-unproven"},
		{"one whose answer is old", func(r *region) { r.powerIsOff("n1"); r.wait(time.Minute) }, "db: fence"},
		{"one that says on", func(r *region) { r.fenceSays("n1", false) }, "db: fence"},
	})
	inStorm := func(evidence structs.Evidence) func(*region) {
		return func(r *region) {
			r.editOwed(func(o *structs.OwedDetach) { o.Evidence = evidence })
			r.set(structs.NodeDown, "n2", "n3")
		}
	}
	vary(t, owed, says, variants{
		{"a word carries over in a storm", inStorm(structs.EvidenceOperator), "db: detach-only on operator"},
		{"a guess does not", inStorm(structs.EvidenceTimer), "db: storm"},
	})
}

func TestWhatACommandTimesFrom(t *testing.T) {
	left := func(r *region) string {
		r.wait(time.Minute)
		listed := r.store.View().Listing("san").Hosts["db"]
		r.asCommand()
		r.config.Plugins = map[string]PluginRules{AnyPlugin: {ReleaseAfter: releaseAfter}}
		if r.wantDB(); listed != nil {
			r.listing(listed...)
		}
		explained := r.plan().Cases[0].Explain(r.now)
		return explained[strings.LastIndex(explained, "("):]
	}
	const dated, undated = "(4m0s left)", "(only a watcher knows since when: at most 5m0s left)"
	stray := func(r *region) { r.free("db", "n1"); r.listing("h1") }
	vary(t, asItIs, left, variants{
		{"a purged allocation on a silent node", func(r *region) { r.set(structs.NodeDown, "n1"); r.claim("db", "n1", structs.AllocGone) }, dated},
		{"a stray on a silent node", func(r *region) { r.set(structs.NodeDown, "n1"); stray(r) }, dated},
		{"on one that is gone", func(r *region) { r.keepRecords(); r.set(structs.NodeGone, "n1"); stray(r) }, undated},
		{"a record made later in the outage", func(r *region) {
			owed(r)
			r.editOwed(func(o *structs.OwedDetach) { o.Since = r.now.Add(30 * time.Second) })
		}, dated},
		{"a record on a node that is gone", func(r *region) { r.keepRecords(); owed(r); r.set(structs.NodeGone, "n1") }, dated},
	})
	vary(t, running, first(func(s subject) bool { return s.Undated }), truths{{"a purged allocation's time to stop", func(r *region) {
		r.claim("db", "n1", structs.AllocGone)
		r.config.OneOff = true
	}, true}})
	vary(t, running, first(func(s subject) string { return s.Explain(s.now) }), variants{{"a timer that is over", func(r *region) {
		r.claim("db", "n1", structs.AllocGone)
		r.config.OneOff = true
		r.forces("n1")
	}, "an operator confirmed that the writer has stopped"}})
}

func TestGate(t *testing.T) {
	gate := func(r *region) Reason { return r.plan().Gate }
	byHand := func(r *region) { lost(r); r.mark("n1"); r.order = &Order{Volume: key("db")} }
	vary(t, byHand, gate, []variant[Reason]{
		{"an operator is not paused", (*region).pause, ""},
		{"but must force past what is hidden", (*region).hideSome, PartialView},
		{"and past a held claim", func(r *region) { r.lose("logs", "n2") }, Blocked},
		{"whose release has not begun", func(r *region) { r.lose("logs", "n2", begun) }, ""},
	})
	another := func(r *region) {
		lost(r)
		r.forces("n1")
		r.lose("logs", "n2")
	}
	unknownHost := func(r *region) {
		r.change("n2", func(n *structs.Node) { n.Hosts = nil })
		r.mark("n2")
	}
	vary(t, another, func(r *region) bool { return r.plan().Cases[1].Collateral }, truths{
		{"a blocker is listed", asItIs, true},
		{"no other claim is", func(r *region) { r.claim("logs", "n2", structs.AllocUnknown) }, false},
	})
	vary(t, another, says, variants{
		{"force takes a blocker along", asItIs, "db: wake on operator, logs: wake on operator"},
		{"only if it frees its own", func(r *region) { r.set(structs.NodeReady, "n1"); running(r) }, "db: running, logs: release-after"},
		{"not if another would go anyway", func(r *region) { r.forces("n3"); r.mark("n1") }, "db: blocked, logs: release-after"},
		{"never one that blocks nothing", func(r *region) { r.claim("logs", "n2", structs.AllocUnknown) }, "db: wake on operator, logs: strict"},
		{"one that is about to be lost", func(r *region) { r.claim("logs", "n2", structs.AllocRunning) }, "db: wake on operator, logs: unsettled"},
		{"one on an unknown host", unknownHost, "db: wake on operator, logs: wake on operator"},
		{"one with no controller", func(r *region) {
			r.edit("logs", "n2", func(v *structs.Volume, _ *structs.Claim) { v.Disk.Plugin = "other" })
			r.change("n2", func(n *structs.Node) { n.Hosts = map[string]structs.HostID{"other": "h2"} })
			r.mark("n2")
		}, "db: wake on operator, logs: wake on operator"},
		{"never an ordered one that cannot go", func(r *region) {
			r.free("logs", "n2")
			r.claim("db", "n2", structs.AllocLost)
			unknownHost(r)
			r.forces("")
		}, "db: blocked, db: unknown-host"},
	})
}

func TestStorageHabits(t *testing.T) {
	storage := func(look func(Storage) bool) func(*region) bool {
		return func(r *region) bool { return look(r.plan().Storage("san")) }
	}
	bare := func(r *region) { r.update(func(txn *state.Txn) { txn.PutPlugin(&structs.Plugin{ID: "san"}) }) }
	vary(t, bare, storage(func(s Storage) bool { return s.Attaches }), truths{
		{"no sign of a controller", asItIs, false},
		{"one is expected", func(r *region) { r.editPlugin(func(p *structs.Plugin) { p.Counts.ControllersExpected = 1 }) }, true},
		{"one is listed", func(r *region) {
			r.editPlugin(func(p *structs.Plugin) { p.Controllers = []structs.Instance{{NodeID: "n6"}} })
		}, true},
		{"a cloud has one", func(r *region) { r.provider("ebs.csi.aws.com") }, true},
	})
	vary(t, (*region).detachFences, storage(Storage.Fences), truths{{"known to attach", asItIs, true}, {"only assumed to", (*region).noController, false}})
	lists := func(r *region) { r.editPlugin(func(p *structs.Plugin) { p.Controllers[0].ListsHosts = true }) }
	vary(t, asItIs, storage(func(s Storage) bool { return s.CanList }), truths{
		{"no listing", asItIs, false},
		{"a listing", lists, true},
		{"of replicas", func(r *region) { lists(r); r.provider("linstor.csi.linbit.com") }, false},
		{"from a silent node", func(r *region) { lists(r); r.set(structs.NodeDown, "n6") }, false},
	})
	forAll := func(r *region) { r.config.Plugins[AnyPlugin] = PluginRules{DetachFences: new(true)} }
	linstor := func(r *region) { forAll(r); r.provider("linstor.csi.linbit.com") }
	vary(t, asItIs, storage(func(s Storage) bool { return s.Refusal != "" }), truths{
		{"a share with no setting", (*region).fileShare, false},
		{"one that may have a controller yet", func(r *region) { bare(r); forAll(r) }, false},
		{"any plugin", forAll, false},
		{"replicas", linstor, true},
		{"named by themselves", func(r *region) { linstor(r); r.detachFences() }, false},
		{"by the watcher's record", func(r *region) {
			r.provider("linstor.csi.linbit.com")
			r.remember(structs.PluginRecord{Plugin: "san", DetachFences: true})
			r.asCommand()
		}, false},
	})
	denied := func(r *region) { r.update(func(txn *state.Txn) { txn.SetMemoryFault("denied") }) }
	vary(t, func(r *region) { r.provider("ebs.csi.aws.com") }, storage(Storage.Fences), truths{
		{"a watcher goes by no record", func(r *region) { r.remember(structs.PluginRecord{Plugin: "san"}) }, true},
		{"nor by the lack of one", denied, true},
		{"a command with no record", (*region).asCommand, true},
		{"one that may not read it", func(r *region) { r.asCommand(); denied(r) }, false},
	})
}

func TestWhatIsRemembered(t *testing.T) {
	has := func(list func(*Plan) []structs.Record, path string) func(*region) bool {
		return func(r *region) bool {
			return slices.ContainsFunc(list(r.plan()), func(record structs.Record) bool { return record.Path() == path })
		}
	}
	remembered, forgotten := func(p *Plan) []structs.Record { return p.Remember }, func(p *Plan) []structs.Record { return p.Forget }
	vary(t, asItIs, has(remembered, structs.NodeRecord{NodeID: "n1"}.Path()), truths{
		{"a node", asItIs, true},
		{"with no plugin", func(r *region) { r.change("n1", func(n *structs.Node) { n.Hosts = nil }) }, false},
	})
	plugin := structs.PluginRecord{Plugin: "san"}.Path()
	bare := func(r *region) { r.update(func(txn *state.Txn) { txn.PutPlugin(&structs.Plugin{ID: "san"}) }) }
	vary(t, running, has(remembered, plugin), truths{
		{"a share", bare, true},
		{"with no volume yet", func(r *region) { bare(r); r.dropVolume("db") }, false},
		{"one that may attach", (*region).noController, false},
	})
	vary(t, (*region).keepRecords, has(forgotten, plugin), truths{
		{"there", asItIs, false},
		{"gone", (*region).dropPlugin, true},
		{"with a volume", func(r *region) { r.dropPlugin(); running(r) }, false},
		{"perhaps with one", func(r *region) { r.dropPlugin(); r.hideSome() }, false},
	})
}

func TestWhoIsWoken(t *testing.T) {
	blocked := func(r *region) {
		r.free("db", "n1")
		r.block(true, 1, structs.VolumeRequest{Source: "db"})
		r.free("db", "n1")
	}
	reader := func(r *region) { r.claim("db", "n1", structs.AllocRunning, readOnly) }
	vary(t, blocked, func(r *region) bool { return len(Wakeable(r.store.View())) > 0 }, truths{
		{"free", asItIs, true},
		{"not readable", func(r *region) {
			r.update(func(txn *state.Txn) {
				txn.PutVolume(&structs.Volume{Key: key("db"), ModifyIndex: r.index, Unreadable: true})
			})
		}, false},
		{"beside a reader", reader, true},
		{"if it was blocked on a volume", func(r *region) { r.block(false, 1, structs.VolumeRequest{Source: "db"}); reader(r) }, false},
		{"behind its own claim", func(r *region) { running(r); r.edit("db", "n1", ofWeb) }, false},
	})
	two := func(r *region) {
		r.free("db", "n1")
		running(r)
		r.block(true, 1, structs.VolumeRequest{Source: "new"}, structs.VolumeRequest{Source: "db"})
		r.free("new", "")
	}
	vary(t, two, func(r *region) bool { return len(Wakeable(r.store.View())) > 0 }, truths{
		{"another job has its other volume", asItIs, false},
		{"a collected allocation has", func(r *region) { r.claim("db", "n1", structs.AllocGone) }, false},
		{"it has that itself", func(r *region) { r.edit("db", "n1", ofWeb) }, true},
	})
}

func ofWeb(_ *structs.Volume, c *structs.Claim) { c.Alloc.Job = key("web") }

func TestRivals(t *testing.T) {
	for name, c := range map[string]struct {
		request structs.VolumeRequest
		claim   structs.Claim
		rival   bool
	}{
		"a reader and a writer": {structs.VolumeRequest{ReadOnly: true, AccessMode: structs.MultiNodeSingleWriter}, structs.Claim{Mode: structs.ClaimWrite, AccessMode: structs.MultiNodeSingleWriter}, false},
		"many writers":          {structs.VolumeRequest{AccessMode: structs.MultiNodeMultiWriter}, structs.Claim{Mode: structs.ClaimWrite, AccessMode: structs.MultiNodeMultiWriter}, false},
		"another mode":          {structs.VolumeRequest{AccessMode: structs.SingleNodeWriter}, structs.Claim{Mode: structs.ClaimRead, AccessMode: structs.MultiNodeReader}, true},
		"a reader that goes":    {structs.VolumeRequest{AccessMode: structs.SingleNodeWriter}, structs.Claim{Mode: structs.ClaimRead}, false},
	} {
		assert.Equal(t, c.rival, len(Need{Request: c.request}.Rivals(&structs.Volume{Claims: []structs.Claim{c.claim}})) > 0, name)
	}
}
