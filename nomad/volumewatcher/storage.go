package volumewatcher

import (
	"context"
	"time"

	"github.com/nomad-csi/nomad-csi/nomad/mirror"
	"github.com/nomad-csi/nomad-csi/nomad/state"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

const listEvery = time.Minute

// followStorage compares each plugin's attachments with the claims: at the start, once a minute,
// and sooner while an allocation waits for an attach.
func (w *Watcher) followStorage(ctx context.Context) {
	type listing struct {
		at   time.Time
		done chan struct{}
	}
	last := map[string]listing{}
	var waits backoff[string]
	for ; ctx.Err() == nil; mirror.Sleep(ctx, tickEvery) {
		if !w.leading.Load() {
			continue
		}
		view := w.mirror.Store().View()
		for _, plugin := range mirror.Listable(view) {
			if previous, ok := last[plugin]; ok {
				select {
				case <-previous.done:
				default:
					continue
				}
				if time.Since(previous.at) < listEvery && !waitsForAttach(view, plugin, &waits) {
					continue
				}
			}
			done := make(chan struct{})
			last[plugin] = listing{time.Now(), done}
			w.tasks.Go(func() {
				defer close(done)
				if err := w.mirror.CompareWithStorage(ctx, w.cluster, plugin); err != nil && ctx.Err() == nil {
					w.journal.failed(OpList, err)
				}
				w.poke()
			})
		}
	}
}

// waitsForAttach looks for an allocation that has had its claim for a while and is still pending.
// It may only be pulling an image, so each counts less and less often.
func waitsForAttach(view *state.View, plugin string, waits *backoff[string]) bool {
	found := false
	for _, volume := range view.Volumes {
		for i := range volume.Claims {
			claim := &volume.Claims[i]
			if volume.Disk.Plugin == plugin && claim.AllocStatus() == structs.AllocPending && time.Since(claim.PhaseAt) > tickEvery {
				found = waits.take(claim.AllocID) || found
			}
		}
	}
	return found
}
