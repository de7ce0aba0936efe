// Package doctor puts a plan into words: what is wrong, who waits, why, and what fixes it. It does no I/O.
package doctor

import (
	"cmp"
	"slices"

	"github.com/nomad-csi/nomad-csi/api"
	"github.com/nomad-csi/nomad-csi/helper/text"
	"github.com/nomad-csi/nomad-csi/nomad/evidence"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// Probes are the results of checks that need I/O. Any may be empty.
type Probes struct {
	// Fences are the answers about ready nodes.
	Fences map[structs.NodeID]evidence.Answer
	// FenceDoubts are what is wrong with each fence's options.
	FenceDoubts map[string][]string
	// MarkRefused and PurgeRefused say why Nomad would not let us mark a node down, or purge one.
	MarkRefused, PurgeRefused error
	// MissingRights are those that the token which does the repairs lacks.
	MissingRights []error
	// FailedDeployments are all that Nomad still has.
	FailedDeployments []structs.FailedDeployment
	// RecordsRead means that Nomad has Variables and ours were read, so one that is not in the view does not exist.
	RecordsRead bool
}

// examination gathers findings.
type examination struct {
	Scene
	findings []api.Finding
	// waiting holds the jobs that wait for each disk.
	waiting map[structs.Disk][]structs.Key
	// told holds the findings that have been given as some job's cause, and named the jobs that some finding says to wait.
	told  map[findingID]bool
	named map[structs.Key]bool
}

// Examine returns every fault that the viewer may see, worst first.
func Examine(scene Scene, probes Probes) *api.Report {
	e := &examination{Scene: scene, findings: []api.Finding{}, waiting: map[structs.Disk][]structs.Key{},
		told: map[findingID]bool{}, named: map[structs.Key]bool{}}
	e.examineRows()
	e.examineAllocs(probes)
	e.examineSharedDisks()
	e.examineMounts()
	e.examineGhosts()
	e.examineCases()
	e.examineUsers()
	e.examinePlugins()
	e.examineRegion(probes)
	rank := map[api.Severity]int{api.Critical: 0, api.Warning: 1, api.Advice: 2}
	slices.SortStableFunc(e.findings, func(a, b api.Finding) int {
		return cmp.Or(rank[a.Severity]-rank[b.Severity], len(b.Waiting)-len(a.Waiting), cmp.Compare(a.Kind, b.Kind), text.Compare(a.What, b.What))
	})
	report := &api.Report{Findings: e.findings, Unobserved: e.countUnobserved()}
	for _, volume := range e.View.Volumes {
		if e.Viewer.Volumes(volume.Namespace) {
			report.Volumes++
		}
	}
	if e.Viewer.Plugins() {
		report.Plugins = len(e.View.Plugins)
	}
	return report
}

func (e *examination) add(finding api.Finding) {
	if !e.told[idOf(finding)] {
		e.findings = append(e.findings, finding)
	}
}

// unlessCutOff is for a fix that stops a job's allocations. One on a node that does not answer would not
// hear of that, and Nomad would free its claim while it writes on.
func (s Scene) unlessCutOff(job structs.Key, finding api.Finding) api.Finding {
	for _, c := range s.Plan.Cases {
		if c.Claim != nil && !c.Claim.Ended() && c.Claim.Alloc.Job == job && !c.Outage.Answers() && c.Evidence == "" {
			finding.Cure, finding.Command = text.Sprintf("Stop nothing of job %q while node %q is not heard. ", job.ID, c.Node.Label())+cutOffFix, s.outOfService(c.Node)
		}
	}
	return finding
}

// addWaited adds a finding that is critical if jobs wait because of it.
func (e *examination) addWaited(finding api.Finding, jobs []structs.Key) {
	for _, job := range jobs {
		if e.Viewer.Jobs(job.Namespace) {
			finding.Waiting = append(finding.Waiting, job.ID)
			finding.Severity, e.named[job] = api.Critical, true
		}
	}
	slices.Sort(finding.Waiting)
	finding.Waiting = slices.Compact(finding.Waiting)
	e.add(finding)
}
