package volumewatcher

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/nomad-csi/nomad-csi/nomad/mirror"
	"github.com/nomad-csi/nomad-csi/nomad/rpc"
	"github.com/nomad-csi/nomad-csi/nomad/state"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
	"github.com/nomad-csi/nomad-csi/nomad/volumewatcher/decide"
)

// maxCalls is how many of our own detaches may be under way. The leader queues them, and one that
// waits long there rests on an old decision.
const maxCalls = 8

var errControllerLeft = errors.New("the controller went away during the detach, so Nomad may have skipped it")

// recordDebts saves what a plan's steps could leave attached, and reports whether it wrote: the
// plan is then too old to act on. An operator whose token cannot write our Variables may go on
// without, as they are there to see a failure.
func (e *Engine) recordDebts(ctx context.Context, w Writer, d Decision, attended bool) (wrote bool, err error) {
	saved := map[string]bool{}
	for _, owed := range d.Owe {
		if old, ok := d.View.Memory.ByPath[owed.Path()].Record.(structs.OwedDetach); saved[owed.Path()] || ok && covers(old, owed) {
			continue
		}
		_, err := e.Save(ctx, w, d.View, owed)
		if attended && errors.Is(err, rpc.ErrDenied) {
			e.update(func(txn *state.Txn) { txn.PutRecord(owed, d.View.Memory.ByPath[owed.Path()].Index) })
		} else if err != nil && !errors.Is(err, rpc.ErrConflict) {
			return wrote, err
		}
		wrote, saved[owed.Path()] = true, true
	}
	return wrote, nil
}

// covers reports whether a stored debt says enough. Two claims on one host share a record.
func covers(stored, wanted structs.OwedDetach) bool {
	return stored.NodeID != wanted.NodeID || wanted.Evidence == "" || stored.Evidence != "" && stored.Outage == wanted.Outage
}

// send is the only place that writes to a volume. The steps must come from a plan that was just
// made from a fresh read. Detaches go on in the background, in calls; done hears how each step that
// was sent has ended.
func (e *Engine) send(ctx context.Context, w Writer, d Decision, due func(*decide.Case) bool, calls *sync.WaitGroup, done func(*decide.Case, error)) {
	steps := slices.DeleteFunc(slices.Clone(d.Steps), func(c *decide.Case) bool { return !due(c) })
	if len(steps) == 0 {
		return
	}
	if first := d.Steps[0]; first.Urgent {
		// Whether or not it is due: any other write would let Nomad get to it first.
		done(first, w.Free(ctx, first.Key(), first.Claim))
		return
	}
	var batch []*decide.Case
	for _, c := range steps {
		if c.Method == decide.Wake {
			batch = append(batch, c)
		} else if e.occupy(c.Disk()) {
			calls.Go(func() {
				defer e.vacate(c.Disk())
				done(c, e.call(ctx, w, c))
			})
		}
	}
	if len(batch) > 0 {
		// An operator's token may be good for the ordered volume only.
		through := batch[max(0, slices.IndexFunc(batch, func(c *decide.Case) bool { return c.Ordered }))]
		err := w.Wake(ctx, through.Key())
		for _, c := range batch {
			done(c, err)
		}
	}
}

// call makes a step's write, and reads back before it returns.
func (e *Engine) call(ctx context.Context, w Writer, c *decide.Case) error {
	var err error
	switch c.Method {
	case decide.FreeOnly:
		err = w.Free(ctx, c.Key(), c.Claim)
	case decide.WholeClaim:
		err = w.ReleaseClaim(ctx, c.Key(), c.Claim, c.Host)
	default:
		err = w.Detach(ctx, c.Key(), c.Host)
	}
	view, readErr := e.Read(ctx, mirror.Volumes|mirror.Plugins|mirror.Records)
	switch {
	case err != nil:
		return err
	case readErr != nil || c.Method == decide.FreeOnly:
		return readErr
	case !decide.StorageOf(view, e.config, c.Disk().Plugin).CanDetach:
		return errControllerLeft
	}
	e.update(func(txn *state.Txn) { txn.NoteDetached(c.Disk(), c.Node, c.Host) })
	paid := structs.OwedDetach{Plugin: c.Disk().Plugin, ExternalID: c.Disk().ExternalID, Host: c.Host}
	if err = e.Forget(ctx, w, view, paid); errors.Is(err, rpc.ErrDenied) {
		// The detach is done. Another process that finds the record repeats it, which does no harm.
		e.update(func(txn *state.Txn) { txn.PayDebt(paid.Path()) })
		return nil
	}
	return err
}

func (e *Engine) occupy(disk structs.Disk) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.busy[disk] || len(e.busy) == maxCalls {
		return false
	}
	e.busy[disk] = true
	return true
}

func (e *Engine) vacate(disk structs.Disk) {
	e.mu.Lock()
	defer e.mu.Unlock()
	delete(e.busy, disk)
}

// hasRoom reports whether send would take the step now.
func (e *Engine) hasRoom(c *decide.Case) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return c.Method == decide.Wake || !e.busy[c.Disk()] && len(e.busy) < maxCalls
}
