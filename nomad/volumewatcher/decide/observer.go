package decide

import (
	"slices"
	"time"

	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// This file is about what a node's observer can prove. The servers know only what the client last told them.

const (
	// answerTakes is a little over the time in which a client passes a question on.
	answerTakes = 20 * time.Second
	// answerLasts bounds what could happen on the node unseen. It is also the longest time between two questions.
	answerLasts = 5 * time.Minute
)

// testimony is what an observer says of a case.
type testimony int

const (
	saysNothing testimony = iota
	seesTask
	cannotTell
	seesNothing
)

// witness is the node that answers on the case's machine, if it has an observer. A machine is known under
// a new node ID only by its name, and by an ID that the storage really attaches by.
func (s subject) witness() *structs.Node {
	o := s.Outage
	if live := s.outages.LiveOn(s.plugin(), s.Host); len(live) == 1 && s.storage().Exclusive && live[0].Node.Name == o.Node.Name {
		o = live[0]
	}
	if !o.Answers() || o.Node.Report == nil {
		return nil
	}
	return o.Node
}

// answer is nil unless its question was put after the case's last allocation could have begun.
func (s subject) answer(witness *structs.Node) *structs.Answer {
	question, answer := s.view.Question(witness)
	if question.AskedAt.Before(s.askSince(witness)) || !s.within(answerLasts, question.AskedAt) {
		return nil
	}
	return answer
}

func (s subject) askSince(witness *structs.Node) time.Time {
	if s.Claim != nil {
		return s.Claim.EndedAt
	}
	since := s.view.UnsteadyAt
	for _, volume := range s.volumesOn(s.Disk()) {
		since = structs.Latest(since, volume.LastOn(witness.ID).At)
	}
	return since
}

func (s subject) isVouchedFor() bool { return s.testimony() == seesNothing }

func (s subject) testimony() testimony {
	witness := s.witness()
	if witness == nil {
		return saysNothing
	}
	if slices.ContainsFunc(witness.Report.Troubles, func(t structs.Trouble) bool {
		return t.Fault == structs.MountForgotten && s.isItsUser(t.Alloc, t.Volume)
	}) {
		return seesTask
	}
	answer := s.answer(witness)
	if answer == nil {
		return saysNothing
	}
	allocs, read := s.allocsOn(witness)
	verdict := seesNothing
	if !read || s.storage().Attaches && len(answer.Doubts) > 0 {
		verdict = cannotTell
	}
	for _, tenant := range answer.Tenants {
		i := slices.IndexFunc(allocs, func(a *structs.Alloc) bool { return a.ID == tenant.Alloc })
		switch its := s.isItsUser(tenant.Alloc, tenant.Volumes...); {
		case its && tenant.Runs:
			return seesTask
		// Its client may start a task again.
		case its && (i < 0 || !allocs[i].Status.Finished() && !s.isGhost(allocs[i])):
			verdict = cannotTell
		// A task keeps a mount that its machine has lost.
		case s.Claim == nil && tenant.Runs && (i < 0 || s.asksForDisk(allocs[i])):
			verdict = cannotTell
		}
	}
	return verdict
}

// isItsUser goes by the allocation for a claim, since others on the node may have claims of their own.
func (s subject) isItsUser(alloc string, mounted ...string) bool {
	return alloc == s.AllocID() || s.Claim == nil && slices.ContainsFunc(s.volumesOn(s.Disk()), func(v *structs.Volume) bool { return slices.Contains(mounted, v.ID) })
}

// holdForAnswer is the last resort on a machine that answers, where no timer runs.
func (s subject) holdForAnswer() {
	if s.Reason, s.asks = NoEvidence, s.witness(); s.asks == nil {
		return
	}
	if question, answer := s.view.Question(s.asks); answer == nil && s.within(answerTakes, question.AskedAt) {
		s.Reason, s.Until = Asking, question.AskedAt.Add(answerTakes)
	}
}

// askObservers repeats a question ever more seldom, since each has the node register again.
func (d *decider) askObservers() {
	asked := map[*structs.Node]bool{}
	for _, c := range d.plan.Cases {
		s, node := subject{d, c}, c.asks
		if c.Reason == Observed && s.answer(c.Node) != nil {
			node = c.Node
		}
		if node == nil || c.Evidence != "" || asked[node] {
			continue
		}
		question, answer := d.view.Question(node)
		tooEarly := answer != nil && question.AskedAt.Before(s.askSince(node))
		if tooEarly || !d.within(min(answerTakes<<min(question.Earlier, 4), answerLasts), question.AskedAt) {
			asked[node], d.plan.Moves = true, append(d.plan.Moves, Move{Kind: AskObserver, Node: node})
		}
	}
}
