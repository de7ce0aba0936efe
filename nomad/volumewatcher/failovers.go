package volumewatcher

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/nomad-csi/nomad-csi/nomad/events"
	"github.com/nomad-csi/nomad-csi/nomad/outage"
	"github.com/nomad-csi/nomad-csi/nomad/state"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
	"github.com/nomad-csi/nomad-csi/nomad/volumewatcher/decide"
)

const (
	// A person is called for a claim that has been held for heldTooLong, and a failover that has taken outageTooLong.
	heldTooLong   = 30 * time.Second
	outageTooLong = 2 * time.Minute
	// followOutageFor ends the story of a node that never returns.
	followOutageFor = 24 * time.Hour
)

// failovers follows each silent node's volumes until they are in use again. Watchers that stand by do so
// too, and say nothing.
type failovers struct {
	mu     sync.Mutex
	open   map[structs.NodeID]*failover
	called map[structs.NodeID]bool
	held   map[decide.CaseID]time.Time
}

type failover struct {
	since time.Time
	// down are the volumes that have yet to be in use again. claims are the node's that have yet to go.
	down   map[structs.Key]bool
	claims map[structs.ClaimID]bool
	back   bool
}

func newFailovers() *failovers {
	return &failovers{open: map[structs.NodeID]*failover{}, called: map[structs.NodeID]bool{}}
}

// noteStep leaves the watcher's own releases to the journal.
func (o *failovers) noteStep(e events.Event) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if e.Kind == events.Releasing && o.open[e.Case.Node.ID] != nil {
		delete(o.open[e.Case.Node.ID].claims, structs.ClaimID{Volume: e.Case.Key(), Alloc: e.Case.AllocID()})
	}
}

// review also takes the plan before, which may be nil, since Nomad can free a claim before we see its node silent.
func (o *failovers) review(before, plan *decide.Plan) (news []events.Event) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for id, node := range plan.View.Nodes {
		if fell := plan.Outages.Of(id).Away() && (before == nil || !before.Outages.Of(id).Away()); fell && (o.open[id] == nil || o.open[id].back) {
			news = append(news, o.begin(node, cmp.Or(before, plan).View, plan)...)
		}
	}
	for id, its := range o.open {
		node := plan.View.Node(id)
		news = append(news, its.follow(node, plan)...)
		if its.back && len(its.down) == 0 || plan.Now.Sub(its.since) > followOutageFor {
			delete(o.open, id)
		}
	}
	return append(news, o.callForHelp(plan)...)
}

func (o *failovers) begin(node *structs.Node, before *state.View, plan *decide.Plan) []events.Event {
	its := &failover{since: cmp.Or(node.Seen.UnansweredSince, plan.Outages.Of(node.ID).Since, plan.Now), down: map[structs.Key]bool{}, claims: map[structs.ClaimID]bool{}}
	if its.since.After(plan.Now) {
		its.since = plan.Now
	}
	for _, volume := range before.Volumes {
		for _, claim := range volume.Claims {
			if claim.NodeID == node.ID && claim.Alloc != nil && !claim.Alloc.Status.Finished() {
				its.down[volume.Key], its.claims[structs.ClaimID{Volume: volume.Key, Alloc: claim.AllocID}] = true, true
			}
		}
	}
	if len(its.down) == 0 || plan.Now.Sub(its.since) > followOutageFor {
		return nil
	}
	o.open[node.ID] = its
	return []events.Event{{Kind: events.NodeSilent, Node: node, Volumes: sortedKeys(its.down), Since: its.since}}
}

func sortedKeys(keys map[structs.Key]bool) []structs.Key {
	return slices.SortedFunc(maps.Keys(keys), structs.Key.Compare)
}

func (its *failover) follow(node *structs.Node, plan *decide.Plan) (news []events.Event) {
	tell := func(kind events.Kind, volumes map[structs.Key]bool) {
		news = append(news, events.Event{Kind: kind, Node: node, Volumes: sortedKeys(volumes), Since: its.since, Took: plan.Now.Sub(its.since)})
	}
	if !its.back && node.Status == structs.NodeReady && node.Seen.UnansweredAt.IsZero() {
		its.back = true
		tell(events.NodeBack, nil)
	}
	released, running := map[structs.Key]bool{}, map[structs.Key]bool{}
	for id := range its.claims {
		if volume := plan.View.Volume(id.Volume); volume == nil || volume.Claim(id.Alloc) == nil {
			released[id.Volume] = true
			delete(its.claims, id)
		}
	}
	for key := range its.down {
		inUse := func(c structs.Claim) bool {
			return c.Runs(plan.View.Node(c.NodeID)) && (its.back || c.NodeID != node.ID)
		}
		if volume := plan.View.Volume(key); volume == nil {
			delete(its.down, key)
		} else if slices.ContainsFunc(volume.Claims, inUse) {
			running[key] = true
			delete(its.down, key)
		}
	}
	if len(released) > 0 {
		tell(events.OthersReleased, released)
	}
	if len(running) > 0 {
		if tell(events.RunsAgain, running); len(its.down) == 0 {
			tell(events.Recovered, nil)
		}
	}
	return news
}

// passing are the holds that end by themselves soon, or that nobody waits for.
var passing = []decide.Reason{decide.Grace, decide.TasksAlive, decide.StopTime, decide.Moving, decide.NotNeeded, decide.Unregistered, decide.Paused}

// callForHelp calls once for a node, until nothing of it waits any more.
func (o *failovers) callForHelp(plan *decide.Plan) (news []events.Event) {
	waiting, why := map[structs.NodeID]map[structs.Key]bool{}, map[structs.NodeID]string{}
	waits := func(node structs.NodeID, volume structs.Key, because string) {
		if waiting[node] == nil {
			waiting[node], why[node] = map[structs.Key]bool{}, because
		}
		waiting[node][volume] = true
	}
	held := map[decide.CaseID]time.Time{}
	for _, c := range plan.Cases {
		if c.Outcome != decide.Held || slices.Contains(passing, c.Reason) {
			continue
		}
		held[c.ID()] = cmp.Or(o.held[c.ID()], plan.Now)
		if forGood := c.Outage.Away() && c.Outage.Fence == outage.NoFence && (c.Reason == decide.Strict || c.Reason == decide.NoEvidence); forGood || plan.Now.Sub(held[c.ID()]) >= heldTooLong {
			waits(c.Node.ID, c.Key(), c.Reason.Text())
		}
	}
	for _, b := range plan.Broken {
		// By then a replacement would have been made.
		if held[b.ID()] = cmp.Or(o.held[b.ID()], plan.Now); plan.Now.Sub(held[b.ID()]) >= heldTooLong {
			waits(b.Node.ID, b.Key(), "a task runs, and "+b.Why())
		}
	}
	for id, its := range o.open {
		for key := range its.down {
			if plan.Now.Sub(its.since) >= outageTooLong {
				waits(id, key, "no job uses them again")
			}
		}
	}
	o.held = held
	maps.DeleteFunc(o.called, func(id structs.NodeID, _ bool) bool {
		return waiting[id] == nil && (o.open[id] == nil || len(o.open[id].down) == 0)
	})
	for id, volumes := range waiting {
		if !o.called[id] {
			o.called[id] = true
			news = append(news, events.Event{Kind: events.NeedsPerson, Node: plan.View.Node(id), Volumes: sortedKeys(volumes), Why: why[id]})
		}
	}
	return news
}
