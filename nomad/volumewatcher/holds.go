package volumewatcher

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/nomad-csi/nomad-csi/nomad/events"
	"github.com/nomad-csi/nomad-csi/nomad/health"
	"github.com/nomad-csi/nomad-csi/nomad/outage"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
	"github.com/nomad-csi/nomad-csi/nomad/volumewatcher/decide"
)

// holds calls for a person where a claim stays held, whether or not a job waits for it. It belongs to the loop's goroutine.
type holds struct {
	called map[structs.NodeID]bool
	since  map[decide.CaseID]time.Time
}

// unalarming are the holds that end by themselves soon, or that nobody waits for.
var unalarming = []decide.Reason{decide.Grace, decide.TasksAlive, decide.StopTime, decide.Moving, decide.NotNeeded, decide.Unregistered, decide.Paused}

// review calls once for a node, until nothing of it is held any more.
func (h *holds) review(plan *decide.Plan) (news []events.Event) {
	since, holding, calls := map[decide.CaseID]time.Time{}, map[structs.NodeID]bool{}, map[structs.NodeID]events.Event{}
	for _, c := range plan.Cases {
		if holding[c.Node.ID] = true; c.Outcome != decide.Held || slices.Contains(unalarming, c.Reason) {
			continue
		}
		since[c.ID()] = cmp.Or(h.since[c.ID()], plan.Now)
		forGood := c.Outage.Away() && c.Outage.Fence == outage.NoFence && (c.Reason == decide.Strict || c.Reason == decide.NoEvidence)
		if call := calls[c.Node.ID]; forGood || plan.Now.Sub(since[c.ID()]) >= health.TooLong {
			calls[c.Node.ID] = events.Event{Kind: events.NeedsPerson, Node: c.Node, Volumes: append(call.Volumes, c.Key()), Why: cmp.Or(call.Why, c.Reason.Text())}
		}
	}
	h.since = since
	maps.DeleteFunc(h.called, func(id structs.NodeID, _ bool) bool { return !holding[id] })
	for id, call := range calls {
		if !h.called[id] {
			h.called[id], call.Volumes = true, slices.Compact(slices.SortedFunc(slices.Values(call.Volumes), structs.Key.Compare))
			news = append(news, call)
		}
	}
	return news
}
