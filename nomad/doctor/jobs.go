package doctor

import (
	"fmt"
	"slices"
	"strings"

	"github.com/nomad-csi/nomad-csi/api"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
	"github.com/nomad-csi/nomad-csi/nomad/volumewatcher/decide"
)

// examineJobs finds the jobs that wait for a volume. One that waits for a past claim or a plugin
// is named in that finding; the rest get their own.
func (e *examination) examineJobs() {
	wakeable := decide.Wakeable(e.View)
	for _, job := range e.View.Blocked {
		switch {
		case !e.Viewer.Jobs(job.Job.Namespace):
		case slices.Contains(wakeable, job):
			e.examineWakeable(job.Job)
		case job.OnVolume:
			e.examineRefusals(job)
			for _, need := range slices.Concat(decide.Needs(job)...) {
				e.examineNeed(job.Job, need, nil)
			}
		}
	}
	for _, alloc := range e.View.Pending {
		if !e.Viewer.Jobs(alloc.Job.Namespace) {
			continue
		}
		if alloc.Status == structs.AllocUnknown {
			e.examineUnknown(alloc)
			continue
		}
		for i, key := range alloc.Volumes() {
			e.examineNeed(alloc.Job, decide.Need{Volume: key, Request: alloc.Group.Volumes[i]}, alloc)
		}
	}
	// Nomad may have neither placed nor blocked anything for a job, as when its plugin has no controller.
	for _, short := range shortfalls(e.View) {
		if volume := e.View.Volume(short.volume); volume != nil && !e.named[short.job] {
			e.waiting[volume.Disk] = append(e.waiting[volume.Disk], short.job)
		}
	}
}

func (e *examination) examineWakeable(job structs.Key) {
	finding := api.Finding{
		What: Sentence(named("job", job) + " is blocked, though its volume is free"),
		Why:  "Nomad does not look at a blocked job again when a volume is freed or registered.",
		Cure: "Evaluate it.", Command: command("job eval", job.Namespace, job.ID),
	}
	if len(e.Plan.Blockers) > 0 {
		finding.Reason = api.Reason(decide.Blocked)
		finding.Why = "It is not woken, since its claim would make Nomad release " + Blockers(e.Holds(e.Plan.Blockers)) + "."
		first := e.Hold(e.Plan.Blockers[0])
		finding.Cure, finding.Command = strings.TrimSpace("That claim must go first. "+first.Cure), first.Command
	}
	e.addJob(api.KindBlockedJob, job, finding)
}

// examineNeed looks at one volume that a blocked job, or its pending allocation, asks for.
func (e *examination) examineNeed(job structs.Key, need decide.Need, pending *structs.Alloc) {
	volume := e.View.Volume(need.Volume)
	kind, what := api.KindBlockedJob, named("job", job)+" is blocked"
	if pending != nil {
		kind, what = api.KindPendingAlloc, fmt.Sprintf("allocation %s of %s is pending", structs.ShortID(pending.ID), named("job", job))
	}
	if volume == nil {
		e.addJob(kind, job, api.Finding{
			VolumeID: need.Volume.ID, What: Sentence(what + " on " + volumeName(need.Volume)), Why: "No such volume is registered.",
			Cure: "Register it from its file, or correct the job's volume source.", Command: command("volume register", job.Namespace, "FILE") + " && " + evaluate(job),
		})
		return
	}
	rivals := need.Rivals(volume)
	if pending != nil && volume.Claim(pending.ID) != nil {
		rivals = nil // it has its claim, and may be waiting for the attach
	}
	users := slices.DeleteFunc(slices.Clone(rivals), func(c *structs.Claim) bool {
		return !c.AllocStatus().Active() || c.Alloc.Stopping || e.Plan.Outages.Of(c.NodeID).Away()
	})
	if len(users) == 0 {
		e.waiting[volume.Disk] = append(e.waiting[volume.Disk], job)
		return
	}
	user := users[0].Alloc
	if pending == nil && user.Job == job {
		return // the scheduler places a job's allocations behind its own claims
	}
	finding := api.Finding{
		VolumeID: volume.ID, What: Sentence(what + " on " + volumeName(volume.Key)),
		Why: fmt.Sprintf("Allocation %s of job %q uses the volume as %s, which leaves no room for this one.",
			structs.ShortID(user.ID), user.Job.ID, users[0].AccessMode),
		Cure: "Stop that job, or give each its own volume.",
		// Nomad does not look at a blocked job again when the claim goes. The detach does that.
		Command: stopThen(user.Job, command("volume detach -wait", job.Namespace, volume.ID, string(user.NodeID))),
	}
	switch {
	case user.Job != job:
	case pending.Canary:
		e.addCanary(pending.ID, user, volume)
		return
	default:
		finding.Cure, finding.Command = "Lower the group's count, or set per_alloc = true and register a volume for each allocation.", ""
	}
	e.addJob(kind, job, e.unlessCutOff(user.Job, finding))
}

// examineUnknown looks for an unknown allocation whose volumes are free and that nothing is about to replace.
func (e *examination) examineUnknown(alloc *structs.Alloc) {
	spokenFor := slices.ContainsFunc(alloc.Volumes(), func(key structs.Key) bool {
		volume := e.View.Volume(key)
		return volume == nil || len(volume.Claims) > 0
	})
	replacing := slices.ContainsFunc(e.View.Pending, func(a *structs.Alloc) bool { return a.Name == alloc.Name && a.Job == alloc.Job && a != alloc }) ||
		slices.ContainsFunc(e.View.Blocked, func(b *structs.BlockedJob) bool { return b.Job == alloc.Job })
	if spokenFor || replacing {
		return
	}
	finding := api.Finding{
		NodeID: string(alloc.NodeID), Command: purgeNode(string(alloc.NodeID)),
		What: Sentence(fmt.Sprintf("the unknown allocation %s of %s has no replacement, though its volume is free", structs.ShortID(alloc.ID), named("job", alloc.Job))),
		Why:  "Nomad tries only once to replace an unknown allocation. That fails if, for one, the plugin's only controller died with the node.",
		Cure: "If the machine is off, purge its node, which frees its other claims too. Run two controllers to prevent this.",
	}
	switch node := e.View.Node(alloc.NodeID); {
	case alloc.Moved && node.Status == structs.NodeDisconnected: // the stop has not helped, and Nomad would not take the mark
	case node.Status != structs.NodeGone:
		if alloc.Group.NoReplace {
			finding.Why = "Its job asks for none, with replace = false or prevent_reschedule_on_lost."
		}
		finding.Cure, finding.Command = "If the machine is off, say so, and the allocation is replaced.", e.outOfService(node)
	default:
		finding.Cure = "Its node is gone, so stop the allocation. If that does not help, stop the job and run it again."
		finding.Command = command("alloc stop -detach", alloc.Job.Namespace, alloc.ID)
	}
	e.addJob(api.KindUnreplacedAlloc, alloc.Job, finding)
}

func (e *examination) examineGhosts() {
	for _, ghost := range e.Plan.Ghosts {
		if e.Viewer.Jobs(ghost.Job.Namespace) {
			e.add(api.Finding{
				Kind: api.KindGhost, Severity: api.Warning, Namespace: ghost.Job.Namespace, JobID: ghost.Job.ID, VolumeID: ghost.Volumes()[0].ID, NodeID: string(ghost.NodeID),
				What:    Sentence(fmt.Sprintf("allocation %s of %s was told to stop, and goes on waiting for its volume", structs.ShortID(ghost.ID), named("job", ghost.Job))),
				Why:     "Its client does not hear the stop. It holds up a stock drain, and attaches and mounts the volume once that is free.",
				Cure:    `End it. With TLS that takes a server's certificate, which a watcher beside one has. Otherwise "nomad system gc" ends it.`,
				Command: command("csi doctor -fix", ""),
			})
		}
	}
}

func (e *examination) addJob(kind api.Kind, job structs.Key, finding api.Finding) {
	finding.Kind, finding.Namespace, finding.JobID = kind, job.Namespace, job.ID
	if !e.said[finding.What] {
		e.said[finding.What] = true
		e.addWaited(finding, []structs.Key{job})
	}
}

// addCanary stops the whole job, since Nomad answers a stopped allocation with another of the old version.
func (e *examination) addCanary(canary string, old *structs.Alloc, volume *structs.Volume) {
	job := old.Job
	finding := api.Finding{
		VolumeID: volume.ID, What: Sentence(fmt.Sprintf("canary %s of %s can never start", structs.ShortID(canary), named("job", job))),
		Why:  fmt.Sprintf("It needs %s, which allocation %s keeps until the canary is promoted.", volumeName(volume.Key), structs.ShortID(old.ID)),
		Cure: "Set canary = 0 in the job's update block. To get past this deployment, stop the job and start its new version.",
	}
	if read := e.View.Job(job); read != nil && read.Job != nil {
		finding.Command = stopThen(job, revert(job, read.Job.Version))
	}
	e.addJob(api.KindCanaryDeadlock, job, e.unlessCutOff(job, finding))
}

// stopThen goes on whatever the stop's exit code, which is 1 if it cancels a deployment.
func stopThen(job structs.Key, next string) string {
	return command("job stop -yes", job.Namespace, job.ID) + "; " + next
}

func evaluate(job structs.Key) string { return command("job eval -detach", job.Namespace, job.ID) }

func revert(job structs.Key, version uint64) string {
	return command("job revert -detach", job.Namespace, job.ID, fmt.Sprint(version))
}
