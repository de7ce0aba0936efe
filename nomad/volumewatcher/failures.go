package volumewatcher

import (
	"time"

	"github.com/nomad-csi/nomad-csi/nomad/events"
	"github.com/nomad-csi/nomad-csi/nomad/state"
	"github.com/nomad-csi/nomad-csi/nomad/volumewatcher/decide"
)

// NoteRelease is an events.Sink that keeps why a release has failed, since such a one is not under way.
func (l *Loop) NoteRelease(e events.Event) {
	if e.Kind == events.Failed && e.Operation == events.OpRelease && e.Case != nil {
		l.Mirror.Store().Update(time.Now(), func(txn *state.Txn) { txn.NoteFailure(e.Case.Key(), e.Err.Error()) })
	}
}

// forgetFailures keeps the failure of one release from being told of the volume's next.
func (l *Loop) forgetFailures(before, plan *decide.Plan) {
	for _, c := range before.Cases {
		if c.Claim != nil && plan.View.Failure(c.Key(), plan.Now) != "" && c.GoneFrom(plan.View) {
			l.Mirror.Store().Update(plan.Now, func(txn *state.Txn) { txn.NoteFailure(c.Key(), "") })
		}
	}
}
