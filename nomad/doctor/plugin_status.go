package doctor

import (
	"cmp"

	"github.com/nomad-csi/nomad-csi/api"
	"github.com/nomad-csi/nomad-csi/nomad/state"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// Plugin describes a plugin with its true counts and its references.
func (s Scene) Plugin(plugin *structs.Plugin) api.Plugin {
	usage := s.View.Usage(plugin.ID)
	described := api.Plugin{
		ID: plugin.ID, Provider: plugin.Provider, Reported: api.PluginCounts(plugin.Counts), Counted: api.PluginCounts(usage.Counts),
		Instances: []api.PluginInstance{}, References: s.References(usage.References), Stale: usage.Stale(), Drills: Drills(s.View, plugin.ID),
	}
	for _, instance := range plugin.Controllers {
		if instance.Healthy && s.isOff(instance.NodeID) {
			described.Counted.ControllersHealthy = max(0, described.Counted.ControllersHealthy-1)
		}
		described.Instances = append(described.Instances, s.instance("controller", instance))
	}
	for _, instance := range plugin.Nodes {
		if instance.Healthy && s.isOff(instance.NodeID) {
			described.Counted.NodesHealthy = max(0, described.Counted.NodesHealthy-1)
		}
		described.Instances = append(described.Instances, s.instance("node", instance))
	}
	return described
}

// isOff reports whether a machine is known to be off while Nomad counts its node as ready.
func (s Scene) isOff(node structs.NodeID) bool { return s.Plan.Outages.Of(node).Unnoticed() }

func (s Scene) instance(kind string, instance structs.Instance) api.PluginInstance {
	node := s.View.Node(instance.NodeID)
	described := api.PluginInstance{Type: kind, NodeID: string(node.ID), AllocID: instance.AllocID}
	switch {
	case node.Status != structs.NodeReady:
		described.Why = "its node is not ready"
	case s.isOff(node.ID):
		described.Why = "its machine is off, which Nomad has yet to notice"
	case !instance.Healthy:
		described.Why = cmp.Or(instance.Health, "Nomad gives no reason")
	default:
		described.Healthy = true
	}
	if s.Viewer.Nodes() {
		described.NodeName = node.Name
	}
	return described
}

// References describes references to a plugin.
func (s Scene) References(references []state.Reference) []api.PluginReference {
	all := make([]api.PluginReference, len(references))
	for i, ref := range references {
		described := api.PluginReference{Kind: string(ref.Kind), Live: ref.Standing.Live(), Why: string(ref.Standing)}
		if described.Hidden = !s.maySee(ref); !described.Hidden {
			described.Namespace, described.ID = ref.Key.Namespace, ref.Key.ID
			described.Cure, described.Command = referenceFix(ref)
			if ref.Kind == state.RefNode {
				described.Name = s.View.Node(structs.NodeID(ref.Key.ID)).Name
			}
		}
		all[i] = described
	}
	return all
}

func (s Scene) maySee(ref state.Reference) bool {
	switch ref.Kind {
	case state.RefVolume:
		return s.Viewer.Volumes(ref.Key.Namespace)
	case state.RefNode:
		return s.Viewer.Nodes()
	default:
		return s.Viewer.Jobs(ref.Key.Namespace)
	}
}

func referenceFix(ref state.Reference) (fix, line string) {
	switch ref.Standing {
	case state.Registered:
		return "Deregister the volume if it is no longer wanted.", command("volume deregister", ref.Key.Namespace, ref.Key.ID)
	case state.Declares, state.StoppedJob:
		return "Purge the job if it is no longer wanted.", command("job stop -purge", ref.Key.Namespace, ref.Key.ID)
	case state.Runs:
		return "Wait for the allocation to end.", ""
	case state.DeclaresNoMore:
		return "Nomad keeps the reference while the job exists. The plugin does no harm meanwhile; deregister it once the job has been purged.", ""
	case state.ReportsNoMore:
		return "Nomad still lists the node's last fingerprint. Restart that node's Nomad client, which drops it.", ""
	case state.DownNode:
		return "Nomad keeps the plugin while it has the node's record. Bring the node back, or wait for Nomad's node GC, or purge the node if it is gone for good.", purgeNode(ref.Key.ID)
	}
	return "", ""
}
