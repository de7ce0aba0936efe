package agent

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/nomad-csi/nomad-csi/api"
	"github.com/nomad-csi/nomad-csi/nomad/doctor"
	"github.com/nomad-csi/nomad-csi/nomad/mirror"
	"github.com/nomad-csi/nomad-csi/nomad/rpc"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
	"github.com/nomad-csi/nomad-csi/nomad/volumewatcher"
)

// fixWait is how long a fix waits for Nomad before it reports what is left.
const fixWait = 20 * time.Second

// admit turns away a token that may read nothing, before it can set off a read of the whole region.
func (r *request) admit() error {
	if r.viewer.Nodes() || r.viewer.Plugins() {
		return nil
	}
	namespaces, err := r.caller.Namespaces(r.ctx)
	if err == nil && !slices.ContainsFunc(namespaces, r.viewer.Volumes) {
		return refuse(http.StatusForbidden, "Permission denied: the token may read no volume, plugin or node")
	}
	return err
}

func findings(r *request) (*api.Report, error) {
	if err := r.admit(); err != nil {
		return nil, err
	}
	view, err := r.engine.Read(r.ctx, mirror.Everything)
	if err != nil {
		return nil, err
	}
	probes := doctor.Probes{ListErrors: r.engine.CompareWithStorage(r.ctx, "")}
	// Running the fence agents uses the watcher's own credentials, so it is for administrators.
	if len(r.engine.Config().Fences) > 0 && r.viewer.Records() {
		nodes := view.SortedNodes()
		probes.FenceOff, probes.FenceErrors = r.engine.AskFences(r.ctx, slices.DeleteFunc(nodes, func(n *structs.Node) bool {
			return n.Status != structs.NodeReady
		}))
	}
	if probes.MissingRights, err = r.missingRights(view.Volumes); err != nil {
		return nil, err
	}
	d, err := r.decideWithPower()
	if err != nil {
		return nil, err
	}
	return doctor.Examine(r.scene(d), probes), nil
}

// decideWithPower gives a one-off command the fences' answers that a watcher already has.
func (r *request) decideWithPower() (volumewatcher.Decision, error) {
	d, err := r.engine.Decide(r.ctx, 0, nil)
	if err != nil || !r.engine.Config().OneOff || len(d.Fence) == 0 {
		return d, err
	}
	var nodes []*structs.Node
	for _, order := range d.Fence {
		nodes = append(nodes, order.Node)
	}
	r.engine.AskFences(r.ctx, nodes) // a fence that fails gives no evidence, and the claim's finding says so
	return r.engine.Decide(r.ctx, 0, nil)
}

func (r *request) missingRights(volumes []*structs.Volume) ([]error, error) {
	checks := []error{r.repairer.MayWriteRecords(r.ctx)}
	if _, err := r.repairer.Records(r.ctx); errors.Is(err, rpc.ErrUnsupported) {
		checks = nil
	}
	checked := map[string]bool{}
	for _, volume := range volumes {
		if namespace := volume.Namespace; !checked[namespace] {
			checked[namespace] = true
			checks = append(checks, r.repairer.MayRelease(r.ctx, namespace), r.repairer.MayEvaluate(r.ctx, namespace))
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

func fix(r *request) (*api.Report, error) {
	if err := r.admit(); err != nil {
		return nil, err
	}
	view, err := r.engine.Read(r.ctx, mirror.Everything)
	if err != nil {
		return nil, err
	}
	var fixed []string
	if view.Memory.Pause == nil && view.Memory.Fault == "" {
		if fixed, err = r.repair(); err != nil {
			return nil, err
		}
	}
	report, err := findings(r)
	if err == nil {
		report.Fixed = fixed
	}
	return report, err
}

func (r *request) repair() ([]string, error) {
	r.engine.CompareWithStorage(r.ctx, "") // the report that follows names any failure
	if _, err := r.decideWithPower(); err != nil {
		return nil, err
	}
	result, err := r.engine.Release(r.ctx, r.caller, volumewatcher.Request{Wait: fixWait})
	if err != nil {
		return nil, err
	}
	var fixed []string
	for _, hold := range r.scene(result.Decision).Holds(result.Released) {
		fixed = append(fixed, "Released "+doctor.Phrase(hold)+".")
	}
	woken, err := r.engine.WakeJobs(r.ctx, r.caller, func(*structs.BlockedJob) bool { return true })
	if err != nil {
		return nil, err
	}
	for _, job := range woken {
		fixed = append(fixed, fmt.Sprintf("Evaluated job %q.", job.ID))
	}
	for _, plugin := range result.View.SortedPlugins() {
		if !result.View.Usage(plugin.ID).Stale() {
			continue
		}
		switch _, err := r.engine.DeleteStale(r.ctx, r.caller, plugin.ID); {
		case err == nil:
			fixed = append(fixed, fmt.Sprintf("Removed the stale plugin %q.", plugin.ID))
		case statusOf(err) == http.StatusBadGateway:
			return nil, err
		}
	}
	return fixed, nil
}
