package operations

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/nomad-csi/nomad-csi/api"
	"github.com/nomad-csi/nomad-csi/nomad/doctor"
	"github.com/nomad-csi/nomad-csi/nomad/mirror"
	"github.com/nomad-csi/nomad-csi/nomad/rpc"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
	"github.com/nomad-csi/nomad-csi/nomad/volumewatcher/decide"
)

// listingLasts keeps callers of the doctor from using up a cloud's quota.
const listingLasts = 10 * time.Second

// admit turns away a token that may read nothing, before it can cause a read of the whole region.
func (r *request) admit() error {
	if r.viewer.Nodes() || r.viewer.Plugins() {
		return nil
	}
	namespaces, err := r.Caller.Namespaces(r.ctx)
	if err == nil && !slices.ContainsFunc(namespaces, r.viewer.Volumes) {
		return refuse(http.StatusForbidden, "Permission denied: the token may read no volume, plugin or node")
	}
	return err
}

// Findings returns the doctor's report, as far as the token may read.
func (o *Operator) Findings(ctx context.Context) (*api.Report, error) {
	return serve(ctx, o, (*request).findings)
}

func (r *request) findings() (*api.Report, error) {
	plan, err := r.survey()
	if err != nil {
		return nil, err
	}
	var probes doctor.Probes
	// Running the fence agents uses the watcher's own credentials, so it is for administrators.
	if len(r.Loop.Config.Fences) > 0 && r.viewer.Records() {
		probes.Fences = r.Loop.Fences.Probe(r.ctx, slices.DeleteFunc(plan.View.SortedNodes(), func(n *structs.Node) bool { return n.Status != structs.NodeReady }))
		probes.FenceDoubts = r.Loop.Fences.Doubts()
	}
	if len(plan.View.Windows.Servers) > 1 {
		if probes.MarkRefused = r.Own.MayMarkNodes(r.ctx); probes.MarkRefused != nil && !errors.Is(probes.MarkRefused, rpc.ErrDenied) {
			return nil, probes.MarkRefused
		}
	}
	if probes.MissingRights, err = r.missingRights(plan.View.Volumes); err != nil {
		return nil, err
	}
	return doctor.Examine(r.scene(plan), probes), nil
}

// survey makes a plan from all that Nomad, the storage and the fences have to say.
func (r *request) survey() (*decide.Plan, error) {
	if err := r.admit(); err != nil {
		return nil, err
	}
	view, err := r.Loop.Mirror.Share(r.ctx, mirror.Everything)
	if err != nil {
		return nil, err
	}
	var listing sync.WaitGroup
	for id := range view.Plugins {
		listing.Go(func() { r.Loop.List(r.ctx, id, time.Now().Add(-listingLasts)) })
	}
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

func (r *request) missingRights(volumes []*structs.Volume) ([]error, error) {
	checks := []error{r.Own.MayWriteRecords(r.ctx)}
	if _, err := r.Own.Variables(r.ctx); errors.Is(err, rpc.ErrUnsupported) {
		checks = nil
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
