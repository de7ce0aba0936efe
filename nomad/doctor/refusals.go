package doctor

import (
	"fmt"
	"slices"
	"strings"

	"github.com/nomad-csi/nomad-csi/api"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
	"github.com/nomad-csi/nomad-csi/nomad/volumewatcher/decide"
)

// examineRefusals looks at the nodes as they are now, since the scheduler's words are from its first try.
func (e *examination) examineRefusals(job *structs.BlockedJob) {
	for _, group := range job.Groups {
		for _, need := range slices.Concat(decide.NeedsOf(job.Job, []structs.Group{group})...) {
			if volume := e.View.Volume(need.Volume); volume != nil && e.View.Plugins[volume.Disk.Plugin] != nil && e.examineReach(job, group, volume) {
				break
			}
		}
	}
}

// examineReach reports whether it found that no node can use the volume.
func (e *examination) examineReach(job *structs.BlockedJob, group structs.Group, volume *structs.Volume) bool {
	plugin := e.View.Plugins[volume.Disk.Plugin]
	allowed, served, reached := false, false, false
	for _, node := range e.View.Nodes {
		if e.View.CanTake(node, group.Placement, nil) {
			allowed, served = true, served || plugin.On(node.ID).Healthy
			reached = reached || e.View.CanTake(node, group.Placement, []*structs.Volume{volume})
		}
	}
	finding := api.Finding{VolumeID: volume.ID, PluginID: plugin.ID, What: Sentence(named("job", job.Job) + " has no node for " + volumeName(volume.Key))}
	limit := slices.IndexFunc(job.Refusals, func(r structs.Refusal) bool { return r.Cause == structs.CauseVolumeLimit })
	switch {
	case allowed && !served:
		finding.Why = fmt.Sprintf("No node that the job may use has a healthy node plugin of %q.", plugin.ID)
		finding.Cure, finding.Command = e.nodePluginCure(plugin)
		e.addJob(api.KindNoNodePlugin, job.Job, finding)
	case allowed && !reached:
		finding.Why = fmt.Sprintf("The volume is in the topology %q, and no node that the job may use is.", volume.Topologies)
		finding.Cure, finding.Command = "Add a node there, or make the volume again where the nodes are. Then evaluate the job.", evaluate(job.Job)
		e.addJob(api.KindTopology, job.Job, finding)
	case limit >= 0:
		finding.Why = "Nomad says: " + job.Refusals[limit].Words + "."
		finding.Cure, finding.Command = "Add a node, or move another volume's job away. Then evaluate this one.", evaluate(job.Job)
		e.addJob(api.KindVolumeLimit, job.Job, finding)
	default:
		return false
	}
	return true
}

func (e *examination) nodePluginCure(plugin *structs.Plugin) (cure, line string) {
	serves := func(g structs.Group) bool {
		return slices.ContainsFunc(g.Plugins, func(t structs.PluginTask) bool { return t.Plugin == plugin.ID && t.Node })
	}
	for _, read := range e.View.Jobs() {
		if job := read.Job; job != nil && job.Stopped && job.Version > 0 && slices.ContainsFunc(job.Groups, serves) && e.Viewer.Jobs(job.Namespace) {
			return fmt.Sprintf("Its job %q is stopped. Run it again.", job.ID), revert(job.Key, job.Version-1)
		}
	}
	if i := slices.IndexFunc(plugin.Nodes, func(i structs.Instance) bool { return !i.Healthy }); i >= 0 && e.Viewer.Plugins() {
		return "Mend the node plugin. Nomad says of it: " + plugin.Nodes[i].Health + ".", InstanceLogs(plugin.Nodes[i].AllocID)
	}
	return "Run the node plugin on those nodes.", command("plugin status", "", plugin.ID)
}

// inNomadsWords is the scheduler's first few causes for a blocked job, or "".
func (e *examination) inNomadsWords(job structs.Key) string {
	var words []string
	for _, blocked := range e.View.Blocked {
		for _, refusal := range blocked.Refusals {
			if blocked.Job == job && len(words) < 3 {
				words = append(words, refusal.Words)
			}
		}
	}
	return strings.Join(words, "; ")
}
