package doctor

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/nomad-csi/nomad-csi/api"
	"github.com/nomad-csi/nomad-csi/helper/text"
	"github.com/nomad-csi/nomad-csi/nomad/health"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// Rows are the health of the groups that the viewer may see.
func (s Scene) Rows() []health.Row {
	return slices.DeleteFunc(health.Assess(s.Plan), func(row health.Row) bool {
		return !s.Viewer.Jobs(row.Job.Namespace) || !s.Viewer.Volumes(row.Job.Namespace)
	})
}

// Health describes a row.
func (s Scene) Health(row health.Row) api.JobHealth {
	job := api.JobHealth{Namespace: row.Job.Namespace, JobID: row.Job.ID, Group: row.Group, State: api.JobState(row.State), Since: row.Since.UTC().Round(time.Millisecond), Wanted: row.Wanted}
	for _, writer := range row.Writers {
		job.Writers = append(job.Writers, api.Writer{AllocID: writer.Alloc, NodeID: string(writer.Node.ID), NodeName: writer.Node.Label()})
	}
	for _, volume := range row.Volumes {
		job.Volumes = append(job.Volumes, volume.ID)
	}
	if row.State == health.Writing {
		return job
	}
	finding := s.causeFinding(row)
	job.Kind, job.Cause, job.Why, job.Cure, job.Command, job.NodeID = finding.Kind, s.Clause(row), finding.Why, finding.Cure, finding.Command, finding.NodeID
	if row.Fallen != nil {
		job.NodeID = string(row.Fallen.ID)
	}
	if row.State == health.Moving {
		job.SecondsLeft = max(1, int(math.Ceil(row.Cause.Ends.Sub(s.Now).Seconds())))
	}
	return job
}

// Clause is a row's cause in a few words. It names nothing that a reader of the job's volumes may not see.
func (s Scene) Clause(row health.Row) string {
	cause := row.Cause
	node := cmp.Or(cause.Node, &structs.Node{}).Label()
	switch cause.Kind {
	case health.NodeLost:
		if s.Plan.Outages.Of(cause.Node.ID).Off() {
			return "the machine of " + text.Printable(node) + " is off"
		}
		return text.Printable(node) + " does not answer"
	case health.GuardPaused:
		return "the guard of " + text.Printable(node) + " has paused it"
	case health.StorageLost:
		if cause.Broken.Mount != "" {
			return "the mount of its volume is dead"
		}
	case health.NoVolume:
		return text.Sprintf("volume %q is not registered", cause.Volume.ID)
	case health.NoPlugin:
		return text.Sprintf("plugin %q does not run", cause.Plugin)
	case health.NoController:
		return text.Sprintf("plugin %q has no healthy controller", cause.Plugin)
	case health.NoNodePlugin:
		return text.Sprintf("it has no node with a healthy plugin %q", cause.Plugin)
	case health.Rival:
		return text.Sprintf("job %q has its volume", cause.Rival.Alloc.Job.ID)
	case health.Claimed:
		node = text.Printable(cmp.Or(node, "another host"))
		if cause.Case.Owed != nil {
			return "its disk is still attached to " + node
		} else if cause.Case.Outage.Lost() {
			return "its volume is locked by unreachable " + node
		}
		return "its volume is still claimed on " + node
	}
	return clauses[cause.Kind]
}

var clauses = map[health.CauseKind]string{
	health.StorageLost: "it runs with no disk",
	health.MountHangs:  "the mount of its volume hangs",
	health.Unseen:      "the token may not read its volume",
	health.Foreign:     "its disk is attached to a host outside Nomad",
	health.NotWoken:    "it is blocked, though its volume is free",
	health.Topology:    "no node can reach its volume",
	health.VolumeLimit: "its nodes have all the volumes that they can take",
	health.Refused:     "the scheduler finds no node for it",
	health.Unreplaced:  "its unknown allocation has no replacement",
	health.Unplaced:    "Nomad has placed no allocation for it",
	health.VolumeFails: "it cannot attach or mount its volume",
	health.TaskFails:   "its task has failed",
	health.Retrying:    "it waits for its next try at the volume",
	health.Starting:    "it is starting",
}

// findingID is what makes two findings one, whoever waits.
type findingID struct {
	kind                                 api.Kind
	namespace, volume, plugin, node, why string
}

func idOf(f api.Finding) findingID {
	return findingID{f.Kind, f.Namespace, f.VolumeID, f.PluginID, f.NodeID, f.Why}
}

// examineRows puts the jobs at the head of their cause's finding.
func (e *examination) examineRows() {
	type fault struct {
		api.Finding
		rows []health.Row
	}
	var faults []*fault
	byID := map[findingID]*fault{}
	for _, row := range e.Rows() {
		if !row.Out() {
			continue
		}
		for _, key := range row.Volumes {
			if volume := e.View.Volume(key); volume != nil {
				e.waiting[volume.Disk] = append(e.waiting[volume.Disk], row.Job)
			}
		}
		finding := e.causeFinding(row)
		if byID[idOf(finding)] == nil {
			byID[idOf(finding)] = &fault{Finding: finding}
			faults = append(faults, byID[idOf(finding)])
		}
		byID[idOf(finding)].rows = append(byID[idOf(finding)].rows, row)
	}
	for _, f := range faults {
		var jobs []structs.Key
		for _, row := range f.rows {
			jobs = append(jobs, row.Job)
		}
		first, who := f.rows[0], named("job", f.rows[0].Job)+" is"
		if jobs = slices.Compact(slices.SortedFunc(slices.Values(jobs), structs.Key.Compare)); len(jobs) > 1 {
			who = text.Count(len(jobs), "job") + " are"
		}
		f.State, f.What = api.JobState(first.State), Sentence(who+" "+string(first.State)+": "+e.Clause(first))
		e.addWaited(f.Finding, jobs)
		e.told[idOf(f.Finding)] = true
		// An ordinary start is no emergency.
		if first.State == health.Moving && slices.Contains([]health.CauseKind{health.Starting, health.Retrying, health.Unplaced}, first.Cause.Kind) {
			e.findings[len(e.findings)-1].Severity = api.Warning
		}
	}
}
