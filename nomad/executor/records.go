package executor

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nomad-csi/nomad-csi/nomad/events"
	"github.com/nomad-csi/nomad-csi/nomad/records"
	"github.com/nomad-csi/nomad-csi/nomad/rpc"
	"github.com/nomad-csi/nomad-csi/nomad/state"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
	"github.com/nomad-csi/nomad-csi/nomad/volumewatcher/decide"
)

func (e *Executor) update(change func(*state.Txn)) { e.mirror.Store().Update(time.Now(), change) }

// Save writes a record, provided that it is still as the view had it. Where Nomad has no Variables,
// the record lives in this process only and durable is false.
func (e *Executor) Save(ctx context.Context, as Credential, view *state.View, record structs.Record) (durable bool, err error) {
	variable, err := records.Encode(record, view.Memory.ByPath[record.Path()].Index)
	if err != nil {
		return false, err
	}
	index, err := as.writer.SetVariable(ctx, variable)
	switch {
	case err == nil:
		e.update(func(txn *state.Txn) { txn.PutRecord(record, index) })
		return true, nil
	case errors.Is(err, rpc.ErrUnsupported):
		e.hold(record)
		return false, nil
	}
	return false, err
}

// Forget deletes a record, provided that it is still as the view had it.
func (e *Executor) Forget(ctx context.Context, as Credential, view *state.View, record structs.Record) error {
	stored, ok := view.Memory.ByPath[record.Path()]
	if stored.Index != 0 {
		if err := as.writer.DeleteVariable(ctx, record.Path(), stored.Index); err != nil {
			return err
		}
	}
	if ok {
		e.update(func(txn *state.Txn) { txn.DeleteRecord(record.Path()) })
	}
	return nil
}

func (e *Executor) hold(record structs.Record) {
	e.update(func(txn *state.Txn) { txn.HoldRecord(record) })
}

// keep saves what a release needs remembered. That is our own book-keeping, so our own token
// serves where the actor's may release and not write Variables.
func (e *Executor) keep(ctx context.Context, a *Actor, view *state.View, record structs.Record) error {
	_, err := e.Save(ctx, a.Credential, view, record)
	if errors.Is(err, rpc.ErrDenied) && a.Credential != e.own {
		_, err = e.Save(ctx, e.own, view, record)
	}
	return err
}

// drop is to Forget what keep is to Save.
func (e *Executor) drop(ctx context.Context, a *Actor, view *state.View, record structs.Record) error {
	err := e.Forget(ctx, a.Credential, view, record)
	if errors.Is(err, rpc.ErrDenied) && a.Credential != e.own {
		err = e.Forget(ctx, e.own, view, record)
	}
	return err
}

// keepOrHold makes do with this process's memory where no token of ours may write Variables.
func (e *Executor) keepOrHold(ctx context.Context, a *Actor, view *state.View, record structs.Record) error {
	err := e.keep(ctx, a, view, record)
	if errors.Is(err, rpc.ErrDenied) {
		e.hold(record)
		return nil
	}
	return err
}

// recordOwed saves what the plan's writes could leave attached.
func (e *Executor) recordOwed(ctx context.Context, a *Actor, plan *decide.Plan) error {
	for _, owed := range plan.Owe {
		keep := e.keep
		if e.cannotGetLost(plan, owed) {
			keep = e.keepOrHold
		}
		if err := keep(ctx, a, plan.View, owed); a.pace.firstConflict(err, plan.View, owed) {
			return nil // the next read shows the newer value
		} else if err != nil {
			return fmt.Errorf("nothing was released, since a disk would stay attached with no record of it: %w", err)
		}
		a.Events(events.Event{Kind: events.Remembered, Record: owed})
	}
	return nil
}

// cannotGetLost reports whether a listing would find the detach again, or an operator is here to see it through.
func (e *Executor) cannotGetLost(plan *decide.Plan, owed structs.OwedDetach) bool {
	return plan.Storage(owed.Plugin).CanList || slices.ContainsFunc(plan.Steps, func(c *decide.Case) bool {
		return c.Ordered && c.Method == decide.Detach && c.Attachment() == owed.Attachment()
	})
}

// recordsBudget is how long one pass may spend on the records that can wait, so that the first
// start on a large cluster does not hold up a release.
const recordsBudget = 100 * time.Millisecond

// KeepRecords brings the stored records in line with a plan, and saves the other owed detaches.
func (e *Executor) KeepRecords(ctx context.Context, a *Actor, plan *decide.Plan, others []structs.OwedDetach) {
	if decide.Halted(plan.View) != "" {
		return
	}
	report := func(kind events.Kind, record structs.Record, err error) {
		if err == nil {
			a.Events(events.Event{Kind: kind, Record: record})
			e.changed()
		} else if !errors.Is(err, rpc.ErrConflict) { // the next plan sees the newer value
			a.Events.Fail(events.OpRecord, err, events.Event{})
		}
	}
	remember := func(record structs.Record) {
		if a.pace.records.Take(keyOfRecord(record)) {
			report(events.Remembered, record, e.keep(ctx, a, plan.View, record))
		}
	}
	for _, owed := range slices.Concat(plan.Owe, others) {
		remember(owed)
	}
	start := time.Now()
	for _, record := range plan.Remember {
		if time.Since(start) < recordsBudget {
			remember(record)
		}
	}
	for _, record := range plan.Forget {
		if a.pace.records.Take(recordKey{path: record.Path()}) {
			report(events.Forgot, record, e.Forget(ctx, a.Credential, plan.View, record))
		}
	}
}
