package simtest

import (
	"context"

	"github.com/nomad-csi/nomad-csi/nomad/events"
	chronicle "github.com/nomad-csi/nomad-csi/nomad/history"
	"github.com/nomad-csi/nomad-csi/nomad/operations"
	"github.com/nomad-csi/nomad-csi/nomad/records"
	"github.com/nomad-csi/nomad-csi/nomad/rpc"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// shelf is a process's way to the pages of the history.
type shelf struct{ conn *conn }

func newAudience(c *conn) *operations.Audience {
	recorder := chronicle.New(shelf{c}, shelf{c})
	return &operations.Audience{Events: events.Sink(recorder.Hear), Recorder: recorder}
}

func (s shelf) Variables(context.Context) (map[string]uint64, error) {
	return read(s.conn, func(w *World) (map[string]uint64, error) {
		listed := map[string]uint64{}
		for path, page := range w.pages {
			listed[path] = page.ModifyIndex
		}
		return listed, nil
	})
}

func (s shelf) Variable(_ context.Context, path string) (*structs.Variable, error) {
	return read(s.conn, func(w *World) (*structs.Variable, error) { return new(w.pages[path]), nil })
}

func (s shelf) SavePage(_ context.Context, page structs.HistoryPage, index uint64) error {
	_, err := read(s.conn, func(w *World) (_ struct{}, err error) {
		if w.pages[page.Path()].ModifyIndex != index {
			return struct{}{}, rpc.ErrConflict
		}
		w.pages[page.Path()], err = records.Encode(page, index+1)
		return struct{}{}, err
	})
	return err
}

func (s shelf) DropPage(_ context.Context, path string, _ uint64) error {
	_, err := read(s.conn, func(w *World) (struct{}, error) {
		delete(w.pages, path)
		return struct{}{}, nil
	})
	return err
}
