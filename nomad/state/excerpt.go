package state

import "github.com/nomad-csi/nomad-csi/nomad/structs"

// Excerpt is a new store with only these things, each as it was seen, and what is remembered of them.
// Changes to it are imaginary.
func (v *View) Excerpt(someNodes []*structs.Node, somePlugins []*structs.Plugin, someVolumes []*structs.Volume) *Store {
	store := New()
	txn := store.db.Txn(true)
	defer txn.Commit()
	remember := func(record structs.Record) {
		if stored, ok := v.Memory.ByPath[record.Path()]; ok {
			records.put(txn, stored)
		}
	}
	known, _ := facts.get(v.txn, "")
	facts.put(txn, known)
	remember(structs.Pause{})
	for _, node := range someNodes {
		nodes.put(txn, node)
		remember(structs.NodeRecord{NodeID: node.ID})
		remember(structs.Mark{NodeID: node.ID})
	}
	for _, plugin := range somePlugins {
		plugins.put(txn, plugin)
		remember(structs.PluginRecord{Plugin: plugin.ID})
	}
	for _, volume := range someVolumes {
		volumes.put(txn, volume)
	}
	return store
}
