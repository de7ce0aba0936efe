package operations

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/nomad-csi/nomad-csi/api"
	"github.com/nomad-csi/nomad-csi/nomad/doctor"
	"github.com/nomad-csi/nomad-csi/nomad/history"
	"github.com/nomad-csi/nomad-csi/nomad/rpc"
	"github.com/nomad-csi/nomad-csi/nomad/state"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
	"github.com/nomad-csi/nomad-csi/nomad/volumewatcher/decide"
)

// These keep callers of the doctor from using up a cloud's quota, or a device's patience.
const (
	listingLasts = 10 * time.Second
	probeLasts   = 10 * time.Second
	sparingly    = 15 * time.Minute
)

func (r *request) oldest(usual time.Duration) time.Time {
	if r.Sparing {
		usual = sparingly
	}
	return time.Now().Add(-usual)
}

// admit turns away a token that may read nothing, before it can cause a read of the whole region.
func (r *request) admit() error {
	if r.viewer.Nodes() || r.viewer.Plugins() {
		return nil
	}
	namespaces, err := r.Caller.Namespaces(r.ctx)
	if errors.Is(err, rpc.ErrDenied) || err == nil && !slices.ContainsFunc(namespaces, r.viewer.Volumes) {
		return fmt.Errorf("%w, or some right to volumes or plugins", r.Caller.MayReadNodes(r.ctx))
	}
	return err
}

// Findings returns the doctor's report, as far as the token may read.
func (o *Operator) Findings(ctx context.Context) (*api.Report, error) {
	report, err := serve(ctx, o, (*request).findings)
	if errors.Is(err, rpc.ErrNoLeader) {
		return doctor.NoLeader(err), nil
	}
	return report, err
}

func (r *request) findings() (*api.Report, error) {
	plan, err := r.survey()
	if err != nil {
		return nil, err
	}
	var probes doctor.Probes
	// Running the fence agents uses the watcher's own credentials, so it is for administrators.
	if len(r.Loop.Config.Fences) > 0 && r.viewer.Records() {
		probes.Fences = r.Loop.Fences.Probe(r.ctx, slices.DeleteFunc(plan.View.SortedNodes(), func(n *structs.Node) bool { return n.Status != structs.NodeReady }), r.oldest(probeLasts))
		probes.FenceDoubts = r.Loop.Fences.Doubts()
	}
	if len(plan.View.Windows.Servers) > 1 {
		if probes.MarkRefused, probes.PurgeRefused, err = r.refusals(); err != nil {
			return nil, err
		}
	}
	_, err = r.Own.Variables(r.ctx)
	probes.RecordsRead = err == nil
	// Beside a watcher, a command's token does no repairs.
	if hasVariables := !errors.Is(err, rpc.ErrUnsupported); !r.Loop.Config.OneOff || !plan.View.Memory.Watched() {
		if probes.MissingRights, err = r.missingRights(plan.View.Volumes, hasVariables); err != nil {
			return nil, err
		}
	}
	if probes.FailedDeployments, err = r.Own.FailedDeployments(r.ctx); err != nil && !errors.Is(err, rpc.ErrDenied) {
		return nil, err
	}
	r.learnFailures(plan)
	if plan, err = r.inspect(plan, doctor.Suspects(plan, probes.FailedDeployments)); err == nil {
		err = r.readRolledBack(plan.View, probes.FailedDeployments)
	}
	if err != nil {
		return nil, err
	}
	report := doctor.Examine(r.scene(plan), probes)
	report.Fixable = len(r.wouldRepair(plan)) > 0
	return report, nil
}

// survey makes a plan from all that Nomad, the storage and the fences have to say.
func (r *request) survey() (*decide.Plan, error) {
	if err := r.admit(); err != nil {
		return nil, err
	}
	view, err := r.Loop.Mirror.Survey(r.ctx)
	if err != nil {
		return nil, err
	}
	var listing sync.WaitGroup
	for id := range view.Plugins {
		listing.Go(func() { r.Loop.List(r.ctx, id, r.oldest(listingLasts)) })
	}
	r.Loop.Hear(r.ctx, func(*structs.Volume, *structs.Claim) bool { return true })
	listing.Wait()
	plan, err := r.Loop.Plan(r.ctx, nil)
	if err != nil || !r.Loop.Config.OneOff || len(plan.Fence) == 0 {
		return plan, err
	}
	// A watcher has these answers already. A fence that fails gives no evidence, and the claim's finding says so.
	var nodes []*structs.Node
	for _, order := range plan.Fence {
		nodes = append(nodes, order.Node)
	}
	r.Loop.Fences.AskAll(r.ctx, nodes)
	return r.Loop.Plan(r.ctx, nil)
}

// learnFailures has Nomad's from its log and, for a command, a watcher's from the history.
func (r *request) learnFailures(plan *decide.Plan) {
	var retried, ours []structs.Key
	for _, c := range plan.Cases {
		switch {
		case !r.viewer.Volumes(c.Key().Namespace):
		case c.Method == decide.Detach:
			ours = append(ours, c.Key())
		case c.Claim != nil && c.Claim.Phase.Begun() && !slices.Contains(retried, c.Key()):
			retried = append(retried, c.Key())
		}
	}
	causes := r.Own.ReleaseErrors(r.ctx, retried)
	if len(ours) > 0 && r.Audience != nil && r.Loop.Config.OneOff {
		entries, _, _ := r.Recorder.Read(r.ctx) // without them, the fix points to the controller's log
		maps.Copy(causes, history.LastFailures(entries, ours, plan.Now))
	}
	r.Loop.Mirror.Store().Update(time.Now(), func(txn *state.Txn) {
		for volume, words := range causes {
			txn.NoteFailure(volume, words)
		}
	})
}

func (r *request) missingRights(volumes []*structs.Volume, hasVariables bool) ([]error, error) {
	var checks []error
	if hasVariables {
		checks = append(checks, r.Own.MayWriteRecords(r.ctx))
	}
	checked := map[string]bool{}
	for _, volume := range volumes {
		if namespace := volume.Namespace; !checked[namespace] {
			checked[namespace] = true
			checks = append(checks, r.Own.MayRelease(r.ctx, namespace), r.Own.MayEvaluate(r.ctx, namespace))
		}
	}
	var missing []error
	for _, err := range checks {
		switch {
		case err == nil:
		case !errors.Is(err, rpc.ErrDenied):
			return nil, err
		case !slices.ContainsFunc(missing, func(known error) bool { return known.Error() == err.Error() }):
			missing = append(missing, err)
		}
	}
	return missing, nil
}

// readRolledBack fills in the volumes of each version that was rolled back for one.
func (r *request) readRolledBack(view *state.View, deployments []structs.FailedDeployment) error {
	for i, deployment := range deployments {
		if stub, found := doctor.RolledBackFor(view, deployment); found {
			alloc, err := r.Own.Alloc(r.ctx, deployment.Job.Namespace, stub.ID)
			if err != nil {
				return err
			}
			if alloc != nil {
				deployments[i].Volumes = alloc.Volumes()
			}
		}
	}
	return nil
}
