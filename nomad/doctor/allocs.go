package doctor

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/nomad-csi/nomad-csi/api"
	"github.com/nomad-csi/nomad-csi/nomad/state"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// fewClaims is the size up to which every job with a volume has its allocations read.
const fewClaims = 500

// Suspects are the jobs whose allocations an examination should have.
func Suspects(view *state.View, failed []structs.FailedDeployment) (jobs []structs.Key) {
	for _, short := range shortfalls(view) {
		jobs = append(jobs, short.job)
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
		allocs := slices.SortedFunc(slices.Values(e.View.JobAllocs(read.Key).Allocs), func(a, b structs.AllocStub) int { return cmp.Compare(b.CreateIndex, a.CreateIndex) })
		settled := map[string]bool{}
		for _, alloc := range allocs {
			if alloc.Status == structs.AllocRunning {
				e.examineRunning(read.Job, alloc)
			} else if alloc.VolumeError != "" && !settled[alloc.Name] && alloc.JobVersion == read.Job.Version {
				e.examineFailed(read.Job, alloc)
			}
			// A replacement that is still pending may fail in the same way.
			settled[alloc.Name] = settled[alloc.Name] || alloc.Status != structs.AllocPending
		}
		for _, deployment := range probes.FailedDeployments {
			if deployment.Job == read.Key {
				e.examineDeployment(deployment)
			}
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

func (e *examination) examineFailed(job *structs.Job, alloc structs.AllocStub) {
	volumes, _ := e.volumesOf(job, alloc)
	if len(volumes) == 0 {
		return
	}
	volume := volumes[max(0, slices.IndexFunc(volumes, func(v *structs.Volume) bool { return strings.Contains(alloc.VolumeError, v.ID) }))]
	if i := slices.IndexFunc(volume.Claims, func(c structs.Claim) bool { return c.Wanted() && c.Alloc.Job == job.Key && !c.Alloc.Canary }); i >= 0 && alloc.Canary && alloc.FailedOnClaim {
		e.addCanary(alloc.ID, volume.Claims[i].Alloc, volume)
		return
	}
	e.addJob(api.KindVolumeFails, job.Key, api.Finding{
		VolumeID: volume.ID, PluginID: volume.Disk.Plugin, NodeID: string(alloc.NodeID),
		What: Sentence(named("job", job.Key) + " cannot attach or mount " + volumeName(volume.Key)),
		Why:  fmt.Sprintf("Allocation %s failed with: %s", structs.ShortID(alloc.ID), alloc.VolumeError),
		Cure: "Mend what that names, then have the job placed again without its delay.", Command: command("job eval -detach -force-reschedule", job.Namespace, job.ID),
	})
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
	if !found || len(deployment.Volumes) == 0 {
		return
	}
	job, volume := deployment.Job, deployment.Volumes[max(0, slices.IndexFunc(deployment.Volumes, func(v structs.Key) bool { return strings.Contains(alloc.VolumeError, v.ID) }))]
	e.add(api.Finding{
		Kind: api.KindRolledBack, Severity: api.Warning, Namespace: job.Namespace, JobID: job.ID, VolumeID: volume.ID,
		What: Sentence(fmt.Sprintf("version %d of %s was rolled back for %s", deployment.Version, named("job", job), volumeName(volume))),
		Why:  fmt.Sprintf("%s. Allocation %s failed with: %s", deployment.Words, structs.ShortID(alloc.ID), alloc.VolumeError),
		Cure: "Mend what that names, then run that version again.", Command: revert(job, deployment.Version),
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

func (e *examination) addTwoWriters(volume *structs.Volume, job structs.Key, alloc, other, cure, line string) {
	e.named[job] = true
	e.add(e.unlessCutOff(job, api.Finding{
		Kind: api.KindTwoWriters, Severity: api.Critical, Namespace: volume.Namespace, VolumeID: volume.ID, JobID: job.ID, PluginID: volume.Disk.Plugin,
		What: Sentence(volumeName(volume.Key) + " has two writers, and is meant for one"),
		Why:  fmt.Sprintf("Allocation %s of job %q runs with its disk, and so does allocation %s.", structs.ShortID(alloc), job.ID, structs.ShortID(other)),
		Cure: cure, Command: line,
	}))
}
