package drill

import (
	"math"
	"slices"
	"time"

	"github.com/nomad-csi/nomad-csi/api"
	"github.com/nomad-csi/nomad-csi/drill/writer"
	"github.com/nomad-csi/nomad-csi/helper/text"
)

func seconds(d time.Duration) float64 { return math.Round(d.Seconds()*1000) / 1000 }

// measure goes by what is on the volume, as the reader has it, and by what each writer was told.
func measure(writers []*account, reader *account, c *course, attaches bool) *Report {
	report, old := &Report{}, writers[0]
	var all []time.Time
	var next *account
	writes := map[*account][]time.Time{}
	for _, a := range writers {
		stored := reader.about(a, writer.Stored)
		for _, acknowledged := range a.times(writer.Wrote) {
			if !slices.ContainsFunc(stored, acknowledged.Equal) {
				report.LostWrites++
			}
		}
		for _, at := range slices.Concat(stored, a.times(writer.Wrote)) {
			writes[a] = append(writes[a], a.ours(at))
		}
		slices.SortFunc(writes[a], time.Time.Compare)
		if all = append(all, writes[a]...); a != old && next == nil && len(writes[a]) > 0 {
			next = a
		}
	}
	lastOld := writes[old][len(writes[old])-1]
	steps := append(slices.Clone(c.steps), step{lastOld, text.Sprintf("The last old write, on node %q.", old.NodeName)})
	report.OutageSeconds, report.Detach = seconds(longestGap(all, c.faultAt)), api.DetachNotMeasured
	if next != nil {
		firstNew := writes[next][0]
		report.MovedTo, report.MoveSeconds = next.NodeName, seconds(firstNew.Sub(c.faultAt))
		report.Moved = next.NodeID != old.NodeID && firstNew.Before(c.endsAt) && !c.forced
		report.OverlapSeconds = seconds(max(0, lastOld.Sub(firstNew), witnessed(old, next, reader)))
		steps = append(slices.DeleteFunc(steps, func(s step) bool { return s.text == firstWrite(next) }), step{firstNew, firstWrite(next)})
		if report.OverlapSeconds > 0 {
			report.Detach = api.DetachLeavesWriter
		} else if wasCutShort(old, lastOld, c) && firstNew.Before(c.endsAt) {
			report.Detach = api.DetachStopsWriter
		}
	}
	if !attaches {
		report.Detach = api.DetachNoStep
	}
	slices.SortStableFunc(steps, func(a, b step) int { return a.at.Compare(b.at) })
	for _, s := range steps {
		report.Timeline = append(report.Timeline, Event{seconds(s.at.Sub(c.faultAt)), s.text})
	}
	report.At, report.Passed = time.Now().UTC().Truncate(time.Second), report.DrillResult.Passed()
	return report
}

// about gives the times that this writer has read of another.
func (a *account) about(other *account, kind writer.Kind) (all []time.Time) {
	for _, line := range a.lines {
		if line.Kind == kind && line.Alloc == other.ID {
			all = append(all, line.At)
		}
	}
	return all
}

// witnessed needs no two clocks to agree: it is what the old file has gained since the new writer read it, after its own first write.
func witnessed(old, next, reader *account) time.Duration {
	found, stored := next.about(old, writer.Found), reader.about(old, writer.Stored)
	if len(found) == 0 || len(stored) == 0 {
		return 0
	}
	return stored[len(stored)-1].Sub(found[0])
}

// wasCutShort reports whether the old writer ran on during the fault, and could no longer write. One that is paused or off says nothing.
func wasCutShort(old *account, lastOld time.Time, c *course) bool {
	return slices.ContainsFunc(old.times(writer.Failed), func(at time.Time) bool { return old.ours(at).After(lastOld) && old.ours(at).Before(c.endsAt) })
}

// longestGap counts those that end after the fault. Where no write follows, it lasts until now.
func longestGap(writes []time.Time, faultAt time.Time) (longest time.Duration) {
	if slices.SortFunc(writes, time.Time.Compare); !writes[len(writes)-1].After(faultAt) {
		writes = append(writes, time.Now())
	}
	for i, at := range writes[1:] {
		if at.After(faultAt) {
			longest = max(longest, at.Sub(writes[i]))
		}
	}
	return longest
}
