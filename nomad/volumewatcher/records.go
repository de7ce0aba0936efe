package volumewatcher

import (
	"context"
	"errors"

	"github.com/nomad-csi/nomad-csi/nomad/rpc"
	"github.com/nomad-csi/nomad-csi/nomad/state"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// Save writes a record, provided that it is still as the view had it. Where Nomad has no Variables,
// the record lives in this process only and durable is false.
func (e *Engine) Save(ctx context.Context, w Writer, view *state.View, record structs.Record) (durable bool, err error) {
	err = e.mirror.Exclusively(ctx, func() error {
		index, err := w.SaveRecord(ctx, record, view.Memory.ByPath[record.Path()].Index)
		if err != nil && !errors.Is(err, rpc.ErrUnsupported) {
			return err
		}
		durable = err == nil
		e.update(func(txn *state.Txn) { txn.PutRecord(record, index) })
		return nil
	})
	return durable, err
}

// Forget deletes a record, provided that it is still as the view had it.
func (e *Engine) Forget(ctx context.Context, w Writer, view *state.View, record structs.Record) error {
	stored, ok := view.Memory.ByPath[record.Path()]
	if !ok {
		return nil
	}
	return e.mirror.Exclusively(ctx, func() error {
		if stored.Index != 0 {
			if err := w.DeleteRecord(ctx, record.Path(), stored.Index); err != nil {
				return err
			}
		}
		e.update(func(txn *state.Txn) { txn.DeleteRecord(record.Path()) })
		return nil
	})
}
