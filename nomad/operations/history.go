package operations

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/nomad-csi/nomad-csi/api"
	"github.com/nomad-csi/nomad-csi/nomad/events"
	"github.com/nomad-csi/nomad-csi/nomad/history"
	"github.com/nomad-csi/nomad-csi/nomad/mirror"
	"github.com/nomad-csi/nomad-csi/nomad/notify"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// Audience is where a process's events go.
type Audience struct {
	// Events includes the recorder and the notifier.
	Events   events.Sink
	Recorder *history.Recorder
	Notifier *notify.Notifier
}

// History returns what happened, as far as the token may read.
func (o *Operator) History(ctx context.Context, filter api.HistoryFilter) (*api.History, error) {
	return serve(ctx, o, func(r *request) (*api.History, error) {
		if err := r.admit(); err != nil {
			return nil, err
		}
		entries, gap, err := r.Recorder.Read(r.ctx)
		if err != nil {
			return nil, err
		}
		resolved, note := history.Resolve(filter, entries, r.names(filter), r.viewer)
		return &api.History{Stories: history.Stories(entries, r.viewer, resolved, time.Now()), Gap: gap, Note: note}, nil
	})
}

// names has those of the kinds that the filter asks for. Without them, it is read among the history's own.
func (r *request) names(filter api.HistoryFilter) (names history.Names) {
	if filter.Volume != "" {
		stubs, _ := r.Caller.VolumesIn(r.ctx, "*")
		for _, stub := range stubs {
			names.Volumes = append(names.Volumes, stub.ID)
		}
	}
	if filter.Node != "" && r.viewer.Nodes() {
		view, _ := r.Loop.Mirror.Share(r.ctx, mirror.Nodes)
		names.Nodes = view.SortedNodes()
	}
	return names
}

// Notify sends a test message to the endpoint of that name or, given "", to all.
func (o *Operator) Notify(ctx context.Context, name string) ([]api.Delivery, error) {
	return serve(ctx, o, func(r *request) ([]api.Delivery, error) {
		if _, err := r.administer(0); err != nil {
			return nil, err
		}
		deliveries, err := r.Notifier.SendTest(r.ctx, name, r.DryRun)
		if errors.Is(err, notify.ErrNoEndpoint) {
			return nil, refuse(http.StatusNotFound, "%v: point NOMAD_ADDR at a watcher that has it, or give -config", err)
		}
		return deliveries, err
	})
}

// recordWithin keeps the history from holding up a reply.
const recordWithin = 3 * time.Second

// did tells of an operator's action once it is done. The words follow "an operator", and go before the volumes.
func (r *request) did(words string, node *structs.Node, volumes ...structs.Key) {
	r.record(events.Event{Kind: events.Ordered, Why: words, Node: node, Volumes: volumes, Since: r.began})
}

func (r *request) record(event events.Event) {
	if r.Audience == nil || r.DryRun {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(r.ctx), recordWithin)
	defer cancel()
	event.Actor = r.Caller.TokenName(ctx)
	r.Events(event)
	_ = r.Recorder.Save(ctx) // a watcher tries again, and a command's token need not write Variables
}

// tell reports a run, node by node: what has gone, and what it has tried in vain. The words are for each.
func (r *run) tell(did, triedTo string) {
	if !r.acted || r.DryRun || r.Audience == nil {
		return
	}
	released, left := map[structs.NodeID][]structs.Key{}, map[structs.NodeID][]structs.Key{}
	for _, c := range r.released() {
		released[c.Node.ID] = append(released[c.Node.ID], c.Key())
	}
	for _, c := range r.left {
		left[c.Node.ID] = append(left[c.Node.ID], c.Key())
		if err := r.failure(c); err != nil {
			events.Sink(r.Recorder.Hear).Fail(events.OpRelease, err, events.Event{Case: c})
		}
	}
	for node, its := range released {
		r.did(did, r.plan.View.Node(node), its...)
	}
	for node, its := range left {
		r.did(history.InVain+triedTo, r.plan.View.Node(node), its...)
	}
}
