package executor

import (
	"context"
	"errors"
	"time"

	"github.com/nomad-csi/nomad-csi/nomad/mirror"
	"github.com/nomad-csi/nomad-csi/nomad/rpc"
	"github.com/nomad-csi/nomad-csi/nomad/state"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
	"github.com/nomad-csi/nomad-csi/nomad/volumewatcher/decide"
)

var (
	errControllerLeft = errors.New("the controller went away during the detach, so Nomad may have skipped it")
	errSlowSlot       = errors.New("the servers took too long to store that a detach is under way, so none was sent")
)

// flight is this process's detach in a plugin's slot. It keeps the slot after the answer, until the
// claim is freed, so that no other process takes the claim for one that still needs its detach.
type flight struct {
	actor    *Actor
	slot     structs.DetachSlot
	abandon  context.CancelFunc
	answered bool
}

// waitsForFlight leaves a batch to the actor that has begun it.
func (e *Executor) waitsForFlight(a *Actor, c *decide.Case) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	f := e.flights[c.Disk().Plugin]
	return f != nil && (!f.answered || f.actor != a) && (c.Method == decide.Detach || f.slot.Attachment() == c.Attachment())
}

// Sending reports whether a detach of the actor's is waiting for its answer.
func (e *Executor) Sending(a *Actor) bool {
	return len(e.flightsWhere(func(f *flight) bool { return f.actor == a && !f.answered })) > 0
}

// Detaching reports whether any actor holds a plugin's slot.
func (e *Executor) Detaching() bool {
	return len(e.flightsWhere(func(*flight) bool { return true })) > 0
}

func (e *Executor) flightsWhere(wanted func(*flight) bool) (found []*flight) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, f := range e.flights {
		if wanted(f) {
			found = append(found, f)
		}
	}
	return found
}

// detach takes the plugin's slot and sends the detach in the background. The check-and-set fails if
// anyone has used the slot since the plan's read.
func (e *Executor) detach(ctx context.Context, a *Actor, plan *decide.Plan, c *decide.Case) {
	slot := structs.DetachSlot{Plugin: c.Disk().Plugin, ExternalID: c.Disk().ExternalID, Host: c.Host, Leader: plan.View.Region.Leader, Since: time.Now()}
	slot.Unlisted = c.Suspected || plan.View.Listing(slot.Plugin).Lacks(c.Attachment())
	err := e.keepOrHold(ctx, a, plan.View, slot)
	if a.pace.firstConflict(err, plan.View, slot) {
		return // the next read shows who has it
	}
	if err == nil && time.Since(slot.Since) > decide.SendWithin {
		err = errSlowSlot
	}
	if a.begin(c); err != nil {
		e.noteFlight(slot, structs.FlightOver) // the slot may be ours all the same
		a.end(c, err)
		return
	}
	call, abandon := context.WithCancel(ctx)
	f := &flight{actor: a, slot: slot, abandon: abandon}
	e.mu.Lock()
	e.flights[slot.Plugin] = f
	e.mu.Unlock()
	e.noteFlight(slot, structs.FlightAwaited)
	a.calls.Go(func() {
		defer e.changed()
		defer abandon()
		err := e.send(call, f, c)
		if err == nil {
			err = e.noteAnswer(ctx, f, c)
		}
		if lost := rpc.MayBeUnderWay(err); err != nil {
			// With no answer it may still be in a leader's lock, so its slot stays taken.
			e.noteFlight(slot, map[bool]structs.FlightStage{true: structs.FlightUnknown, false: structs.FlightOver}[lost])
			e.endFlight(ctx, f, !lost)
		}
		a.end(c, err)
	})
}

func (e *Executor) noteFlight(slot structs.DetachSlot, stage structs.FlightStage) {
	e.update(func(txn *state.Txn) { txn.NoteFlight(slot, stage) })
}

// slowAfter is when a detach is worth a note for whoever has to do without its answer.
const slowAfter = 200 * time.Millisecond

// send waits for the answer, and meanwhile notes in the slot how far the volume was written when the detach had begun.
func (e *Executor) send(ctx context.Context, f *flight, c *decide.Case) error {
	outcome := make(chan error, 1)
	go func() { outcome <- f.actor.Credential.writer.Detach(ctx, c.Key(), c.Host) }()
	for pause := slowAfter; pause < decide.SendWithin; pause *= 2 {
		select {
		case err := <-outcome:
			if rpc.MayBeUnderWay(err) {
				e.noteBegun(ctx, f, c.Key())
			}
			return err
		case <-time.After(pause):
			if e.noteBegun(ctx, f, c.Key()) {
				return <-outcome
			}
		}
	}
	return <-outcome
}

// noteBegun reports whether there is no more to do. Nomad writes the volume before it calls the plugin.
func (e *Executor) noteBegun(ctx context.Context, f *flight, key structs.Key) bool {
	view, err := e.mirror.Read(ctx, mirror.Volumes)
	if err != nil {
		return false
	}
	slot, stored, volume := view.Memory.Slots[f.slot.Plugin], view.Memory.ByPath[f.slot.Path()], view.Volume(key)
	if !slot.Since.Equal(f.slot.Since) || stored.Unsaved || volume == nil {
		return true
	}
	slot.Begun = volume.ModifyIndex
	return slot.Begun > stored.Index && e.keep(ctx, f.actor, view, slot) == nil
}

func (e *Executor) noteAnswer(ctx context.Context, f *flight, c *decide.Case) error {
	view, err := e.mirror.Read(ctx, mirror.Plugins)
	if err != nil {
		return err
	}
	if !decide.StorageOf(view, e.config, f.slot.Plugin).CanDetach {
		return errControllerLeft
	}
	owed := c.AsOwed(f.slot.Since)
	// If the storage still lists the disk, that brings the case back. A record that stays is repeated
	// by whoever finds it, and does no harm.
	_ = e.drop(ctx, f.actor, view, owed)
	e.mu.Lock()
	defer e.mu.Unlock()
	f.answered = true
	e.update(func(txn *state.Txn) { txn.NoteAnswered(owed, f.slot.Since) })
	return nil
}

// endFlight ends a flight, unless the next has taken its place.
func (e *Executor) endFlight(ctx context.Context, f *flight, freeSlot bool) {
	if view := e.mirror.Store().View(); freeSlot && view.Memory.Slots[f.slot.Plugin].Since.Equal(f.slot.Since) {
		_ = e.keepOrHold(ctx, f.actor, view, structs.DetachSlot{Plugin: f.slot.Plugin}) // else it lapses
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.flights[f.slot.Plugin] == f {
		delete(e.flights, f.slot.Plugin)
	}
}

// abandonFlights stops waiting for a leader that no longer leads, once its detach is over.
func (e *Executor) abandonFlights(plan *decide.Plan) {
	for _, f := range e.flightsWhere(func(f *flight) bool {
		return !f.answered && plan.View.ElectedAt.After(f.slot.Since) && !plan.SlotIsTaken(f.slot.Plugin)
	}) {
		f.abandon()
	}
}

// freeSlots ends the actor's flights whose answer was in the view that it has just acted on.
func (e *Executor) freeSlots(ctx context.Context, a *Actor, acted *state.View) {
	for _, f := range e.flightsWhere(func(f *flight) bool { return f.actor == a && f.answered }) {
		if answered, _ := acted.Answered(f.slot.Attachment()); answered.SentAt.Equal(f.slot.Since) {
			e.endFlight(ctx, f, true)
		}
	}
}

// Finish waits for the actor's detaches, and frees their slots.
func (e *Executor) Finish(ctx context.Context, a *Actor) {
	a.calls.Wait()
	e.turn <- struct{}{}
	defer func() { <-e.turn }()
	e.freeSlots(ctx, a, e.mirror.Store().View())
}
