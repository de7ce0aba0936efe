package operations

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/nomad-csi/nomad-csi/api"
	"github.com/nomad-csi/nomad-csi/helper/text"
	"github.com/nomad-csi/nomad-csi/nomad/doctor"
	"github.com/nomad-csi/nomad-csi/nomad/health"
	"github.com/nomad-csi/nomad-csi/nomad/history"
	"github.com/nomad-csi/nomad-csi/nomad/mirror"
	"github.com/nomad-csi/nomad-csi/nomad/rpc"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
	"github.com/nomad-csi/nomad-csi/nomad/volumewatcher/decide"
)

// Status says of each job whether it writes. That Nomad cannot be read is an answer too.
func (o *Operator) Status(ctx context.Context, options api.StatusOptions) (*api.JobsStatus, error) {
	var status *api.JobsStatus
	err := o.Loop.Mirror.Pulse(ctx)
	if err == nil {
		status, err = serve(ctx, o, func(r *request) (*api.JobsStatus, error) { return r.status(options) })
	}
	if bad, ok := errors.AsType[*rpc.TokenError](err); ok && bad.Watchers || errors.Is(err, rpc.ErrUnreachable) || errors.Is(err, rpc.ErrNoLeader) {
		return &api.JobsStatus{At: time.Now().UTC(), Jobs: []api.JobHealth{}, Blind: err.Error()}, nil
	}
	return status, err
}

func (r *request) status(options api.StatusOptions) (*api.JobsStatus, error) {
	look := r.glance
	if !options.Sparing {
		look = r.examine
	} else if !r.Loop.Config.OneOff && !r.Loop.Mirror.Store().View().JobsReadAt.IsZero() && r.Loop.Mirror.InSync() {
		look = func() (*decide.Plan, error) { return r.Loop.Plan(r.ctx, nil) }
	}
	if err := r.admit(); err != nil {
		return nil, err
	}
	plan, err := look()
	if err != nil {
		return nil, err
	}
	scene := r.scene(plan)
	rows := scene.Rows()
	ledger := r.ledger(plan, rows)
	status := &api.JobsStatus{At: plan.Now.UTC(), Jobs: []api.JobHealth{}, Blind: scene.Unseen(), Notes: r.lostNodes(plan, ledger)}
	for _, row := range rows {
		if incident, open := ledger.Open[history.AsStored(row.Job)]; open && row.Out() {
			row.Since = incident.Since
		}
		status.Jobs = append(status.Jobs, scene.Health(row))
	}
	if !options.Sparing {
		status.Notes, err = append(status.Notes, otherEmergencies(scene)...), r.addForecasts(status, plan)
	}
	slices.SortStableFunc(status.Jobs, func(a, b api.JobHealth) int {
		if worse := slices.Index(health.States, health.State(a.State)) - slices.Index(health.States, health.State(b.State)); worse != 0 {
			return worse
		}
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), text.Compare(a.JobID, b.JobID), text.Compare(a.Group, b.Group))
	})
	return status, err
}

// glance makes a plan that the jobs' health can be judged on, and asks nothing of the storage or the fences.
func (r *request) glance() (*decide.Plan, error) {
	if _, err := r.Loop.Mirror.Survey(r.ctx); err != nil {
		return nil, err
	}
	if r.Loop.Config.OneOff { // a watcher calls them all the time
		r.Loop.Hear(r.ctx, func(*structs.Volume, *structs.Claim) bool { return true })
	}
	plan, err := r.Loop.Plan(r.ctx, nil)
	if err != nil {
		return nil, err
	}
	return r.inspect(plan, health.Inspect(health.Assess(plan)))
}

// examine is a glance with all that the doctor hears.
func (r *request) examine() (*decide.Plan, error) {
	plan, err := r.survey()
	if err != nil {
		return nil, err
	}
	r.learnFailures(plan)
	return r.inspect(plan, doctor.Suspects(plan, nil))
}

func (r *request) inspect(plan *decide.Plan, jobs []structs.Key) (*decide.Plan, error) {
	err := r.Loop.Mirror.Inspect(r.ctx, nil, jobs)
	// Claims that are older than the allocations could show two writers where one has followed the other. A watcher's feeds keep them current.
	if err == nil && len(jobs) > 0 && plan.Config().OneOff {
		err = r.Loop.Mirror.Refresh(r.ctx, mirror.Volumes|mirror.Claims)
	}
	if err == nil {
		plan, err = r.Loop.Plan(r.ctx, nil)
	}
	if err != nil {
		return nil, err
	}
	if unheard := health.Unclaimed(health.Assess(plan)); len(unheard) > 0 && plan.Config().OneOff {
		r.Loop.HearNodes(r.ctx, unheard)
		return r.Loop.Plan(r.ctx, nil)
	}
	return plan, nil
}

// ledger is empty where all is well, and where the history cannot be read.
func (r *request) ledger(plan *decide.Plan, rows []health.Row) history.Ledger {
	amiss := slices.ContainsFunc(rows, health.Row.Out)
	for _, node := range plan.View.Nodes {
		amiss = amiss || node.Silent()
	}
	var entries []structs.Entry
	if amiss && r.Audience != nil {
		entries, _, _ = r.Recorder.Read(r.ctx) // without them, an outage is dated by what Nomad has
	}
	return history.NewLedger(entries)
}

// lostNodes names those that have to do with volumes. One that is gone counts only while the history waits for it.
func (r *request) lostNodes(plan *decide.Plan, ledger history.Ledger) (notes []string) {
	for _, node := range plan.View.SortedNodes() {
		o := plan.Outages.Of(node.ID)
		silence, awaited := ledger.Silent[node.ID]
		if !o.Away() || len(plan.View.Hosts(node)) == 0 || node.Status == structs.NodeGone && !awaited || !r.viewer.Nodes() {
			continue
		}
		note := text.Sprintf("Node %q is %s.", node.Label(), o.Status())
		if silence.PoweredOff {
			note += " Its fence was told to power the machine off, and nothing switches it on again."
		}
		notes = append(notes, note)
	}
	const most = 5
	if len(notes) > most {
		return append(notes[:most], text.Sprintf("So are %d more.", len(notes)-most))
	}
	return notes
}

// otherEmergencies are the doctor's critical findings that are no row's cause, such as two writers.
func otherEmergencies(scene doctor.Scene) (notes []string) {
	for _, finding := range doctor.Examine(scene, doctor.Probes{}).Findings {
		if finding.Severity == api.Critical && (len(finding.Waiting) == 0 || finding.Kind == api.KindCanaryDeadlock) && len(notes) < 5 {
			notes = append(notes, finding.What)
		}
	}
	return notes
}

func (r *request) addForecasts(status *api.JobsStatus, plan *decide.Plan) error {
	if !r.viewer.Nodes() || !r.viewer.Plugins() {
		return nil
	}
	volumes, err := r.assess(plan.View, "")
	type use struct{ namespace, job, volume string }
	rank := map[use]int{}
	for i, v := range slices.Backward(volumes) { // the worst come first
		rank[use{v.Namespace, v.JobID, v.VolumeID}] = i
	}
	for i := range status.Jobs {
		job, worst := &status.Jobs[i], len(volumes)
		for _, id := range job.Volumes {
			if its, found := rank[use{job.Namespace, job.JobID, id}]; found && !volumes[its].Stuck {
				worst = min(worst, its)
			}
		}
		if worst < len(volumes) && job.State == api.JobWriting {
			if job.Protection = &volumes[worst]; !job.Protection.Protected() {
				status.Unprotected++
			}
		}
	}
	return err
}

// Identify says whose token the caller has, and fails for one that Nomad does not take.
func (o *Operator) Identify(ctx context.Context) (*api.Caller, error) {
	if err := o.Caller.CheckToken(ctx); err != nil {
		return nil, err
	}
	return &api.Caller{TokenName: o.Caller.TokenName(ctx)}, nil
}
