package executor

import (
	"context"

	"github.com/nomad-csi/nomad-csi/nomad/records"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// SavePage writes a page of the history over the one with that index. It takes no turn, so no release waits for it.
func (e *Executor) SavePage(ctx context.Context, page structs.HistoryPage, index uint64) error {
	variable, err := records.Encode(page, index)
	if err == nil {
		_, err = e.own.writer.SetVariable(ctx, variable)
	}
	return err
}

// DropPage deletes a page of the history.
func (e *Executor) DropPage(ctx context.Context, path string, index uint64) error {
	return e.own.writer.DeleteVariable(ctx, path, index)
}
