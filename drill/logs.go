package drill

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strconv"
	"sync"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/nomad-csi/nomad-csi/drill/writer"
)

// logs has the job's allocations, oldest first.
type logs struct {
	writers []*account
	// unheard is the allocation whose node is away, and that is not asked meanwhile.
	unheard string
}

// account is what one writer has said.
type account struct {
	*nomad.AllocationListStub
	// placedAt is when the drill first saw it.
	placedAt time.Time
	lines    []writer.Line
	offset   int
	// heardAt is the last read that succeeded.
	heardAt time.Time
	// ahead is the least by which its clock is ahead of ours, since a line is written before it is read.
	ahead *time.Duration
}

// clocksAgree is more than a line takes to reach us. Clocks that are closer than that are taken for the same.
const clocksAgree = time.Second

// ours puts one of its times on our clock.
func (a *account) ours(at time.Time) time.Time {
	if a.ahead == nil || *a.ahead <= 0 && *a.ahead > -clocksAgree {
		return at
	}
	return at.Add(-*a.ahead)
}

func (a *account) times(kind writer.Kind) (all []time.Time) {
	for _, line := range a.lines {
		if line.Kind == kind {
			all = append(all, line.At)
		}
	}
	return all
}

func (a *account) last(kind writer.Kind) (writer.Line, bool) {
	for _, line := range slices.Backward(a.lines) {
		if line.Kind == kind {
			return line, true
		}
	}
	return writer.Line{}, false
}

func (a *account) runs() bool {
	return a.ClientStatus == nomad.AllocClientStatusRunning && a.DesiredStatus == nomad.AllocDesiredStatusRun
}

// fault is why its task has failed, if it has.
func (a *account) fault() error {
	var said string
	state := cmp.Or(a.TaskStates[taskName], &nomad.TaskState{})
	for _, event := range state.Events {
		if event.Type == nomad.TaskDriverFailure || event.Type == nomad.TaskSetupFailure || event.Type == nomad.TaskTerminated {
			said = event.DisplayMessage
		}
	}
	if said == "" && a.ClientStatus != nomad.AllocClientStatusFailed {
		return nil
	}
	return fmt.Errorf("the writer has failed on node %q: %s", a.NodeName, cmp.Or(said, a.ClientDescription))
}

// take keeps back half a line.
func (a *account) take(output []byte, now time.Time) {
	output = output[:bytes.LastIndexByte(output, '\n')+1]
	a.offset, a.heardAt = a.offset+len(output), now
	for text := range bytes.Lines(output) {
		var line writer.Line
		if json.Unmarshal(text, &line) != nil {
			continue
		}
		if a.lines = append(a.lines, line); line.Kind == writer.Wrote && (a.ahead == nil || line.At.Sub(now) > *a.ahead) {
			a.ahead = new(line.At.Sub(now))
		}
	}
}

// follow reads what is new. What it cannot read now, it reads the next time.
func (d *Drill) follow(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	stubs, _, _ := d.Nomad.Jobs().Allocations(d.jobID(), true, d.reading(ctx))
	slices.SortFunc(stubs, func(a, b *nomad.AllocationListStub) int { return cmp.Compare(a.CreateIndex, b.CreateIndex) })
	for _, stub := range stubs {
		if i := slices.IndexFunc(d.writers, func(a *account) bool { return a.ID == stub.ID }); i >= 0 {
			d.writers[i].AllocationListStub = stub
		} else {
			d.writers = append(d.writers, &account{AllocationListStub: stub, placedAt: time.Now()})
		}
	}
	var reads sync.WaitGroup
	for _, a := range d.writers {
		if a.ID != d.unheard && a.ClientStatus != nomad.AllocClientStatusPending {
			reads.Go(func() { d.read(ctx, a) })
		}
	}
	reads.Wait()
}

// read goes through the servers, since the node's own port may be closed to us.
func (d *Drill) read(ctx context.Context, a *account) {
	query := d.reading(ctx)
	query.Params = map[string]string{"task": taskName, "type": "stdout", "plain": "true", "origin": "start", "offset": strconv.Itoa(a.offset)}
	body, err := d.Nomad.Raw().Response("/v1/client/fs/logs/"+a.ID, query)
	if err != nil {
		return
	}
	defer body.Close()
	if output, err := io.ReadAll(body); err == nil {
		a.take(output, time.Now())
	}
}

// successor is the first later writer that has written, or nil.
func (l *logs) successor() *account {
	for _, a := range l.writers[1:] {
		if _, wrote := a.last(writer.Wrote); wrote {
			return a
		}
	}
	return nil
}

// order has the newest writer that runs do something, and waits for its word on that.
func (d *Drill) order(ctx context.Context, signal string, done writer.Kind, patience time.Duration) (*account, error) {
	var asked *account
	var sentAt time.Time
	err := until(ctx, patience, func() (bool, error) {
		d.follow(ctx)
		for _, a := range slices.Backward(d.writers) {
			if line, said := a.last(done); said && line.Words != "" {
				return false, fmt.Errorf("on node %q: %s", a.NodeName, line.Words)
			} else if said {
				asked = a
				return true, nil
			}
			// One that has yet to speak would die of the signal.
			if a.runs() && len(a.lines) > 0 && a.ID != d.unheard && time.Since(sentAt) > 5*callTimeout {
				bounded, cancel := context.WithTimeout(ctx, callTimeout)
				if d.Nomad.Allocations().Signal(&nomad.Allocation{ID: a.ID}, d.reading(bounded), taskName, signal) == nil {
					sentAt = time.Now()
				}
				cancel()
			}
		}
		return false, nil
	})
	return asked, err
}
