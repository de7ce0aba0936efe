package protection

import (
	"slices"
	"time"

	"github.com/nomad-csi/nomad-csi/nomad/state"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
	"github.com/nomad-csi/nomad-csi/nomad/volumewatcher/decide"
)

// Nomad's own times, as docs/explanation/benchmarks.md has them. All are counted from the fault.
const (
	// probeTime is how long a watcher takes to miss a node and ask its fence.
	probeTime    = 2 * time.Second
	electionTime = 3 * time.Second
	// controllerStart is how long a new controller takes to count as healthy.
	controllerStart = 19 * time.Second
	// claimGC is the period of Nomad's own release.
	claimGC = 5 * time.Minute
	// never is later than any timer that a person would sit out.
	never = 24 * time.Hour
	// mostRounds bounds one moment's chain of plans, and the number of moments.
	mostRounds = 64
)

// failure is one imagined fault, from its start to the release of the victim's claims.
type failure struct {
	situation
	store  *state.Store
	config decide.Config
	start  time.Time
	victim structs.NodeID
	// off says whether the machine is, as a fence would see it.
	off bool

	// at is the time since the fault, and noticeAt when Nomad takes the node for silent.
	at, noticeAt     time.Duration
	noticed, hurried bool
	// restarting are the controllers that are on their way to another node.
	restarting map[string]structs.Instance
	fates      map[structs.ClaimID]*fate
}

// fate is what became of a claim.
type fate struct {
	// sweptAt is when any write to a volume would first have freed it.
	freedAt, sweptAt time.Duration
	// last is its last verdict. Exposed means that Nomad could free it while its writer had yet to be stopped.
	last    *decide.Case
	exposed bool
	byNomad bool
}

func (f *failure) now() time.Time             { return f.start.Add(f.at) }
func (f *failure) update(do func(*state.Txn)) { f.store.Update(f.now(), do) }
func (f *failure) node() *structs.Node        { return f.store.View().Node(f.victim) }

func (f *failure) run() {
	f.at, f.noticeAt = probeTime, f.timerRuns()
	if f.leads {
		f.at, f.noticeAt = electionTime, electionTime+f.heartbeats.FailoverTTL()
		region := f.store.View().Region
		region.Leader += " has died"
		f.update(func(txn *state.Txn) { txn.SetRegion(region) })
	}
	for range mostRounds {
		plan := f.settle()
		if f.at = f.next(plan); f.at >= never {
			return
		}
	}
}

// timerRuns is the usual time from a fault to the end of the leader's timer. A guard's own heartbeats keep that fresher.
func (f *failure) timerRuns() time.Duration {
	if f.guard.Mode != "" {
		return f.heartbeats.Window() * 5 / 4
	}
	return f.heartbeats.Window()
}

// settle plans again until nothing more happens at this moment.
func (f *failure) settle() (plan *decide.Plan) {
	for range mostRounds {
		f.playNomad()
		plan = decide.Decide(f.store.View(), f.config, f.now(), nil)
		if changed := f.release(plan); !changed && (!f.watched || !f.playWatcher(plan)) {
			break
		}
	}
	return plan
}

func (f *failure) next(plan *decide.Plan) time.Duration {
	moments := []time.Duration{f.noticeAt, f.noticeAt + controllerStart, f.noticeAt + decide.PowerOffDelay, f.noticeAt + claimGC, f.at + never}
	if !f.noticed {
		moments = append(moments, probeTime+decide.ReleaseFirstFor, electionTime+decide.ReleaseFirstFor)
	}
	for _, c := range plan.Cases {
		moments = append(moments, c.Until.Sub(f.start))
	}
	return slices.Min(slices.DeleteFunc(moments, func(at time.Duration) bool { return at <= f.at }))
}

func (f *failure) playNomad() {
	view := f.store.View()
	if f.at >= f.noticeAt && !f.noticed {
		f.noticed = true
		f.update(func(txn *state.Txn) { f.loseNode(txn, view) })
	}
	for id, controller := range f.restarting {
		if f.at >= f.noticeAt+controllerStart {
			plugin := *view.Plugins[id]
			controller.NodeID = spare
			plugin.Controllers = []structs.Instance{controller}
			delete(f.restarting, id)
			f.update(func(txn *state.Txn) { txn.PutPlugin(&plugin) })
		}
	}
}

func (f *failure) loseNode(txn *state.Txn, view *state.View) {
	node := *view.Node(f.victim)
	node.Status, node.Outage, node.TimedOut = structs.NodeDown, 1, true
	var allocs []*structs.Alloc
	for _, old := range view.Volumes {
		volume := *old
		volume.Claims = slices.Clone(old.Claims)
		for i, claim := range volume.Claims {
			if claim.NodeID != f.victim {
				continue
			}
			alloc := *claim.Alloc
			if alloc.Status = structs.AllocLost; alloc.Group.Strict {
				alloc.Status, node.Status = structs.AllocUnknown, structs.NodeDisconnected
			}
			volume.Claims[i].Alloc, allocs = &alloc, append(allocs, &alloc)
		}
		txn.PutVolume(&volume)
	}
	txn.PutNode(&node)
	txn.SetNodeAllocs(map[structs.NodeID][]*structs.Alloc{f.victim: allocs})
	for id, old := range view.Plugins {
		if f.control[id] == controlRestarts && len(old.Controllers) > 0 {
			f.restarting[id] = old.Controllers[0]
		}
		plugin := *old
		plugin.Controllers = without(old.Controllers, f.victim)
		txn.PutPlugin(&plugin)
	}
}

// release frees the claims that the watcher would, and those that Nomad's own sweep gets to.
func (f *failure) release(plan *decide.Plan) (freed bool) {
	for _, c := range plan.Cases {
		if c.Claim == nil {
			continue
		}
		storage := plan.Storage(c.Disk().Plugin)
		ours := f.watched && c.Method != "" && plan.Gate == ""
		nomads := c.Swept && f.at >= f.noticeAt+claimGC && (!storage.Attaches || storage.CanDetach)
		if fate := f.fates[structs.ClaimID{Volume: c.Key(), Alloc: c.Claim.AllocID}]; fate != nil {
			fences := f.config.Plugins[c.Disk().Plugin].DetachFences
			stopped := f.off || fences != nil && *fences || c.Outage.Guards(c.Task())
			fate.last, fate.exposed = c, fate.exposed || (c.Swept || ours) && !stopped
			if c.Swept {
				fate.sweptAt = min(fate.sweptAt, f.at)
			}
			if ours || nomads {
				fate.freedAt, fate.byNomad = f.at, !ours
			}
		}
		if ours || nomads {
			volume := *f.store.View().Volume(c.Key())
			volume.Claims = slices.DeleteFunc(slices.Clone(volume.Claims), func(other structs.Claim) bool { return other.AllocID == c.Claim.AllocID })
			f.update(func(txn *state.Txn) { txn.PutVolume(&volume) })
			freed = true
		}
	}
	return freed
}

// playWatcher answers one of the plan's questions about the victim, or makes one of its moves.
func (f *failure) playWatcher(plan *decide.Plan) bool {
	node := f.node()
	isVictim := func(n *structs.Node) bool { return n.ID == f.victim }
	if slices.ContainsFunc(plan.Probe, isVictim) && node.Seen.UnansweredAt.Before(f.now()) {
		f.update(func(txn *state.Txn) { txn.NoteProbe(node, machineOf(node), f.now(), false) })
		return true
	}
	for _, order := range plan.Fence {
		if f.off = f.off || order.PowerOff; f.off && (!node.Seen.Power.Off || node.Seen.Power.AskedAt.Before(f.now())) {
			f.update(func(txn *state.Txn) { txn.NotePower(node, order.Machine, true, false) })
			return true
		}
	}
	for _, move := range plan.Moves {
		switch purges := f.changes && f.purgeBar == "" && move.NoPurge == ""; {
		case !isVictim(move.Node) || f.noticed:
		case move.Kind == decide.MarkDown && (f.marks || purges):
			f.noticeAt = f.at
			return true
		case move.Kind == decide.RestartTimer && f.marks && !f.hurried:
			f.hurried, f.noticeAt = true, min(f.noticeAt, f.at+f.timerRuns())
		}
	}
	return false
}
