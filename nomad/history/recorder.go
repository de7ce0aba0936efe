package history

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/nomad-csi/nomad-csi/helper/backoff"
	"github.com/nomad-csi/nomad-csi/nomad/events"
	"github.com/nomad-csi/nomad-csi/nomad/records"
	"github.com/nomad-csi/nomad-csi/nomad/rpc"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

const (
	// pageBytes is within the 16 KiB that Nomad 1.4 allows a Variable.
	pageBytes = 15000
	mostPages = 64
	// mostUnsaved bounds the memory where the pages cannot be written. The oldest go first.
	mostUnsaved = 2000
	// batchFor is how long entries gather before they are written.
	batchFor = 2 * time.Second
	// repeatAfter is how long the same failure of a volume stays out of the history.
	repeatAfter = 10 * time.Minute
)

// Reader reads our Variables, as rpc.Client does.
type Reader interface {
	Variables(context.Context) (map[string]uint64, error)
	Variable(ctx context.Context, path string) (*structs.Variable, error)
}

// Writer writes pages, as the executor does.
type Writer interface {
	SavePage(ctx context.Context, page structs.HistoryPage, index uint64) error
	DropPage(ctx context.Context, path string, index uint64) error
}

// Recorder is one process's part in the history. Any number can write at once.
type Recorder struct {
	reader Reader
	writer Writer

	mu      sync.Mutex
	unsaved []structs.Entry
	failed  map[string]time.Time

	// storing is held while entries are on their way to a page, and for cached.
	storing sync.Mutex
	cached  map[string]storedPage
}

type storedPage struct {
	structs.HistoryPage
	index uint64
	// unreadable pages are passed over, and in time dropped like any other.
	unreadable bool
}

// New returns a recorder that has read nothing yet.
func New(reader Reader, writer Writer) *Recorder {
	return &Recorder{reader: reader, writer: writer, failed: map[string]time.Time{}, cached: map[string]storedPage{}}
}

// Hear is an events.Sink. It never waits for Nomad.
func (r *Recorder) Hear(e events.Event) {
	now := time.Now()
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, entry := range entriesOf(e, now) {
		if entry.Kind == structs.EntryFailed {
			maps.DeleteFunc(r.failed, func(_ string, at time.Time) bool { return now.Sub(at) > repeatAfter })
			key := entry.Namespace + "/" + entry.Volumes[0]
			if _, told := r.failed[key]; told {
				continue
			}
			r.failed[key] = now
		}
		r.unsaved = join(r.unsaved, entry, namesPerEntry)
	}
	r.unsaved = r.unsaved[max(0, len(r.unsaved)-mostUnsaved):]
}

// Run saves in batches while writing is allowed, until the context ends. Where Nomad has no Variables, the entries stay in memory.
func (r *Recorder) Run(ctx context.Context, allowed func() bool, sink events.Sink) {
	for ctx.Err() == nil {
		backoff.Sleep(ctx, batchFor)
		if len(r.pending()) == 0 || !allowed() {
			continue
		}
		// The last batch gets a moment, also when we are told to stop.
		saving, cancel := context.WithTimeout(context.WithoutCancel(ctx), batchFor)
		err := r.Save(saving)
		cancel()
		if errors.Is(err, rpc.ErrUnsupported) {
			return
		} else if err != nil && !errors.Is(err, context.DeadlineExceeded) {
			sink.Fail(events.OpRecord, err, events.Event{Why: "the history is kept in memory meanwhile"})
			backoff.Sleep(ctx, 5*batchFor)
		}
	}
}

func (r *Recorder) pending() []structs.Entry {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.unsaved)
}

// conflictTries allows for others who write the same page just then.
const conflictTries = 5

// Save writes what has been heard. What it cannot write stays for the next call.
func (r *Recorder) Save(ctx context.Context) (err error) {
	r.storing.Lock()
	defer r.storing.Unlock()
	r.mu.Lock()
	left := r.unsaved
	r.unsaved = nil
	r.mu.Unlock()
	for conflicts := 0; len(left) > 0 && err == nil; {
		if left, err = r.savePage(ctx, left); errors.Is(err, rpc.ErrConflict) && conflicts < conflictTries {
			conflicts, err = conflicts+1, nil
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.unsaved = append(left, r.unsaved...)
	return err
}

// savePage fills the newest page or starts the next, and returns the entries that it has no room for.
func (r *Recorder) savePage(ctx context.Context, entries []structs.Entry) ([]structs.Entry, error) {
	paths, indexes, err := r.list(ctx)
	page := storedPage{}
	if err == nil && len(paths) > 0 {
		page, err = r.page(ctx, paths[len(paths)-1], indexes)
	}
	if err != nil {
		return entries, err
	}
	filled, taken := fill(page.HistoryPage, entries)
	if taken == 0 || page.unreadable {
		filled, taken = fill(structs.HistoryPage{Number: page.Number + 1}, entries)
		page.index, paths = 0, append(paths, filled.Path())
	}
	if err := r.writer.SavePage(ctx, filled, page.index); err != nil {
		return entries, err
	}
	for _, path := range paths[:max(0, len(paths)-mostPages)] {
		_ = r.writer.DropPage(ctx, path, indexes[path]) // the next page tries again
	}
	return entries[max(taken, 1):], nil
}

func fill(page structs.HistoryPage, entries []structs.Entry) (_ structs.HistoryPage, taken int) {
	for _, entry := range entries {
		fuller := structs.HistoryPage{Number: page.Number, Entries: append(slices.Clip(page.Entries), entry)}
		if variable, err := records.Encode(fuller, 0); err != nil || len(variable.Items.Record) > pageBytes {
			break
		}
		page, taken = fuller, taken+1
	}
	return page, taken
}

func (r *Recorder) list(ctx context.Context) (paths []string, indexes map[string]uint64, err error) {
	indexes, err = r.reader.Variables(ctx)
	maps.DeleteFunc(indexes, func(path string, _ uint64) bool { _, ours := numberOf(path); return !ours })
	maps.DeleteFunc(r.cached, func(path string, _ storedPage) bool { return indexes[path] == 0 })
	return slices.Sorted(maps.Keys(indexes)), indexes, err
}

func numberOf(path string) (uint64, bool) {
	number, err := strconv.ParseUint(strings.TrimPrefix(path, structs.HistoryPrefix), 10, 64)
	return number, err == nil && structs.HistoryPage{Number: number}.Path() == path
}

func (r *Recorder) page(ctx context.Context, path string, indexes map[string]uint64) (storedPage, error) {
	if known := r.cached[path]; known.index == indexes[path] {
		return known, nil
	}
	number, _ := numberOf(path)
	stored := storedPage{HistoryPage: structs.HistoryPage{Number: number}, unreadable: true}
	variable, err := r.reader.Variable(ctx, path)
	if err != nil && !errors.Is(err, rpc.ErrUnreadable) {
		return stored, err
	}
	if err == nil && variable != nil {
		if page, err := records.DecodeAs[structs.HistoryPage](*variable); err == nil {
			stored = storedPage{HistoryPage: page, index: variable.ModifyIndex}
		}
	}
	r.cached[path] = stored
	return stored, nil
}

// Read gives every entry, oldest first, and says why some may be missing.
func (r *Recorder) Read(ctx context.Context) (entries []structs.Entry, gap string, err error) {
	r.storing.Lock()
	defer r.storing.Unlock()
	paths, indexes, err := r.list(ctx)
	if errors.Is(err, rpc.ErrUnsupported) {
		gap = "this release of Nomad has no Variables, so only a watcher knows the history, and only since its start"
	} else if err != nil {
		return nil, "", err
	}
	for _, path := range paths {
		page, err := r.page(ctx, path, indexes)
		if err != nil {
			return nil, "", err
		}
		if entries = append(entries, page.Entries...); page.unreadable {
			gap = "the Variable " + path + " cannot be read"
		}
	}
	entries = append(entries, r.pending()...)
	slices.SortStableFunc(entries, func(a, b structs.Entry) int { return a.At.Compare(b.At) })
	return entries, gap, nil
}
