package doctor

import (
	"fmt"
	"slices"

	"github.com/nomad-csi/nomad-csi/api"
	"github.com/nomad-csi/nomad-csi/helper/text"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
	"github.com/nomad-csi/nomad-csi/nomad/volumewatcher/decide"
)

// guardSetUp is in quotes, which keep a command on one line.
const guardSetUp = `"nomad-csi csi setup -guard=on"`

// examineUsers gives advice on the jobs that write to storage that cannot cut a node off, from a node with no guard.
func (e *examination) examineUsers() {
	advised := map[structs.Key]bool{}
	fences := map[string]bool{}
	for _, volume := range e.View.Volumes {
		plugin := volume.Disk.Plugin
		if _, known := fences[plugin]; !known {
			fences[plugin] = decide.StorageOf(e.View, e.Config, plugin).Fences()
		}
		for _, claim := range volume.Claims {
			node := e.View.Node(claim.NodeID)
			exposed := !fences[plugin] && claim.Mode == structs.ClaimWrite && claim.AccessMode.SingleWriter() &&
				claim.AllocStatus().Active() && !claim.Alloc.Group.Strict && node.Guard.Mode == ""
			if !exposed || advised[claim.Alloc.Job] || !e.Viewer.Jobs(volume.Namespace) {
				continue
			}
			job := claim.Alloc.Job
			advised[job] = true
			e.add(api.Finding{
				Kind: api.KindUnfencedWriter, Severity: api.Advice, Namespace: job.Namespace, JobID: job.ID, VolumeID: volume.ID, PluginID: plugin,
				NodeID: string(node.ID), What: Sentence(named("job", job) + " could get two writers if its node is cut off"),
				Why: text.Sprintf("Node %q has no guard, a detach by plugin %q is not known to stop a node's writes, and Nomad frees a lost allocation's claim without asking.",
					node.Label(), plugin),
				Cure: fmt.Sprintf("Run the guard on each node that the job may use (there: %s). If the detach does cut a node off, set detach_fences.", guardSetUp),
			})
		}
	}
}

func (e *examination) examineGuards() {
	windows, guarded := e.View.Windows, false
	// A gap matters only among nodes that can take each other's volumes.
	protected := map[string]bool{}
	for _, node := range e.View.Nodes {
		for plugin := range node.Hosts {
			protected[plugin] = protected[plugin] || node.Guard.Mode != "" && !node.Silent()
		}
	}
	for _, node := range e.View.SortedNodes() {
		if finding := e.guardFinding(node, protected); finding.What != "" {
			finding.Kind, finding.NodeID = api.KindGuard, string(node.ID)
			e.add(finding)
		}
		guarded = guarded || node.Guard.Mode != ""
	}
	if guarded && windows.Unread != "" {
		e.add(api.Finding{
			Kind: api.KindGuard, Severity: api.Advice, What: "The guards cannot be checked against every server's heartbeat settings.",
			Why:  "So a guarded node's volumes move one window later than they could. The read failed for " + windows.Unread + ".",
			Cure: `Give the token agent { policy = "read" }, and let it reach each server's HTTP port.`,
		})
	}
}

func (e *examination) guardFinding(node *structs.Node, protected map[string]bool) api.Finding {
	windows := e.View.Windows
	switch state := node.Guard.State(windows); {
	case node.Status == structs.NodeGone:
	case state == structs.GuardWindowTooLong:
		return api.Finding{
			Severity: api.Critical, What: text.Sprintf("The guard of node %q assumes too long a window, and does not count.", node.Label()),
			Why: text.Sprintf("It allows itself %s to stop the node's writes, but server %q can mark a node down after %s.", node.Guard.Window, windows.Server, windows.Shortest),
			Cure: text.Sprintf("Raise heartbeat_grace on the servers. Or set window = %q in the node's guard block, and restart its guard and then Nomad.",
				windows.Shortest.String()),
		}
	case node.Duty == structs.DutyPaused && state != structs.GuardMissing && !node.Silent():
		return pausedFinding(node)
	case node.Silent() && state != structs.GuardMissing && !node.Duty.Binds():
	case node.Silent() && state != structs.GuardMissing:
		return api.Finding{
			Severity: api.Advice, What: text.Sprintf("Node %q is silent, so if its machine still runs, its guard has paused its writers.", node.Label()),
			Why:  "A paused task keeps its file locks, and a mapped device its Ceph watcher or DRBD primary role. A replacement that needs those waits.",
			Cure: "By default the guard gives file locks up after 3 minutes. To end a wait sooner, bring the node back or power it off.",
		}
	case state != structs.GuardMissing && !node.Duty.Binds() && node.Duty != structs.DutyAlone && e.runsWriter(node):
		return api.Finding{
			Severity: api.Warning, What: text.Sprintf("Node %q has a guard's label and a volume, and no guard is on duty there.", node.Label()),
			Why:  "The guard stopped while the node had no volume. The node's silence frees no volume, and a job there can get two writers.",
			Cure: `Start it (there: "systemctl restart nomad-csi-guard").`,
		}
	case state == structs.GuardMissing && node.MarkInMeta && !node.Silent():
		return api.Finding{
			Severity: api.Warning, What: text.Sprintf("The guard's label on node %q does not count.", node.Label()),
			Why:  "It is only in the node's meta, which a token can set. It was set by hand, or Nomad has not been restarted since the guard was upgraded.",
			Cure: fmt.Sprintf("Run the guard (there: %s).", guardSetUp),
		}
	case state == structs.GuardPausesOnly:
		return api.Finding{
			Severity: api.Advice, What: text.Sprintf("The guard of node %q is unarmed.", node.Label()),
			Why:  "It has no watchdog, so if it is killed or cannot flush, the node writes on. It frees no strict job's volume.",
			Cure: `Take watchdog = "none" out of its config, unless the node is a container, and reboot it.`,
		}
	case state == structs.GuardMissing && !node.Silent() && e.sharesUnfenced(node, protected):
		return api.Finding{
			Severity: api.Advice, What: text.Sprintf("Node %q has no guard, though other nodes of its storage do.", node.Label()),
			Why:  "A job that moves there can get two writers. The guard may not be running, or Nomad was not restarted with its label.",
			Cure: fmt.Sprintf("Run the guard (there: %s).", guardSetUp),
		}
	}
	return api.Finding{}
}

func pausedFinding(node *structs.Node) api.Finding {
	return api.Finding{
		Kind: api.KindGuard, Severity: api.Critical, NodeID: string(node.ID),
		What: text.Sprintf("The guard of node %q has paused the tasks that write to volumes, though the node is ready.", node.Label()),
		Why:  "The guard lets them run once it is sure that their claims have held, which takes seconds. If this lasts, it cannot reach the agent, the leader or a claim.",
		Cure: `See why in the node's events, and there in "journalctl -u nomad-csi-guard".`, Command: command("node status", "", string(node.ID)),
	}
}

func (e *examination) runsWriter(node *structs.Node) bool {
	for _, volume := range e.View.Volumes {
		if slices.ContainsFunc(volume.Claims, func(c structs.Claim) bool {
			return c.NodeID == node.ID && c.Mode == structs.ClaimWrite && c.AllocStatus() == structs.AllocRunning
		}) {
			return true
		}
	}
	return false
}

func (e *examination) sharesUnfenced(node *structs.Node, protected map[string]bool) bool {
	for plugin := range node.Hosts {
		if protected[plugin] && !decide.StorageOf(e.View, e.Config, plugin).Fences() {
			return true
		}
	}
	return false
}
