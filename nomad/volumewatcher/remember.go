package volumewatcher

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nomad-csi/nomad-csi/nomad/rpc"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// recordsBudget is how long one tick may spend on records, so that the first start on a large
// cluster does not hold up a release.
const recordsBudget = 100 * time.Millisecond

// recordKey tells a new value, which is written at once, from a repeat, which backs off: two
// watchers with different rules would otherwise overwrite each other without pause.
type recordKey struct {
	path, value string
}

func keyOf(record structs.Record) recordKey {
	if owed, ok := record.(structs.OwedDetach); ok {
		owed.Since = time.Time{} // it is the time of the plan until it is saved
		record = owed
	}
	return recordKey{record.Path(), fmt.Sprint(record)}
}

func (w *Watcher) keepRecords(ctx context.Context, d Decision) {
	if d.View.Memory.Pause != nil || d.View.Memory.Fault != "" {
		return
	}
	w.dropped = slices.DeleteFunc(w.dropped, func(owed structs.OwedDetach) bool {
		return d.View.Memory.ByPath[owed.Path()].Record != nil || w.remember(ctx, d, owed)
	})
	start := time.Now()
	for _, record := range d.Remember {
		if _, urgent := record.(structs.OwedDetach); urgent || time.Since(start) < recordsBudget {
			w.remember(ctx, d, record)
		}
	}
	for _, record := range d.Forget {
		if w.records.take(recordKey{path: record.Path()}) {
			w.reportRecord("forgot", record, w.Forget(ctx, w.cluster, d.View, record))
		}
	}
}

func (w *Watcher) remember(ctx context.Context, d Decision, record structs.Record) bool {
	if !w.records.take(keyOf(record)) {
		return false
	}
	_, err := w.Save(ctx, w.cluster, d.View, record)
	w.reportRecord("remembered", record, err)
	return err == nil
}

func (w *Watcher) reportRecord(did string, record structs.Record, err error) {
	switch {
	case errors.Is(err, rpc.ErrConflict): // the next plan sees the newer value
	case err != nil:
		w.journal.failed(OpRecord, err)
	default:
		what, fields := aboutRecord(record)
		w.options.Log.Info(did+" "+what, fields...)
		w.poke()
	}
}
