package decide

import (
	"testing"
	"time"

	"github.com/nomad-csi/nomad-csi/nomad/state"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

func TestAGhost(t *testing.T) {
	const ended = "end-ghost ghost"
	haunted := func(r *region) {
		r.claim("db", "n2", structs.AllocRunning)
		ghost := with(user("ghost", "db", structs.AllocPending), func(a *structs.Alloc) { a.NodeID, a.Stopping, a.ModifyTime = "n1", true, r.now })
		r.stalled(ghost)
		r.allocs("n1", ghost)
		r.wait(ghostAfter)
	}
	vary(t, haunted, moved, variants{
		{"is ended", asItIs, ended},
		{"not at once", func(r *region) { r.wait(-time.Second) }, ""},
		{"one that reads as running", func(r *region) { r.booted(time.Minute); r.wait(time.Minute + ghostAfter) }, ended},
		{"after its time to stop", func(r *region) { r.booted(time.Minute); r.wait(time.Minute) }, ""},
		{"not for an order", func(r *region) { r.order = &Order{Volume: key("db")} }, ""},
		{"not if it has ended by now", func(r *region) { r.allocs("n1", user("ghost", "db", structs.AllocComplete)) }, ""},
		{"whatever others there are", func(r *region) {
			r.allocs("n1", with(user("other", "db", structs.AllocPending), func(a *structs.Alloc) { a.Stopping = true }))
		}, ""},
		{"not on a node that does not answer", func(r *region) { r.probeN1(false) }, ""},
		{"not if it has its claim", func(r *region) { r.edit("db", "n2", func(_ *structs.Volume, c *structs.Claim) { c.AllocID = "ghost" }) }, ""},
		{"nor with no volume, which ends it anyway", func(r *region) { r.dropVolume("db") }, ""},
		{"beside the volume's user, whom Nomad spares", func(r *region) { r.free("db", "n2"); running(r) }, ended},
		{"but not one that is stopping", func(r *region) { r.free("db", "n2"); r.claim("db", "n1", structs.AllocRunning, stopping) }, ""},
		{"nor another volume's", func(r *region) {
			r.edit("db", "n2", onSharedDisk)
			r.claim("twin", "n1", structs.AllocRunning, onSharedDisk)
		}, ""},
		{"nor a forgotten task", func(r *region) { r.troubled("n1", structs.MountForgotten, "x", "db") }, ""},
		{"which is nothing to a share", func(r *region) { r.troubled("n1", structs.MountForgotten, "x", "db"); r.fileShare() }, ended},
		{"not where a detach ignores its host", func(r *region) { r.provider("csi.scaleway.com") }, ""},
		{"unless no host has the disk", func(r *region) { r.provider("csi.scaleway.com"); r.free("db", "n2") }, ended},
	})
}

// booted has a ghost on n1 that reads as running.
func (r *region) booted(stopTime time.Duration) {
	ghost := with(user("ghost", "db", structs.AllocRunning), func(a *structs.Alloc) {
		a.NodeID, a.Stopping, a.BeingKilled, a.TasksStarted, a.ModifyTime, a.Group.StopTime = "n1", true, true, true, r.now, stopTime
	})
	r.stalled(ghost)
	r.allocs("n1", ghost)
}

func TestAGhostDoesNotKeepTheDiskThatItLeft(t *testing.T) {
	tenant := structs.Tenant{Alloc: "ghost", Volumes: []string{"db"}}
	forced := func(r *region) { r.order = &Order{Volume: key("db"), Node: "n1", Force: true} }
	listedAgain := func(r *region) string { r.wait(StallAfter); r.listing("h1"); return says(r) }
	vary(t, func(r *region) { strayOnN1(r); r.booted(0) }, listedAgain, variants{
		{"on its observer's word", answering(tenant), "db: detach-only on observer"},
		{"or an operator's", forced, "db: detach-only on operator"},
		{"not while it may be stopping", func(r *region) { r.booted(time.Minute); r.answers("n1", tenant) }, "db: no-evidence"},
		{"not even by force", func(r *region) { r.booted(time.Minute); forced(r) }, "db: host-in-use"},
		{"nor one whose tasks work on", func(r *region) {
			r.allocs("n1", with(user("ghost", "db", structs.AllocRunning), func(a *structs.Alloc) { a.Stopping = true }))
			forced(r)
		}, "db: host-in-use"},
	})
}

func (r *region) failedOnN2(change func(*structs.Alloc)) {
	failed := with(user("failed", "db", structs.AllocFailed), func(a *structs.Alloc) { a.NodeID, a.CreateTime = "n2", r.now })
	r.stalled(with(failed, change))
	r.jobHas("db", structs.AllocStub{ID: "failed", Name: "db", Status: structs.AllocFailed, FailedOnClaim: true})
}

func onBoot(a *structs.Alloc) { a.Unrestored = true }
func onAttach(a *structs.Alloc) {
	a.VolumeError, a.Rescheduling = "controller attach volume: in use", true
}

func TestAnAllocationThatFailedOnItsVolume(t *testing.T) {
	detached := func(volume string) func(*region) {
		return func(r *region) {
			r.failedOnN2(onAttach)
			r.wait(time.Second)
			r.update(func(txn *state.Txn) {
				txn.NoteAnswered(structs.OwedDetach{Namespace: "default", VolumeID: volume}, r.now)
			})
		}
	}
	vary(t, func(r *region) { r.free("db", ""); r.nodePlugins("n2"); r.failedOnN2(onBoot) }, moved, variants{
		{"after a boot", asItIs, "revive failed"},
		{"with a delay", func(r *region) { r.failedOnN2(func(a *structs.Alloc) { a.Unrestored, a.Rescheduling = true, true }) }, "reschedule failed"},
		{"not before a plugin is back", func(r *region) { r.nodePlugins() }, ""},
		{"nor while the volume is claimed", running, ""},
		{"nor one that is stopped", func(r *region) { r.failedOnN2(func(a *structs.Alloc) { a.Unrestored, a.Stopping = true, true }) }, ""},
		{"or has been by now", func(r *region) { r.jobHas("db", structs.AllocStub{ID: "failed", Name: "db", Stopping: true}) }, ""},
		{"or replaced", func(r *region) { r.jobHas("db", structs.AllocStub{ID: "next", Name: "db"}) }, ""},
		{"nor one that has not failed", func(r *region) {
			r.failedOnN2(func(a *structs.Alloc) { a.Unrestored, a.Status = true, structs.AllocPending })
		}, ""},
		{"nor beside a lost writer", func(r *region) { r.set(structs.NodeDown, "n1"); r.allocs("n1", user("old", "db", structs.AllocLost)) }, ""},
		{"one that had ended is no such writer", func(r *region) {
			r.set(structs.NodeDown, "n1")
			r.allocs("n1", with(user("old", "db", structs.AllocFailed), func(a *structs.Alloc) { a.ExitUnseen = true }))
		}, "revive failed"},
		{"nor into a second detach", func(r *region) {
			r.claim("db", "n2", structs.AllocFailed, begun)
			r.wait(time.Second)
			r.free("db", "n2")
		}, ""},
		{"nor a forgotten one", func(r *region) { r.troubled("n1", structs.MountForgotten, "x", "db") }, ""},
		{"an attach keeps its delay", func(r *region) { r.failedOnN2(onAttach) }, ""},
		{"until we have detached the disk", detached("db"), "reschedule failed"},
		{"and no other", detached("logs"), ""},
		{"since it was placed", func(r *region) { detached("db")(r); r.failedOnN2(onAttach) }, ""},
		{"whoever else may have it", func(r *region) { detached("db")(r); r.reports("n3", structs.Report{}) }, "ask-observer, reschedule failed"},
		{"a mount keeps it anyway", func(r *region) { detached("db")(r); r.wait(-time.Second); r.failedOnN2(func(*structs.Alloc) {}) }, ""},
	})
}

func TestWhoIsSuspectedOfHavingADisk(t *testing.T) {
	suspects := func(r *region) (hosts string) {
		for _, c := range r.plan().Cases {
			if c.Suspected {
				hosts += string(c.Host)
			}
		}
		return hosts
	}
	ranOnN1 := func(r *region) {
		r.claim("db", "n1", structs.AllocComplete, func(_ *structs.Volume, c *structs.Claim) { c.Alloc.TasksStarted = true })
		r.free("db", "n1")
		r.wait(suspectAfter)
	}
	waits := func(options ...claimOption) func(*region) {
		return func(r *region) {
			r.claim("db", "n2", structs.AllocPending, options...)
			r.wait(suspectAfter)
			r.retry("db")
		}
	}
	vary(t, ranOnN1, suspects, variants{
		{"nobody waits", asItIs, ""},
		{"an attach is tried again", waits(), "h1"},
		{"it is only slow", func(r *region) { r.claim("db", "n2", structs.AllocPending); r.wait(time.Minute) }, ""},
		{"only just", func(r *region) { r.claim("db", "n2", structs.AllocPending); r.retry("db") }, ""},
		{"it has its disk", waits(func(_ *structs.Volume, c *structs.Claim) { c.Alloc.SetUp = true }), ""},
		{"it runs", waits(func(_ *structs.Volume, c *structs.Claim) { c.Alloc.Status = structs.AllocRunning }), ""},
		{"it is stopped", waits(stopping), ""},
		{"beside another claim", func(r *region) { waits()(r); r.claim("db", "n3", structs.AllocRunning) }, ""},
	})
	vary(t, func(r *region) { ranOnN1(r); r.failedOnN2(onAttach) }, suspects, variants{
		{"an attach has failed", asItIs, "h1"},
		{"for another volume", func(r *region) {
			r.failedOnN2(func(a *structs.Alloc) { onAttach(a); a.Group.Volumes[0].Source = "logs" })
		}, ""},
		{"something else has", func(r *region) { r.failedOnN2(onBoot) }, ""},
		{"for a job that is stopped", func(r *region) { r.failedOnN2(func(a *structs.Alloc) { onAttach(a); a.Stopping = true }) }, ""},
		{"on that very host", func(r *region) { r.failedOnN2(func(a *structs.Alloc) { onAttach(a); a.NodeID = "n1" }) }, ""},
		{"the error names a host", func(r *region) { r.failedOnN2(func(a *structs.Alloc) { onAttach(a); a.VolumeError += " on h4" }) }, "h4"},
		{"an observer can tell", func(r *region) { r.reports("n3", structs.Report{}) }, "h1h3"},
		{"not on a silent node", func(r *region) { r.reports("n3", structs.Report{}); r.set(structs.NodeDown, "n3") }, "h1"},
		{"nor with no plugin", func(r *region) {
			r.reports("n3", structs.Report{})
			r.change("n3", func(n *structs.Node) { n.Hosts = nil })
		}, "h1"},
		{"one that never started has not had it", func(r *region) { r.claim("db", "n3", structs.AllocFailed); r.free("db", "n3") }, "h1"},
		{"nor one that was never seen", func(r *region) { r.claim("db", "n3", structs.AllocGone); r.free("db", "n3") }, "h1"},
		{"it has only just left", func(r *region) { r.wait(-time.Second) }, ""},
		{"we have detached it", func(r *region) { r.answered("h1") }, ""},
		{"the plugin is busy", func(r *region) { r.lose("logs", "n3"); r.mark("n3") }, ""},
		{"another plugin is", func(r *region) {
			r.claim("logs", "n3", structs.AllocComplete, begun, elsewhere)
			r.remember(structs.PluginRecord{Plugin: "other"})
		}, "h1"},
		{"it only has a held claim", func(r *region) { r.lose("logs", "n3") }, "h1"},
		{"the disk has a case", func(r *region) {
			r.remember(structs.OwedDetach{Plugin: "san", ExternalID: "db", Host: "h3", NodeID: "n3"})
		}, ""},
		{"a listing would show it", func(r *region) { r.editPlugin(func(p *structs.Plugin) { p.Controllers[0].ListsHosts = true }) }, ""},
		{"a share", (*region).fileShare, ""},
		{"a detach that ignores its host", func(r *region) { r.provider("csi.scaleway.com") }, ""},
	})
	foundLate := func(r *region) {
		r.claim("db", "n2", structs.AllocPending, func(_ *structs.Volume, c *structs.Claim) { c.Alloc.CreateTime = r.now.Add(-time.Minute) })
		r.jobHas("db", structs.AllocStub{NodeID: "n3", StartedAt: r.now.Add(-time.Hour)}, structs.AllocStub{NodeID: "n4", StartedAt: r.now.Add(-2 * time.Hour)},
			structs.AllocStub{NodeID: "n5", Name: "another", StartedAt: r.now})
	}
	vary(t, asItIs, suspects, variants{
		{"a process that starts late goes by the job", foundLate, "h3"},
		{"one that has been watching knows a sleeper", func(r *region) { ranOnN1(r); foundLate(r) }, ""},
		{"a new allocation", func(r *region) {
			foundLate(r)
			r.edit("db", "n2", func(_ *structs.Volume, c *structs.Claim) { c.Alloc.CreateTime = r.now })
		}, ""},
	})
}

func TestANodeIsClosedForADetachThatNoClaimCovers(t *testing.T) {
	proven := func(r *region) {
		r.free("db", "")
		r.listing("h1")
		r.failedOnN2(onAttach)
		r.allocs("n1")
		r.answers("n1")
	}
	vary(t, proven, moved, variants{
		{"a job has failed on it", asItIs, "close-node"},
		{"none has", func(r *region) { r.stalled(); r.wantDB() }, ""},
		{"nobody is known to want it", func(r *region) { r.listing("h1", "h3") }, ""},
		{"there is no proof", func(r *region) { r.doubts("n1") }, ""},
		{"an allocation there may use it", func(r *region) { r.allocs("n1", user("new", "db", structs.AllocPending)) }, ""},
		{"a claim covers it", func(r *region) { r.claim("db", "n2", structs.AllocPending) }, ""},
	})
	closing := func(record structs.Eligibility, ineligible bool) func(*region) {
		return func(r *region) {
			r.remember(record)
			r.change("n1", func(n *structs.Node) { n.Ineligible = ineligible })
			r.wait(StallAfter)
			r.listing("h1")
		}
	}
	vary(t, proven, says, variants{
		{"closed", closing(structs.Eligibility{NodeID: "n1", Closed: true}, true), "db: detach-only on observer"},
		{"drained", func(r *region) {
			closing(structs.Eligibility{NodeID: "n3"}, true)(r)
			r.change("n1", func(n *structs.Node) { n.Drained = true })
		}, "db: detach-only on observer"},
		{"not yet", closing(structs.Eligibility{NodeID: "n1", Closed: true}, false), "db: not-needed"},
		{"for a moment, by another step", closing(structs.Eligibility{NodeID: "n1"}, true), "db: not-needed"},
		{"another node", closing(structs.Eligibility{NodeID: "n3", Closed: true}, true), "db: not-needed"},
	})
}

func TestAnUnknownAllocationIsRetiredOnceItIsSucceeded(t *testing.T) {
	old := func(change func(*structs.Alloc)) func(*region) {
		return func(r *region) { r.allocs("n1", with(user("old", "db", structs.AllocUnknown), change)) }
	}
	successor := func(options ...claimOption) func(*region) {
		return func(r *region) {
			r.claim("db", "n2", structs.AllocRunning, append([]claimOption{func(_ *structs.Volume, c *structs.Claim) { c.Alloc.Name = "db" }}, options...)...)
		}
	}
	vary(t, func(r *region) {
		r.set(structs.NodeDisconnected, "n1")
		r.powerIsOff("n1")
		old(func(*structs.Alloc) {})(r)
		successor()(r)
	}, moved, variants{
		{"succeeded", asItIs, "retire-allocation old"},
		{"once", old(func(a *structs.Alloc) { a.Moved = true }), ""},
		{"lost", old(func(a *structs.Alloc) { a.Status = structs.AllocLost }), ""},
		{"no proof", func(r *region) { r.fenceSays("n1", false) }, ""},
		{"by another job", successor(ofWeb), ""},
		{"by another of its own", successor(func(_ *structs.Volume, c *structs.Claim) { c.Alloc.Name = "db[1]" }), ""},
		{"by one that is stopping", successor(stopping), ""},
		{"it has its claim still", func(r *region) {
			r.claim("db", "n1", structs.AllocUnknown, func(_ *structs.Volume, c *structs.Claim) { c.AllocID = "old" })
		}, ""},
		{"its volume is gone", func(r *region) { r.dropVolume("db") }, ""},
	})
}
