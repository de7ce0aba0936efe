package operations

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nomad-csi/nomad-csi/api"
	"github.com/nomad-csi/nomad-csi/nomad/doctor"
	"github.com/nomad-csi/nomad-csi/nomad/rpc"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
	"github.com/nomad-csi/nomad-csi/nomad/volumewatcher/decide"
)

// fixWait is how long a fix waits for Nomad before it reports what is left.
const fixWait = 20 * time.Second

// Fix does what a watcher would do now, with the caller's token, and returns what is left.
func (o *Operator) Fix(ctx context.Context) (*api.Report, error) {
	return serve(ctx, o, func(r *request) (*api.Report, error) {
		plan, err := r.survey()
		var fixed, wouldFix []string
		switch {
		case err != nil || decide.Halted(plan.View) != "":
		case r.DryRun:
			wouldFix = r.wouldRepair(plan)
		default:
			fixed, err = r.repair()
		}
		if err != nil {
			return nil, err
		}
		report, err := r.findings()
		if err == nil {
			report.Fixed, report.WouldFix = fixed, wouldFix
		}
		return report, err
	})
}

func (r *request) repair() ([]string, error) {
	run := r.newRun(nil, fixWait)
	if err := run.release(); err != nil {
		return nil, err
	}
	defer run.tell("had the doctor release")
	var fixed []string
	for _, hold := range r.scene(run.plan).Holds(run.released()) {
		fixed = append(fixed, "Released "+doctor.Phrase(hold)+".")
	}
	moved, _ := run.describeMoves() // what is left is in the findings
	fixed = append(fixed, moved...)
	woken, err := run.wakeJobs(func(*structs.BlockedJob) bool { return true })
	if err != nil {
		return nil, err
	}
	for _, job := range woken {
		fixed = append(fixed, fmt.Sprintf("Evaluated job %q.", job))
	}
	for _, plugin := range run.plan.View.SortedPlugins() {
		if !run.plan.View.Usage(plugin.ID).Stale() {
			continue
		}
		switch _, err := r.Loop.Executor.DeletePlugin(r.ctx, r.Credential, plugin.ID); {
		case err == nil:
			r.did(fmt.Sprintf("had the doctor remove plugin %q", plugin.ID), nil)
			fixed = append(fixed, fmt.Sprintf("Removed the stale plugin %q.", plugin.ID))
		case errors.Is(err, rpc.ErrUnreachable), errors.Is(err, rpc.ErrNoLeader):
			return nil, err
		}
	}
	return fixed, nil
}

func (r *request) wouldRepair(plan *decide.Plan) (would []string) {
	for _, c := range plan.Cases {
		if c.Method != "" && plan.Gate == "" {
			would = append(would, "Release "+doctor.Phrase(r.scene(plan).Hold(c))+".")
		}
	}
	for _, move := range plan.Moves {
		switch node := move.Node.Label(); {
		case move.Alloc == nil && !r.viewer.Nodes(), move.Alloc != nil && !r.viewer.Jobs(move.Alloc.Job.Namespace):
		case move.Kind == decide.AskObserver:
			would = append(would, fmt.Sprintf("Ask the observer of node %q what uses its volumes.", node))
		case move.Kind == decide.CloseNode || move.Kind == decide.RestoreEligibility:
			would = append(would, fmt.Sprintf("Change the eligibility of node %q.", node))
		case move.Kind == decide.EndGhost || move.Kind == decide.RetireAlloc:
			would = append(would, fmt.Sprintf("End the old allocation %s of job %q.", structs.ShortID(move.Alloc.ID), move.Alloc.Job.ID))
		case move.Alloc == nil:
			would = append(would, fmt.Sprintf("Hurry Nomad to move the jobs of node %q.", node))
		default:
			would = append(would, fmt.Sprintf("Have job %q placed again.", move.Alloc.Job.ID))
		}
	}
	for _, job := range plan.Evaluate {
		if r.viewer.Jobs(job.Job.Namespace) {
			would = append(would, fmt.Sprintf("Evaluate job %q.", job.Job.ID))
		}
	}
	for _, plugin := range plan.View.SortedPlugins() {
		if plan.View.Usage(plugin.ID).Stale() && r.viewer.Plugins() {
			would = append(would, fmt.Sprintf("Remove the stale plugin %q, if that needs no placeholder job.", plugin.ID))
		}
	}
	return would
}
