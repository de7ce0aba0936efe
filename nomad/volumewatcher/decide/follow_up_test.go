package decide

import (
	"cmp"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/nomad-csi/nomad-csi/nomad/state"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

func (r *region) jobHas(job string, stubs ...structs.AllocStub) {
	r.update(func(txn *state.Txn) { txn.SetJobAllocs(map[structs.Key][]structs.AllocStub{key(job): stubs}) })
}

func failedOnClaim(name string) structs.AllocStub {
	return structs.AllocStub{ID: "next", Name: name, NodeID: "n2", Status: structs.AllocFailed, FailedOnClaim: true, CreateIndex: 2}
}

// failedOver has db free, after its allocation was lost on n1 and its successor failed on the claim.
func failedOver(r *region) {
	r.detachFences()
	r.set(structs.NodeDown, "n1")
	r.free("db", "")
	r.allocs("n1", user("old", "db", structs.AllocLost))
	r.jobHas("db", failedOnClaim("db"))
}

func oldIs(change func(*structs.Alloc)) func(*region) {
	return func(r *region) { r.allocs("n1", with(user("old", "db", structs.AllocLost), change)) }
}

const rescheduled = "reschedule old"

func TestWhichNodesAreFollowedUp(t *testing.T) {
	late := func(r *region) { failedOver(r); r.wait(FollowUpFor) }
	vary(t, late, moved, variants{
		{"not for ever", asItIs, ""},
		{"one that is disconnected", func(r *region) { r.set(structs.NodeDisconnected, "n1") }, rescheduled},
		{"or known to be off", func(r *region) { r.mark("n1") }, rescheduled},
		{"or named in an order", func(r *region) { r.forces("n1") }, rescheduled},
		{"not another", func(r *region) { r.forces("n2") }, ""},
		{"or that we have just detached from", func(r *region) {
			r.update(func(txn *state.Txn) { txn.NoteAnswered(structs.OwedDetach{NodeID: "n1"}, r.now) })
		}, rescheduled},
	})
	finished := oldIs(func(a *structs.Alloc) { a.Status = structs.AllocComplete })
	vary(t, failedOver, moved, variants{
		{"one with no plugin", func(r *region) { r.change("n1", noHost) }, ""},
		{"one that is back", func(r *region) { finished(r); r.set(structs.NodeReady, "n1"); r.forces("n1") }, ""},
		{"one that is yet to be marked down", func(r *region) { finished(r); r.set(structs.NodeReady, "n1"); r.unnoticed() }, "mark-down"},
	})
}

func TestReschedule(t *testing.T) {
	sibling := func(change func(*structs.AllocStub)) func(*region) {
		return func(r *region) {
			other := structs.AllocStub{Name: "other", Status: structs.AllocFailed}
			change(&other)
			r.jobHas("db", failedOnClaim("db"), other)
		}
	}
	vary(t, failedOver, moved, variants{
		{"a failed claim", asItIs, rescheduled},
		{"not beside a failed task", sibling(func(*structs.AllocStub) {}), ""},
		{"one that is replaced", sibling(func(a *structs.AllocStub) { a.Stopping = true }), rescheduled},
		{"another failed claim", sibling(func(a *structs.AllocStub) { a.FailedOnClaim = true }), rescheduled},
		{"one that runs", sibling(func(a *structs.AllocStub) { a.Status = structs.AllocRunning }), rescheduled},
		{"that is replaced already", func(r *region) {
			next := failedOnClaim("db")
			next.Stopping = true
			r.jobHas("db", next)
		}, ""},
		{"not yet lost", oldIs(func(a *structs.Alloc) { a.Status = structs.AllocRunning }), ""},
		{"with no volume", oldIs(func(a *structs.Alloc) { a.Group.Volumes = nil }), ""},
		{"once for a job", func(r *region) {
			r.allocs("n1", user("old", "db", structs.AllocLost), user("older", "db", structs.AllocLost))
		}, rescheduled},
		{"and for each", func(r *region) {
			r.free("logs", "")
			r.jobHas("logs", failedOnClaim("logs"))
			r.allocs("n1", user("old", "db", structs.AllocLost), user("other", "logs", structs.AllocLost))
		}, rescheduled + ", reschedule other"},
		{"the volume is deregistered", func(r *region) { r.dropVolume("db") }, ""},
		{"or in use", func(r *region) { r.claim("db", "n3", structs.AllocRunning) }, ""},
		{"or owed a detach", func(r *region) {
			r.remember(structs.OwedDetach{Plugin: "san", ExternalID: "db", Host: "h3", NodeID: "n3"})
		}, ""},
		{"a share", func(r *region) { r.fileShare(); r.mark("n1") }, rescheduled},
		{"with no controller of its kind", func(r *region) {
			r.update(func(txn *state.Txn) { txn.PutPlugin(&structs.Plugin{ID: "san"}) })
			r.mark("n1")
		}, rescheduled},
		{"whose plugin is gone", func(r *region) { r.remember(structs.PluginRecord{Plugin: "san"}); r.dropPlugin(); r.mark("n1") }, ""},
	})
}

func TestWriterWhoseClaimNomadHasFreed(t *testing.T) {
	onShare := func(r *region) { failedOver(r); r.fileShare() }
	request := func(change func(*structs.VolumeRequest)) func(*region) {
		return oldIs(func(a *structs.Alloc) { change(&a.Group.Volumes[0]) })
	}
	vary(t, onShare, moved, variants{
		{"its successor is not hurried", asItIs, ""},
		{"until there is evidence", func(r *region) { r.mark("n1") }, rescheduled},
		{"it had finished", oldIs(func(a *structs.Alloc) { a.Status = structs.AllocComplete }), rescheduled},
		{"it was lost in an earlier outage", oldIs(func(a *structs.Alloc) { a.ModifyIndex = 1 }), rescheduled},
		{"it only reads", request(func(v *structs.VolumeRequest) { v.ReadOnly = true }), rescheduled},
		{"it is one of many", request(func(v *structs.VolumeRequest) { v.AccessMode = structs.MultiNodeMultiWriter }), rescheduled},
	})
	vary(t, func(r *region) { onShare(r); r.fence(false) }, fenceOrders, variants{
		{"a fence stops it at once", asItIs, "off n1"},
		{"also once the successor has the volume", func(r *region) { r.claim("db", "n2", structs.AllocRunning) }, "off n1"},
		{"not while the claim is there", func(r *region) { r.update(func(txn *state.Txn) { txn.PutVolume(claimedBy("old")) }) }, "ask n1"},
		{"nor with no successor", func(r *region) { r.jobHas("db") }, ""},
		{"nor long after", func(r *region) { r.wait(overtakenFor) }, "ask n1"},
	})
}

func claimedBy(alloc string) *structs.Volume {
	return &structs.Volume{Key: key("db"), Disk: dbDisk, Claims: []structs.Claim{{AllocID: alloc, NodeID: "n1", Mode: structs.ClaimWrite}}}
}

func fenceOrders(r *region) (orders string) {
	plan := r.plan()
	for _, order := range plan.Fence {
		orders += fmt.Sprint(map[bool]string{true: "off ", false: "ask "}[order.PowerOff], order.Node.ID)
	}
	return orders
}

func TestUnknownAllocationIsReplaced(t *testing.T) {
	unknown := func(change func(*structs.Alloc)) func(*region) {
		return func(r *region) { r.allocs("n1", with(user("old", "db", structs.AllocUnknown), change)) }
	}
	stranded := func(r *region) {
		r.set(structs.NodeDisconnected, "n1")
		r.mark("n1")
		r.free("db", "")
		r.allocs("n1", user("old", "db", structs.AllocUnknown))
		r.jobHas("db", structs.AllocStub{ID: "old", Name: "db", Status: structs.AllocUnknown})
	}
	const both = "stop-allocation old, mark-down"
	stays := unknown(func(a *structs.Alloc) { a.Group.NoReplace = true })
	vary(t, stranded, moved, variants{
		{"on a machine that is off", asItIs, both},
		{"with whatever else runs there", func(r *region) {
			r.allocs("n1", user("old", "db", structs.AllocUnknown), &structs.Alloc{Status: structs.AllocUnknown})
		}, both},
		{"one that is lost", unknown(func(a *structs.Alloc) { a.Status = structs.AllocLost }), ""},
		{"or stopped", unknown(func(a *structs.Alloc) { a.Stopping = true }), ""},
		{"or whose job is not read", func(r *region) { r.jobHas("db") }, ""},
		{"or replaced", func(r *region) { r.jobHas("db", structs.AllocStub{Name: "db", Status: structs.AllocRunning}) }, "retire-allocation old"},
		{"a replacement that was stopped is none", func(r *region) {
			r.jobHas("db", structs.AllocStub{Name: "db", Status: structs.AllocPending, Stopping: true})
		}, both},
		{"one that sleeps is kept until Nomad would place another", hasSleeper, both},
		{"as it would once the node is down", func(r *region) { hasSleeper(r); r.set(structs.NodeDown, "n1") }, "replace-sleeper old, stop-allocation old"},
		{"or the old one has stopped", func(r *region) { hasSleeper(r); unknown(func(a *structs.Alloc) { a.Stopping = true })(r) }, "replace-sleeper old"},
		{"one that may not be replaced is its successor", func(r *region) { hasSleeper(r); r.config.LetSleep = true }, "retire-allocation old"},
		{"or back", func(r *region) {
			r.set(structs.NodeReady, "n1")
			r.tells()
			r.update(func(txn *state.Txn) { txn.NoteAnswered(structs.OwedDetach{NodeID: "n1"}, r.now) })
		}, ""},
		{"an operator overrides replace = false", stays, both},
		{"a node that is down stays so", func(r *region) { r.set(structs.NodeDown, "n1") }, "stop-allocation old"},
		{"its claims go first", func(r *region) { r.claim("logs", "n1", structs.AllocUnknown) }, "stop-allocation old"},
		{"not another node's", func(r *region) { r.claim("logs", "n2", structs.AllocRunning, stopping) }, both},
		{"nor its attachments", func(r *region) {
			r.free("logs", "")
			r.remember(structs.OwedDetach{Plugin: "san", ExternalID: "logs", Host: "h1", NodeID: "n1"})
		}, both},
	})
}

func TestNextClaim(t *testing.T) {
	for age, next := range map[time.Duration]time.Duration{0: 0, 1: 2, 2: 2, 3: 6, 15: 30, 31: 62, 63: 122, 123: 182} {
		assert.Equal(t, next*time.Second, NextClaim(age*time.Second), age)
	}
}

func sleeping(r *region) {
	failedOver(r)
	hasSleeper(r)
}

func hasSleeper(r *region) {
	r.jobHas("db", structs.AllocStub{ID: "next", Name: "db", NodeID: "n2", Status: structs.AllocPending, CreateIndex: 2, CreateTime: r.now.Add(-70 * time.Second)})
}

func TestSleeper(t *testing.T) {
	look := func(r *region) string {
		if len(r.plan().Sleepers) == 0 {
			return "awake"
		}
		return cmp.Or(moved(r), "left")
	}
	many := func(r *region) {
		for i := range MostExcluded {
			r.install(structs.NodeID(fmt.Sprint("more", i)), "more", structs.HostID(fmt.Sprint("more", i)))
		}
	}
	vary(t, sleeping, look, variants{
		{"is replaced", asItIs, "replace-sleeper old"},
		{"it wakes soon", func(r *region) { r.wait(52*time.Second - WorthReplacing) }, "awake"},
		{"it has its claim", func(r *region) {
			oldIs(func(a *structs.Alloc) { a.Group.Volumes[0].AccessMode = structs.MultiNodeMultiWriter })(r)
			r.claim("db", "n2", structs.AllocPending, manyWriters, func(_ *structs.Volume, c *structs.Claim) { c.AllocID = "next" })
		}, "awake"},
		{"its own node is silent", func(r *region) { r.set(structs.NodeDown, "n2") }, "awake"},
		{"a later predecessor may write elsewhere", func(r *region) {
			r.fileShare()
			r.mark("n1")
			r.set(structs.NodeDown, "n3")
			lost := with(user("later", "db", structs.AllocLost), func(a *structs.Alloc) { a.NodeID, a.ModifyIndex = "n3", 1<<40 })
			r.allocs("n3", lost, user("earlier", "db", structs.AllocComplete))
		}, "awake"},
		{"a batch job", oldIs(func(a *structs.Alloc) { a.Batch = true }), "left"},
		{"a system job", oldIs(func(a *structs.Alloc) { a.System = true }), "left"},
		{"no node could take it", oldIs(func(a *structs.Alloc) { a.Group.Placement.Datacenters = []string{"far"} }), "left"},
		{"too many could", many, "left"},
		{"another is at it", func(r *region) { r.remember(structs.Eligibility{NodeID: "n3", Eligible: true}) }, "left"},
		{"the setting is off", func(r *region) { r.config.LetSleep = true }, "left"},
	})
	placed := func(ago time.Duration) func(*region) {
		return func(r *region) {
			r.jobHas("db", structs.AllocStub{ID: "next", Name: "db", NodeID: "n2", Status: structs.AllocPending, CreateIndex: 2, CreateTime: r.now.Add(-ago)})
		}
	}
	servers := func(r *region, on structs.NodeID) {
		name := r.node(on).Name
		r.update(func(txn *state.Txn) { txn.SetWindows(structs.Windows{Servers: []structs.Server{{Name: name}}}) })
	}
	vary(t, func(r *region) { failedOver(r); servers(r, "n1"); placed(time.Second)(r); r.wait(2 * time.Second) }, look, variants{
		{"its turn has only just come", asItIs, "awake"},
		{"it has missed that", func(r *region) { r.wait(time.Second) }, "replace-sleeper old"},
		{"with no server dead", func(r *region) { r.wait(time.Second); servers(r, "n2") }, "awake"},
		{"or with no claim in its way", func(r *region) { placed(0)(r); r.wait(5 * time.Second) }, "awake"},
	})
	vary(t, func(r *region) { failedOver(r); placed(13 * time.Second)(r) }, look, variants{
		{"a client may be late for its turn at a free volume", func(r *region) { r.wait(5 * time.Second) }, "awake"},
		{"but not that late", func(r *region) { r.wait(6 * time.Second) }, "replace-sleeper old"},
		{"or for one that has only just passed", placed(16 * time.Second), "awake"},
		{"one that is long past is over", placed(17 * time.Second), "replace-sleeper old"},
	})
	vary(t, sleeping, func(r *region) int { return len(r.plan().Sleepers[0].Takers) }, []variant[int]{
		{"those that are heard", asItIs, 5},
		{"and eligible", func(r *region) { r.change("n3", func(n *structs.Node) { n.Ineligible = true }) }, 4},
		{"and have the plugin", func(r *region) { r.change("n3", noHost) }, 4},
	})
}

func TestEligibilityIsGivenBack(t *testing.T) {
	look := func(r *region) string { return moved(r) + strings.Repeat("forget", len(r.plan().Forget)) }
	ineligible := func(r *region) { r.change("n1", func(n *structs.Node) { n.Ineligible = true }) }
	const restores = "restore-eligibility"
	vary(t, func(r *region) { r.remember(structs.Eligibility{NodeID: "n1", Eligible: true}) }, look, variants{
		{"not while a step has it", ineligible, ""},
		{"once that has died", func(r *region) { ineligible(r); r.wait(eligibilityLent) }, restores},
		{"also behind the gate", func(r *region) { ineligible(r); r.lose("db", "n2"); r.wait(eligibilityLent) }, restores},
		{"not in a pause", func(r *region) { ineligible(r); r.wait(eligibilityLent); r.pause() }, ""},
		{"nor by a command", func(r *region) { ineligible(r); r.wait(eligibilityLent); r.forces("n1") }, ""},
		{"it has it", func(r *region) { r.wait(eligibilityLent) }, "forget"},
	})
	vary(t, func(r *region) { r.remember(structs.Eligibility{NodeID: "n1"}) }, look, variants{
		{"at once after a purge", asItIs, restores},
		{"not before the node is back", func(r *region) { r.set(structs.NodeGone, "n1"); r.wait(time.Hour) }, ""},
	})
}
