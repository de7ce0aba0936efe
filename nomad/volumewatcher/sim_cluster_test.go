package volumewatcher

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nomad-csi/nomad-csi/nomad/rpc"
	"github.com/nomad-csi/nomad-csi/nomad/state"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// This file lets the real watcher read and write the model as it would a cluster.

var errSimRefused = errors.New("the storage refused")

func simRead[T any](w *world, read func() T) (T, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.readsFail {
		return *new(T), rpc.ErrUnreachable
	}
	return read(), nil
}

func (w *world) Region(context.Context) (structs.Region, error) {
	return simRead(w, func() structs.Region { return structs.Region{KeepsStoppingClaims: w.modern} })
}

func (w *world) Volumes(context.Context) ([]structs.VolumeStub, error) {
	return simRead(w, func() (stubs []structs.VolumeStub) {
		for _, v := range w.volumes {
			stubs = append(stubs, structs.VolumeStub{Key: v.key, Disk: v.disk.Disk, ModifyIndex: v.index})
		}
		return stubs
	})
}

func (w *world) volume(key structs.Key) *simVolume {
	return w.volumes[slices.IndexFunc(w.volumes, func(v *simVolume) bool { return v.key == key })]
}

func (w *world) Volume(_ context.Context, key structs.Key) (*structs.Volume, error) {
	return simRead(w, func() *structs.Volume {
		v := w.volume(key)
		volume := &structs.Volume{Key: key, Disk: v.disk.Disk, ModifyIndex: v.index}
		for _, c := range v.claims {
			claim := structs.Claim{AllocID: c.alloc.id, NodeID: c.alloc.node.id, Mode: structs.ClaimWrite, AccessMode: v.mode,
				Phase: structs.PhaseTaken, Alloc: c.alloc.visible()}
			if !c.begunAt.IsZero() {
				claim.Phase = structs.PhaseDetaching
			}
			volume.Claims = append(volume.Claims, claim)
		}
		return volume
	})
}

func (j *simJob) group() structs.Group {
	return structs.Group{Count: 1, StopTime: simStopTime, StopUnbounded: j.poststop, Strict: j.strict,
		Volumes: []structs.VolumeRequest{{Source: j.volume.key.ID, AccessMode: j.volume.mode}}}
}

func (a *simAlloc) visible() *structs.Alloc {
	if a.purged {
		return nil
	}
	return &structs.Alloc{ID: a.id, Job: a.job.key, NodeID: a.node.id, Status: a.status, Stopping: a.stopping,
		TasksAlive: a.writing || !a.status.Finished(), Group: a.job.group()}
}

func (w *world) Nodes(context.Context) (map[structs.NodeID]uint64, error) {
	return simRead(w, func() map[structs.NodeID]uint64 {
		listed := map[structs.NodeID]uint64{}
		for _, n := range w.nodes {
			if n.status != structs.NodeGone {
				listed[n.id] = n.index
			}
		}
		return listed
	})
}

func (w *world) Node(_ context.Context, id structs.NodeID) (*structs.Node, error) {
	return simRead(w, func() *structs.Node {
		n := w.nodes[slices.IndexFunc(w.nodes, func(n *simNode) bool { return n.id == id })]
		if n.status == structs.NodeGone {
			return nil
		}
		return &structs.Node{ID: id, Name: string(n.host.id), Status: n.status, Outage: n.outage, StatusTime: n.statusTime,
			ModifyIndex: n.index, Hosts: map[string]structs.HostID{w.plugins[0].id: n.host.id}}
	})
}

func (w *world) Tenants(_ context.Context, id structs.NodeID) ([]*structs.Alloc, error) {
	return simRead(w, func() (tenants []*structs.Alloc) {
		for _, a := range w.allocs {
			if a.node.id == id && !a.purged && (!a.status.Ended() || a.status.Finished() && a.writing) {
				tenants = append(tenants, a.visible())
			}
		}
		return tenants
	})
}

func (w *world) Plugins(context.Context) (map[string]uint64, error) {
	return simRead(w, func() map[string]uint64 { return map[string]uint64{w.plugins[0].id: w.index} })
}

// controllerNode runs the controller in the model. It is no part of the faults.
const controllerNode structs.NodeID = "controller"

func (w *world) Plugin(context.Context, string) (*structs.Plugin, error) {
	return simRead(w, func() *structs.Plugin {
		p := w.plugins[0]
		plugin := &structs.Plugin{ID: p.id, ModifyIndex: w.index}
		if p.controller {
			plugin.Controllers = []structs.Instance{{NodeID: controllerNode, Healthy: true, Attaches: p.attaches, ListsHosts: true}}
		}
		return plugin
	})
}

func (w *world) BlockedJobs(context.Context, map[string]*structs.BlockedJob) ([]*structs.BlockedJob, error) {
	return simRead(w, func() (blocked []*structs.BlockedJob) {
		for _, job := range w.jobs {
			if job.blockedAt != 0 {
				blocked = append(blocked, &structs.BlockedJob{Job: job.key, EvalID: fmt.Sprint(job.key.ID, job.blockedAt),
					SeenIndex: job.blockedAt, OnVolume: true, Groups: []structs.Group{job.group()}})
			}
		}
		return blocked
	})
}

func (w *world) Records(context.Context) (map[string]uint64, error) {
	return simRead(w, func() map[string]uint64 {
		listed := map[string]uint64{}
		for path, stored := range w.records {
			listed[path] = stored.Index
		}
		return listed
	})
}

func (w *world) Record(_ context.Context, path string) (structs.Record, uint64, error) {
	stored, err := simRead(w, func() state.Stored { return w.records[path] })
	return stored.Record, stored.Index, err
}

func (w *world) Attachments(context.Context, string, string) (map[string][]structs.HostID, error) {
	return simRead(w, func() map[string][]structs.HostID {
		listed := map[string][]structs.HostID{}
		for _, v := range w.volumes {
			listed[v.disk.ExternalID] = slices.Clone(v.disk.hosts)
		}
		return listed
	})
}

// simCluster adds the controller's node. The nil Cluster stands for the calls that a release never
// needs, such as deleting: one of them would panic, which is how invariant 8 is checked.
type simCluster struct {
	*world
	unneeded
}

type unneeded struct{ Cluster }

func (c simCluster) Node(ctx context.Context, id structs.NodeID) (*structs.Node, error) {
	if id == controllerNode {
		return &structs.Node{ID: id, Status: structs.NodeReady}, nil
	}
	return c.world.Node(ctx, id)
}

func (w *world) claimOf(key structs.Key, claim *structs.Claim) *simClaim {
	for _, c := range w.volume(key).claims {
		if c.alloc.id == claim.AllocID {
			return c
		}
	}
	return nil
}

func (w *world) Wake(_ context.Context, key structs.Key) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.judgeWrite("wake", nil)
	w.write(w.volume(key), true)
	return nil
}

func (w *world) Free(_ context.Context, key structs.Key, claim *structs.Claim) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if c := w.claimOf(key, claim); c != nil {
		w.judgeWrite("free "+claim.AllocID, c)
		c.withdrawn = true
		w.free(c, true)
	}
	return nil
}

func (w *world) ReleaseClaim(ctx context.Context, key structs.Key, claim *structs.Claim, host structs.HostID) error {
	return w.ownDetach(ctx, key, claim, host)
}

func (w *world) Detach(ctx context.Context, key structs.Key, host structs.HostID) error {
	return w.ownDetach(ctx, key, nil, host)
}

func (w *world) ownDetach(ctx context.Context, key structs.Key, claim *structs.Claim, host structs.HostID) error {
	w.mu.Lock()
	op := &simDetach{disk: w.volume(key).disk, host: host, done: make(chan error, 1)}
	if claim != nil {
		op.claim = w.claimOf(key, claim)
	}
	w.judgeWrite(fmt.Sprintf("detach %s from %s", key.ID, host), nil)
	op.risky = w.judgeDetach(op)
	w.write(w.volume(key), true)
	w.enqueue(op)
	w.mu.Unlock()
	select {
	case err := <-op.done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (w *world) Evaluate(_ context.Context, key structs.Key) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.ourWrites++
	w.jobs[slices.IndexFunc(w.jobs, func(j *simJob) bool { return j.key == key })].blockedAt = 0
	return nil
}

func (w *world) SaveRecord(_ context.Context, record structs.Record, index uint64) (uint64, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.records[record.Path()].Index != index {
		return 0, rpc.ErrConflict
	}
	if w.ourWrites++; strings.HasPrefix(record.Path(), structs.OwedPrefix) {
		w.tell("we record %+v", record)
	}
	w.records[record.Path()] = state.Stored{Record: record, Index: w.next()}
	return w.index, nil
}

func (w *world) DeleteRecord(_ context.Context, path string, index uint64) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if stored, ok := w.records[path]; ok && stored.Index != index {
		return rpc.ErrConflict
	}
	w.ourWrites++
	delete(w.records, path)
	return nil
}

func (w *world) host(id string) *simHost {
	return w.hosts[slices.IndexFunc(w.hosts, func(h *simHost) bool { return string(h.id) == id })]
}

func (w *world) IsOff(_ context.Context, plug string) (bool, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return !w.host(plug).on, nil
}

func (w *world) PowerOff(ctx context.Context, plug string, _ func() bool) error {
	w.mu.Lock()
	w.judgePowerOff(w.host(plug))
	w.powerOff(w.host(plug))
	w.switching = true
	w.mu.Unlock()
	select {
	case <-time.After(2 * time.Second):
	case <-ctx.Done():
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.switching = false
	return ctx.Err()
}
