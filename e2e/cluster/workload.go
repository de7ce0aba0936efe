package cluster

import (
	"cmp"
	"slices"
	"strings"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/nomad-csi/nomad-csi/e2e/jobs"
	"github.com/nomad-csi/nomad-csi/e2e/storage"
)

// Plugin is the ID under which RunPlugin runs the test plugin.
const Plugin = "san"

// RunPlugin runs the test plugin on every worker, with its controller on the one named, if
// its profile has one.
func (c *Cluster) RunPlugin(controllerOn string, args ...string) {
	c.t.Helper()
	c.Submit(jobs.Plugin{Name: "san-node", ID: Plugin, Type: jobs.Node, Args: args})
	controllers := 0
	if !slices.Contains(args, storage.Fuse.Flag()) {
		controllers++
		c.Submit(jobs.Plugin{Name: "san-controller", ID: Plugin, Type: jobs.Controller, Prefer: controllerOn, Args: args})
	}
	c.AwaitPlugin(Plugin, controllers, c.options.Workers)
}

// AwaitPlugin waits for a plugin to have these numbers of healthy instances.
func (c *Cluster) AwaitPlugin(id string, controllers, nodes int) {
	c.t.Helper()
	c.Await("plugin "+id, func() bool {
		plugins, _, _ := c.API.CSIPlugins().List(nil) // starting them can be load enough for an election
		return slices.ContainsFunc(plugins, func(p *nomad.CSIPluginListStub) bool {
			return p.ID == id && p.ControllersHealthy == controllers && p.NodesHealthy == nodes
		})
	})
}

// AwaitControllers waits for the test plugin to have this number of healthy controllers.
func (c *Cluster) AwaitControllers(n int) {
	c.t.Helper()
	c.Await("the controllers", func() bool { return c.FindPlugin(Plugin).ControllersHealthy == n })
}

// FindPlugin returns Nomad's row for a plugin, or nil.
func (c *Cluster) FindPlugin(id string) *nomad.CSIPluginListStub {
	c.t.Helper()
	plugins, _, err := c.API.CSIPlugins().List(nil)
	c.must(err)
	if i := slices.IndexFunc(plugins, func(p *nomad.CSIPluginListStub) bool { return p.ID == id }); i >= 0 {
		return plugins[i]
	}
	return nil
}

// Submit registers a job.
func (c *Cluster) Submit(file interface{ HCL() (string, error) }) {
	c.t.Helper()
	if writer, ok := file.(jobs.Writer); ok {
		writer.HasDisconnectBlock = c.AtLeast("1.8.0")
		file = writer
	}
	text, err := file.HCL()
	c.must(err)
	job, err := c.API.Jobs().ParseHCL(text, false)
	c.must(err)
	_, _, err = c.API.Jobs().Register(job, nil)
	c.must(err)
}

// StopJob stops a job in the default namespace.
func (c *Cluster) StopJob(id string) { c.deregister(id, false) }

// PurgeJob stops and purges a job in the default namespace.
func (c *Cluster) PurgeJob(id string) { c.deregister(id, true) }

func (c *Cluster) deregister(id string, purge bool) {
	c.t.Helper()
	_, _, err := c.API.Jobs().Deregister(id, purge, nil)
	c.must(err)
}

// Allocs lists a job's allocations that have a client status.
func (c *Cluster) Allocs(job, status string) []*nomad.AllocationListStub {
	c.t.Helper()
	allocs, _, err := c.API.Allocations().List(&nomad.QueryOptions{Namespace: "*"})
	c.must(err)
	return slices.DeleteFunc(allocs, func(a *nomad.AllocationListStub) bool { return a.JobID != job || a.ClientStatus != status })
}

// AwaitAlloc waits for a job to have an allocation with a client status.
func (c *Cluster) AwaitAlloc(job, status string) *nomad.AllocationListStub {
	c.t.Helper()
	var allocs []*nomad.AllocationListStub
	c.Await("a "+status+" allocation of "+job, func() bool {
		allocs = c.Allocs(job, status)
		return len(allocs) > 0
	})
	return allocs[0]
}

// AwaitBlocked waits for a job to have a blocked evaluation.
func (c *Cluster) AwaitBlocked(job string) {
	c.t.Helper()
	c.Await(job+" to be blocked", func() bool {
		evals, _, err := c.API.Jobs().Evaluations(job, nil)
		return err == nil && slices.ContainsFunc(evals, func(e *nomad.Evaluation) bool { return e.Status == "blocked" })
	})
}

// Volume describes a volume of the test plugin.
type Volume struct {
	ID, Namespace string
	// Plugin is the ID that the test plugin runs under, if that is not the usual one.
	Plugin string
	// Disk is the storage-side ID; by default, the ID.
	Disk string
	// AccessMode is single-node-writer unless set.
	AccessMode string
	// Secret goes into the volume's secrets and mount flags.
	Secret string
	// Blank has no file.
	Blank bool
}

// Register makes disks and registers them, all in one namespace.
func (c *Cluster) Register(volumes ...Volume) {
	c.t.Helper()
	var request nomad.CSIVolumeRegisterRequest
	for _, v := range volumes {
		request.Volumes = append(request.Volumes, c.prepare(v))
	}
	// Nomad takes the IDs from the body, so a plain one in the path lets any ID through.
	// The server that holds the controller's connection may not have heard of the controller yet.
	var err error
	Within(5*time.Second, func() bool {
		_, err = c.API.Raw().Write("/v1/volume/csi/any", request, nil, &nomad.WriteOptions{Namespace: request.Volumes[0].Namespace})
		return err == nil
	})
	c.must(err)
}

func (c *Cluster) prepare(v Volume) *nomad.CSIVolume {
	disk, mode := cmp.Or(v.Disk, v.ID), cmp.Or(v.AccessMode, "single-node-writer")
	c.must(map[bool]func(string) error{false: c.Storage.Create, true: c.Storage.CreateBlank}[v.Blank](disk))
	c.mu.Lock()
	c.shared[disk] = strings.HasSuffix(mode, "multi-writer")
	c.mu.Unlock()
	volume := &nomad.CSIVolume{
		ID: v.ID, Name: v.ID, Namespace: cmp.Or(v.Namespace, "default"), ExternalID: disk, PluginID: cmp.Or(v.Plugin, Plugin),
		RequestedCapabilities: []*nomad.CSIVolumeCapability{{AccessMode: nomad.CSIVolumeAccessMode(mode), AttachmentMode: "file-system"}},
	}
	if v.Secret != "" {
		volume.Secrets = nomad.CSISecrets{"password": v.Secret}
		volume.MountOptions = &nomad.CSIMountOptions{MountFlags: []string{"password=" + v.Secret}}
	}
	return volume
}

// Claims counts the claims on the volumes with this ID.
func (c *Cluster) Claims(id string) int {
	c.t.Helper()
	volumes, _, err := c.API.CSIVolumes().List(&nomad.QueryOptions{Namespace: "*"})
	c.must(err)
	claims := 0
	for _, volume := range volumes {
		if volume.ID == id {
			claims += volume.CurrentReaders + volume.CurrentWriters
		}
	}
	return claims
}

// VolumeIndex moves with every write to any volume.
func (c *Cluster) VolumeIndex() uint64 {
	c.t.Helper()
	_, meta, err := c.API.CSIVolumes().List(&nomad.QueryOptions{Namespace: "*", PerPage: 1})
	c.must(err)
	return meta.LastIndex
}
