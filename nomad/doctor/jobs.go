package doctor

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nomad-csi/nomad-csi/api"
	"github.com/nomad-csi/nomad-csi/helper/text"
	"github.com/nomad-csi/nomad-csi/nomad/health"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
	"github.com/nomad-csi/nomad-csi/nomad/volumewatcher/decide"
)

// causeFinding says why a row does not write, and what fixes that. A cause that is a fault also where no job waits has that finding.
func (s Scene) causeFinding(row health.Row) api.Finding {
	cause := row.Cause
	switch cause.Kind {
	case health.Claimed:
		return s.caseFinding(cause.Case)
	case health.Foreign:
		return foreignFinding(cause.Foreign)
	case health.StorageLost:
		return s.brokenFinding(*cause.Broken)
	case health.MountHangs:
		return hungFinding(row.Job, s.View.Volume(cause.Volume), cause.Node, cause.Words)
	case health.GuardPaused:
		return pausedFinding(cause.Node)
	case health.NoPlugin:
		return noPluginFinding(cause.Plugin)
	case health.NoController:
		return noControllerFinding(cause.Plugin)
	}
	finding := s.jobFinding(row.Job, cause)
	finding.Namespace, finding.JobID, finding.VolumeID, finding.PluginID = row.Job.Namespace, row.Job.ID, cause.Volume.ID, cause.Plugin
	if cause.Node != nil {
		finding.NodeID = string(cause.Node.ID)
	}
	return finding
}

func (s Scene) jobFinding(job structs.Key, cause health.Cause) api.Finding {
	alloc := structs.ShortID(cause.Alloc.ID)
	found := func(kind api.Kind, why, fix, line string) api.Finding {
		return api.Finding{Kind: kind, Why: why, Cure: fix, Command: line}
	}
	allocStatus, retry := command("alloc status", job.Namespace, cause.Alloc.ID), command("job eval -detach -force-reschedule", job.Namespace, job.ID)
	switch cause.Kind {
	case health.Unseen:
		return found(api.KindAccess, Sentence(cmp.Or(s.Unseen(), decide.PartialView.Text())), "Use a token with the policy look.hcl or operate.hcl, or run \"nomad-csi csi setup\" again if it is the watcher's.", "")
	case health.NodeLost:
		return s.lostNodeFinding(cause)
	case health.NoVolume:
		return found(api.KindBlockedJob, "No such volume is registered.", "Register it from its file, or correct the job's volume source.",
			command("volume register", job.Namespace, "FILE")+" && "+evaluate(job))
	case health.Rival:
		return s.rivalFinding(job, cause)
	case health.NotWoken:
		return s.notWokenFinding(job)
	case health.NoNodePlugin:
		fix, line := s.nodePluginFix(cause)
		return found(api.KindNoNodePlugin, text.Sprintf("The volume can be mounted only where a node plugin of %q is healthy.", cause.Plugin), fix, line)
	case health.Topology:
		return found(api.KindTopology, text.Sprintf("The volume is in the topology %q, and no node that the job may use is.", s.View.Volume(cause.Volume).Topologies),
			"Add a node there, or make the volume again where the nodes are. Then evaluate the job.", evaluate(job))
	case health.VolumeLimit:
		return found(api.KindVolumeLimit, "Nomad says: "+cause.Words+".", "Add a node, or move another volume's job away. Then evaluate this one.", evaluate(job))
	case health.Refused, health.Unplaced:
		return s.unplacedFinding(job, cause)
	case health.Unreplaced:
		return s.unreplacedFinding(cause)
	case health.VolumeFails:
		return found(api.KindVolumeFails, fmt.Sprintf("Allocation %s failed with: %s", alloc, cause.Words), "Fix what that names, then have the job placed again without its delay.", retry)
	case health.TaskFails:
		return found(api.KindTaskFails, fmt.Sprintf("A task of allocation %s has failed (%s). Nothing shows that the volume is the cause.", alloc, cmp.Or(cause.Words, "Nomad has no cause")),
			"See the task's events and log.", allocStatus)
	}
	why := fmt.Sprintf("Allocation %s has its volume, and its tasks have yet to start.", alloc)
	switch {
	case cause.Kind == health.Retrying && cause.UnderWay():
		why = Sentence(Sleep(decide.Sleeper{Alloc: cause.Alloc, WakesAt: cause.Ends}, s.Now))
	case cause.Kind == health.Retrying:
		why = fmt.Sprintf("The volume is free, and allocation %s has not claimed it.", alloc)
	case !cause.Alloc.SetUp:
		why = fmt.Sprintf("Allocation %s waits for its volume to be attached and mounted. If that fails, Nomad shows the plugin's error within about a minute.", alloc)
	}
	if cause.UnderWay() {
		return found(api.KindWaitingJob, why, "Wait.", "")
	}
	return found(api.KindWaitingJob, why, "See the allocation's events, and the plugin's log.", allocStatus)
}

func (s Scene) lostNodeFinding(cause health.Cause) api.Finding {
	finding := api.Finding{Kind: api.KindUnanswered, Cure: cutOffFix, Command: s.outOfService(cause.Node),
		Why: "The node reads ready. Nomad notices its loss after 20 to 30 s, and after 5 minutes if the leader has changed."}
	if cause.UnderWay() {
		finding.Why, finding.Cure, finding.Command = "Nomad is about to place the job elsewhere.", "Wait.", ""
	} else if s.Plan.Outages.Of(cause.Node.ID).Off() {
		finding.Cure, finding.Command = "It could not be marked down or purged, and the watcher's log says why. Wait for Nomad, or purge the node.", purgeNode(string(cause.Node.ID))
	}
	return finding
}

func (s Scene) rivalFinding(job structs.Key, cause health.Cause) api.Finding {
	user := cause.Rival.Alloc
	finding := api.Finding{
		Kind: api.KindBlockedJob, Command: command("job status", user.Job.Namespace, user.Job.ID),
		Why: text.Sprintf("Allocation %s of job %q uses volume %q as %s, which leaves no room for another.",
			structs.ShortID(cause.Rival.AllocID), user.Job.ID, cause.Volume.ID, cause.Rival.AccessMode),
		Cure: "Give each job its own volume. Only one of the two can run with this one.",
	}
	if user.Job == job {
		finding.Cure, finding.Command = "Lower the group's count, or set per_alloc = true and register a volume for each allocation.", ""
	}
	if s.View.JobAllocs(job).HasPending() {
		finding.Kind = api.KindPendingAlloc
	}
	return finding
}

func (s Scene) notWokenFinding(job structs.Key) api.Finding {
	finding := api.Finding{
		Kind: api.KindBlockedJob, Why: "Nomad does not look at a blocked job again when a volume is freed or registered.",
		Cure: "Evaluate it.", Command: command("job eval", job.Namespace, job.ID),
	}
	if len(s.Plan.Blockers) > 0 {
		finding.Reason = api.Reason(decide.Blocked)
		finding.Why = "It is not woken, since its claim would make Nomad release " + Blockers(s.Holds(s.Plan.Blockers)) + "."
		first := s.Hold(s.Plan.Blockers[0])
		finding.Cure, finding.Command = strings.TrimSpace("That claim must go first. "+first.Cure), first.Command
	}
	return finding
}

// unplacedFinding names the nodes that the group could use if they were well, which the scheduler's words leave out.
func (s Scene) unplacedFinding(job structs.Key, cause health.Cause) api.Finding {
	finding := api.Finding{Kind: api.KindWaitingJob, Why: "Nomad gives no cause.", Cure: "See the job's status.", Command: command("job status", job.Namespace, job.ID)}
	if cause.UnderWay() {
		return api.Finding{Kind: api.KindWaitingJob, Why: "The scheduler has yet to get to it.", Cure: "Wait."}
	} else if cause.Words != "" {
		finding.Why = "The scheduler says: " + cause.Words + "."
	}
	var out []string
	for _, node := range s.View.SortedNodes() {
		if why := node.Unavailable(); why != "" && node.Status != structs.NodeGone && cause.Spec.Placement.Allows(node) && s.Viewer.Nodes() && len(out) < 3 {
			out = append(out, text.Sprintf("%q is %s", node.Label(), why))
		}
	}
	if len(out) > 0 {
		finding.Why += " Of the nodes that it may use, " + strings.Join(out, " and ") + "."
		finding.Cure = "Bring such a node back, or let the job run on another."
	}
	return finding
}

func (s Scene) unreplacedFinding(cause health.Cause) api.Finding {
	finding := api.Finding{
		Kind: api.KindUnreplacedAlloc, Command: purgeNode(string(cause.Node.ID)),
		Why:  "Nomad tries only once to replace an unknown allocation. That fails if, for one, the plugin's only controller died with the node.",
		Cure: "If the machine is off, purge its node, which frees its other claims too. Run two controllers to prevent this.",
	}
	switch node := cause.Node; {
	case cause.Alloc.Moved && node.Status == structs.NodeDisconnected: // the stop has not helped, and Nomad would not take the mark
	case node.Status != structs.NodeGone:
		if cause.Spec.NoReplace {
			finding.Why = "Its job asks for none, with replace = false or prevent_reschedule_on_lost."
		}
		finding.Cure, finding.Command = "If the machine is off, say so, and the allocation is replaced.", s.outOfService(node)
	default:
		finding.Cure = "Its node is gone, so stop the allocation. If that does not help, stop the job and run it again."
		finding.Command = command("alloc stop -detach", cause.Alloc.Job.Namespace, cause.Alloc.ID)
	}
	return finding
}

func (s Scene) nodePluginFix(cause health.Cause) (fix, line string) {
	serves := func(g structs.Group) bool {
		return slices.ContainsFunc(g.Plugins, func(t structs.PluginTask) bool { return t.Plugin == cause.Plugin && t.Node })
	}
	for _, read := range s.View.Jobs() {
		if job := read.Job; job != nil && job.Stopped && job.Version > 0 && slices.ContainsFunc(job.Groups, serves) && s.Viewer.Jobs(job.Namespace) {
			return text.Sprintf("Its job %q is stopped. Run it again.", job.ID), revert(job.Key, job.Version-1)
		}
	}
	for _, instance := range cmp.Or(s.View.Plugins[cause.Plugin], &structs.Plugin{}).Nodes {
		if !instance.Healthy && (cause.Node == nil || cause.Node.ID == instance.NodeID) && s.Viewer.Plugins() {
			return "Fix the node plugin. Nomad says of it: " + instance.Health + ".", InstanceLogs(instance.AllocID)
		}
	}
	return "Run the node plugin on the nodes that the job may use.", command("plugin status", "", cause.Plugin)
}

// Sleep says when a replacement will take its volume.
func Sleep(sleeper decide.Sleeper, now time.Time) string {
	return text.Sprintf("the volume is free, and allocation %s of job %q asks for it again in about %s",
		structs.ShortID(sleeper.Alloc.ID), sleeper.Alloc.Job.ID, sleeper.WakesAt.Sub(now).Round(time.Second))
}

func evaluate(job structs.Key) string { return command("job eval -detach", job.Namespace, job.ID) }

func revert(job structs.Key, version uint64) string {
	return command("job revert -detach", job.Namespace, job.ID, fmt.Sprint(version))
}
