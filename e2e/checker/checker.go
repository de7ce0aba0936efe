package checker

import (
	"fmt"
	"slices"
	"time"
)

// Harm is a kind of damage.
type Harm string

// The kinds of damage that Check finds.
const (
	TwoWriters Harm = "two writers"
	LostLine   Harm = "lost line"
	PulledDisk Harm = "disk pulled from a healthy node"
)

// Violation is one case of damage.
type Violation struct {
	Harm   Harm
	Disk   string
	Detail string
}

func (v Violation) String() string { return fmt.Sprintf("%s on %s: %s", v.Harm, v.Disk, v.Detail) }

// Outage is a time in which a node was cut off or powered off. A zero End means that it lasts.
type Outage struct {
	Node       string
	Start, End time.Time
}

// History is all that happened in a scenario. Journals must be read before Disks, so that every
// acknowledged line has had the time to reach its disk.
type History struct {
	Journals [][]Line
	Disks    map[string][]Line
	// Shared holds the disks that are meant to have several writers.
	Shared  map[string]bool
	Outages []Outage
}

// Check returns the damage in the history.
func (h History) Check() []Violation {
	type write struct {
		alloc string
		seq   int
		nanos int64
	}
	var found []Violation
	stored := map[write]bool{}
	for disk, lines := range h.Disks {
		for _, line := range lines {
			stored[write{line.Alloc, line.Seq, line.Time.UnixNano()}] = true
		}
		if line, ok := firstComeback(lines); ok && !h.Shared[disk] {
			found = append(found, violation(TwoWriters, line))
		}
	}
	for _, journal := range h.Journals {
		if i := slices.IndexFunc(journal, func(l Line) bool {
			return !l.Failed && !stored[write{l.Alloc, l.Seq, l.Time.UnixNano()}]
		}); i >= 0 {
			found = append(found, violation(LostLine, journal[i]))
		}
		if i := slices.IndexFunc(journal, func(l Line) bool { return l.Failed }); i >= 0 && h.healthy(journal[i]) {
			found = append(found, violation(PulledDisk, journal[i]))
		}
	}
	return found
}

// firstComeback finds an allocation that writes again after another has taken the disk. A task
// that starts anew is a handover like any other: Nomad can prefer an allocation that has reconnected.
func firstComeback(lines []Line) (Line, bool) {
	replaced := map[string]bool{}
	for i, line := range lines {
		if line.Seq == 1 {
			delete(replaced, line.Alloc)
		}
		if replaced[line.Alloc] {
			return line, true
		}
		if i > 0 && lines[i-1].Alloc != line.Alloc {
			replaced[lines[i-1].Alloc] = true
		}
	}
	return Line{}, false
}

func (h History) healthy(line Line) bool {
	return !slices.ContainsFunc(h.Outages, func(o Outage) bool {
		return o.Node == line.Node && !line.Time.Before(o.Start) && (o.End.IsZero() || line.Time.Before(o.End))
	})
}

func violation(harm Harm, line Line) Violation {
	return Violation{harm, line.Disk, fmt.Sprintf("line %d of allocation %.8s on %s at %s",
		line.Seq, line.Alloc, line.Node, line.Time.Format("15:04:05.000"))}
}
