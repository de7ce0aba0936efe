package state

import (
	"cmp"
	"reflect"
	"time"

	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// PutNode stores a node. What was seen of it starts over if it fell silent, came back, or did both
// between two reads.
func (t *Txn) PutNode(read *structs.Node) {
	node := *read
	node.Seen = structs.NodeSeen{Since: t.now, FellSilent: node.StatusTime}
	old, ok := nodes.get(t.txn, string(node.ID))
	if ok && unbroken(old, &node) {
		node.Seen = old.Seen
	} else if ok {
		node.Seen = t.startOver(old, node.Silent())
	}
	if node.Seen.ChangedAt, node.Seen.ReportedAt = t.now, t.now; ok && reflect.DeepEqual(old.Report, node.Report) {
		node.Seen.ReportedAt = old.Seen.ReportedAt
	}
	nodes.put(t.txn, &node)
}

// startOver goes by our own clock, since the servers' may be off. Where Nomad has only caught up with
// an outage that we were following, what we know of that stays.
func (t *Txn) startOver(old *structs.Node, silent bool) structs.NodeSeen {
	seen := structs.NodeSeen{Since: t.now, FellSilent: t.now}
	if silent && t.now.Sub(old.Seen.UnansweredAt) < structs.ProbeLifetime {
		seen.UnansweredSince, seen.AnsweredAt, seen.Power = old.Seen.UnansweredSince, old.Seen.AnsweredAt, old.Seen.Power
	}
	return seen
}

// unbroken reports whether a node was silent, or heard, all the time between two reads. A node that
// is back bears no trace of its outage but the time, which also moves when its client registers again.
func unbroken(before, now *structs.Node) bool {
	if now.Silent() {
		return before.Silent() && before.Outage == now.Outage
	}
	return !before.Silent() && before.StatusTime.Equal(now.StatusTime)
}

// NodeGone records that Nomad has no such node. What was known of it stays; name serves if that
// is nothing.
func (t *Txn) NodeGone(id structs.NodeID, name string) {
	node := structs.Node{ID: id, Name: name}
	if old, ok := nodes.get(t.txn, string(id)); ok {
		node = *old
	}
	if !node.Silent() {
		node.Seen, node.StatusTime = t.startOver(&node, true), time.Time{}
	}
	node.Status, node.Seen.ChangedAt = structs.NodeGone, t.now
	nodes.put(t.txn, &node)
}

// DeleteNode forgets a node that is gone.
func (t *Txn) DeleteNode(id structs.NodeID) {
	if node, ok := nodes.get(t.txn, string(id)); ok && node.Status == structs.NodeGone {
		nodes.delete(t.txn, string(id))
	}
}

// NoteStorm records that the node, as given, is part of a storm that lasts until then.
func (t *Txn) NoteStorm(node *structs.Node, until time.Time) {
	t.ifUnchanged(node, func(seen *structs.NodeSeen) { seen.StormUntil = until })
}

// NotePower records what a fence agent said about the node as it was when the agent was started.
func (t *Txn) NotePower(node *structs.Node, machine structs.Machine, off, failed bool) {
	t.ifUnchanged(node, func(seen *structs.NodeSeen) {
		since := seen.Power.Since
		if since.IsZero() || off != seen.Power.Off {
			since = t.now
		}
		seen.Power = structs.Power{Off: off, AskedAt: t.now, Since: since, WasOff: off || seen.Power.WasOff, Failing: failed}
	})
	if !off && !failed {
		fenceChecks.put(t.txn, fenceCheck{machine, true})
	}
}

// NoteProbe records the outcome of a call that was sent to a ready node at that time. A fence that
// had called its machine off has lied.
func (t *Txn) NoteProbe(node *structs.Node, machine structs.Machine, sent time.Time, answered bool) {
	t.ifUnchanged(node, func(seen *structs.NodeSeen) {
		if !answered {
			seen.UnansweredSince, seen.UnansweredAt = cmp.Or(seen.UnansweredSince, sent), t.now
			return
		}
		if seen.Power.Off && seen.Power.AskedAt.Before(sent) {
			fenceChecks.put(t.txn, fenceCheck{machine, false})
			seen.Power = structs.Power{}
		}
		if !seen.UnansweredAt.IsZero() {
			seen.AnsweredAgain = t.now
		}
		seen.UnansweredSince, seen.UnansweredAt, seen.AnsweredAt = time.Time{}, time.Time{}, time.Time{}
	})
}

// NoteLastAnswer records when a node that has stopped answering last did.
func (t *Txn) NoteLastAnswer(node *structs.Node, at time.Time) {
	t.ifUnchanged(node, func(seen *structs.NodeSeen) {
		if !seen.UnansweredSince.IsZero() {
			seen.AnsweredAt = at
		}
	})
}

// questionsLapse is how long after a question the next counts as a first.
const questionsLapse = 15 * time.Minute

// NoteQuestion records one that was put to a node's observer at that time.
func (t *Txn) NoteQuestion(node structs.NodeID, id string, askedAt time.Time) {
	question := structs.Question{Node: node, ID: id, AskedAt: askedAt}
	if last, _ := questions.get(t.txn, string(node)); askedAt.Sub(last.AskedAt) < questionsLapse {
		question.Earlier = last.Earlier + 1
	}
	questions.put(t.txn, question)
}

// Question is the last that this process has put to a node's observer, with the answer if that has come.
func (v *View) Question(node *structs.Node) (structs.Question, *structs.Answer) {
	question, asked := questions.get(v.txn, string(node.ID))
	if asked && node.Report != nil && node.Report.Answer.Question == question.ID {
		return question, &node.Report.Answer
	}
	return question, nil
}

// fenceCheck is whether a fence was last seen to be right about a machine that is on.
type fenceCheck struct {
	machine structs.Machine
	right   bool
}

func machineID(m structs.Machine) string { return keyID(structs.Key{Namespace: m.Fence, ID: m.Plug}) }

// FenceWasRight reports whether the fence has called the machine on, and has not lied since. It is
// untried if this process has seen neither.
func (v *View) FenceWasRight(machine structs.Machine) (right, tried bool) {
	check, tried := fenceChecks.get(v.txn, machineID(machine))
	return check.right, tried
}

// ifUnchanged changes nothing if the node has fallen silent, returned or registered since.
func (t *Txn) ifUnchanged(then *structs.Node, change func(*structs.NodeSeen)) {
	old, ok := nodes.get(t.txn, string(then.ID))
	if ok && old.Seen.Since.Equal(then.Seen.Since) {
		node := *old
		change(&node.Seen)
		nodes.put(t.txn, &node)
	}
}

// NodeAllocs are the allocations on a node. They are read only on demand.
type NodeAllocs struct {
	Node   structs.NodeID
	Allocs []*structs.Alloc
	ReadAt time.Time
}

// SetNodeAllocs stores what was read, and forgets what was read of other nodes long ago.
func (t *Txn) SetNodeAllocs(byNode map[structs.NodeID][]*structs.Alloc) {
	for _, old := range nodeAllocs.all(t.txn) {
		if t.now.Sub(old.ReadAt) > time.Minute {
			nodeAllocs.delete(t.txn, string(old.Node))
		}
	}
	for node, allocs := range byNode {
		nodeAllocs.put(t.txn, NodeAllocs{Node: node, Allocs: allocs, ReadAt: t.now})
	}
}
