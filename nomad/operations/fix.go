package operations

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/nomad-csi/nomad-csi/api"
	"github.com/nomad-csi/nomad-csi/helper/text"
	"github.com/nomad-csi/nomad-csi/nomad/doctor"
	"github.com/nomad-csi/nomad-csi/nomad/rpc"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
	"github.com/nomad-csi/nomad-csi/nomad/volumewatcher/decide"
)

// fixWait is how long a fix waits for Nomad before it reports what is left.
const fixWait = 20 * time.Second

// Fix does what a watcher would do now, with the caller's token, and returns what is left.
func (o *Operator) Fix(ctx context.Context) (*api.Report, error) { return o.ConfirmFix(ctx, nil) }

// ConfirmFix is Fix that changes nothing if it would do more than the consent, unless nil, stands for.
func (o *Operator) ConfirmFix(ctx context.Context, accepted []string) (*api.Report, error) {
	return serve(ctx, o, func(r *request) (*api.Report, error) {
		plan, err := r.survey()
		if err != nil {
			return nil, err
		}
		var outcome api.Report
		would := r.wouldRepair(plan)
		for _, sentence := range would {
			outcome.Consent = append(outcome.Consent, digest(sentence))
		}
		switch halted := decide.Halted(plan.View); {
		case halted != "":
			outcome.NotFixed = []string{doctor.Sentence("nothing is tried, since " + halted.Text())}
		case r.DryRun:
			outcome.WouldFix = would
		case !covers(accepted, outcome.Consent):
			outcome.NotFixed = []string{"Nothing was changed, since more would be done now than the dry run has listed."}
		default:
			outcome.Fixed, outcome.NotFixed, err = r.repair(plan, accepted != nil)
		}
		if err != nil {
			return nil, err
		}
		report, err := r.findings()
		if err == nil {
			if report.Fixed, report.NotFixed, report.WouldFix = outcome.Fixed, outcome.NotFixed, outcome.WouldFix; r.DryRun {
				report.Consent = outcome.Consent
			}
		}
		return report, err
	})
}

// repair can be held to the disks that the plan has a release for.
func (r *request) repair(shown *decide.Plan, onlyThose bool) (fixed, failed []string, err error) {
	run := r.newRun(nil, fixWait)
	run.approve = func(plan *decide.Plan) bool {
		return !onlyThose || !slices.ContainsFunc(plan.Steps, func(c *decide.Case) bool {
			return !slices.ContainsFunc(shown.Cases, func(listed *decide.Case) bool { return listed.Method != "" && listed.Disk() == c.Disk() })
		})
	}
	defer run.tell("had the doctor release", "have the doctor release")
	if err := run.release(); err != nil {
		return nil, nil, err
	}
	for _, c := range run.left {
		if err := run.failure(c); err != nil {
			failed = append(failed, "Could not release "+doctor.Phrase(r.scene(run.plan).Hold(c))+": "+err.Error())
		}
	}
	for _, hold := range r.scene(run.plan).Holds(run.released()) {
		fixed = append(fixed, "Released "+doctor.Phrase(hold)+".")
	}
	moved, _ := run.describeMoves() // what is left is in the findings
	fixed = append(fixed, moved...)
	woken, err := run.wakeJobs(func(*structs.BlockedJob) bool { return true })
	if err != nil {
		return nil, nil, err
	}
	for _, job := range woken {
		fixed = append(fixed, text.Sprintf("Evaluated job %q.", job))
	}
	for _, plugin := range run.plan.View.SortedPlugins() {
		if !run.plan.View.Usage(plugin.ID).Stale() {
			continue
		}
		switch _, err := r.Loop.Executor.DeletePlugin(r.ctx, r.Credential, plugin.ID); {
		case err == nil:
			r.did(text.Sprintf("had the doctor remove plugin %q", plugin.ID), nil)
			fixed = append(fixed, text.Sprintf("Removed the stale plugin %q.", plugin.ID))
		case errors.Is(err, rpc.ErrUnreachable), errors.Is(err, rpc.ErrNoLeader):
			return nil, nil, err
		}
	}
	if len(moved)+len(woken) > 0 {
		r.did("had the doctor get jobs placed again", nil)
	}
	return fixed, failed, nil
}

func (r *request) wouldRepair(plan *decide.Plan) (would []string) {
	if decide.Halted(plan.View) != "" {
		return nil
	}
	for _, c := range plan.Cases {
		if c.Method != "" && plan.Gate == "" {
			would = append(would, "Release "+doctor.Phrase(r.scene(plan).Hold(c))+".")
		}
	}
	for _, move := range plan.Moves {
		switch node := move.Node.Label(); {
		case move.Alloc == nil && !r.viewer.Nodes(), move.Alloc != nil && !r.viewer.Jobs(move.Alloc.Job.Namespace):
		case move.Kind == decide.AskObserver:
			would = append(would, text.Sprintf("Ask the observer of node %q what uses its volumes.", node))
		case move.Kind == decide.CloseNode || move.Kind == decide.RestoreEligibility:
			would = append(would, text.Sprintf("Change the eligibility of node %q.", node))
		case move.Kind == decide.EndGhost || move.Kind == decide.RetireAlloc:
			would = append(would, text.Sprintf("End the old allocation %s of job %q.", structs.ShortID(move.Alloc.ID), move.Alloc.Job.ID))
		case move.Alloc == nil:
			would = append(would, text.Sprintf("Hurry Nomad to move the jobs of node %q.", node))
		default:
			would = append(would, text.Sprintf("Have job %q placed again.", move.Alloc.Job.ID))
		}
	}
	for _, job := range plan.Evaluate {
		if r.viewer.Jobs(job.Job.Namespace) {
			would = append(would, text.Sprintf("Evaluate job %q.", job.Job.ID))
		}
	}
	for _, plugin := range plan.View.SortedPlugins() {
		if plan.View.Usage(plugin.ID).Stale() && r.viewer.Plugins() {
			would = append(would, text.Sprintf("Remove the stale plugin %q, if that needs no placeholder job.", plugin.ID))
		}
	}
	return would
}
