package executor

import (
	"context"
	"crypto/rand"
	"errors"
	"time"

	"github.com/nomad-csi/nomad-csi/helper/backoff"
	"github.com/nomad-csi/nomad-csi/nomad/mirror"
	"github.com/nomad-csi/nomad-csi/nomad/records"
	"github.com/nomad-csi/nomad-csi/nomad/rpc"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

const (
	renewEvery = 4 * time.Second
	// leaveWithin keeps a cluster that is down from holding up our exit. The lock then lapses.
	leaveWithin = time.Second
)

// Attend shows the doctor that a watcher acts, for as long as this one does. It returns when the
// context ends, or at once where Nomad has no locks.
func (e *Executor) Attend(ctx context.Context, presence structs.Presence, acts func() bool) {
	lock := ""
	leave := func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), leaveWithin)
		defer cancel()
		if lock != "" {
			_, lock = e.own.writer.Unlock(ctx, presence.Path(), lock), ""
		}
	}
	defer leave()
	for ; ctx.Err() == nil; backoff.Sleep(ctx, renewEvery) {
		switch {
		case !acts():
			leave()
		case lock != "":
			if errors.Is(e.own.writer.RenewLock(ctx, presence.Path(), lock), rpc.ErrConflict) {
				lock = ""
			}
			e.forgetEnded(ctx)
		default:
			presence.ID, presence.Since = rand.Text(), time.Now().UTC().Truncate(time.Second)
			variable, err := records.Encode(presence, 0)
			if err == nil {
				lock, err = e.own.writer.Lock(ctx, variable)
			}
			if errors.Is(err, rpc.ErrUnsupported) {
				return
			} else if err == nil && e.mirror.Refresh(ctx, mirror.Records) == nil {
				e.forgetEnded(ctx)
			}
		}
	}
}

// forgetEnded keeps the last one's record until another acts, since it shows that there was one.
func (e *Executor) forgetEnded(ctx context.Context) {
	view := e.mirror.Store().View()
	for _, other := range view.Memory.Watchers {
		if other.Ended && view.Memory.Watched() {
			_ = e.Forget(ctx, e.own, view, other) // the next round tries again
		}
	}
}

// NoteEndpoint keeps the record of an endpoint's failure or, given no cause, drops it.
func (e *Executor) NoteEndpoint(ctx context.Context, name, why string) error {
	view, record := e.mirror.Store().View(), structs.NotifyFailure{Name: name, Why: why, Since: time.Now().UTC().Truncate(time.Second)}
	if why == "" {
		return e.Forget(ctx, e.own, view, record)
	}
	if old, _ := view.Memory.ByPath[record.Path()].Record.(structs.NotifyFailure); old.Why == why {
		return nil
	}
	_, err := e.Save(ctx, e.own, view, record)
	return err
}
