package decide

import (
	"slices"
	"time"

	"github.com/nomad-csi/nomad-csi/nomad/outage"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// heardRules say whether the writer has stopped, on a node that is not silent.
var heardRules = []rule{
	// The server frees any claim that it is asked to.
	{"in use", subject.mayBeInUse, subject.holdInUse},
	// A poststop task writes on under an allocation that is shown as failed.
	{"a task is alive", subject.taskIsAlive, hold(TasksAlive)},
	// The servers forget allocations when a snapshot is restored, and a client can lose track of a task.
	{"its node sees a task", func(s subject) bool { return s.testimony() == seesTask }, hold(Observed)},
	// The client releases the claim by itself, but that call can get lost.
	{"the client has stopped it", subject.clientHasStopped, subject.allowClientItsGrace},
	// The node itself can show what no timer can.
	{"its node sees none", subject.isVouchedFor, accept(structs.EvidenceObserver)},
	// A client that is cut off has not heard that it must stop.
	{"no answer", subject.isUnanswered, hold(NoAnswer)},
	// A lost or purged allocation's tasks get their shutdown delays and kill timeouts.
	{"time to stop", subject.mayBeStopping, subject.holdForStopTime},
	// A client can miss a purge, but not an order to stop.
	{"told to stop", subject.wasToldToStop, accept(structs.EvidenceStopTime)},
}

// silentRules say whether the writer has stopped, on a node that is silent.
var silentRules = []rule{
	// A node is silent a moment before its allocations turn lost or unknown, and nothing says which.
	{"not yet lost", func(s subject) bool { return s.status().Active() && !s.Outage.Unnoticed() }, hold(Unsettled)},
	// The proof on which a claim went holds for the detach that it left behind.
	{"evidence carries over", subject.carriesEvidence, func(s subject) { s.Evidence = s.carried }},
	// A machine that is off writes nothing, whatever the storage, and nor does one that its guard has stopped.
	{"has stopped", func(s subject) bool { return s.proof() != "" }, func(s subject) { s.Evidence = s.proof() }},
	// Its client saw it end before the node fell silent.
	{"had ended", subject.writerHasEnded, accept(structs.EvidenceTasksDead)},
	// The guard will have stopped it soon.
	{"guard's window", subject.awaitsGuard, func(s subject) { s.Reason, s.Until = GuardWindow, s.Outage.GuardEnds }},
	// The job's owner has asked for the task to outlast a partition.
	{"strict", func(s subject) bool { return s.status() == structs.AllocUnknown }, hold(Strict)},
	// The fault is more likely in the network or the servers, and the tasks write on.
	{"storm", subject.inStorm, func(s subject) { s.Reason, s.Until = InStorm, s.outages.StormEnds(s.plugin()) }},
	// A hypervisor takes the disk from a machine that still runs, provided that the detach is sent.
	{"detach fences", subject.detachFences, accept(structs.EvidenceDetachFences)},
	// The machine is back as another node, which can look for what the old one left.
	{"its machine sees none", subject.isVouchedFor, accept(structs.EvidenceObserver)},
	// No timer runs against a machine that answers.
	{"its machine answers", func(s subject) bool { return s.witness() != nil }, subject.holdForAnswer},
	// Where a fence can tell, we do not guess.
	{"has a fence", func(s subject) bool { return s.Outage.Fence != outage.NoFence }, subject.awaitFence},
}

// judgeWriter sets either the evidence that the writer has stopped, or the reason to doubt it.
func (s subject) judgeWriter() {
	rules := heardRules
	if s.Outage.Away() {
		rules = silentRules
	}
	switch wait := s.storage().ReleaseAfter; {
	case s.follow(rules):
	case !s.Outage.Away():
		s.holdForAnswer()
	case wait == structs.Never:
		s.Reason = NoEvidence
	default:
		s.after(wait, Timer, structs.EvidenceTimer)
	}
}

func (c *Case) status() structs.AllocStatus {
	if c.Claim != nil {
		return c.Claim.AllocStatus()
	}
	return structs.AllocGone
}

func (s subject) mayBeInUse() bool { return !s.ready() || !s.status().Ended() }

func (s subject) isUnanswered() bool { return s.Outage.Phase == outage.Unanswered }

func (s subject) holdInUse() {
	switch {
	case !s.ready() || !s.status().Active():
		s.Reason = Unsettled
	case s.isUnanswered():
		s.Reason = NoAnswer
	case s.Writer.Stopping:
		s.Reason = Stopping
	default:
		s.Reason = Running
	}
}

func (s subject) taskIsAlive() bool {
	purged := s.Claim != nil && s.Claim.Alloc == nil // its tasks are as they were last seen
	return s.Writer != nil && s.Writer.Status.Finished() && s.Writer.TasksAlive && !purged
}

func (s subject) writerHasEnded() bool {
	return s.Writer != nil && s.Writer.Stopped() || s.carried == structs.EvidenceTasksDead
}

// clientHasStopped takes a release that has begun for the client's own. It may be Nomad's, so that
// is reason enough only to leave it to Nomad.
func (s subject) clientHasStopped() bool {
	return s.writerHasEnded() || s.begun() && !s.hostKeepsDisk()
}

func (s subject) allowClientItsGrace() {
	if s.begun() {
		s.Evidence = structs.EvidenceClientBegan
	} else {
		s.after(ClientGrace, Grace, structs.EvidenceTasksDead)
	}
}

// stopTime bounds the last write of an allocation whose client has heard that it must stop.
func (s subject) stopTime() (time.Duration, bool) {
	if s.Writer == nil || s.Writer.Status.Finished() || s.Writer.Group.StopUnbounded {
		return 0, false
	}
	return s.Writer.Group.StopTime + StopMargin, true
}

func (s subject) mayBeStopping() bool {
	wait, _ := s.stopTime()
	start, _ := s.start()
	return s.within(wait, start)
}

func (s subject) holdForStopTime() {
	wait, _ := s.stopTime()
	s.after(wait, StopTime, "")
}

func (s subject) wasToldToStop() bool {
	_, bounded := s.stopTime()
	return bounded && (s.Writer.Stopping || s.Writer.Status == structs.AllocLost)
}

// Task is what a proof must cover, for the case to go on it.
func (c *Case) Task() outage.Task {
	if c.Claim == nil {
		return outage.Ordinary
	}
	return outage.TaskOf(c.Claim.Alloc)
}

func (s subject) proof() structs.Evidence { return s.Outage.ProofFor(s.Task()) }

// awaitsGuard leaves to the later rules a claim that they would free with no wait.
func (s subject) awaitsGuard() bool {
	goesAnyway := s.Task() == outage.Ordinary && !s.inStorm() && s.detachFences()
	return s.Outage.Guards(s.Task()) && !goesAnyway
}

func (s subject) awaitFence() {
	if s.Reason = AwaitsFence; s.Node.Seen.Power.Off && s.Outage.Fence == outage.Unproven {
		s.Reason = FenceUnproven
	}
}

func (s subject) detachFences() bool { return s.storage().Fences() && !s.hostKeepsDisk() }

func (s subject) inStorm() bool { return !s.outages.StormEnds(s.plugin()).IsZero() }

// coversMachine reports whether the evidence speaks for every task on the machine, whatever the storage.
func coversMachine(evidence structs.Evidence) bool {
	return slices.Contains([]structs.Evidence{structs.EvidenceOperator, structs.EvidencePower, structs.EvidenceGuard}, evidence)
}

func (s subject) carriesEvidence() bool {
	return coversMachine(s.carried) || s.carried != "" && !s.inStorm()
}

func (s subject) after(wait time.Duration, reason Reason, evidence structs.Evidence) {
	if start, dated := s.start(); s.within(wait, start) {
		s.Reason, s.Until, s.Undated = reason, start.Add(wait), !dated
	} else {
		s.Evidence = evidence
	}
}

// start is when a case's timers began: when the allocation ended or the node last changed between
// answering and not, whichever is later. A command has not been watching, so it goes by the stored
// times, where there are any.
func (s subject) start() (start time.Time, dated bool) {
	seen, stored := structs.Latest(s.Node.Seen.Since, s.Node.Seen.AnsweredAgain), s.Node.StatusTime
	switch {
	case s.Claim != nil && s.Claim.Alloc != nil:
		seen, stored = structs.Latest(seen, s.Claim.EndedAt), structs.Latest(stored, s.Claim.Alloc.ModifyTime)
	case s.Claim != nil && s.Outage.Away():
		seen = structs.Latest(seen, s.Claim.EndedAt)
	case s.Claim != nil:
		seen, stored = structs.Latest(seen, s.Claim.EndedAt), time.Time{}
	case !s.Outage.Away():
		seen, stored = structs.Latest(seen, s.Owed.Since), structs.Latest(stored, s.Owed.Since)
	case stored.IsZero() && s.recorded:
		stored = s.Owed.Since
	}
	if !s.config.OneOff || stored.IsZero() {
		return seen, !s.config.OneOff
	}
	return structs.Earliest(seen, stored), true
}
