package volumewatcher

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/nomad-csi/nomad-csi/nomad/events"
	"github.com/nomad-csi/nomad-csi/nomad/state"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
	"github.com/nomad-csi/nomad-csi/nomad/volumewatcher/decide"
)

const (
	listEvery = time.Minute
	// A listing costs requests from a cloud's quota, so however busy a plugin is, it gets one this
	// often at most, after a burst.
	listGap   = 15 * time.Second
	listBurst = 5
)

// List asks a plugin's storage for its attachments, if it can say, unless a try has begun since the given time.
func (l *Loop) List(ctx context.Context, plugin string, since time.Time) {
	if decide.StorageOf(l.Mirror.Store().View(), l.Config, plugin).CanList {
		l.Mirror.List(ctx, l.lister, plugin, since)
		l.poke()
	}
}

// listFor starts the listings that a plan's cases wait for.
func (l *Loop) listFor(ctx context.Context, plan *decide.Plan, running *sync.WaitGroup) {
	for _, plugin := range plan.List {
		if l.listings.Take(plugin) {
			running.Go(func() {
				if l.List(ctx, plugin, plan.Now); l.Mirror.Store().View().Listing(plugin).Failure == nil {
					l.listings.Wait(plugin, busyTick)
				}
			})
		}
	}
}

// activity changes with every write to a plugin's volumes, and when one of their tasks starts.
type activity struct {
	index   uint64
	running int
}

type listingSchedule struct {
	activity  activity
	changedAt time.Time
	budget    *rate.Limiter
	busy      atomic.Bool
}

// followStorage lists each plugin's attachments soon after any activity, since a detach can then
// be skipped or land late, and less and less often once that has stopped.
func (w *Watcher) followStorage(ctx context.Context, view *state.View) {
	for plugin, now := range activities(view) {
		s := w.schedules[plugin]
		if s == nil {
			s = &listingSchedule{budget: rate.NewLimiter(rate.Every(listGap), listBurst)}
			w.schedules[plugin] = s
		}
		if s.activity != now {
			s.activity, s.changedAt = now, time.Now()
		}
		tried := view.Listing(plugin).TriedAt
		due := time.Since(tried) >= min(max(tried.Sub(s.changedAt), busyTick), listEvery)
		if !due || s.busy.Load() || !decide.StorageOf(view, w.Config, plugin).CanList || !s.budget.Allow() {
			continue
		}
		s.busy.Store(true)
		w.tasks.Go(func() {
			defer s.busy.Store(false)
			w.List(ctx, plugin, tried)
			if err := w.Mirror.Store().View().Listing(plugin).Failure; err != nil && ctx.Err() == nil {
				w.events.Fail(events.OpList, err, events.Event{})
			}
		})
	}
}

func activities(view *state.View) map[string]activity {
	all := map[string]activity{}
	for _, volume := range view.Volumes {
		a := all[volume.Disk.Plugin]
		a.index = max(a.index, volume.ModifyIndex)
		for i := range volume.Claims {
			if volume.Claims[i].AllocStatus() == structs.AllocRunning {
				a.running++
			}
		}
		all[volume.Disk.Plugin] = a
	}
	return all
}
