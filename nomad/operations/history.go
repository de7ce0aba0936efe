package operations

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/nomad-csi/nomad-csi/api"
	"github.com/nomad-csi/nomad-csi/nomad/events"
	"github.com/nomad-csi/nomad-csi/nomad/history"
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
		return &api.History{Stories: history.Stories(entries, r.viewer, filter, time.Now()), Gap: gap}, nil
	})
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
	if r.Audience == nil || r.DryRun {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(r.ctx), recordWithin)
	defer cancel()
	r.Events(events.Event{Kind: events.Ordered, Why: words, Node: node, Volumes: volumes, Actor: r.Caller.TokenName(ctx), Since: r.began})
	_ = r.Recorder.Save(ctx) // a watcher tries again, and a command's token need not write Variables
}

// tell reports the releases of a run, node by node.
func (r *run) tell(words string) {
	volumes := map[structs.NodeID][]structs.Key{}
	for _, c := range r.released() {
		volumes[c.Node.ID] = append(volumes[c.Node.ID], c.Key())
	}
	for node, its := range volumes {
		if r.acted {
			r.did(words, r.plan.View.Node(node), its...)
		}
	}
}
