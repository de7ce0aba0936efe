package history

import (
	"time"

	"github.com/nomad-csi/nomad-csi/nomad/events"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// Ledger is what the history leaves open. A watcher goes on from it, so that a restart or a new leader changes no story.
// Its jobs are keyed AsStored.
type Ledger struct {
	Open map[structs.Key]Incident
	// Closed is when each job's last one ended.
	Closed map[structs.Key]time.Time
	// Silent are the nodes that have yet to be back.
	Silent map[structs.NodeID]Silence
}

// Incident is a job that is down.
type Incident struct {
	Since time.Time
	// Node is the one whose loss began it, or nil. It has only its ID and name.
	Node *structs.Node
	// Told means that it has lasted too long, and that people have heard so.
	Told bool
}

// Silence is a node that was lost with volumes in use.
type Silence struct {
	Since time.Time
	// PoweredOff means that we have had its fence switch it off.
	PoweredOff bool
}

// NewLedger takes entries in the order of time.
func NewLedger(entries []structs.Entry) Ledger {
	l := Ledger{Open: map[structs.Key]Incident{}, Closed: map[structs.Key]time.Time{}, Silent: map[structs.NodeID]Silence{}}
	for _, entry := range entries {
		l.apply(entry)
	}
	return l
}

func jobsOf(entry structs.Entry) (jobs []structs.Key) {
	for _, id := range entry.Jobs {
		jobs = append(jobs, structs.Key{Namespace: entry.Namespace, ID: id})
	}
	return jobs
}

// opens leaves out the reminder of a node's outage: Nomad can report a start so late that the reminder is dated after the end.
func opens(entry structs.Entry) bool {
	return entry.Kind == structs.EntrySilent || entry.Kind == structs.EntryJobDown && entry.NodeID == ""
}

func closes(kind structs.EntryKind) bool {
	return kind == structs.EntryRunsAgain || kind == structs.EntryJobStopped
}

func (l Ledger) apply(entry structs.Entry) {
	switch silence, silent := l.Silent[entry.NodeID]; {
	case entry.Kind == structs.EntrySilent && !silent && len(entry.Jobs) > 0:
		l.Silent[entry.NodeID] = Silence{Since: entry.At}
	case entry.Kind == structs.EntryPoweringOff && silent:
		l.Silent[entry.NodeID] = Silence{silence.Since, true}
	case entry.Kind == structs.EntryNodeBack:
		delete(l.Silent, entry.NodeID)
	}
	for _, job := range jobsOf(entry) {
		switch incident, open := l.Open[job]; {
		case closes(entry.Kind):
			delete(l.Open, job)
			l.Closed[job] = entry.At
		case opens(entry) || open && entry.Kind == structs.EntryJobDown:
			if !open {
				if incident.Since = entry.At; entry.NodeID != "" {
					incident.Node = &structs.Node{ID: entry.NodeID, Name: entry.NodeName}
				}
			}
			incident.Told = incident.Told || entry.Kind == structs.EntryJobDown
			l.Open[job] = incident
		}
	}
}

// Hear keeps the ledger as the history will have it.
func (l Ledger) Hear(e events.Event, now time.Time) {
	for _, entry := range entriesOf(e, now) {
		l.apply(entry)
	}
}
