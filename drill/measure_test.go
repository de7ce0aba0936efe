package drill

import (
	"encoding/json"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"
	"github.com/stretchr/testify/require"

	"github.com/nomad-csi/nomad-csi/api"
	"github.com/nomad-csi/nomad-csi/drill/writer"
)

var fault = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

func at(seconds float64) time.Time { return fault.Add(time.Duration(seconds * float64(time.Second))) }

// played is a writer whose clock is ahead by so many seconds.
type played struct {
	*account
	ahead float64
}

func play(name string, ahead float64) played {
	return played{&account{AllocationListStub: &nomad.AllocationListStub{ID: name, NodeID: name, NodeName: name}}, ahead}
}

// says takes our own time, and the drill hears the line a moment later.
func (p played) says(kind writer.Kind, about played, seconds float64) {
	line, _ := json.Marshal(writer.Line{Kind: kind, At: at(seconds + about.ahead), Alloc: about.ID})
	p.take(append(line, '\n'), at(seconds+0.05))
}

// writes has each second acknowledged, and stored up to the last that is kept.
func (p played) writes(reader played, from, to, kept float64) {
	for second := from; second <= to; second++ {
		if p.says(writer.Wrote, p, second); second <= kept {
			reader.says(writer.Stored, p, second)
		}
	}
}

func TestMeasure(t *testing.T) {
	for name, row := range map[string]struct {
		ahead, lastOld, kept, found, firstNew float64
		fails, forced                         bool
		want                                  api.DrillResult
	}{
		"a guard":                    {lastOld: 12, kept: 12, found: 12, firstNew: 25, want: api.DrillResult{Moved: true, OutageSeconds: 13, Detach: api.DetachNotMeasured}},
		"a clock that is far ahead":  {ahead: 600, lastOld: 12, kept: 12, found: 12, firstNew: 25, want: api.DrillResult{Moved: true, OutageSeconds: 13, Detach: api.DetachNotMeasured}},
		"two writers":                {lastOld: 40, kept: 40, found: 25, firstNew: 25, want: api.DrillResult{Moved: true, OutageSeconds: 1, OverlapSeconds: 15, Detach: api.DetachLeavesWriter}},
		"a write that lands late":    {lastOld: 12, kept: 12, found: 10, firstNew: 25, want: api.DrillResult{Moved: true, OutageSeconds: 13, OverlapSeconds: 2, Detach: api.DetachLeavesWriter}},
		"storage that lied":          {lastOld: 0, kept: -2, found: -2, firstNew: 5, want: api.DrillResult{Moved: true, OutageSeconds: 5, LostWrites: 2, Detach: api.DetachNotMeasured}},
		"a detach that had to be us": {lastOld: 40, kept: 40, found: 40, firstNew: 42, fails: true, forced: true, want: api.DrillResult{OutageSeconds: 2, Detach: api.DetachStopsWriter}},
		"only after the cut":         {lastOld: 61, kept: 61, found: 61, firstNew: 64, want: api.DrillResult{OutageSeconds: 3, Detach: api.DetachNotMeasured}},
	} {
		old, next := play("old", row.ahead), play("new", 0)
		old.writes(next, -3, row.lastOld, row.kept)
		if row.fails {
			old.says(writer.Failed, old, row.lastOld+1)
		}
		next.writes(next, row.firstNew, 70, 70)
		next.says(writer.Found, old, row.found)
		report := measure([]*account{old.account, next.account}, next.account, &course{faultAt: fault, endsAt: at(60), forced: row.forced}, true)
		require.InDelta(t, row.want.OutageSeconds, report.OutageSeconds, 0.1, name)
		row.want.At, row.want.OutageSeconds = report.At, report.OutageSeconds
		require.Equal(t, row.want, report.DrillResult, name)
		require.Equal(t, row.want.Passed(), report.Passed, name)
	}
}
