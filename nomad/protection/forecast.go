package protection

import (
	"cmp"
	"time"

	"github.com/nomad-csi/nomad-csi/api"
	"github.com/nomad-csi/nomad-csi/nomad/state"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
	"github.com/nomad-csi/nomad-csi/nomad/volumewatcher/decide"
)

// answer is the forecasts for a claim, and the best change.
type answer struct {
	api.Failure
	asLeader api.Failure
	change   string
}

// penalties are in seconds, so that any wait for a person outweighs any timer, and two writers outweigh both.
var penalties = map[api.Outcome]int{api.OutcomeWaits: 1e6, api.OutcomeTwoWriters: 1e7}

// penalty takes the worse role of a server.
func (a answer) penalty() int {
	of := func(f api.Failure) int {
		return penalties[f.PowerCut.Outcome] + f.PowerCut.Seconds + penalties[f.Partition.Outcome] + f.Partition.Seconds
	}
	return max(of(a.Failure), of(a.asLeader))
}

func (a *assessment) imagine(node *structs.Node, uses []use, s situation) map[shape]answer {
	answers := map[shape]answer{}
	for _, leads := range []bool{false, true} {
		if leads && !s.server || !leads && s.leads {
			continue
		}
		role := s
		role.leads = leads
		powerCut, partition := a.fail(node, uses, role, true), a.fail(node, uses, role, false)
		for _, u := range uses {
			its, failure := answers[shapeOf(u)], api.Failure{PowerCut: powerCut.forecast(u), Partition: partition.forecast(u)}
			if leads {
				its.asLeader = failure
			}
			if leads == s.leads {
				its.Failure = failure
			}
			answers[shapeOf(u)] = its
		}
	}
	return answers
}

func (a *assessment) fail(node *structs.Node, uses []use, s situation, off bool) *failure {
	victim := *node
	victim.Guard, victim.Duty = s.guard, s.duty
	f := &failure{situation: s, store: a.excerpt(&victim, uses, s), config: a.rules(node, s), start: a.Now, victim: node.ID, off: off,
		restarting: map[string]structs.Instance{}, fates: map[structs.ClaimID]*fate{}}
	var allocs []*structs.Alloc
	for _, u := range uses {
		f.fates[u.id()], allocs = &fate{freedAt: never, sweptAt: never}, append(allocs, u.claim.Alloc)
	}
	f.update(func(txn *state.Txn) { txn.SetNodeAllocs(map[structs.NodeID][]*structs.Alloc{node.ID: allocs}) })
	f.run()
	return f
}

func (u use) id() structs.ClaimID {
	return structs.ClaimID{Volume: u.volume.Key, Alloc: u.claim.AllocID}
}

func (f *failure) forecast(u use) api.Forecast {
	fate, plugin := f.fates[u.id()], f.store.View().Plugins[u.volume.Disk.Plugin]
	verdict := cmp.Or(fate.last, &decide.Case{})
	forecast := api.Forecast{Outcome: api.OutcomeMoves, Evidence: api.Evidence(verdict.Evidence), Why: wouldGoOn[verdict.Evidence]}
	soleWriter := u.claim.Mode == structs.ClaimWrite && u.claim.AccessMode.SingleWriter()
	readyAt := fate.freedAt
	switch {
	case !soleWriter && !u.claim.AccessMode.SingleNode():
		readyAt, forecast.Evidence, forecast.Why = 0, "", "its access mode would let the replacement in beside the old claim"
	case fate.byNomad:
		forecast.Evidence, forecast.Why = "", "Nomad's own sweep would free the claim"
	case fate.freedAt >= never && !f.watched:
		return api.Forecast{Outcome: api.OutcomeWaits, Why: "no watcher would be there to release the claim"}
	case fate.freedAt >= never:
		return api.Forecast{Outcome: api.OutcomeWaits, Reason: api.Reason(verdict.Reason), Why: cmp.Or(wouldStayFor[verdict.Reason], "the claim would be held: "+verdict.Reason.Text())}
	}
	if plugin != nil && plugin.ControllerRequired && len(plugin.Controllers) == 0 {
		return api.Forecast{Outcome: api.OutcomeWaits, Reason: api.Reason(decide.NoController), Why: "the plugin would have no controller"}
	} else if plugin != nil && plugin.ControllerRequired && f.control[plugin.ID] == controlRestarts {
		readyAt = max(readyAt, f.noticeAt+controllerStart)
	}
	forecast.Seconds = int(f.startsAt(readyAt).Round(time.Second).Seconds())
	forecast.AtMost = readyAt == fate.freedAt && fate.freedAt-fate.sweptAt > decide.PowerOffDelay
	if fate.exposed && soleWriter {
		forecast.Outcome, forecast.Evidence = api.OutcomeTwoWriters, ""
		forecast.Why = "nothing would stop the old writer, and Nomad would free its claim at any write to any volume"
	}
	return forecast
}

// startsAt is the replacement's first try once its volume is ready, unless the watcher replaces it.
func (f *failure) startsAt(readyAt time.Duration) time.Duration {
	readyAt = max(readyAt, f.noticeAt)
	next := f.noticeAt + decide.NextClaim(readyAt-f.noticeAt)
	if replaces := f.watched && f.changes && !f.config.LetSleep; replaces && next-readyAt > decide.WorthReplacing {
		return readyAt
	}
	return next
}

// wouldGoOn and wouldStayFor are in the conditional, since the node is well.
var (
	wouldGoOn = map[structs.Evidence]string{
		structs.EvidencePower:        "the fence would confirm that the machine is off",
		structs.EvidenceGuard:        "the node's guard would have stopped its writes",
		structs.EvidenceDetachFences: "the detach would cut the node off",
		structs.EvidenceTimer:        "release_after would run out",
	}
	wouldStayFor = map[decide.Reason]string{
		decide.Strict:        "the allocation would be unknown, and only an armed guard, a power-off or your confirmation would free its claim",
		decide.NoEvidence:    "nothing would show that the writer had stopped",
		decide.AwaitsFence:   "the fence would not confirm that the machine is off",
		decide.FenceUnproven: "the fence would not be believed, since it has yet to report that machine as on",
		decide.InStorm:       "with the nodes that are silent now it would make a storm, in which no timer runs and no machine is powered off",
		decide.NoController:  "the plugin would have no controller",
		decide.Blocked:       "its release would make Nomad release another claim that must stay",
		decide.Paused:        "the watchers are paused",
	}
)
