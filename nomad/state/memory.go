package state

import "github.com/nomad-csi/nomad-csi/nomad/structs"

// Stored is a record with the modify index of its Variable.
type Stored struct {
	Record structs.Record
	// Index is 0 for a record that lives only in this process.
	Index uint64
	// Paid marks an owed detach that was carried out, by someone who may not delete its record.
	Paid bool

	// path saves hashing every record for every view.
	path string
}

// PutRecord stores a record.
func (t *Txn) PutRecord(record structs.Record, index uint64) {
	records.put(t.txn, Stored{Record: record, Index: index, path: record.Path()})
}

// DeleteRecord forgets a record.
func (t *Txn) DeleteRecord(path string) { records.delete(t.txn, path) }

// PayDebt hides an owed detach until its Variable changes.
func (t *Txn) PayDebt(path string) {
	if stored, ok := records.get(t.txn, path); ok {
		stored.Paid = true
		records.put(t.txn, stored)
	}
}

// SetMemoryFault says why the Variables cannot be read, or with "" that they can.
func (t *Txn) SetMemoryFault(fault string) {
	known, _ := facts.get(t.txn, "")
	if known.memoryFault != fault {
		known.memoryFault = fault
		facts.put(t.txn, known)
	}
}

// Memory is all that we remember.
type Memory struct {
	ByPath  map[string]Stored
	Nodes   map[structs.NodeID]structs.NodeRecord
	Plugins map[string]structs.PluginRecord
	Marks   map[structs.NodeID]structs.Mark
	Owed    []structs.OwedDetach
	Paid    []structs.OwedDetach
	Pause   *structs.Pause
	// Fault says why the records may be incomplete. It is empty if they are whole.
	Fault string
}

func newMemory(all []Stored, fault string) Memory {
	m := Memory{
		ByPath: make(map[string]Stored, len(all)), Nodes: make(map[structs.NodeID]structs.NodeRecord, len(all)),
		Plugins: map[string]structs.PluginRecord{}, Marks: map[structs.NodeID]structs.Mark{}, Fault: fault,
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
		case structs.OwedDetach:
			if stored.Paid {
				m.Paid = append(m.Paid, record)
			} else {
				m.Owed = append(m.Owed, record)
			}
		case structs.Pause:
			m.Pause = &record
		}
	}
	return m
}
