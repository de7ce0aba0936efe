package decide

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/nomad-csi/nomad-csi/nomad/state"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// variant changes a region, and says what is then to be seen.
type variant[Seen any] struct {
	name   string
	change func(*region)
	want   Seen
}

type (
	variants = []variant[string]
	truths   = []variant[bool]
)

func asItIs(*region) {}

// vary gives each variant a region of its own, as base has made it.
func vary[Seen any](t *testing.T, base func(*region), look func(*region) Seen, all []variant[Seen]) {
	t.Helper()
	for _, v := range all {
		r := newRegion()
		base(r)
		v.change(r)
		assert.Equal(t, v.want, look(r), v.name)
	}
}

func says(r *region) string { return strings.Join(verdicts(r.plan()), ", ") }

func moved(r *region) string {
	var all []string
	for _, move := range r.plan().Moves {
		all = append(all, strings.TrimSpace(fmt.Sprint(move.Kind, " ", move.ID().Alloc)))
	}
	return strings.Join(all, ", ")
}

// first looks at the plan's owed detach or, with none, at its first case.
func first[Seen any](look func(subject) Seen) func(*region) Seen {
	return func(r *region) Seen {
		plan := r.plan()
		return look(subject{newDecider(plan, r.order), plan.Cases[max(0, slices.IndexFunc(plan.Cases, func(c *Case) bool { return c.Owed != nil }))]})
	}
}

// edit changes a node's claim on a volume, and its allocation.
func (r *region) edit(id string, node structs.NodeID, options ...claimOption) {
	volume := *r.store.View().Volume(key(id))
	volume.Claims = slices.Clone(volume.Claims)
	claim := &volume.Claims[slices.IndexFunc(volume.Claims, func(c structs.Claim) bool { return c.NodeID == node })]
	for _, option := range options {
		option(&volume, claim)
	}
	r.update(func(txn *state.Txn) { txn.PutVolume(&volume) })
}

func manyWriters(_ *structs.Volume, c *structs.Claim) { c.AccessMode = structs.MultiNodeMultiWriter }
func strict(_ *structs.Volume, c *structs.Claim)      { c.Alloc.Group.Strict = true }

func (r *region) editPlugin(change func(*structs.Plugin)) {
	plugin := *r.store.View().Plugins["san"]
	plugin.Controllers = slices.Clone(plugin.Controllers)
	change(&plugin)
	r.update(func(txn *state.Txn) { txn.PutPlugin(&plugin) })
}

func (r *region) provider(name string) {
	r.editPlugin(func(p *structs.Plugin) { p.Provider = name })
}

func (r *region) dropVolume(id string) { r.update(func(txn *state.Txn) { txn.DeleteVolume(key(id)) }) }
func (r *region) dropPlugin()          { r.update(func(txn *state.Txn) { txn.DeletePlugin("san") }) }
func (r *region) noController()        { r.controllers() }
func (r *region) pause()               { r.remember(structs.Pause{}) }

func (r *region) hideSome() {
	r.update(func(txn *state.Txn) { txn.SetRegion(structs.Region{KeepsStoppingClaims: true, Unseen: "denied"}) })
}

// forces has the operator force the release of a node's claim on db.
func (r *region) forces(node structs.NodeID) {
	r.order = &Order{Volume: key("db"), Node: node, Force: true}
}

// tells gives the operator's word that n1 is off.
func (r *region) tells() { r.order = &Order{Node: "n1", Off: true, Since: r.now} }

// unnoticed has n1 off, while Nomad counts it as ready.
func (r *region) unnoticed() {
	r.powerIsOff("n1")
	r.probeN1(false)
}

// strictClaim leaves db's allocation unknown on n1, which is disconnected.
func (r *region) strictClaim(options ...claimOption) {
	r.set(structs.NodeDisconnected, "n1")
	r.claim("db", "n1", structs.AllocUnknown, options...)
	r.allocs("n1")
}

// restart is a new process, which finds what Nomad and our records have.
func (r *region) restart() {
	old := r.store.View()
	r.store = state.New()
	r.store.Update(r.now, func(txn *state.Txn) {
		txn.SetRegion(old.Region)
		txn.SetWindows(old.Windows)
		for _, node := range old.Nodes {
			if node.Status == structs.NodeGone {
				txn.NodeGone(node.ID, node.Name)
			} else {
				txn.PutNode(node)
			}
		}
		for _, volume := range old.Volumes {
			txn.PutVolume(volume)
		}
		for _, plugin := range old.Plugins {
			txn.PutPlugin(plugin)
		}
		for _, stored := range old.Memory.ByPath {
			txn.PutRecord(stored.Record, stored.Index)
		}
	})
}

// asCommand is a restart as a command with no config.
func (r *region) asCommand() {
	r.restart()
	r.config = Config{OneOff: true}
}

// keepRecords stores what the plan has to remember.
func (r *region) keepRecords() {
	for _, record := range r.plan().Remember {
		r.remember(record)
	}
}

// user is an allocation that asks to write to a volume.
func user(id, volume string, status structs.AllocStatus) *structs.Alloc {
	return &structs.Alloc{ID: id, Name: volume, Job: key(volume), Status: status, CreateIndex: 1, ModifyIndex: 1 << 20,
		Group: structs.Group{Volumes: []structs.VolumeRequest{{Source: volume, AccessMode: structs.SingleNodeWriter}}}}
}

func with(alloc *structs.Alloc, change func(*structs.Alloc)) *structs.Alloc {
	change(alloc)
	return alloc
}

func elsewhere(v *structs.Volume, _ *structs.Claim) { v.Disk.Plugin = "other" }
