package decide

import (
	"testing"
	"time"

	"github.com/nomad-csi/nomad-csi/nomad/state"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// nodePlugins are healthy on these nodes.
func (r *region) nodePlugins(ids ...structs.NodeID) {
	r.editPlugin(func(p *structs.Plugin) {
		p.Nodes = nil
		for _, id := range ids {
			p.Nodes = append(p.Nodes, structs.Instance{NodeID: id, Healthy: true})
		}
	})
}

func (r *region) stalled(allocs ...*structs.Alloc) {
	r.update(func(txn *state.Txn) { txn.SetStalled(allocs) })
}

func editing(change func(*structs.Alloc)) func(*region) {
	return func(r *region) { r.edit("db", "n1", func(_ *structs.Volume, c *structs.Claim) { change(c.Alloc) }) }
}

const replaced = "replace-broken db@n1"

func deadMount(r *region) {
	running(r)
	r.nodePlugins("n1", "n2")
	r.troubled("n1", structs.MountDead, "db@n1", "db")
}

func TestADeadMount(t *testing.T) {
	vary(t, deadMount, moved, variants{
		{"is replaced", asItIs, replaced},
		{"once, whatever else it has lost", func(r *region) { r.listing(); r.wait(listAgainAfter); r.listing() }, replaced},
		{"not one that hangs", func(r *region) { r.troubled("n1", structs.MountHangs, "db@n1", "db") }, ""},
		{"nor another volume's", func(r *region) { r.troubled("n1", structs.MountDead, "db@n1", "logs") }, ""},
		{"nor one with no claim", func(r *region) { r.troubled("n1", structs.MountDead, "old", "db") }, ""},
		{"nor one that is stopping", func(r *region) { r.edit("db", "n1", stopping) }, ""},
		{"or has been asked to", editing(func(a *structs.Alloc) { a.Moved = true }), ""},
		{"nor a batch job's", editing(func(a *structs.Alloc) { a.Batch = true }), ""},
		{"not if the setting forbids", func(r *region) { r.config.Plugins["san"] = PluginRules{ReplaceBroken: new(false)} }, ""},
		{"not by a command", func(r *region) { r.config.OneOff = true }, ""},
		{"nor for an order", func(r *region) { r.order = &Order{Volume: key("db")} }, ""},
		{"not behind a held claim", func(r *region) { r.lose("logs", "n2") }, ""},
		{"not on a node that does not answer", func(r *region) { r.probeN1(false) }, ""},
		{"a silent node's forgotten task is old news", func(r *region) { r.troubled("n2", structs.MountForgotten, "x", "db"); r.set(structs.NodeDown, "n2") }, replaced},
		{"not with no controller", (*region).noController, ""},
		{"not beside a forgotten task", func(r *region) { r.troubled("n2", structs.MountForgotten, "x", "db") }, ""},
		{"unless that has another volume", func(r *region) { r.free("logs", ""); r.troubled("n2", structs.MountForgotten, "x", "logs") }, replaced},
		{"its plugin gets time to return", func(r *region) { r.nodePlugins("n2") }, ""},
		{"and then it moves", func(r *region) { r.nodePlugins("n2"); r.wait(pluginReturns) }, replaced},
		{"if it can", func(r *region) { r.nodePlugins(); r.wait(pluginReturns) }, ""},
	})
}

func TestAMissingDiskIsReplacedOnTwoListings(t *testing.T) {
	lists := func(r *region, hosts map[string][]structs.HostID) {
		view := r.store.View()
		r.update(func(txn *state.Txn) { txn.PutListing(view, view, "san", r.now, hosts) })
	}
	twice := func(hosts map[string][]structs.HostID) func(*region) {
		return func(r *region) { lists(r, hosts); r.wait(listAgainAfter); lists(r, hosts) }
	}
	missing, none := twice(map[string][]structs.HostID{"db": nil}), map[string][]structs.HostID{"db": nil, "logs": nil}
	vary(t, func(r *region) { running(r); r.nodePlugins("n1", "n2") }, moved, variants{
		{"one", func(r *region) { r.listing() }, ""},
		{"two", missing, replaced},
		{"its node does not answer", func(r *region) { missing(r); r.probeN1(false) }, ""},
		{"an attach that does nothing", func(r *region) { r.provider("rbd.csi.ceph.com"); missing(r) }, ""},
		{"another host has it", twice(map[string][]structs.HostID{"db": {"elsewhere"}}), ""},
		{"another disk strays", func(r *region) {
			r.free("logs", "")
			twice(map[string][]structs.HostID{"db": nil, "logs": {"elsewhere"}})(r)
		}, replaced},
		{"a plugin that names no host at all", func(r *region) { r.claim("logs", "n2", structs.AllocRunning); twice(none)(r) }, ""},
		{"nor for the replacement", func(r *region) { r.free("db", "n1"); r.listing(); r.wait(time.Second); running(r); missing(r) }, ""},
		{"one that once has", func(r *region) { r.listing("h1"); r.claim("logs", "n2", structs.AllocRunning); twice(none)(r) }, replaced + ", replace-broken logs@n2"},
	})
	vary(t, running, says, variants{{"a claim that the storage belies settles no stray", func(r *region) { r.listing("h2") }, "db: no-evidence"}})
	vary(t, func(r *region) { running(r); r.listing() }, func(r *region) []string { return r.plan().List }, []variant[[]string]{
		{"too soon for the second", asItIs, nil},
		{"time for it", func(r *region) { r.wait(listAgainAfter) }, []string{"san"}},
	})
}

func TestAClosedNodeOpensWhenItHasLetGo(t *testing.T) {
	const opens = "restore-eligibility"
	closed := func(r *region) {
		r.change("n1", func(n *structs.Node) { n.Ineligible = true })
		r.remember(structs.Eligibility{NodeID: "n1", Eligible: true, Closed: true})
		running(r)
		r.wait(leastClosed)
	}
	moving := editing(func(a *structs.Alloc) { a.Moved = true })
	released := func(node structs.NodeID) func(*region) {
		return func(r *region) {
			r.claim("db", node, structs.AllocComplete, begun)
			r.wait(time.Second)
			r.free("db", node)
		}
	}
	vary(t, closed, moved, variants{
		{"nothing leaves", asItIs, opens},
		{"not at once", func(r *region) { r.wait(-time.Millisecond) }, ""},
		{"one is asked to stop", moving, ""},
		{"one is stopping", func(r *region) { r.edit("db", "n1", stopping) }, ""},
		{"on another node", func(r *region) { r.claim("logs", "n2", structs.AllocRunning, stopping) }, opens},
		{"for too long", func(r *region) { moving(r); r.wait(mostClosed) }, opens},
		{"a second detach may follow", released("n1"), ""},
		{"for another node", released("n2"), opens},
		{"not any more", func(r *region) { released("n1")(r); r.wait(2 * time.Second) }, opens},
		{"ours is under way", func(r *region) { r.wait(mostClosed); r.takeSlot("logs") }, ""},
		{"to another host", func(r *region) { r.remember(structs.DetachSlot{Plugin: "san", Host: "h2", Since: r.now}) }, opens},
		{"or was", func(r *region) { r.takeSlot("logs"); r.wait(LongestCall) }, opens},
		{"ours is next", func(r *region) { r.free("db", "n1"); r.wait(time.Second); strayOnN1(r); r.answers("n1") }, ""},
		{"it is held", func(r *region) { r.free("db", "n1"); strayOnN1(r); r.asks("n1") }, opens},
		{"another node's is next", func(r *region) { r.lose("logs", "n2"); r.mark("n2") }, opens},
	})
}

func TestNoJobIsHastenedIntoASecondDetach(t *testing.T) {
	released := func(r *region) {
		r.claim("db", "n1", structs.AllocComplete, begun)
		r.block(true, 1, structs.VolumeRequest{Source: "db"})
		r.wait(2 * time.Second)
		r.free("db", "n1")
	}
	quiet := func(r *region) { r.wait(3 * time.Second) }
	vary(t, released, func(r *region) bool { return len(r.plan().Evaluate) > 0 }, truths{
		{"just released", asItIs, false},
		{"quiet for longer than that took", quiet, true},
		{"a share", (*region).fileShare, true},
		{"its node is silent", func(r *region) { r.set(structs.NodeDown, "n1") }, true},
		{"another release is under way", func(r *region) { quiet(r); r.claim("logs", "n2", structs.AllocComplete, begun) }, false},
		{"for good", func(r *region) { r.claim("logs", "n2", structs.AllocComplete, begun); r.retry("logs") }, true},
		{"long after", func(r *region) { r.wait(LongestCall); r.claim("logs", "n2", structs.AllocComplete, begun) }, true},
		{"another is only stopping", func(r *region) { quiet(r); r.claim("logs", "n2", structs.AllocRunning, stopping) }, true},
		{"another volume is written", func(r *region) { quiet(r); r.free("logs", "") }, true},
		{"another plugin releases", func(r *region) {
			quiet(r)
			r.claim("a", "n2", structs.AllocComplete, begun, elsewhere)
			r.claim("b", "n2", structs.AllocComplete, begun, elsewhere)
			r.free("b", "n2")
		}, true},
		{"its job has another volume, which is missing", func(r *region) {
			r.update(func(txn *state.Txn) {
				txn.SetBlocked([]*structs.BlockedJob{{EvalID: "e", Groups: []structs.Group{{Volumes: []structs.VolumeRequest{{Source: "none"}}}, {Volumes: []structs.VolumeRequest{{Source: "db"}}}}, Job: key("web")}})
			})
			quiet(r)
		}, true},
		{"we freed it", func(r *region) { r.claim("db", "n1", structs.AllocComplete); r.wait(time.Second); r.free("db", "n1") }, true},
	})
}
