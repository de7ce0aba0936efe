package operations

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"time"

	"github.com/nomad-csi/nomad-csi/api"
	"github.com/nomad-csi/nomad-csi/helper/text"
	"github.com/nomad-csi/nomad-csi/nomad/doctor"
	"github.com/nomad-csi/nomad-csi/nomad/events"
	"github.com/nomad-csi/nomad-csi/nomad/mirror"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// Servers tells which of the region's voters are in touch.
type Servers interface {
	Quorum(context.Context) (structs.Quorum, error)
	NodeHost(context.Context, structs.NodeID) (string, error)
}

// CheckDrill refuses a fault that the region cannot afford.
func (o *Operator) CheckDrill(ctx context.Context, word string, fault api.DrillFault) (*api.DrillTarget, error) {
	return serve(ctx, o, func(r *request) (*api.DrillTarget, error) {
		if err := cmp.Or(checkFault(fault), r.Caller.MayReadNodes(r.ctx)); err != nil {
			return nil, err
		}
		plan, err := r.report(func(*structs.Volume, *structs.Claim) bool { return true })
		if err != nil {
			return nil, err
		}
		node, err := findNode(plan.View.SortedNodes(), word, func(n *structs.Node) bool { return !n.Silent() })
		if err != nil {
			return nil, err
		}
		switch scene := r.scene(plan); {
		case node.Status != structs.NodeReady || node.Draining:
			return nil, refuse(http.StatusConflict, "node %q is %s: choose one that is ready", node.Label(), node.Unavailable())
		case scene.Unseen() != "":
			return nil, refuse(http.StatusConflict, "a drill writes to a volume, and the claims that Nomad would release then cannot be seen: %s", scene.Unseen())
		case len(plan.Blockers) > 0:
			return nil, refuse(http.StatusConflict, `a drill's writes would make Nomad release %s, whose writer may not have stopped: "nomad-csi csi doctor" says what to do first`,
				doctor.Phrase(scene.Holds(plan.Blockers)[0]))
		case fault == api.FaultPartition && node.Report == nil:
			return nil, refuse(http.StatusConflict, `node %q has no observer, which would make the cut: run "nomad-csi csi setup" or "nomad-csi csi observe" there`, node.Label())
		case fault != api.FaultDrain:
			err = r.checkQuorumWithout(node)
		}
		return &api.DrillTarget{NodeID: string(node.ID), NodeName: node.Name}, err
	})
}

func checkFault(fault api.DrillFault) error {
	if !slices.Contains(api.DrillFaults, fault) {
		return refuse(http.StatusBadRequest, "the fault is %q: give drain, partition or power", string(fault))
	}
	return nil
}

func (r *request) checkQuorumWithout(node *structs.Node) error {
	quorum, err := r.Servers.Quorum(r.ctx)
	if err != nil {
		return err
	}
	host, err := r.Servers.NodeHost(r.ctx, node.ID)
	if err != nil {
		return err
	}
	goes := func(v structs.Voter) bool {
		return v.Name == node.Name || v.Name == node.Site.Hostname || v.Host == host
	}
	if err := quorum.CheckWithout(goes); err != nil {
		return refuse(http.StatusConflict, "to lose node %q would cost the quorum: %v. Choose another node, or -fault drain", node.Label(), err)
	}
	return nil
}

// RecordDrill keeps a result as its plugin's last of that fault, and in the history.
func (o *Operator) RecordDrill(ctx context.Context, nodeID string, result api.DrillResult) (*api.DrillResult, error) {
	return serve(ctx, o, func(r *request) (*api.DrillResult, error) {
		if err := checkFault(result.Fault); err != nil {
			return nil, err
		}
		view, err := r.administer(mirror.Nodes | mirror.Plugins)
		switch result.At = time.Now().UTC().Truncate(time.Second); {
		case err != nil:
			return nil, err
		case view.Plugins[result.PluginID] == nil:
			return nil, refuse(http.StatusNotFound, "no plugin %q", result.PluginID)
		case !slices.Contains(api.DetachEffects, result.Detach):
			return nil, refuse(http.StatusBadRequest, "detach is %q: give one of %q", string(result.Detach), api.DetachEffects)
		case r.DryRun:
			return &result, nil
		}
		record := structs.DrillResult{Plugin: result.PluginID, Fault: structs.DrillFault(result.Fault), At: result.At, Moved: result.Moved,
			OutageSeconds: result.OutageSeconds, OverlapSeconds: result.OverlapSeconds, LostWrites: result.LostWrites, Detach: structs.DetachEffect(result.Detach)}
		if _, err := r.Loop.Executor.Save(r.ctx, r.Credential, view, record); err != nil {
			return nil, err
		}
		r.record(events.Event{Kind: events.Drilled, Node: view.Node(structs.NodeID(nodeID)),
			Why: text.Sprintf("%s with plugin %q: %s", string(result.Fault), result.PluginID, doctor.DrillClause(result))})
		return &result, nil
	})
}
