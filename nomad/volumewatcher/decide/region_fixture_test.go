package decide

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/nomad-csi/nomad-csi/nomad/outage"
	"github.com/nomad-csi/nomad-csi/nomad/state"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// region builds a state store step by step, as the mirror would. It starts with six ready nodes,
// n1 to n6, on the hosts h1 to h6, and the plugin "san", which attaches and has its controller on n6.
type region struct {
	store  *state.Store
	now    time.Time
	config Config
	// order is nil for a watcher's plan.
	order *Order
	index uint64
}

// releaseAfter is set for every plugin, so that a hold with no proof shows whether a timer runs.
const releaseAfter = 5 * time.Minute

func newRegion() *region {
	r := &region{store: state.New(), now: time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC), config: Config{Plugins: map[string]PluginRules{AnyPlugin: {ReleaseAfter: releaseAfter}}}}
	r.update(func(txn *state.Txn) { txn.SetRegion(structs.Region{KeepsStoppingClaims: true}) })
	for i := 1; i <= 6; i++ {
		r.install(structs.NodeID(fmt.Sprint("n", i)), fmt.Sprint("worker-", i), structs.HostID(fmt.Sprint("h", i)))
	}
	r.controllers(structs.Instance{NodeID: "n6", Healthy: true, Attaches: true})
	return r
}

func (r *region) update(change func(*state.Txn)) {
	r.index++
	r.store.Update(r.now, change)
}

func (r *region) wait(d time.Duration) { r.now = r.now.Add(d) }

func (r *region) install(id structs.NodeID, name string, host structs.HostID) {
	r.update(func(txn *state.Txn) {
		txn.PutNode(&structs.Node{ID: id, Name: name, Status: structs.NodeReady, StatusTime: r.now, Hosts: map[string]structs.HostID{"san": host}})
	})
}

func (r *region) node(id structs.NodeID) *structs.Node { return r.store.View().Nodes[id] }

func (r *region) set(status structs.NodeStatus, ids ...structs.NodeID) {
	for _, id := range ids {
		node := *r.node(id)
		wasSilent := node.Silent()
		node.Status, node.StatusTime, node.ModifyIndex = status, r.now, r.index
		if !node.Silent() {
			node.Outage = 0
		} else if !wasSilent {
			node.Outage = structs.OutageID(r.index)
		}
		r.update(func(txn *state.Txn) {
			if status == structs.NodeGone {
				txn.NodeGone(id, "")
			} else {
				txn.PutNode(&node)
			}
		})
	}
}

func (r *region) controllers(instances ...structs.Instance) {
	r.update(func(txn *state.Txn) {
		txn.PutPlugin(&structs.Plugin{ID: "san", Provider: "disks.example", ControllerRequired: true, Controllers: instances})
	})
}

func (r *region) fileShare() { r.controllers(structs.Instance{NodeID: "n6", Healthy: true}) }

func (r *region) detachFences() { r.config.Plugins["san"] = PluginRules{DetachFences: new(true)} }

func (r *region) fence(includeDisconnected bool) {
	r.config.Fences = outage.Fences{{Name: "power", Nodes: []string{"worker-*"}, PowerOff: true, IncludeDisconnected: includeDisconnected}}
}

func (r *region) remember(record structs.Record) {
	r.update(func(txn *state.Txn) { txn.PutRecord(record, r.index) })
}

func (r *region) mark(id structs.NodeID) {
	r.remember(structs.Mark{NodeID: id, Outage: r.node(id).OutageToRecord()})
}

// powerIsOff has the node's fence, which it gets if it has none, say on and then off.
func (r *region) powerIsOff(id structs.NodeID) {
	if len(r.config.Fences) == 0 {
		r.config.Fences = outage.Fences{{Name: "power", Nodes: []string{r.node(id).Name}}}
	}
	r.fenceSays(id, false)
	r.fenceSays(id, true)
}

func (r *region) fenceSays(id structs.NodeID, off bool) {
	node := r.node(id)
	_, machine := r.config.Fences.For(node.Name)
	r.update(func(txn *state.Txn) { txn.NotePower(node, machine, off, false) })
}

func (r *region) probeN1(answered bool) {
	node := r.node("n1")
	_, machine := r.config.Fences.For(node.Name)
	r.update(func(txn *state.Txn) { txn.NoteProbe(node, machine, r.now, answered) })
}

func (r *region) allocs(id structs.NodeID, allocs ...*structs.Alloc) {
	r.update(func(txn *state.Txn) { txn.SetNodeAllocs(map[structs.NodeID][]*structs.Alloc{id: allocs}) })
}

func key(id string) structs.Key { return structs.Key{Namespace: "default", ID: id} }

type claimOption func(*structs.Volume, *structs.Claim)

func stopping(_ *structs.Volume, c *structs.Claim)   { c.Alloc.Stopping = true }
func exitUnseen(_ *structs.Volume, c *structs.Claim) { c.Alloc.ExitUnseen = true }
func tasksAlive(_ *structs.Volume, c *structs.Claim) { c.Alloc.TasksAlive = true }
func poststop(_ *structs.Volume, c *structs.Claim)   { c.Alloc.Group.StopUnbounded = true }
func readOnly(_ *structs.Volume, c *structs.Claim) {
	c.Mode, c.Alloc.Group.Volumes[0].ReadOnly = structs.ClaimRead, true
}
func begun(_ *structs.Volume, c *structs.Claim)      { c.Phase = structs.PhaseDetaching }
func unmounting(_ *structs.Volume, c *structs.Claim) { c.Phase = structs.PhaseUnmounting }

func onSharedDisk(v *structs.Volume, c *structs.Claim) {
	v.Disk.ExternalID, c.AccessMode = "shared", structs.MultiNodeMultiWriter
}

// retry has Nomad write the volume as often as it does when a release keeps failing.
func (r *region) retry(id string) {
	for range 3 {
		r.wait(time.Second)
		r.free(id, "no node")
	}
}

const stopTime = 20 * time.Second

// claim sets the one claim that a node has on a volume.
func (r *region) claim(id string, node structs.NodeID, status structs.AllocStatus, options ...claimOption) {
	volume := r.without(id, node)
	claim := structs.Claim{AllocID: id + "@" + string(node), NodeID: node, Mode: structs.ClaimWrite, AccessMode: structs.SingleNodeWriter, Phase: structs.PhaseTaken}
	if status != structs.AllocGone {
		claim.Alloc = &structs.Alloc{ID: claim.AllocID, Job: key(id), Status: status, ModifyTime: r.now, NodeID: node, ModifyIndex: r.index,
			Group: structs.Group{StopTime: stopTime, Volumes: []structs.VolumeRequest{{Source: id, AccessMode: structs.SingleNodeWriter}}}}
	}
	for _, option := range options {
		option(volume, &claim)
	}
	volume.Claims = append(volume.Claims, claim)
	r.update(func(txn *state.Txn) { txn.PutVolume(volume) })
}

func (r *region) without(id string, node structs.NodeID) *structs.Volume {
	volume := structs.Volume{Key: key(id), Disk: structs.Disk{Plugin: "san", ExternalID: id}}
	if old := r.store.View().Volume(key(id)); old != nil {
		volume = *old
	}
	volume.ModifyIndex = r.index + 1
	volume.Claims = slices.DeleteFunc(slices.Clone(volume.Claims), func(c structs.Claim) bool { return c.NodeID == node })
	return &volume
}

func (r *region) free(id string, node structs.NodeID) {
	volume := r.without(id, node)
	r.update(func(txn *state.Txn) { txn.PutVolume(volume) })
}

// lose puts a lost allocation's claim on a node that is down.
func (r *region) lose(id string, node structs.NodeID, options ...claimOption) {
	r.set(structs.NodeDown, node)
	r.claim(id, node, structs.AllocLost, options...)
}

func (r *region) plan() *Plan { return Decide(r.store.View(), r.config, r.now, r.order) }

func (r *region) force(id string, node structs.NodeID) *Plan {
	return Decide(r.store.View(), r.config, r.now, &Order{Volume: key(id), Node: node, Force: true})
}

// verdicts gives, for each case, its volume and either why it is held or how it goes.
func verdicts(plan *Plan) []string {
	var all []string
	for _, c := range plan.Cases {
		if slices.Contains(plan.Steps, c) {
			all = append(all, fmt.Sprintf("%s: %s on %s", c.Key().ID, c.Method, c.Evidence))
		} else {
			all = append(all, fmt.Sprintf("%s: %s", c.Key().ID, cmp.Or(string(c.Reason), string(c.Method))))
		}
	}
	return all
}
