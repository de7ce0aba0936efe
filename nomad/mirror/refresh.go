package mirror

import (
	"context"

	"github.com/nomad-csi/nomad-csi/nomad/state"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// refresh gathers the changes of one pass over the source.
type refresh struct {
	source  Source
	before  *state.View
	scope   Scope
	changes []func(*state.Txn)
	// allocsChanged means that the index of the allocations has moved since every claim was last read.
	allocsChanged bool
	claimsReadAt  uint64

	// What this pass has read. A nil value is something that is gone.
	volumes map[structs.Key]*structs.Volume
	plugins map[string]*structs.Plugin
	nodes   map[structs.NodeID]*structs.Node
	// named are the nodes that those things name, each with its name if that came along.
	named map[structs.NodeID]string
}

func (r *refresh) change(change func(*state.Txn)) { r.changes = append(r.changes, change) }

// read takes the nodes after the claims: a node that has come back must not be judged by an older
// read than its claims are.
func (r *refresh) read(ctx context.Context) error {
	r.volumes, r.named = map[structs.Key]*structs.Volume{}, map[structs.NodeID]string{}
	for _, step := range []struct {
		scope Scope
		read  func(context.Context) error
	}{
		{Region, r.readRegion}, {Records, r.readRecords}, {Claims, r.readAllocIndex}, {Volumes, r.readVolumeList}, {Claims, r.readClaims},
		{Suspects, r.readSuspects}, {Plugins, r.readPlugins}, {Stalled, r.readStalled},
		{Nodes, r.readNodeList}, {Nodes | Reports, r.readReports}, {^Scope(0), r.readNamedNodes}, {Region, r.readWindows}, {Blocked, r.readBlocked}, {Jobs, r.readJobs},
	} {
		if r.scope&step.scope == 0 {
			continue
		}
		if err := step.read(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (r *refresh) readRegion(ctx context.Context) error {
	region, err := r.source.Region(ctx)
	r.change(func(txn *state.Txn) { txn.SetRegion(region) })
	return err
}

func (r *refresh) readPlugins(ctx context.Context) error {
	indexes, err := r.source.Plugins(ctx)
	if err != nil {
		return err
	}
	known := map[string]uint64{}
	for id, plugin := range r.before.Plugins {
		known[id] = plugin.ModifyIndex
		if r.scope&Region != 0 {
			known[id] = 0 // not every change to a plugin moves its index
		}
	}
	r.plugins, err = readAll(ctx, differing(known, indexes), r.source.Plugin)
	for id, plugin := range r.plugins {
		if plugin == nil {
			r.change(func(txn *state.Txn) { txn.DeletePlugin(id) })
			continue
		}
		r.change(func(txn *state.Txn) { txn.PutPlugin(plugin) })
		for _, instances := range [][]structs.Instance{plugin.Controllers, plugin.Nodes} {
			for _, instance := range instances {
				r.name(instance.NodeID, "")
			}
		}
	}
	return err
}

// differing lists what is new, changed or missing. An index that went down counts as changed, and
// what is missing from a list is read too, since a list hides what the token may not see.
func differing[K comparable](known, listed map[K]uint64) []K {
	var keys []K
	for key, index := range listed {
		if old, ok := known[key]; !ok || old != index {
			keys = append(keys, key)
		}
	}
	for key := range known {
		if _, ok := listed[key]; !ok {
			keys = append(keys, key)
		}
	}
	return keys
}
