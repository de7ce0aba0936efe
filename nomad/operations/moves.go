package operations

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/nomad-csi/nomad-csi/helper/text"
	"github.com/nomad-csi/nomad-csi/nomad/doctor"
	"github.com/nomad-csi/nomad-csi/nomad/events"
	"github.com/nomad-csi/nomad-csi/nomad/executor"
	"github.com/nomad-csi/nomad-csi/nomad/outage"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
	"github.com/nomad-csi/nomad-csi/nomad/volumewatcher/decide"
)

// outage is that of the node which the order names, as the last plan has it.
func (r *run) outage() outage.Outage {
	return r.plan.Outages.Of(cmp.Or(r.order, &decide.Order{}).Node)
}

// makes tries each move once. An order for one volume replaces no allocation that does not use it.
func (r *run) makes(move decide.Move) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if slices.ContainsFunc(r.moves, func(e events.Event) bool { return e.Move.ID() == move.ID() }) {
		return false
	}
	if r.order == nil || move.Kind == decide.AskObserver {
		return true
	}
	ofTheVolume := move.Alloc != nil && slices.Contains(move.Alloc.Volumes(), r.order.Volume)
	ofTheNode := move.Alloc == nil || move.Kind == decide.StopController || r.order.Volume == structs.Key{}
	return r.order.Node == "" && ofTheVolume || move.Node.ID == r.order.Node && (ofTheVolume || ofTheNode)
}

// freeSchedulers is for a command, which has not seen whether the leader died with the node. A watcher has.
func (r *run) freeSchedulers(actor *executor.Actor) {
	marks := slices.ContainsFunc(r.plan.Moves, func(m decide.Move) bool { return m.Kind == decide.MarkDown })
	if marks && r.Loop.Config.OneOff && !r.tended && r.approved() {
		r.tended = true
		r.Loop.Executor.FreeSchedulers(r.ctx, actor, r.plan)
	}
}

// describeMoves puts into sentences what was done, and what Nomad would not take.
func (r *run) describeMoves() (done, undone []string) {
	for _, e := range r.moves {
		node := text.Sprintf("node %q", e.Move.Node.Label())
		switch {
		case e.Kind == events.MarkedDown:
			done = append(done, "Marked "+node+" down, so its jobs move now.")
		case e.Kind == events.PurgedNode:
			done = append(done, "Purged "+node+", so its jobs move now.")
		case e.Move.Kind == decide.MarkDown:
			undone = append(undone, fmt.Sprintf("Nomad would not mark %s down: %v. Its jobs move when Nomad gets to them, which takes 5 minutes after a change of leader.", node, e.Err))
		case e.Move.Alloc == nil || e.Move.Kind == decide.StopController || !r.viewer.Jobs(e.Move.Alloc.Job.Namespace):
		case e.Kind == events.EndedGhost:
			done = append(done, text.Sprintf("Ended the stopped allocation %s of job %q.", structs.ShortID(e.Move.Alloc.ID), e.Move.Alloc.Job.ID))
		case e.Kind == events.ReplacedBroken:
			done = append(done, text.Sprintf("Had job %q placed again, since %s.", e.Move.Alloc.Job.ID, e.Move.Why))
		case slices.Contains([]decide.MoveKind{decide.EndGhost, decide.ReplaceBroken, decide.RetireAlloc}, e.Move.Kind):
		case e.Kind == events.ReplacedSleeper:
			done = append(done, text.Sprintf("Had job %q placed again, since its allocation would not have asked for the volume for a while.", e.Move.Alloc.Job.ID))
		case e.Move.Kind == decide.ReplaceSleeper:
		case e.Err != nil:
			undone = append(undone, text.Sprintf("Job %q is left to Nomad's reschedule delay: %v.", e.Move.Alloc.Job.ID, e.Err))
		default:
			done = append(done, text.Sprintf("Had job %q placed again without its reschedule delay.", e.Move.Alloc.Job.ID))
		}
	}
	for _, sleeper := range r.plan.Sleepers {
		if sleeper.Node == r.outage().Node && r.viewer.Jobs(sleeper.Alloc.Job.Namespace) {
			undone = append(undone, doctor.Sentence(doctor.Sleep(sleeper, r.plan.Now)))
		}
	}
	return done, undone
}
