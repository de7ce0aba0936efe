package wire

import (
	"slices"
	"strings"
	"time"

	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// JobStub is a row of the job list.
type JobStub struct {
	ID, Namespace string
	ModifyIndex   uint64
}

// Job is a job.
type Job struct {
	JobStub
	Type, Status               string
	Stop, Dispatched           bool
	Periodic, ParameterizedJob *struct{}
	Version                    uint64
	SubmitTime                 int64
	Meta                       struct {
		Placeholder string `codec:"nomad_csi_placeholder"`
	}
	TaskGroups  []taskGroup
	Datacenters []string
	NodePool    string
	Constraints []constraint
}

type constraint struct {
	LTarget          structs.Trait
	Operand, RTarget string
}

type taskGroup struct {
	Name    string
	Count   int
	Volumes map[string]struct {
		Type, Source       string
		ReadOnly, PerAlloc bool
		AccessMode         structs.AccessMode
		AttachmentMode     structs.AttachmentMode
	}
	Update              struct{ Canary int }
	EphemeralDisk       struct{ SizeMB int }
	Networks            []struct{ ReservedPorts []struct{ Value int } }
	Tasks               []task
	ShutdownDelay       time.Duration
	MaxClientDisconnect time.Duration
	Disconnect          struct {
		LostAfter time.Duration
		Replace   *bool
	}
	PreventRescheduleOnLost bool
	Constraints             []constraint
}

type task struct {
	KillTimeout, ShutdownDelay time.Duration
	Lifecycle                  struct {
		Hook    string
		Sidecar bool
	}
	Driver          string
	Resources       struct{ CPU, Cores, MemoryMB int }
	CSIPluginConfig *struct{ ID, Type string }
	Constraints     []constraint
}

// Key names the job.
func (j *JobStub) Key() structs.Key { return structs.Key{Namespace: j.Namespace, ID: j.ID} }

func (j *Job) onEveryNode() bool { return j.Type == "system" || j.Type == "sysbatch" }

// Domain converts a whole job.
func (j *Job) Domain() *structs.Job {
	job := &structs.Job{
		Key: j.Key(), Stopped: j.Stop, OnEveryNode: j.onEveryNode(), Version: j.Version, ModifyIndex: j.ModifyIndex,
		Service:  j.Type == "service" || j.Type == "system",
		Launcher: j.Periodic != nil || j.ParameterizedJob != nil && !j.Dispatched, SubmitTime: time.Unix(0, j.SubmitTime),
	}
	job.Dormant = j.Status == "dead" || job.Launcher
	for _, group := range j.TaskGroups {
		job.Groups = append(job.Groups, j.placed(group))
	}
	job.Placeholder = j.Meta.Placeholder != "" && !job.OnEveryNode &&
		!slices.ContainsFunc(job.Groups, func(g structs.Group) bool { return g.Count > 0 })
	return job
}

func (j *Job) group(name string) structs.Group {
	for _, group := range j.TaskGroups {
		if group.Name == name {
			return j.placed(group)
		}
	}
	return structs.Group{Name: name, StopUnbounded: true}
}

func (j *Job) placed(g taskGroup) structs.Group {
	group := g.domain()
	if len(group.Volumes)+len(group.Plugins) == 0 {
		return group
	}
	group.Placement = structs.Placement{Datacenters: j.Datacenters, Pool: j.NodePool, Demand: g.demand()}
	all := slices.Concat(j.Constraints, g.Constraints)
	for _, task := range g.Tasks {
		all = append(all, task.Constraints...)
	}
	for i, c := range all {
		place, its := &group.Placement, structs.Constraint{Trait: c.LTarget, Operator: c.Operand, Value: c.RTarget}
		switch _, followed := new(structs.Node).Trait(c.LTarget); {
		case c.Operand == "distinct_hosts" && c.RTarget != "false":
			place.Demand.Apart, place.Demand.JobApart = true, place.Demand.JobApart || i < len(j.Constraints)
		case followed:
			place.Constraints = append(place.Constraints, its)
		case strings.HasPrefix(string(c.LTarget), "${"):
			place.Demand.Constraints = append(place.Demand.Constraints, its)
		}
	}
	return group
}

func (g taskGroup) domain() structs.Group {
	group := structs.Group{
		Name: g.Name, Count: g.Count, Canaries: g.Update.Canary, StopTime: g.ShutdownDelay,
		Strict:    g.MaxClientDisconnect > 0 || g.Disconnect.LostAfter > 0,
		NoReplace: g.PreventRescheduleOnLost || g.Disconnect.Replace != nil && !*g.Disconnect.Replace,
	}
	for _, name := range keys(g.Volumes) {
		if v := g.Volumes[name]; v.Type == "csi" {
			group.Volumes = append(group.Volumes,
				structs.VolumeRequest{Source: v.Source, PerAlloc: v.PerAlloc, ReadOnly: v.ReadOnly, AccessMode: v.AccessMode, AttachmentMode: v.AttachmentMode})
		}
	}
	for _, task := range g.Tasks {
		group.StopTime += task.ShutdownDelay + task.KillTimeout
		group.StopUnbounded = group.StopUnbounded || task.Lifecycle.Hook == "poststop"
		if plugin := task.CSIPluginConfig; plugin != nil {
			group.Plugins = append(group.Plugins,
				structs.PluginTask{Plugin: plugin.ID, Controller: plugin.Type != "node", Node: plugin.Type != "controller"})
		}
	}
	return group
}
