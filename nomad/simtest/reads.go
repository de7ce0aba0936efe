package simtest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nomad-csi/nomad-csi/nomad/rpc"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// conn is one process's or one caller's way into the model, as an rpc.Client is into a cluster.
type conn struct {
	w *World
	// process ends when the process is killed, and then nothing that it sends arrives.
	process context.Context
	watcher bool
	Rights
}

// Rights are what a token lacks.
type Rights struct {
	NoRecordWrites, NoReleases bool
}

// controllerNode runs the controllers. It is no part of the faults.
const controllerNode structs.NodeID = "controller"

// spinning is more calls than any work needs while no time passes.
const spinning = 200_000

func read[T any](c *conn, answer func(w *World) (T, error)) (T, error) {
	c.w.mu.Lock()
	defer c.w.mu.Unlock()
	c.w.sameInstant++
	c.w.require(c.w.sameInstant != spinning, "10: we spin")
	if c.w.ReadsFail || c.process.Err() != nil || c.w.sameInstant >= spinning {
		return *new(T), rpc.ErrUnreachable
	}
	return answer(c.w)
}

func (w *World) hides(key structs.Key) bool { return key.Namespace == w.HiddenNamespace }

func (c *conn) Wait(ctx context.Context, name structs.Table, index uint64, timeout time.Duration) (uint64, error) {
	now, err := read(c, func(w *World) (table, error) { return *w.table(name), nil })
	if err == nil && now.index <= index {
		select {
		case <-now.changed:
		case <-time.After(timeout):
		case <-ctx.Done():
		}
	}
	return read(c, func(w *World) (uint64, error) { return w.table(name).index, nil })
}

func (c *conn) Region(context.Context) (structs.Region, error) {
	return read(c, func(w *World) (structs.Region, error) {
		return structs.Region{KeepsStoppingClaims: !w.Old, PrunesPlugins: true, Leader: fmt.Sprint("server-", w.leader), Unseen: w.HiddenNamespace}, nil
	})
}

func (c *conn) Windows(context.Context) (structs.Windows, error) {
	return read(c, func(w *World) (structs.Windows, error) {
		if w.WindowsUnread {
			return structs.Windows{Unread: "denied"}, nil
		}
		return structs.Windows{Shortest: heartbeat, Servers: []structs.Server{{Heartbeats: structs.Heartbeats{MinHeartbeatTTL: heartbeat / 2, HeartbeatGrace: heartbeat / 2}}}}, nil
	})
}

func (c *conn) Volumes(ctx context.Context) ([]structs.VolumeStub, error) {
	return c.VolumesIn(ctx, "*")
}

func (c *conn) VolumesIn(_ context.Context, namespace string) ([]structs.VolumeStub, error) {
	return read(c, func(w *World) (stubs []structs.VolumeStub, _ error) {
		for _, v := range w.volumes {
			if !w.hides(v.key) && (namespace == "*" || namespace == v.key.Namespace) {
				stubs = append(stubs, structs.VolumeStub{Key: v.key, Disk: v.disk.Disk, ModifyIndex: v.index})
			}
		}
		return stubs, nil
	})
}

func (w *World) volume(key structs.Key) *volume {
	if i := slices.IndexFunc(w.volumes, func(v *volume) bool { return v.key == key }); i >= 0 {
		return w.volumes[i]
	}
	return nil
}

func (c *conn) Volume(_ context.Context, key structs.Key) (*structs.Volume, error) {
	return read(c, func(w *World) (*structs.Volume, error) {
		v := w.volume(key)
		if w.hides(key) {
			return nil, rpc.ErrDenied
		} else if v == nil {
			return nil, nil
		}
		seen := &structs.Volume{Key: key, Disk: v.disk.Disk, CreateIndex: v.created, ModifyIndex: v.index}
		for _, c := range v.claims {
			phase := c.phase
			if phase == "" {
				phase = map[bool]structs.Phase{true: structs.PhaseListed, false: structs.PhaseTaken}[w.swept(c)]
			}
			seen.Claims = append(seen.Claims, structs.Claim{AllocID: c.alloc.id, NodeID: c.alloc.node.id, Mode: structs.ClaimWrite, AccessMode: v.mode,
				Phase: phase, Remnant: c.remnant, Alloc: c.alloc.visible()})
		}
		return seen, nil
	})
}

func (j *Job) group() structs.Group {
	return structs.Group{Count: 1, StopTime: j.StopTime, StopUnbounded: j.Poststop, Strict: j.Strict, NoReplace: j.NoReplace,
		Volumes: []structs.VolumeRequest{{Source: j.Name, AccessMode: j.volume.mode}}}
}

// isToStop is the desired status. Nomad changes that of a failed allocation only when it replaces it.
func (a *alloc) isToStop() bool {
	return a.stopping && (a.status != structs.AllocFailed || a.isReplaced() || a.job.stopped)
}

func (a *alloc) isReplaced() bool { return a.id != fmt.Sprint(a.job.Name, "-", a.job.placed) }

func (a *alloc) stub() structs.AllocStub {
	stub := structs.AllocStub{ID: a.id, Name: a.job.Name, Job: a.job.volume.key, NodeID: a.node.id, Status: a.status, FailedOnClaim: a.failedOnClaim, VolumeError: a.volumeError,
		Stopping: a.stopping && a.status != structs.AllocFailed, Replaced: a.isReplaced(), CreateIndex: a.created, ModifyIndex: a.index, CreateTime: a.placedAt,
		StartedAt: a.startedAt, SetUp: a.started, Moved: a.moved, EndedAt: a.modified}
	return stub
}

func (c *conn) stubsWhere(wanted func(*alloc) bool) ([]structs.AllocStub, error) {
	return read(c, func(w *World) (stubs []structs.AllocStub, _ error) {
		for _, a := range w.allocs {
			if !a.purged && wanted(a) {
				stubs = append(stubs, a.stub())
			}
		}
		return stubs, nil
	})
}

func (c *conn) Unsettled(context.Context) ([]structs.AllocStub, error) {
	return c.stubsWhere(func(a *alloc) bool {
		return (a.status == structs.AllocPending || a.volumeError != "") && !c.w.hides(a.job.volume.key)
	})
}

func (a *alloc) visible() *structs.Alloc {
	if a.purged {
		return nil
	}
	return &structs.Alloc{ID: a.id, Job: a.job.volume.key, NodeID: a.node.id, NodeName: string(a.node.host.ID), Status: a.status, Stopping: a.isToStop(), Moved: a.moved,
		TasksAlive: !a.lostTrack && !a.released, TasksStarted: a.started, ExitUnseen: a.lostTrack, Group: a.job.group(),
		CreateIndex: a.created, ModifyIndex: a.index, CreateTime: a.placedAt, ModifyTime: a.modified, SetUp: a.started, StartedAt: a.startedAt,
		Unrestored: a.unrestored, VolumeError: a.volumeError, Rescheduling: !a.unrestored, Name: a.job.Name}
}

func (w *World) visibleAllocs(wanted func(*alloc) bool) (found []*structs.Alloc) {
	for _, a := range w.allocs {
		if !a.purged && !w.hides(a.job.volume.key) && wanted(a) {
			found = append(found, a.visible())
		}
	}
	return found
}

func (c *conn) Allocs(_ context.Context, _ int, statuses ...structs.AllocStatus) ([]structs.AllocStub, error) {
	return read(c, func(w *World) (stubs []structs.AllocStub, _ error) {
		for _, a := range w.visibleAllocs(func(a *alloc) bool { return slices.Contains(statuses, a.status) }) {
			stubs = append(stubs, structs.AllocStub{ID: a.ID, Job: a.Job, NodeID: a.NodeID, Status: a.Status, ModifyIndex: a.ModifyIndex})
		}
		return stubs, nil
	})
}

func (c *conn) AllocIndex(ctx context.Context) (uint64, error) {
	return c.Wait(ctx, structs.TableAllocs, 0, 0)
}

func (c *conn) Alloc(_ context.Context, _, id string) (*structs.Alloc, error) {
	return read(c, func(w *World) (*structs.Alloc, error) {
		return append(w.visibleAllocs(func(a *alloc) bool { return a.id == id }), nil)[0], nil
	})
}

func (c *conn) NodeAllocs(_ context.Context, id structs.NodeID) ([]*structs.Alloc, error) {
	return read(c, func(w *World) ([]*structs.Alloc, error) {
		return w.visibleAllocs(func(a *alloc) bool { return a.node.id == id }), nil
	})
}

func (c *conn) Nodes(context.Context) (map[structs.NodeID]uint64, error) {
	return read(c, func(w *World) (map[structs.NodeID]uint64, error) {
		listed := map[structs.NodeID]uint64{controllerNode: 1}
		for _, n := range w.nodes {
			if n.status != structs.NodeGone {
				listed[n.id] = n.index
			}
		}
		return listed, nil
	})
}

func (c *conn) Node(_ context.Context, id structs.NodeID) (*structs.Node, error) {
	return read(c, func(w *World) (*structs.Node, error) {
		if id == controllerNode {
			return &structs.Node{ID: id, Name: string(id), Status: structs.NodeReady, ModifyIndex: 1}, nil
		}
		n := w.node(id)
		if n.status == structs.NodeGone {
			return nil, nil
		}
		seen := &structs.Node{ID: id, Name: string(n.host.ID), Status: n.status, Outage: n.outage, StatusTime: n.statusTime,
			ModifyIndex: n.index, Drained: n.drained, Ineligible: n.drained || n.ineligible, Hosts: map[string]structs.HostID{}, Report: n.report, Question: n.question}
		if seen.TimedOut = n.silent() && n.timedOut; n.host.guarded {
			seen.Guard, seen.Duty = structs.Guard{Mode: structs.GuardWatchdog, Window: heartbeat}, structs.DutyGuards
		}
		for _, p := range w.plugins {
			if n.hasPlugins {
				seen.Hosts[string(p.Kind)], seen.Reports = n.host.ID, append(seen.Reports, string(p.Kind))
			}
		}
		return seen, nil
	})
}

func (c *conn) Plugins(context.Context) (map[string]uint64, error) {
	return read(c, func(w *World) (map[string]uint64, error) {
		listed := map[string]uint64{}
		for _, p := range w.plugins {
			listed[string(p.Kind)] = w.table(structs.TablePlugins).index
		}
		return listed, nil
	})
}

func (w *World) plugin(id string) *Plugin {
	return w.plugins[slices.IndexFunc(w.plugins, func(p *Plugin) bool { return string(p.Kind) == id })]
}

func (c *conn) Plugin(_ context.Context, id string) (*structs.Plugin, error) {
	return read(c, func(w *World) (*structs.Plugin, error) {
		p := w.plugin(id)
		seen := &structs.Plugin{ID: id, Provider: providers[p.Kind], ModifyIndex: w.table(structs.TablePlugins).index}
		for _, n := range w.nodes {
			if n.hasPlugins && n.status != structs.NodeGone {
				seen.Nodes = append(seen.Nodes, structs.Instance{NodeID: n.id, Healthy: true})
			}
		}
		slices.SortFunc(seen.Nodes, func(a, b structs.Instance) int { return cmp.Compare(a.NodeID, b.NodeID) })
		seen.Counts.NodesHealthy, seen.Counts.NodesExpected = len(seen.Nodes), len(seen.Nodes)
		if !p.NoController {
			seen.Controllers = []structs.Instance{{NodeID: controllerNode, Healthy: true, Attaches: p.attaches(), ListsHosts: !p.NoListing}}
			seen.Counts.ControllersHealthy, seen.Counts.ControllersExpected = 1, 1
		}
		return seen, nil
	})
}

func (c *conn) Jobs(context.Context) (map[structs.Key]uint64, error) {
	return read(c, func(w *World) (map[structs.Key]uint64, error) {
		listed := map[structs.Key]uint64{}
		for _, job := range w.Jobs {
			listed[job.volume.key] = job.visible().ModifyIndex
		}
		return listed, nil
	})
}

func (j *Job) visible() *structs.Job {
	return &structs.Job{Key: j.volume.key, Service: true, Stopped: j.stopped, ModifyIndex: map[bool]uint64{true: 2, false: 1}[j.stopped], Groups: []structs.Group{j.group()}}
}

func (w *World) job(key structs.Key) *Job {
	return w.Jobs[slices.IndexFunc(w.Jobs, func(j *Job) bool { return j.volume.key == key })]
}

func (c *conn) Job(_ context.Context, key structs.Key) (*structs.Job, error) {
	return read(c, func(w *World) (*structs.Job, error) { return w.job(key).visible(), nil })
}

func (c *conn) JobAllocs(_ context.Context, key structs.Key) ([]structs.AllocStub, error) {
	return c.stubsWhere(func(a *alloc) bool { return a.job.volume.key == key })
}

func (c *conn) Answers(ctx context.Context, id structs.NodeID) (bool, error) {
	heard, err := read(c, func(w *World) (bool, error) { return id == controllerNode || w.node(id).heard(), nil })
	if err == nil && !heard {
		<-ctx.Done()
	}
	return heard, err
}

func (w *World) node(id structs.NodeID) *node {
	return w.nodes[slices.IndexFunc(w.nodes, func(n *node) bool { return n.id == id })]
}

func (c *conn) BlockedJobs(context.Context, map[string]*structs.BlockedJob) ([]*structs.BlockedJob, error) {
	return read(c, func(w *World) (blocked []*structs.BlockedJob, _ error) {
		for _, job := range w.Jobs {
			if job.blockedAt != 0 && !job.stopped && !w.hides(job.volume.key) {
				blocked = append(blocked, &structs.BlockedJob{Job: job.volume.key, EvalID: fmt.Sprint(job.Name, job.blockedAt),
					SeenIndex: job.blockedAt, OnVolume: true, Groups: []structs.Group{job.group()}})
			}
		}
		return blocked, nil
	})
}

func (w *World) mayUseVariables() error {
	switch {
	case w.NoVariables:
		return rpc.ErrUnsupported
	case w.RecordsDenied:
		return rpc.ErrDenied
	}
	return nil
}

func (c *conn) Variables(context.Context) (map[string]uint64, error) {
	return read(c, func(w *World) (map[string]uint64, error) {
		listed := map[string]uint64{}
		for path, v := range w.variables {
			listed[path] = v.ModifyIndex
		}
		return listed, w.mayUseVariables()
	})
}

func (c *conn) Variable(_ context.Context, path string) (*structs.Variable, error) {
	return read(c, func(w *World) (*structs.Variable, error) {
		switch v, ok := w.variables[path]; {
		case ok && w.undecryptable[path] == v.ModifyIndex:
			return nil, rpc.ErrUnreadable
		case ok:
			return &v, nil
		}
		return nil, nil
	})
}

func (c *conn) Attachments(_ context.Context, _, plugin string) (map[string][]structs.HostID, error) {
	return read(c, func(w *World) (map[string][]structs.HostID, error) {
		if w.Listings++; w.plugin(plugin).ListingFails {
			return nil, errors.New("the listing failed")
		}
		listed := map[string][]structs.HostID{}
		for _, v := range w.volumes {
			if v.disk.Plugin == plugin {
				listed[v.disk.ExternalID] = slices.Clone(v.disk.hosts)
			}
		}
		return listed, nil
	})
}

func (c *conn) may(denied func(w *World) bool) error {
	_, err := read(c, func(w *World) (struct{}, error) { return struct{}{}, map[bool]error{true: rpc.ErrDenied}[denied(w)] })
	return err
}

func (c *conn) MayReadVolumes(_ context.Context, namespace string) error {
	return c.may(func(w *World) bool { return namespace == w.HiddenNamespace })
}

func (c *conn) MayReadJobs(ctx context.Context, ns string) error                    { return c.MayReadVolumes(ctx, ns) }
func (c *conn) MayEvaluate(ctx context.Context, ns string) error                    { return c.MayRelease(ctx, ns) }
func (c *conn) MayManage(ctx context.Context) error                                 { return c.MayWriteRecords(ctx) }
func (*conn) FailedDeployments(context.Context) ([]structs.FailedDeployment, error) { return nil, nil }

func (*conn) ReleaseErrors(context.Context, []structs.Key) map[structs.Key]string {
	return map[structs.Key]string{}
}

func (*conn) Offer(context.Context, structs.NodeID, []structs.Trait) (*structs.Offer, error) {
	return nil, nil
}
func (*conn) CheckToken(context.Context) error     { return nil }
func (*conn) TokenName(context.Context) string     { return "" }
func (*conn) MayReadNodes(context.Context) error   { return nil }
func (*conn) MayReadPlugins(context.Context) error { return nil }
func (*conn) MayReadRecords(context.Context) error { return nil }
func (*conn) Namespaces(context.Context) ([]string, error) {
	return []string{structs.DefaultNamespace}, nil
}

func (c *conn) MayRelease(context.Context, string) error {
	return c.may(func(*World) bool { return c.NoReleases })
}

func (c *conn) MayWriteNodes(ctx context.Context) error { return c.MayRelease(ctx, "") }

func (c *conn) MayMarkNodes(context.Context) error {
	return c.may(func(w *World) bool { return w.MarksRefused })
}

func (c *conn) MayWriteRecords(context.Context) error {
	return c.may(func(*World) bool { return c.NoRecordWrites })
}
