package doctor

import (
	"fmt"
	"strings"

	"github.com/nomad-csi/nomad-csi/api"
	"github.com/nomad-csi/nomad-csi/helper/text"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
	"github.com/nomad-csi/nomad-csi/nomad/volumewatcher/decide"
)

// examineMounts looks at the tasks that Nomad takes for healthy, and that cannot use their volumes or should not.
func (e *examination) examineMounts() {
	for _, b := range e.Plan.Broken {
		if e.Viewer.Volumes(b.Key().Namespace) {
			e.add(e.brokenFinding(b))
		}
	}
	for _, t := range e.Plan.Troubles(structs.MountHangs) {
		if t.Claim != nil && t.Claim.Wanted() && e.Viewer.Volumes(t.Volume.Namespace) {
			e.add(hungFinding(t.Claim.Alloc.Job, t.Volume, t.Node, t.Words))
		}
	}
	for _, t := range e.Plan.Troubles(structs.MountForgotten) {
		if t.Claim == nil && e.Viewer.Volumes(t.Volume.Namespace) {
			e.add(api.Finding{
				Kind: api.KindForgottenTask, Severity: api.Critical, Namespace: t.Volume.Namespace, VolumeID: t.Volume.ID, PluginID: t.Volume.Disk.Plugin, NodeID: string(t.Node.ID),
				What: text.Sprintf("A task on node %q uses %s with no claim.", t.Node.Label(), volumeName(t.Volume.Key)),
				Why:  fmt.Sprintf("The servers do not know its allocation %s, as after a snapshot is restored. Nothing keeps a second writer out.", structs.ShortID(t.Alloc)),
				Cure: "End that task. " + forgottenFix,
			})
		}
	}
}

func hungFinding(job structs.Key, volume *structs.Volume, node *structs.Node, words string) api.Finding {
	return api.Finding{
		Kind: api.KindHungMount, Severity: api.Critical, Namespace: job.Namespace, JobID: job.ID, VolumeID: volume.ID, PluginID: volume.Disk.Plugin, NodeID: string(node.ID),
		What: Sentence(fmt.Sprintf("the mount of %s in %s hangs", volumeName(volume.Key), named("job", job))),
		Why:  text.Sprintf("The observer of node %q says: %s.", node.Label(), words),
		Cure: "Fix the storage, or the node's way to it. The mount then goes on by itself.",
	}
}

func (s Scene) brokenFinding(b decide.Broken) api.Finding {
	job := b.Claim.Alloc.Job
	finding := api.Finding{
		Kind: api.KindMissingDisk, Severity: api.Critical, Namespace: job.Namespace, VolumeID: b.Key().ID, JobID: job.ID, PluginID: b.Disk().Plugin, NodeID: string(b.Node.ID),
		What: Sentence(fmt.Sprintf("allocation %s of %s runs with no disk", structs.ShortID(b.AllocID()), named("job", job))),
		Why:  text.Sprintf("The storage does not list %s on the host of node %q, so the task's writes fail or are lost.", volumeName(b.Key()), b.Node.Label()),
		Cure: "A watcher replaces it by itself, unless it may not or has done so too often. Or do that now.", Command: replacement(b),
	}
	if b.Mount != "" {
		finding.Kind, finding.What = api.KindDeadMount, Sentence(fmt.Sprintf("the mount of %s in %s is dead", volumeName(b.Key()), named("job", job)))
		finding.Why = text.Sprintf("The observer of node %q says: %s.", b.Node.Label(), b.Mount)
	}
	if b.Elsewhere {
		finding.Cure, finding.Command = "Something with no claim has the disk, as another finding says. End that first, or a replacement could be a second writer.", ""
	}
	return s.unlessCutOff(job, finding)
}

// replacement keeps the node closed until all who share the dead mount have left it.
func replacement(b decide.Broken) string {
	var stops []string
	for _, claim := range b.Volume.Claims {
		if claim.NodeID == b.Node.ID && claim.Wanted() {
			stops = append(stops, command("alloc stop -detach", b.Key().Namespace, claim.AllocID))
		}
	}
	if len(stops) == 1 && b.Claim.AccessMode.SingleWriter() {
		return stops[0]
	}
	node := string(b.Node.ID)
	line := strings.Join(append(stops, command("volume detach -wait", b.Key().Namespace, b.Key().ID, node)), " && ")
	if b.Node.Ineligible {
		return line
	}
	return command("node eligibility -disable", "", node) + " && " + line + "; " + command("node eligibility -enable", "", node)
}

func (e *examination) countUnobserved() int {
	unobserved := map[structs.NodeID]bool{}
	for _, volume := range e.View.Volumes {
		for _, claim := range volume.Claims {
			if node := e.View.Node(claim.NodeID); claim.Runs(node) && node.Report == nil && e.Viewer.Nodes() {
				unobserved[node.ID] = true
			}
		}
	}
	return len(unobserved)
}
