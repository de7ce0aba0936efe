package plugins

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/nomad-csi/nomad-csi/helper/backoff"
	"github.com/nomad-csi/nomad-csi/nomad/events"
	"github.com/nomad-csi/nomad-csi/nomad/executor"
	"github.com/nomad-csi/nomad-csi/nomad/mirror"
	"github.com/nomad-csi/nomad-csi/nomad/state"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
	"github.com/nomad-csi/nomad-csi/nomad/volumewatcher/decide"
)

// Sweeper removes each plugin that has been stale for its time. If that fails, the time starts over.
type Sweeper struct {
	Remover
	Config decide.Config
	Events events.Sink
	// Leads says whether this watcher is the one to act.
	Leads func() bool
}

// Run sweeps until the context ends.
func (s Sweeper) Run(ctx context.Context) {
	staleSince := map[string]time.Time{}
	for ; ctx.Err() == nil; backoff.Sleep(ctx, s.checkEvery()) {
		view, stale := s.findStale(ctx)
		before := staleSince
		staleSince = map[string]time.Time{}
		for _, id := range stale {
			since, wait := cmp.Or(before[id], time.Now()), s.Config.RemoveStaleAfter(id)
			if wait == structs.Never || time.Since(since) < wait || decide.Halted(view) != "" || !s.Leads() {
				staleSince[id] = since
			} else {
				s.remove(ctx, id)
			}
		}
	}
}

func (s Sweeper) checkEvery() time.Duration {
	every := time.Minute
	for _, rules := range s.Config.Plugins {
		if rules.RemoveStaleAfter > 0 {
			every = min(every, max(rules.RemoveStaleAfter/4, time.Second))
		}
	}
	return every
}

// findStale reads the jobs only if some plugin has no volume and no node to show that it is live.
func (s Sweeper) findStale(ctx context.Context) (*state.View, []string) {
	view := s.Mirror.Store().View()
	var suspects []string
	for id := range view.Plugins {
		if !view.HasVolumes(id) && !slices.ContainsFunc(view.Usage(id).Live(), func(r state.Reference) bool { return r.Kind == state.RefNode }) {
			suspects = append(suspects, id)
		}
	}
	if len(suspects) == 0 {
		return view, nil
	}
	view, err := s.Mirror.Read(ctx, mirror.References)
	if err != nil {
		s.Events.Fail(events.OpPlugin, err, events.Event{})
		return nil, nil
	}
	return view, slices.DeleteFunc(suspects, func(id string) bool { return view.Plugins[id] == nil || !view.Usage(id).Stale() })
}

func (s Sweeper) remove(ctx context.Context, id string) {
	if s.DryRun {
		s.Events(events.Event{Kind: events.WouldRemovePlugin, Plugin: id})
		return
	}
	switch _, err := s.Executor.DeletePlugin(ctx, s.Credential, id); {
	case err == nil:
		s.Events(events.Event{Kind: events.RemovedPlugin, Plugin: id})
	case errors.Is(err, executor.ErrPluginStays):
		s.Events(events.Event{Kind: events.PluginStays, Plugin: id})
	case !errors.Is(err, executor.ErrPluginInUse):
		s.Events.Fail(events.OpPlugin, err, events.Event{Plugin: id})
	}
}
