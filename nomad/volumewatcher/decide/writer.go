package decide

import (
	"time"

	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// judgeWriter sets either the evidence that the writer has stopped, or the reason to doubt it.
func (d *decider) judgeWriter(c *Case, status structs.AllocStatus) {
	ready, silent := c.Node.Status == structs.NodeReady, c.Node.Silent()
	switch {
	case ready && status.Active() && c.Claim.Alloc.Stopping:
		c.Reason = Stopping
	case ready && status.Active():
		c.Reason = Running
	case ready && status.Finished():
		d.judgeFinished(c)
	case ready && status.Ended():
		d.judgeVanished(c)
	case silent && status.Ended():
		d.judgeSilent(c)
	case silent && status == structs.AllocUnknown:
		if c.Evidence = d.machineIsOff(c.Node); c.Evidence == "" {
			c.Reason = Strict
		}
	default:
		c.Reason = Unsettled
	}
}

// judgeFinished is for a complete or failed allocation on a ready node.
func (d *decider) judgeFinished(c *Case) {
	switch {
	case c.Claim.Alloc.TasksAlive:
		c.Reason = TasksAlive
	case c.Claim.Phase.Begun():
		c.Evidence = structs.EvidenceClientBegan
	default:
		d.after(c, d.start(c), ClientGrace, Grace, structs.EvidenceTasksDead)
	}
}

// judgeVanished is for a lost or missing allocation on a ready node, where its tasks may still run.
func (d *decider) judgeVanished(c *Case) {
	switch claim := c.Claim; {
	// Nomad's own watcher may be the one that began, so this is reason enough only to wake it.
	case claim != nil && claim.Phase.Begun() && !d.freesWithoutDetach(c):
		c.Evidence = structs.EvidenceClientBegan
	case claim != nil && claim.LastSeen != nil && !claim.LastSeen.Group.StopUnbounded:
		d.after(c, d.start(c), claim.LastSeen.Group.StopTime+StopMargin, StopTime, structs.EvidenceStopTime)
	default:
		d.releaseAfter(c)
	}
}

// judgeSilent is for an ended allocation on a silent node.
func (d *decider) judgeSilent(c *Case) {
	plugin := c.Disk().Plugin
	if c.Evidence = d.machineIsOff(c.Node); c.Evidence != "" {
		return
	}
	switch {
	case d.stormy[plugin]:
		c.Reason = InStorm
	case d.config.Inherit && d.view.Memory.Fault != "":
		c.Reason = NoEvidence
	case d.storageOf(plugin).Fences() && !d.freesWithoutDetach(c):
		c.Evidence = structs.EvidenceDetachFences
	case d.fenced(c.Node):
		c.Reason = AwaitsFence
	default:
		d.releaseAfter(c)
	}
}

// machineIsOff returns the evidence, if any, that belongs to the node's present outage.
func (d *decider) machineIsOff(node *structs.Node) structs.Evidence {
	if d.marked(node) {
		return structs.EvidenceOperator
	}
	if power := node.Seen.Power; power.Off && d.now.Sub(power.AskedAt) < PowerLifetime {
		return structs.EvidencePower
	}
	return ""
}

func (d *decider) marked(node *structs.Node) bool {
	mark, ok := d.view.Memory.Marks[node.ID]
	return ok && node.InOutage(mark.Outage)
}

func (d *decider) fenced(node *structs.Node) bool {
	fence, _ := d.config.FenceFor(node.Name)
	return fence != nil || d.config.Inherit && d.view.Memory.Nodes[node.ID].Fenced
}

func (d *decider) releaseAfter(c *Case) {
	if wait := d.storageOf(c.Disk().Plugin).ReleaseAfter; wait == structs.Never {
		c.Reason = NoEvidence
	} else {
		d.after(c, d.start(c), wait, Timer, structs.EvidenceTimer)
	}
}

func (d *decider) after(c *Case, start time.Time, wait time.Duration, reason Reason, evidence structs.Evidence) {
	if end := start.Add(wait); d.now.Before(end) {
		c.Reason, c.Until = reason, end
	} else {
		c.Evidence = evidence
	}
}

// start is when a case's timers began: when the allocation ended or the node last changed between
// silent and heard, whichever is later.
func (d *decider) start(c *Case) time.Time {
	if c.Claim == nil {
		return d.debtStart(c)
	}
	seen := latest(c.Claim.EndedAt, c.Node.Seen.Since)
	switch {
	case !d.config.OneOff:
		return seen
	case c.Claim.Alloc != nil:
		return earliest(seen, latest(c.Claim.Alloc.ModifyTime, c.Node.StatusTime))
	case c.Node.Silent() && !c.Node.StatusTime.IsZero():
		return earliest(seen, c.Node.StatusTime)
	}
	return seen // Nomad keeps no time for an allocation that it has purged
}

func latest(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

func earliest(a, b time.Time) time.Time {
	if a.Before(b) {
		return a
	}
	return b
}
