package doctor

import (
	"fmt"
	"slices"
	"strings"

	"github.com/nomad-csi/nomad-csi/api"
	"github.com/nomad-csi/nomad-csi/helper/text"
	"github.com/nomad-csi/nomad-csi/nomad/health"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
	"github.com/nomad-csi/nomad-csi/nomad/volumewatcher/decide"
)

func (e *examination) examinePlugins() {
	if !e.Viewer.Plugins() {
		return
	}
	for _, plugin := range e.View.SortedPlugins() {
		status := e.Plugin(plugin)
		if status.Stale {
			e.stalePlugin(status)
			continue
		}
		e.examineHealth(plugin, status)
		e.examinePlacement(plugin)
		if status.Counted != status.Reported {
			e.addPlugin(plugin.ID, api.Finding{
				Kind: api.KindWrongCounts, Severity: api.Advice, What: text.Sprintf("Nomad's counts for plugin %q are wrong.", plugin.ID),
				Why:  fmt.Sprintf("It shows %s; what is live makes %s.", Counts(status.Reported), Counts(status.Counted)),
				Cure: "Go by the references; Nomad recounts when the plugin's jobs next change.",
			})
		}
		if refusal := decide.StorageOf(e.View, e.Config, plugin.ID).Refusal; refusal != "" {
			e.addPlugin(plugin.ID, api.Finding{
				Kind: api.KindConfig, Severity: api.Warning, What: text.Sprintf("detach_fences is refused for plugin %q.", plugin.ID),
				Why:  Sentence(refusal),
				Cure: "Set detach_fences = false for this plugin, and use a fence.",
			})
		}
		if err := e.View.Listing(plugin.ID).Failure; err != nil {
			e.add(api.Finding{
				Kind: api.KindUnhealthyPlugin, Severity: api.Warning, PluginID: plugin.ID,
				What: text.Sprintf("The controller of plugin %q does not list its attachments.", plugin.ID), Why: Sentence(err.Error()),
				Cure: "See the controller's log.", Command: e.controllerLogs(plugin.ID),
			})
		}
	}
	var orphaned []string
	for _, volume := range e.View.Volumes {
		if id := volume.Disk.Plugin; e.View.Plugins[id] == nil && e.Viewer.Volumes(volume.Namespace) && !slices.Contains(orphaned, id) {
			orphaned = append(orphaned, id)
			e.addWaited(noPluginFinding(id), e.waitingFor(id))
		}
	}
}

func noPluginFinding(id string) api.Finding {
	return api.Finding{
		Kind: api.KindNoController, Severity: api.Warning, PluginID: id, What: text.Sprintf("Plugin %q has volumes, but does not run.", id),
		Why: "Nomad has no record of it, so its volumes can be neither used nor detached.", Cure: "Run the plugin's jobs.",
	}
}

func noControllerFinding(id string) api.Finding {
	return api.Finding{
		Kind: api.KindNoController, Severity: api.Warning, PluginID: id, What: text.Sprintf("Plugin %q has no healthy controller.", id),
		Why:  "Its volumes cannot be attached, and a claim that Nomad frees now leaves its disk attached.",
		Cure: "Run the controller's job, or fix it.", Command: command("plugin status", "", id),
	}
}

// Counts is a plugin's numbers as Nomad prints them.
func Counts(c api.PluginCounts) string {
	return fmt.Sprintf("controllers %d/%d, nodes %d/%d", c.ControllersHealthy, c.ControllersExpected, c.NodesHealthy, c.NodesExpected)
}

func (e *examination) addPlugin(id string, finding api.Finding) {
	finding.PluginID, finding.Command = id, command("plugin status", "", id)
	e.add(finding)
}

func (e *examination) waitingFor(plugin string) []structs.Key {
	var jobs []structs.Key
	for disk, waiting := range e.waiting {
		if disk.Plugin == plugin {
			jobs = append(jobs, waiting...)
		}
	}
	return jobs
}

func (e *examination) stalePlugin(status api.Plugin) {
	why := []string{"Nothing live refers to it"}
	for _, ref := range status.References {
		why = append(why, ReferencePhrase(ref)+" "+ref.Why)
	}
	e.add(api.Finding{
		Kind: api.KindStalePlugin, Severity: api.Warning, PluginID: status.ID, What: text.Sprintf("Plugin %q is stale.", status.ID),
		Why: strings.Join(why[:min(len(why), 5)], "; ") + ".", Cure: "Remove it.", Command: command("plugin deregister", "", status.ID),
	})
}

// ReferencePhrase names a reference in a sentence.
func ReferencePhrase(ref api.PluginReference) string {
	switch {
	case ref.Hidden:
		return "a " + ref.Kind + " that this token cannot read"
	case ref.Name != "":
		return text.Sprintf("%s %q", ref.Kind, ref.Name)
	case ref.Namespace == "":
		return ref.Kind + " " + structs.ShortID(ref.ID)
	}
	return named(ref.Kind, structs.Key{Namespace: ref.Namespace, ID: ref.ID})
}

func (e *examination) examineHealth(plugin *structs.Plugin, status api.Plugin) {
	if health.LacksController(e.Plan, plugin) {
		e.addWaited(noControllerFinding(plugin.ID), e.waitingFor(plugin.ID))
	}
	for _, instance := range status.Instances {
		node := e.View.Node(structs.NodeID(instance.NodeID))
		if instance.Healthy || node.Status != structs.NodeReady || e.isOff(node.ID) {
			continue
		}
		place := structs.ShortID(instance.NodeID)
		if instance.NodeName != "" {
			place = text.Sprintf("%q", instance.NodeName)
		}
		e.add(api.Finding{
			Kind: api.KindUnhealthyPlugin, Severity: api.Warning, PluginID: plugin.ID, NodeID: instance.NodeID,
			What: text.Sprintf("The %s instance of plugin %q on node %s is unhealthy.", instance.Type, plugin.ID, place),
			Why:  Sentence(instance.Why), Cure: "See its log.", Command: InstanceLogs(instance.AllocID),
		})
	}
}

// examinePlacement looks for the one node whose death would take a disk and the means to detach it.
func (e *examination) examinePlacement(plugin *structs.Plugin) {
	if len(plugin.Controllers) != 1 || !plugin.Controllers[0].Attaches || len(plugin.Nodes) < 2 || !e.Viewer.Nodes() {
		return
	}
	node := e.View.Node(plugin.Controllers[0].NodeID)
	for _, volume := range e.View.Volumes {
		if volume.Disk.Plugin == plugin.ID && e.Viewer.Volumes(volume.Namespace) && node.Status == structs.NodeReady &&
			slices.ContainsFunc(volume.Claims, func(c structs.Claim) bool { return c.NodeID == node.ID && !c.Ended() }) {
			e.add(api.Finding{
				Kind: api.KindLoneController, Severity: api.Warning, PluginID: plugin.ID, NodeID: string(node.ID),
				What: text.Sprintf("The only controller of plugin %q is on node %q, which also uses %s.", plugin.ID, node.Label(), volumeName(volume.Key)),
				Why:  "If that node dies, nothing can detach its disks until a controller runs elsewhere.",
				Cure: "Run two controllers, and keep them apart with a distinct_hosts constraint.", Command: e.scaleControllers(plugin),
			})
			return
		}
	}
}

func (e *examination) scaleControllers(plugin *structs.Plugin) string {
	controls := func(t structs.PluginTask) bool { return t.Plugin == plugin.ID && t.Controller }
	for _, key := range plugin.Jobs {
		read := e.View.Job(key)
		if read == nil || read.Job == nil || read.Job.OnEveryNode || !e.Viewer.Jobs(key.Namespace) {
			continue
		}
		for _, group := range read.Job.Groups {
			if slices.ContainsFunc(group.Plugins, controls) {
				return command("job scale", key.Namespace, key.ID, group.Name, "2")
			}
		}
	}
	return ""
}
