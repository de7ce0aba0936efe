package drill

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"slices"

	"github.com/hashicorp/go-version"
	nomad "github.com/hashicorp/nomad/api"

	"github.com/nomad-csi/nomad-csi/api"
	"github.com/nomad-csi/nomad-csi/helper/text"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// scene is what the checks have found.
type scene struct {
	node   *nomad.Node
	plugin *nomad.CSIPlugin
	mode   structs.AccessMode
	task   *nomad.Task
	// hit is the other work that the operator has accepted.
	hit []string
}

// check changes nothing, and asks the operator last.
func (d *Drill) check(ctx context.Context) error {
	target, err := d.checkRegion(ctx, d.Node)
	if err != nil {
		return err
	}
	if d.node, _, err = d.Nomad.Nodes().Info(target.NodeID, d.reading(ctx)); err != nil {
		return err
	}
	d.run.NodeID, d.run.NodeName, d.run.Eligible = structs.NodeID(d.node.ID), d.node.Name, d.node.SchedulingEligibility == nomad.NodeSchedulingEligible
	for _, check := range []func(context.Context) error{d.checkNode, d.checkVolume, d.chooseTask} {
		if err := check(ctx); err != nil {
			return err
		}
	}
	protection, err := d.protection(ctx)
	if err != nil {
		return err
	}
	if d.hit, err = d.otherWork(ctx, protection); err != nil {
		return err
	}
	return d.Confirm(d.describe(), d.hit)
}

func (d *Drill) checkRegion(ctx context.Context, node string) (*api.DrillTarget, error) {
	return ask(ctx, d, func(s Service) (*api.DrillTarget, error) { return s.CheckDrill(ctx, node, d.Fault) })
}

func (d *Drill) checkNode(ctx context.Context) error {
	if d.Fault == api.FaultDrain {
		return nil
	}
	if self, err := d.Nomad.Agent().Self(); err == nil && self.Stats["client"]["node_id"] == d.node.ID {
		return fmt.Errorf("this command speaks to the agent of node %q, and would lose it in the fault: run it on another machine", d.node.Name)
	}
	release, err := version.NewVersion(d.node.Attributes["nomad.version"])
	if d.Fault == api.FaultPartition && err == nil && release.Core().LessThan(version.Must(version.NewVersion("1.5.0"))) {
		return errors.New("a partition needs Nomad 1.5 or later on the node: use -fault power")
	}
	if power := d.SwitchFor(d.node.Name); power != nil && d.Fault == api.FaultPower {
		if host, _ := os.Hostname(); host == d.node.Attributes["unique.hostname"] { // with no name, it is another
			return fmt.Errorf("node %q is this machine, which the drill would power off: run it on another", d.node.Name)
		}
		if off, err := power.IsOff(ctx); err != nil {
			return err
		} else if off {
			return fmt.Errorf("the fence reports node %q as off while it runs, so it would switch another machine: fix its plug", d.node.Name)
		}
	}
	return nil
}

func (d *Drill) checkVolume(ctx context.Context) (err error) {
	var pluginID string
	var capabilities []structs.Capability
	if d.Template != nil {
		d.run.Volume, pluginID, capabilities = jobPrefix+d.run.ID, d.Template.PluginID, d.Template.Capabilities
	} else if pluginID, capabilities, err = d.checkScratch(ctx); err != nil {
		return err
	}
	i := slices.IndexFunc(capabilities, func(c structs.Capability) bool {
		return c.AttachmentMode == structs.FileSystem && c.AccessMode.SingleWriter()
	})
	if i < 0 {
		return errors.New("a drill needs a volume that is a file system for one writer: give it a capability with single-node-writer and file-system")
	}
	if d.plugin, _, err = d.Nomad.CSIPlugins().Info(url.PathEscape(pluginID), d.reading(ctx)); err != nil {
		return fmt.Errorf("plugin %q: %w", pluginID, err)
	}
	for id, instance := range d.plugin.Nodes {
		if id != d.node.ID && instance.Healthy {
			d.mode = capabilities[i].AccessMode
			return nil
		}
	}
	return fmt.Errorf("plugin %q is healthy on no other node, so the job could not move: run it on a second one", pluginID)
}

func (d *Drill) checkScratch(ctx context.Context) (plugin string, capabilities []structs.Capability, err error) {
	claims, err := d.claims(ctx)
	switch {
	case err != nil:
		return "", nil, err
	case claims.VolumeID != d.Volume || claims.Namespace != d.Namespace:
		return "", nil, fmt.Errorf("no volume %q in namespace %q: a drill takes a whole ID, such as %q", d.Volume, d.Namespace, claims.VolumeID)
	case len(claims.Claims)+len(claims.Sharing)+len(claims.Owed) > 0:
		return "", nil, fmt.Errorf(`volume %q has a claim, or its disk is in use: name a scratch volume, or make one with -volume-file`, d.Volume)
	}
	volume, _, err := d.Nomad.CSIVolumes().Info(url.PathEscape(d.Volume), d.reading(ctx))
	if err != nil {
		return "", nil, err
	}
	for _, c := range volume.RequestedCapabilities {
		capabilities = append(capabilities, structs.Capability{AccessMode: structs.AccessMode(c.AccessMode), AttachmentMode: structs.AttachmentMode(c.AttachmentMode)})
	}
	return volume.PluginID, capabilities, nil
}

func (d *Drill) claims(ctx context.Context) (*api.VolumeClaims, error) {
	return ask(ctx, d, func(s Service) (*api.VolumeClaims, error) { return s.FindClaims(ctx, d.run.Volume) })
}

func (d *Drill) protection(ctx context.Context) (*api.Protection, error) {
	return ask(ctx, d, func(s Service) (*api.Protection, error) { return s.Protection(ctx, d.node.ID) })
}

// otherWork lists what the fault would hit. No consent covers a volume that could get two writers.
func (d *Drill) otherWork(ctx context.Context, protection *api.Protection) (hit []string, err error) {
	for _, v := range protection.Volumes {
		if forecast := d.forecastOf(v); forecast != nil && forecast.Outcome == api.OutcomeTwoWriters && v.JobID != d.jobID() {
			return nil, fmt.Errorf(`the fault could give volume %q two writers, since job %q uses it on that node: run %q first`,
				v.VolumeID, v.JobID, text.Command("nomad-csi", "node", "drain", "-enable", "-ignore-system", d.node.Name))
		}
	}
	allocs, _, err := d.Nomad.Nodes().Allocations(d.node.ID, d.reading(ctx))
	for _, alloc := range allocs {
		staysInDrain := d.Fault == api.FaultDrain && (*alloc.Job.Type == nomad.JobTypeSystem || *alloc.Job.Type == nomad.JobTypeSysbatch)
		if !alloc.ClientTerminalStatus() && !alloc.ServerTerminalStatus() && alloc.JobID != d.jobID() && !staysInDrain && !isNodePlugin(alloc) {
			hit = append(hit, text.Sprintf("job %q in namespace %q", alloc.JobID, alloc.Namespace))
		}
	}
	slices.Sort(hit)
	return slices.Compact(hit), err
}

func isNodePlugin(alloc *nomad.Allocation) bool {
	return *alloc.Job.Type == nomad.JobTypeSystem && slices.ContainsFunc(alloc.GetTaskGroup().Tasks, func(t *nomad.Task) bool { return t.CSIPluginConfig != nil })
}

func (d *Drill) forecastOf(v api.VolumeProtection) *api.Forecast {
	return map[api.DrillFault]*api.Forecast{api.FaultPartition: &v.Partition, api.FaultPower: &v.PowerCut}[d.Fault]
}

func (d *Drill) describe() string {
	volume := text.Sprintf("volume %q", d.run.Volume)
	if d.Template != nil {
		volume = "a new volume, which it deletes afterwards,"
	}
	fault := "drains that node, and makes it eligible again afterwards"
	switch {
	case d.Fault == api.FaultPartition:
		fault = "cuts that node off from the servers for a minute or more. Its guard pauses its tasks, or its fence POWERS IT OFF"
	case d.Fault == api.FaultPower && d.SwitchFor(d.node.Name) != nil:
		fault = "POWERS THAT MACHINE OFF through its fence, and on again afterwards"
	case d.Fault == api.FaultPower:
		fault = "asks you to cut that machine's power"
	}
	return text.Sprintf("The drill runs a writer on %s on node %q. It then %s.", volume, d.node.Name, fault)
}
