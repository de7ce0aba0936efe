package doctor

import (
	"slices"

	"github.com/nomad-csi/nomad-csi/api"
	"github.com/nomad-csi/nomad-csi/helper/text"
	"github.com/nomad-csi/nomad-csi/nomad/jobcheck"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// examineSpec says of a job that runs what "job run" would have said.
func (e *examination) examineSpec(job *structs.Job) {
	facts := jobcheck.Facts{
		Volume: func(key structs.Key) (*structs.Volume, bool) {
			volume := e.View.Volume(key)
			return volume, e.View.Region.Unseen == "" && (volume == nil || !volume.Unreadable)
		},
		LacksPlugin: func(id string) bool { return e.View.Plugins[id] == nil },
		// A snapshot has no leader, and does not say which release wrote it.
		FreesStoppingClaims: e.View.Region.Leader != "" && !e.View.Region.KeepsStoppingClaims,
	}
	for _, problem := range jobcheck.Check(job, facts) {
		severity := api.Warning
		if problem.Kind == jobcheck.LongShutdown || problem.Kind == jobcheck.ModeLacking {
			severity = api.Advice // it may have run so for years
		}
		e.add(api.Finding{
			Kind: api.KindJobSpec, Severity: severity, Namespace: job.Namespace, JobID: job.ID, VolumeID: problem.Volume.ID,
			What: Sentence(named("job", job.Key) + " does not suit its volume"), Why: problem.Why, Cure: problem.Cure,
		})
	}
}

// examineCanary looks at one that is pending, or has failed on its claim.
func (e *examination) examineCanary(job *structs.Job, canary structs.AllocStub) {
	volumes, requests := e.volumesOf(job, canary)
	for i, volume := range volumes {
		old := slices.IndexFunc(volume.Claims, func(c structs.Claim) bool { return c.Wanted() && c.Alloc.Job == job.Key && !c.Alloc.Canary })
		if old < 0 || !requests[i].Exclusive() || e.named[job.Key] {
			continue
		}
		// The whole job is stopped, since Nomad answers a stopped allocation with another of the old version. The stop exits with 1 if it cancels a deployment.
		e.addWaited(e.unlessCutOff(job.Key, api.Finding{
			Kind: api.KindCanaryDeadlock, Namespace: job.Namespace, JobID: job.ID, VolumeID: volume.ID,
			What:    Sentence(text.Sprintf("canary %s of %s can never start", structs.ShortID(canary.ID), named("job", job.Key))),
			Why:     text.Sprintf("It needs %s, which allocation %s keeps until the canary is promoted.", volumeName(volume.Key), structs.ShortID(volume.Claims[old].AllocID)),
			Cure:    jobcheck.CanaryFix + " To get past this deployment, stop the job and start its new version.",
			Command: command("job stop -yes", job.Namespace, job.ID) + "; " + revert(job.Key, job.Version),
		}), []structs.Key{job.Key})
	}
}

// examineFailedCanaries names an update that has failed for its canary, unless the job's owner has run it since.
func (e *examination) examineFailedCanaries(job *structs.Job, deployment structs.FailedDeployment) {
	outcome, version := "has failed", deployment.Version
	if deployment.RolledBack {
		outcome, version = "was rolled back", version+1
	}
	for _, group := range job.Groups {
		i := slices.IndexFunc(group.Volumes, structs.VolumeRequest.Exclusive)
		if i < 0 || job.Version != version || !slices.Contains(deployment.CanaryGroups, group.Name) || e.named[job.Key] {
			continue
		}
		e.named[job.Key] = true
		e.add(api.Finding{
			Kind: api.KindCanaryDeadlock, Severity: api.Warning, Namespace: job.Namespace, JobID: job.ID, VolumeID: group.Volumes[i].Source,
			What: Sentence(text.Sprintf("the update of %s to version %d %s for its canary", named("job", job.Key), deployment.Version, outcome)),
			Why:  text.Sprintf("A canary needs volume %q, which the old allocation keeps until the canary is promoted.", group.Volumes[i].Source),
			Cure: jobcheck.CanaryFix + " Then run the job again.",
		})
	}
}
