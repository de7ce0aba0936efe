package protection

import (
	"cmp"
	"time"

	"github.com/nomad-csi/nomad-csi/api"
	"github.com/nomad-csi/nomad-csi/nomad/state"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
	"github.com/nomad-csi/nomad-csi/nomad/volumewatcher/decide"
)

// answer is both forecasts for a claim, and the best change.
type answer struct {
	powerCut, partition api.Forecast
	change              string
}

// penalties are in seconds, so that any wait for a person outweighs any timer, and two writers outweigh both.
var penalties = map[api.Outcome]int{api.OutcomeWaits: 1e6, api.OutcomeTwoWriters: 1e7}

func (a answer) penalty() int {
	return penalties[a.powerCut.Outcome] + a.powerCut.Seconds + penalties[a.partition.Outcome] + a.partition.Seconds
}

func (a *assessment) imagine(node *structs.Node, uses []use, s situation) map[shape]answer {
	powerCut, partition := a.fail(node, uses, s, true), a.fail(node, uses, s, false)
	answers := map[shape]answer{}
	for _, u := range uses {
		answers[shapeOf(u)] = answer{powerCut: powerCut.forecast(u), partition: partition.forecast(u)}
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
		f.fates[u.id()], allocs = &fate{freedAt: never}, append(allocs, u.claim.Alloc)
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
	forecast := api.Forecast{Outcome: api.OutcomeMoves, Evidence: api.Evidence(verdict.Evidence), Why: decide.Grounds(verdict.Evidence)}
	soleWriter := u.claim.Mode == structs.ClaimWrite && u.claim.AccessMode.SingleWriter()
	readyAt := fate.freedAt
	switch {
	case !soleWriter && !u.claim.AccessMode.SingleNode():
		readyAt, forecast.Evidence, forecast.Why = 0, "", "its access mode lets the replacement in beside the old claim"
	case fate.byNomad:
		forecast.Evidence, forecast.Why = "", "Nomad's own sweep frees the claim"
	case fate.freedAt >= never && !f.watched:
		return api.Forecast{Outcome: api.OutcomeWaits, Why: "no watcher is there to release the claim"}
	case fate.freedAt >= never:
		return api.Forecast{Outcome: api.OutcomeWaits, Reason: api.Reason(verdict.Reason), Why: verdict.Reason.Text()}
	}
	if plugin != nil && plugin.ControllerRequired && len(plugin.Controllers) == 0 {
		return api.Forecast{Outcome: api.OutcomeWaits, Reason: api.Reason(decide.NoController), Why: "the plugin would have no controller"}
	} else if plugin != nil && plugin.ControllerRequired && f.control[plugin.ID] == controlRestarts {
		readyAt = max(readyAt, f.noticeAt+controllerStart)
	}
	forecast.Seconds = int(f.startsAt(readyAt).Round(time.Second).Seconds())
	if fate.exposed && soleWriter {
		forecast.Outcome, forecast.Evidence = api.OutcomeTwoWriters, ""
		forecast.Why = "nothing stops the old writer, and Nomad frees a lost allocation's claim at any write to any volume"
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
