package mirror

import (
	"context"
	"errors"
	"maps"

	"github.com/nomad-csi/nomad-csi/nomad/records"
	"github.com/nomad-csi/nomad-csi/nomad/rpc"
	"github.com/nomad-csi/nomad-csi/nomad/state"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// readRecords notes a lasting fault in the store and goes on, so that commands can still explain.
func (r *refresh) readRecords(ctx context.Context) error {
	fault := ""
	switch err := r.readChangedRecords(ctx); {
	case errors.Is(err, rpc.ErrDenied), errors.Is(err, records.ErrNewer):
		fault = err.Error()
	case err != nil && !errors.Is(err, rpc.ErrUnsupported):
		return err
	}
	r.change(func(txn *state.Txn) { txn.SetMemoryFault(fault) })
	return nil
}

func (r *refresh) readChangedRecords(ctx context.Context) error {
	indexes, err := r.source.Variables(ctx)
	if err != nil {
		return err
	}
	maps.DeleteFunc(indexes, func(path string, _ uint64) bool { return !records.Known(path) })
	known := map[string]uint64{}
	for path, stored := range r.before.Memory.ByPath {
		if stored.Unreadable != nil {
			known[path] = 0 // its key may be back
		} else if stored.Index != 0 {
			known[path] = stored.Index
		}
	}
	read, err := readAll(ctx, differing(known, indexes), r.readRecord)
	for path, stored := range read {
		switch {
		case stored.Unreadable != nil:
			r.change(func(txn *state.Txn) { txn.PutUnreadable(path, indexes[path], stored.Unreadable) })
		case stored.Record == nil:
			r.change(func(txn *state.Txn) { txn.DeleteRecord(path) })
		default:
			r.nameNodeOf(stored.Record)
			r.change(func(txn *state.Txn) { txn.PutRecord(stored.Record, stored.Index) })
		}
	}
	return err
}

// readRecord keeps a fault of one record from failing the others.
func (r *refresh) readRecord(ctx context.Context, path string) (stored state.Stored, err error) {
	variable, err := r.source.Variable(ctx, path)
	if variable != nil && err == nil {
		stored.Index = variable.ModifyIndex
		stored.Record, err = records.Decode(*variable)
	}
	if errors.Is(err, rpc.ErrUnreadable) || errors.Is(err, records.ErrDamaged) {
		return state.Stored{Unreadable: err}, nil
	}
	return stored, err
}

func (r *refresh) nameNodeOf(record structs.Record) {
	switch record := record.(type) {
	case structs.NodeRecord:
		r.name(record.NodeID, record.Name)
	case structs.Mark:
		r.name(record.NodeID, record.Name)
	case structs.Eligibility:
		r.name(record.NodeID, record.Name)
	case structs.OwedDetach:
		r.name(record.NodeID, "")
	}
}
