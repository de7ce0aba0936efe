package state

import (
	"slices"
	"time"

	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// Stored is a record with the modify index of its Variable.
type Stored struct {
	// Record is nil if it cannot be read, and Unreadable then says why.
	Record     structs.Record
	Unreadable error
	// Unsaved marks a record that lives only in this process. Index is 0 if it has no Variable at all.
	Unsaved bool
	Index   uint64
	// MadeAt is the Raft index at which it was made, or as near to that as is known.
	MadeAt uint64
	// SeenAt is when this process first saw it as it is.
	SeenAt time.Time

	// path saves hashing every record for every view.
	path string
}

// PutRecord stores a record as Nomad has it.
func (t *Txn) PutRecord(record structs.Record, index uint64) {
	stored := Stored{Record: record, Index: index, MadeAt: index, SeenAt: t.now, path: record.Path()}
	if old, _ := records.get(t.txn, stored.path); old.Index == index && old.Record != nil {
		stored.SeenAt = old.SeenAt
	}
	records.put(t.txn, stored)
}

// HoldRecord stores a record that could not be saved. It stands in for its Variable until that changes.
func (t *Txn) HoldRecord(record structs.Record) {
	stored := Stored{Record: record, Unsaved: true, SeenAt: t.now, path: record.Path()}
	old, _ := records.get(t.txn, stored.path)
	stored.Index = old.Index
	for _, node := range nodes.all(t.txn) {
		stored.MadeAt = max(stored.MadeAt, node.ModifyIndex)
	}
	for _, volume := range volumes.all(t.txn) {
		stored.MadeAt = max(stored.MadeAt, volume.ModifyIndex)
	}
	records.put(t.txn, stored)
}

// PutUnreadable notes a Variable of ours that cannot be read.
func (t *Txn) PutUnreadable(path string, index uint64, why error) {
	records.put(t.txn, Stored{Unreadable: why, Index: index, path: path})
}

// DeleteRecord forgets a record.
func (t *Txn) DeleteRecord(path string) { records.delete(t.txn, path) }

// SetMemoryFault says why none of the Variables can be relied on, or with "" that they can.
func (t *Txn) SetMemoryFault(fault string) {
	t.changeFacts(func(known *regionFacts) { known.memoryFault = fault })
}

// Memory is all that we remember.
type Memory struct {
	ByPath  map[string]Stored
	Nodes   map[structs.NodeID]structs.NodeRecord
	Plugins map[string]structs.PluginRecord
	Marks   map[structs.NodeID]structs.Mark
	Slots   map[string]structs.DetachSlot
	Owed    []structs.OwedDetach
	Pause   *structs.Pause
	// Eligibilities have yet to be given back.
	Eligibilities []structs.Eligibility
	// Watchers are those that act or have acted. NotifyFailures are the endpoints that fail.
	Watchers       []structs.Presence
	NotifyFailures []structs.NotifyFailure
	Drills         []structs.DrillResult
	// Unreadable lists the paths of the records that cannot be read.
	Unreadable []string
	// Fault says why the records may be incomplete. It is empty if their list is whole.
	Fault string
}

// Watched reports whether a watcher acts in the region, as far as the records show.
// Before Nomad 1.7 they show only that one did.
func (m Memory) Watched() bool {
	return slices.ContainsFunc(m.Watchers, func(p structs.Presence) bool { return !p.Ended }) || len(m.Watchers) == 0 && len(m.Nodes) > 0
}

// Doubts reports whether there may be a record at this one's path that cannot be read.
func (m Memory) Doubts(record structs.Record) bool {
	return m.Fault != "" || m.IsUnreadable(record)
}

// IsUnreadable reports whether the record at this one's path is known to be so.
func (m Memory) IsUnreadable(record structs.Record) bool {
	return len(m.Unreadable) > 0 && m.ByPath[record.Path()].Unreadable != nil
}

func newMemory(all []Stored, fault string) Memory {
	m := Memory{
		ByPath: make(map[string]Stored, len(all)), Nodes: make(map[structs.NodeID]structs.NodeRecord, len(all)),
		Plugins: map[string]structs.PluginRecord{}, Marks: map[structs.NodeID]structs.Mark{}, Slots: map[string]structs.DetachSlot{}, Fault: fault,
	}
	for _, stored := range all {
		m.ByPath[stored.path] = stored
		switch record := stored.Record.(type) {
		case structs.NodeRecord:
			m.Nodes[record.NodeID] = record
		case structs.PluginRecord:
			m.Plugins[record.Plugin] = record
		case structs.Mark:
			m.Marks[record.NodeID] = record
		case structs.DetachSlot:
			m.Slots[record.Plugin] = record
		case structs.OwedDetach:
			m.Owed = append(m.Owed, record)
		case structs.Eligibility:
			m.Eligibilities = append(m.Eligibilities, record)
		case structs.Presence:
			m.Watchers = append(m.Watchers, record)
		case structs.NotifyFailure:
			m.NotifyFailures = append(m.NotifyFailures, record)
		case structs.DrillResult:
			m.Drills = append(m.Drills, record)
		case structs.Pause:
			m.Pause = &record
		case nil:
			m.Unreadable = append(m.Unreadable, stored.path)
			if stored.path == structs.PausePath { // its being there says enough
				m.Pause = &structs.Pause{}
			}
		}
	}
	return m
}
