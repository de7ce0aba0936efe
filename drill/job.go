package drill

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/nomad-csi/nomad-csi/drill/writer"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// Driver runs the writer.
type Driver string

// The drivers. Docker comes first, since exec copies a chroot at each start, and may not write as root.
const (
	Docker Driver = "docker"
	Exec   Driver = "exec"
)

// Drivers lists them in that order.
var Drivers = []Driver{Docker, Exec}

const (
	jobPrefix   = "nomad-csi-drill-"
	taskName    = "writer"
	programPath = "/nomad-csi"
)

func (d *Drill) jobID() string { return jobPrefix + d.run.ID }

// chooseTask gets this program into the task from the node itself: as setup's host volume, or else from where it is on this machine.
func (d *Drill) chooseTask(context.Context) error {
	offered := d.node.HostVolumes[structs.ProgramVolume] != nil
	i := slices.IndexFunc(Drivers, func(driver Driver) bool {
		info := d.node.Drivers[string(driver)]
		reaches := offered || driver == Exec || d.node.Attributes["driver.docker.volumes.enabled"] == "true"
		return driver == cmp.Or(d.Driver, driver) && info != nil && info.Healthy && reaches
	})
	if i < 0 {
		return fmt.Errorf(`node %q cannot run the writer, which needs the exec driver, or Docker and "nomad-csi csi setup" there`, d.node.Name)
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	d.task = nomad.NewTask(taskName, string(Drivers[i])).SetConfig("command", programPath).SetConfig("args", []string{"csi", "drill"})
	d.task.User, d.task.Env = d.User, map[string]string{writer.Setting: d.run.ID}
	d.task.Resources, d.task.LogConfig = &nomad.Resources{CPU: new(20), MemoryMB: new(128)}, &nomad.LogConfig{MaxFiles: new(1), MaxFileSizeMB: new(10)}
	d.task.VolumeMounts = []*nomad.VolumeMount{{Volume: new("scratch"), Destination: new(writer.Dir)}}
	switch {
	case offered:
		d.task.VolumeMounts = append(d.task.VolumeMounts, &nomad.VolumeMount{Volume: new("program"), Destination: new(programPath), ReadOnly: new(true)})
	case Drivers[i] == Docker:
		d.task.SetConfig("volumes", []string{self + ":" + programPath + ":ro"})
	default:
		d.task.SetConfig("command", self)
	}
	if Drivers[i] == Docker {
		image, err := emptyImage(d.node.Attributes["cpu.arch"])
		d.task.SetConfig("image", imageName).SetConfig("load", "image.tar").SetConfig("network_mode", "none")
		d.task.Templates = []*nomad.Template{{EmbeddedTmpl: &image, DestPath: new("local/image.tar"), LeftDelim: new("<<"), RightDelim: new(">>")}}
		return err
	}
	return nil
}

// job is an ordinary one, so that it moves as the operator's own do.
func (d *Drill) job(datacenters []string) *nomad.Job {
	group := nomad.NewTaskGroup("drill", 1).AddTask(d.task)
	group.EphemeralDisk, group.Update = &nomad.EphemeralDisk{SizeMB: new(20)}, &nomad.UpdateStrategy{MaxParallel: new(0)}
	group.Migrate = &nomad.MigrateStrategy{MinHealthyTime: new(time.Second)}
	group.Volumes = map[string]*nomad.VolumeRequest{
		"scratch": {Name: "scratch", Type: "csi", Source: d.run.Volume, AccessMode: string(d.mode), AttachmentMode: string(structs.FileSystem)},
	}
	if len(d.task.VolumeMounts) > 1 {
		group.Volumes["program"] = &nomad.VolumeRequest{Name: "program", Type: "host", Source: structs.ProgramVolume, ReadOnly: true}
	}
	job := nomad.NewServiceJob(d.jobID(), d.jobID(), "", nomad.JobDefaultPriority).AddTaskGroup(group)
	job.Region, job.Namespace, job.Datacenters = nil, &d.run.Namespace, datacenters
	if d.node.NodePool != "" {
		job.NodePool = &d.node.NodePool
	}
	return job.AddAffinity(nomad.NewAffinity("${node.unique.id}", "=", d.node.ID, 100))
}

const (
	startPatience = 5 * time.Minute
	// warmUp gives a guard that has rested the time to go on duty.
	warmUp = 3 * time.Second
)

// start returns once the writer has written on the node for a while.
func (d *Drill) start(ctx context.Context) error {
	if err := d.openNode(ctx); err != nil {
		return err
	}
	// Only a writer can show that a new volume is empty, and may so be deleted. No Ctrl-C comes in between.
	if err := d.submit(context.WithoutCancel(ctx)); err != nil {
		return err
	}
	if err := d.awaitFirstWrite(ctx, startPatience); err != nil {
		return err
	}
	if old := d.writers[0]; old.NodeID != d.node.ID {
		return fmt.Errorf("the writer was placed on node %q: node %q has no room for it, or cannot use the volume", old.NodeName, d.node.Name)
	}
	if err := d.setEligible(ctx, d.run.Eligible); err != nil {
		return err
	}
	return until(ctx, startPatience, func() (bool, error) {
		d.follow(ctx)
		wrote := d.writers[0].times(writer.Wrote)
		return wrote[len(wrote)-1].Sub(wrote[0]) > warmUp, nil
	})
}

// openNode lets a node that was drained for the drill take the writer.
func (d *Drill) openNode(ctx context.Context) error {
	if err := d.setEligible(ctx, true); err != nil {
		return err
	}
	err := until(ctx, time.Minute, func() (bool, error) {
		node, _, err := d.Nomad.Nodes().Info(d.node.ID, d.reading(ctx))
		return err == nil && node.CSINodePlugins[d.plugin.ID] != nil && node.CSINodePlugins[d.plugin.ID].Healthy, err
	})
	if errors.Is(err, errTimeUp) {
		return fmt.Errorf("plugin %q is not healthy on node %q: choose another node", d.plugin.ID, d.node.Name)
	}
	return err
}

// setEligible is for a node that was not.
func (d *Drill) setEligible(ctx context.Context, eligible bool) (err error) {
	if !d.run.Eligible {
		_, err = d.Nomad.Nodes().ToggleEligibility(d.node.ID, eligible, d.writing(ctx))
	}
	return err
}

func (d *Drill) submit(ctx context.Context) error {
	nodes, _, err := d.Nomad.Nodes().List(d.reading(ctx))
	if err != nil {
		return err
	}
	var datacenters []string
	for _, node := range nodes {
		datacenters = append(datacenters, node.Datacenter)
	}
	slices.Sort(datacenters)
	if d.Template != nil {
		// With the file's own name, a plugin would hand over the disk that has it.
		spec := *d.Template
		spec.ID, spec.Name, spec.Namespace, spec.ExternalID, spec.SnapshotID, spec.CloneID = d.run.Volume, d.run.Volume, d.run.Namespace, "", "", ""
		d.run.Created = true
		d.Progress("Creating volume %q.", spec.ID)
		if err := d.save(ctx); err != nil {
			return err
		}
		if err := d.Command(ctx, spec.HCL(), "volume", "create", "-namespace="+spec.Namespace, "-"); err != nil {
			return err
		}
	}
	d.Progress("Starting the writer on node %q, under %s.", d.node.Name, d.task.Driver)
	_, _, err = d.Nomad.Jobs().EnforceRegister(d.job(slices.Compact(datacenters)), 0, d.writing(ctx))
	return err
}

// awaitFirstWrite notes that the volume is empty as soon as a writer has seen that.
func (d *Drill) awaitFirstWrite(ctx context.Context, patience time.Duration) error {
	err := until(ctx, patience, func() (bool, error) {
		if d.follow(ctx); len(d.writers) == 0 {
			return false, d.whyNotPlaced(ctx)
		}
		first := d.writers[0]
		if refusal, refused := first.last(writer.Refused); refused {
			return false, fmt.Errorf("volume %q is no scratch volume, and nothing was written: %s", d.run.Volume, refusal.Words)
		}
		failure, failed := first.last(writer.Failed)
		_, wrote := first.last(writer.Wrote)
		if (wrote || failed) && !d.run.Empty {
			d.run.Empty = true
			if err := d.save(ctx); err != nil {
				return false, err
			}
		}
		if failed && !wrote {
			return false, fmt.Errorf("the writer cannot write to the volume (%s): name a user who may with -user, or use -driver docker", failure.Words)
		}
		return wrote, first.fault()
	})
	if errors.Is(err, errTimeUp) {
		return fmt.Errorf(`the writer has not started within %s: see "nomad-csi csi doctor"`, patience)
	}
	return err
}

func (d *Drill) whyNotPlaced(ctx context.Context) error {
	evals, _, _ := d.Nomad.Jobs().Evaluations(d.jobID(), d.reading(ctx)) // it is asked again
	for _, eval := range evals {
		for _, refusals := range eval.FailedTGAllocs {
			return fmt.Errorf("no node can take the writer. Nomad has ruled nodes out by %v, and found others short of %v", refusals.ConstraintFiltered, refusals.DimensionExhausted)
		}
	}
	return nil
}
