package doctor

import (
	"fmt"
	"slices"
	"strings"

	"github.com/nomad-csi/nomad-csi/api"
	"github.com/nomad-csi/nomad-csi/helper/text"
	"github.com/nomad-csi/nomad-csi/nomad/health"
	"github.com/nomad-csi/nomad-csi/nomad/state"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
	"github.com/nomad-csi/nomad-csi/nomad/volumewatcher/decide"
)

// fewClaims is the size up to which every job with a volume has its allocations read.
const fewClaims = 500

// Suspects are the jobs whose allocations an examination should have.
func Suspects(plan *decide.Plan, failed []structs.FailedDeployment) []structs.Key {
	view, jobs := plan.View, health.Inspect(health.Assess(plan))
	for _, read := range view.Jobs() {
		if read.Job != nil && slices.ContainsFunc(read.Job.Groups, func(g structs.Group) bool { return g.Canaries > 0 && len(g.Volumes) > 0 }) {
			jobs = append(jobs, read.Key)
		}
	}
	for _, deployment := range failed {
		jobs = append(jobs, deployment.Job)
	}
	var users []structs.Key
	for _, volume := range view.Volumes {
		for _, claim := range volume.Claims {
			if claim.Alloc != nil {
				users = append(users, claim.Alloc.Job)
			}
		}
	}
	if len(users) <= fewClaims {
		jobs = append(jobs, users...)
	}
	return slices.Compact(slices.SortedFunc(slices.Values(jobs), structs.Key.Compare))
}

// examineAllocs looks at the allocations of the suspects.
func (e *examination) examineAllocs(probes Probes) {
	for _, read := range e.View.Jobs() {
		if read.Job == nil || read.Job.Stopped || !e.Viewer.Jobs(read.Key.Namespace) || !e.Viewer.Volumes(read.Key.Namespace) {
			continue
		}
		for _, alloc := range e.View.JobAllocs(read.Key).Allocs {
			waits := alloc.Status == structs.AllocPending && !alloc.Stopping
			if alloc.Status == structs.AllocRunning {
				e.examineRunning(read.Job, alloc)
			} else if alloc.Canary && (waits || alloc.FailedOnClaim) && alloc.JobVersion == read.Job.Version {
				e.examineCanary(read.Job, alloc)
			}
		}
		for _, deployment := range probes.FailedDeployments {
			if deployment.Job == read.Key {
				e.examineFailedCanaries(read.Job, deployment)
				e.examineDeployment(deployment)
			}
		}
		// A job that some finding names has its fault told already.
		if !e.named[read.Key] && (read.Job.Launcher || read.Job.Service || !read.Job.Dormant) {
			e.examineSpec(read.Job)
		}
	}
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

// volumesOf goes by the job's present version.
func (e *examination) volumesOf(job *structs.Job, stub structs.AllocStub) (volumes []*structs.Volume, requests []structs.VolumeRequest) {
	for _, group := range job.Groups {
		for i, key := range (&structs.Alloc{Job: job.Key, Name: stub.Name, Group: group}).Volumes() {
			if volume := e.View.Volume(key); volume != nil && group.Name == stub.Group {
				volumes, requests = append(volumes, volume), append(requests, group.Volumes[i])
			}
		}
	}
	return volumes, requests
}

// RolledBackFor finds the allocation whose volume failed a deployment, unless the job's owner has run it since.
func RolledBackFor(view *state.View, deployment structs.FailedDeployment) (structs.AllocStub, bool) {
	if read := view.Job(deployment.Job); deployment.RolledBack && read != nil && read.Job != nil && read.Job.Version == deployment.Version+1 {
		for _, alloc := range view.JobAllocs(deployment.Job).Allocs {
			if alloc.JobVersion == deployment.Version && alloc.VolumeError != "" {
				return alloc, true
			}
		}
	}
	return structs.AllocStub{}, false
}

func (e *examination) examineDeployment(deployment structs.FailedDeployment) {
	alloc, found := RolledBackFor(e.View, deployment)
	if !found || len(deployment.Volumes) == 0 || alloc.Canary && alloc.FailedOnClaim {
		return
	}
	job, volume := deployment.Job, deployment.Volumes[max(0, slices.IndexFunc(deployment.Volumes, func(v structs.Key) bool { return strings.Contains(alloc.VolumeError, v.ID) }))]
	e.add(api.Finding{
		Kind: api.KindRolledBack, Severity: api.Warning, Namespace: job.Namespace, JobID: job.ID, VolumeID: volume.ID,
		What: Sentence(fmt.Sprintf("version %d of %s was rolled back for %s", deployment.Version, named("job", job), volumeName(volume))),
		Why:  fmt.Sprintf("%s. Allocation %s failed with: %s", deployment.Words, structs.ShortID(alloc.ID), alloc.VolumeError),
		Cure: "Fix what that names, then run that version again.", Command: revert(job, deployment.Version),
	})
}

func (e *examination) examineRunning(job *structs.Job, alloc structs.AllocStub) {
	isGhost := slices.ContainsFunc(e.View.Stalled, func(a *structs.Alloc) bool { return a.ID == alloc.ID && a.Ghost() })
	if isGhost || e.View.Node(alloc.NodeID).Status != structs.NodeReady {
		return
	}
	volumes, requests := e.volumesOf(job, alloc)
	for i, volume := range volumes {
		if other := e.soleWriter(volume); volume.Claim(alloc.ID) == nil && other != nil && !requests[i].ReadOnly && alloc.JobVersion == job.Version {
			e.addTwoWriters(volume, alloc.Job, alloc.ID, other.AllocID, "Stop it now, and check the data.", command("alloc stop -detach", job.Namespace, alloc.ID))
		}
	}
}

func (e *examination) soleWriter(volume *structs.Volume) *structs.Claim {
	for i, claim := range volume.Claims {
		if claim.Mode == structs.ClaimWrite && claim.AccessMode.SingleWriter() && claim.Runs(e.View.Node(claim.NodeID)) {
			return &volume.Claims[i]
		}
	}
	return nil
}

func (e *examination) addTwoWriters(volume *structs.Volume, job structs.Key, alloc, other, fix, line string) {
	e.named[job] = true
	e.add(e.unlessCutOff(job, api.Finding{
		Kind: api.KindTwoWriters, Severity: api.Critical, Namespace: volume.Namespace, VolumeID: volume.ID, JobID: job.ID, PluginID: volume.Disk.Plugin,
		What: Sentence(volumeName(volume.Key) + " has two writers, and is meant for one"),
		Why:  text.Sprintf("Allocation %s of job %q runs with its disk, and so does allocation %s.", structs.ShortID(alloc), job.ID, structs.ShortID(other)),
		Cure: fix, Command: line,
	}))
}
