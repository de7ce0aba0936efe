package doctor

import (
	"fmt"
	"slices"
	"time"

	"github.com/nomad-csi/nomad-csi/api"
	"github.com/nomad-csi/nomad-csi/nomad/state"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
	"github.com/nomad-csi/nomad-csi/nomad/volumewatcher/decide"
)

// startTime is how long an allocation may be pending before that is a fault.
const startTime = 20 * time.Second

// shortfall is a job that runs fewer allocations with volumes than it should.
type shortfall struct {
	job    structs.Key
	volume structs.Key
}

// shortfalls go by the claims, which are at hand for every job.
func shortfalls(view *state.View) (all []shortfall) {
	type groupOf struct {
		job  structs.Key
		name string
	}
	running, used := map[groupOf]map[string]bool{}, map[[2]structs.Key]bool{}
	for _, volume := range view.Volumes {
		for _, claim := range volume.Claims {
			if claim.AllocStatus() == structs.AllocRunning && claim.Wanted() {
				group := groupOf{claim.Alloc.Job, claim.Alloc.Group.Name}
				if running[group] == nil {
					running[group] = map[string]bool{}
				}
				running[group][claim.AllocID], used[[2]structs.Key{group.job, volume.Key}] = true, true
			}
		}
	}
	for _, read := range view.Jobs() {
		job := read.Job
		if job == nil || job.Stopped || job.Dormant && !job.Service {
			continue
		}
		for _, group := range job.Groups {
			wanted := group.Count
			if job.OnEveryNode || !job.Service {
				wanted = min(wanted, 1)
			}
			if len(group.Volumes) > 0 && len(running[groupOf{job.Key, group.Name}]) < wanted {
				needs := slices.Concat(decide.NeedsOf(job.Key, []structs.Group{group})...)
				unmet := slices.IndexFunc(needs, func(n decide.Need) bool { return !used[[2]structs.Key{job.Key, n.Volume}] })
				all = append(all, shortfall{job.Key, needs[max(unmet, 0)].Volume})
			}
		}
	}
	return all
}

// nameTheRest leaves no waiting job unnamed, whatever the cause.
func (e *examination) nameTheRest() {
	waiting := shortfalls(e.View)
	for _, job := range e.View.Blocked {
		if needs := slices.Concat(decide.Needs(job)...); len(needs) > 0 {
			waiting = append(waiting, shortfall{job.Job, needs[0].Volume})
		}
	}
	for _, short := range waiting {
		if e.named[short.job] || !e.Viewer.Jobs(short.job.Namespace) || !e.Viewer.Volumes(short.job.Namespace) {
			continue
		}
		finding := api.Finding{
			Kind: api.KindWaitingJob, Severity: api.Advice, Namespace: short.job.Namespace, JobID: short.job.ID, VolumeID: short.volume.ID,
			What: Sentence(named("job", short.job) + " wants " + volumeName(short.volume) + " and is not running"),
			Cure: "See the job's status.", Command: command("job status", short.job.Namespace, short.job.ID),
		}
		var fault bool
		if finding.Why, fault = e.whyNotRunning(short.job); fault {
			e.addWaited(finding, []structs.Key{short.job})
		} else {
			e.add(finding)
		}
		e.named[short.job] = true
	}
}

// whyNotRunning finds no fault in a job that is starting, or that waits for something other than its volume.
func (e *examination) whyNotRunning(job structs.Key) (why string, fault bool) {
	if i := slices.IndexFunc(e.Plan.Sleepers, func(s decide.Sleeper) bool { return s.Alloc.Job == job }); i >= 0 {
		return Sentence(Sleep(e.Plan.Sleepers[i], e.Now)), true
	}
	for _, alloc := range e.View.Pending {
		if waited := e.Now.Sub(alloc.CreateTime); alloc.Job == job && alloc.Status == structs.AllocPending {
			why = fmt.Sprintf("Allocation %s has been pending for %s. If an attach or a mount fails, Nomad shows the plugin's error within about a minute.",
				structs.ShortID(alloc.ID), waited.Round(time.Second))
			return why, waited > startTime && !alloc.SetUp
		}
	}
	onVolume := slices.ContainsFunc(e.View.Blocked, func(b *structs.BlockedJob) bool { return b.Job == job && b.OnVolume })
	if words := e.inNomadsWords(job); words != "" {
		return "The scheduler says: " + words + ".", onVolume
	}
	return "Nothing shows that the volume is the cause.", onVolume
}

// Sleep says when a replacement will take its volume.
func Sleep(sleeper decide.Sleeper, now time.Time) string {
	return fmt.Sprintf("the volume is free, and allocation %s of job %q asks for it again in about %s",
		structs.ShortID(sleeper.Alloc.ID), sleeper.Alloc.Job.ID, sleeper.WakesAt.Sub(now).Round(time.Second))
}
