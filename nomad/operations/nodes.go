package operations

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"
	"time"

	"github.com/nomad-csi/nomad-csi/api"
	"github.com/nomad-csi/nomad-csi/nomad/mirror"
	"github.com/nomad-csi/nomad-csi/nomad/rpc"
	"github.com/nomad-csi/nomad-csi/nomad/state"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
	"github.com/nomad-csi/nomad-csi/nomad/volumewatcher/decide"
)

// MarkOutOfService gives the operator's word that a machine is off, and releases its volumes.
func (o *Operator) MarkOutOfService(ctx context.Context, node string) (*api.OutOfService, error) {
	return o.ConfirmOutOfService(ctx, node, nil)
}

// ConfirmOutOfService is MarkOutOfService that writes nothing if more would go than the consent, unless nil, stands for.
func (o *Operator) ConfirmOutOfService(ctx context.Context, node string, accepted []string) (*api.OutOfService, error) {
	return serve(ctx, o, func(r *request) (*api.OutOfService, error) { return r.markOutOfService(node, o.DryRun, accepted) })
}

// PlanOutOfService is a dry run of MarkOutOfService.
func (o *Operator) PlanOutOfService(ctx context.Context, node string) (*api.OutOfService, error) {
	return serve(ctx, o, func(r *request) (*api.OutOfService, error) { return r.markOutOfService(node, true, nil) })
}

func (r *request) nodeToMark(word string, preferMarked bool) (*state.View, *structs.Node, error) {
	view, err := r.administer(mirror.BeforeWrite)
	if err != nil {
		return nil, nil, err
	}
	nodes := view.SortedNodes()
	if !r.viewer.Nodes() {
		nodes = slices.DeleteFunc(nodes, func(n *structs.Node) bool { return string(n.ID) != word })
	}
	marked := func(n *structs.Node) bool { return preferMarked && isStored(view, structs.Mark{NodeID: n.ID}) }
	holds := func(n *structs.Node) bool {
		return slices.ContainsFunc(view.Volumes, func(v *structs.Volume) bool {
			return slices.ContainsFunc(v.Claims, func(c structs.Claim) bool { return c.NodeID == n.ID })
		})
	}
	node, err := findNode(nodes, word, marked, (*structs.Node).Silent, holds)
	return view, node, err
}

func isStored(view *state.View, record structs.Record) bool {
	_, stored := view.Memory.ByPath[record.Path()]
	return stored
}

func (r *request) describeMark(node *structs.Node, marked bool) *api.OutOfService {
	reply := &api.OutOfService{NodeID: string(node.ID), Marked: marked}
	if r.viewer.Nodes() {
		reply.NodeName = node.Name
	}
	return reply
}

func (r *request) markOutOfService(word string, dryRun bool, accepted []string) (*api.OutOfService, error) {
	_, node, err := r.nodeToMark(word, false)
	if err != nil {
		return nil, err
	}
	reply, run := r.describeMark(node, false), r.newRun(&decide.Order{Node: node.ID, Off: true, Preview: dryRun, Since: time.Now()}, DefaultWait)
	run.extension, run.approve = DefaultWait, func(*decide.Plan) bool { return !dryRun }
	// A watcher may be quicker to act than we are to look again.
	plan, err := r.Loop.Plan(r.ctx, run.order)
	if err != nil {
		return nil, err
	}
	if run.note(plan); !run.outage().Away() {
		return nil, refuse(http.StatusConflict, "node %q is %s and answers, so its machine is on. To move its volumes, drain it", cmp.Or(reply.NodeName, word), node.Status)
	}
	if run.declined = !covers(accepted, consent(plan.Cases)); run.declined {
		reply.Release = run.describe()
		return reply, nil
	}
	if !dryRun {
		defer run.tell("released", "release")
		defer r.did("said that the machine is off", node)
	}
	if run.outage().Unnoticed() && !dryRun {
		// A mark belongs to an outage, and Nomad has yet to begin one.
		if err := run.release(); err != nil {
			return nil, err
		}
	}
	if node = run.outage().Node; node.Silent() && !dryRun {
		mark := structs.Mark{NodeID: node.ID, Name: node.Name, Outage: node.OutageToRecord(), Since: time.Now().UTC().Truncate(time.Second)}
		durable, err := r.Loop.Executor.Save(r.ctx, r.Credential, run.plan.View, mark)
		if err != nil {
			return nil, err
		}
		reply.Marked, reply.Volatile = true, !durable
	}
	if err := run.release(); errors.Is(err, rpc.ErrDenied) && !dryRun {
		reply.Release = &api.Release{Status: api.StatusUnfinished, Failure: err.Error(),
			Message: "This token may not release the node's volumes, so they are left to a watcher."}
		return reply, nil
	} else if err != nil {
		return nil, err
	}
	run.declined = dryRun
	if reply.Release = run.describe(); !dryRun {
		reply.Release.Evaluated, err = run.wakeJobs(run.needsReleased)
	}
	return reply, err
}

// undoTries allows for a watcher that records the operator's word just as it is withdrawn.
const undoTries = 3

// UndoOutOfService takes a mark away, and succeeds only once it has read back that it is gone.
func (o *Operator) UndoOutOfService(ctx context.Context, word string) (*api.OutOfService, error) {
	return serve(ctx, o, func(r *request) (*api.OutOfService, error) {
		view, node, err := r.nodeToMark(word, true)
		for try := range undoTries {
			if err == nil {
				err = r.seesRecords(view, "an out-of-service node")
			}
			if err != nil {
				return nil, err
			}
			// A detach that is still owed on the operator's word must not go ahead either.
			confirmed := slices.DeleteFunc(slices.Clone(view.Memory.Owed), func(owed structs.OwedDetach) bool {
				return owed.NodeID != node.ID || owed.Evidence != structs.EvidenceOperator
			})
			if stands := isStored(view, structs.Mark{NodeID: node.ID}) || len(confirmed) > 0; !stands || r.DryRun {
				if try > 0 {
					r.did("took back the confirmation that the machine is off", node)
				}
				return r.describeMark(node, stands), nil
			}
			if err = r.withdraw(view, node, confirmed); err == nil || errors.Is(err, rpc.ErrConflict) {
				view, err = r.Loop.Mirror.Read(r.ctx, mirror.Records)
			}
		}
		return nil, refuse(http.StatusConflict, "node %q may still be out of service, since someone keeps setting that: try again", word)
	})
}

func (r *request) withdraw(view *state.View, node *structs.Node, confirmed []structs.OwedDetach) error {
	err := r.Loop.Executor.Forget(r.ctx, r.Credential, view, structs.Mark{NodeID: node.ID})
	for _, owed := range confirmed {
		if owed.Evidence = ""; err == nil {
			_, err = r.Loop.Executor.Save(r.ctx, r.Credential, view, owed)
		}
	}
	return err
}
