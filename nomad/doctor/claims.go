package doctor

import (
	"fmt"
	"slices"
	"strings"

	"github.com/nomad-csi/nomad-csi/api"
	"github.com/nomad-csi/nomad-csi/helper/text"
	"github.com/nomad-csi/nomad-csi/nomad/volumewatcher/decide"
)

// harmless are the holds that need no look unless a job waits.
var harmless = []decide.Reason{decide.Grace, decide.TasksAlive, decide.Moving, decide.NotNeeded, decide.Unregistered}

func (e *examination) examineCases() {
	for _, c := range e.Plan.Cases {
		if c.Outcome != decide.InUse && e.Viewer.Volumes(c.Key().Namespace) {
			e.addWaited(e.caseFinding(c), e.waiting[c.Disk()])
		}
	}
	for _, found := range e.Plan.Foreign {
		if e.Viewer.Volumes(found.Volume.Namespace) {
			e.addWaited(foreignFinding(found), e.waiting[found.Volume.Disk])
		}
	}
}

func foreignFinding(found decide.Attachment) api.Finding {
	volume := found.Volume
	return api.Finding{
		Kind: api.KindForeignAttachment, Severity: api.Advice, Namespace: volume.Namespace, VolumeID: volume.ID, PluginID: volume.Disk.Plugin,
		What:    Sentence(text.Sprintf("the storage has %s attached to host %q, which Nomad never knew", volumeName(volume.Key), string(found.Host))),
		Why:     text.Sprintf("Something on host %q may be using the disk, so it is left alone.", string(found.Host)),
		Cure:    "If nothing on that host uses it, detach it.",
		Command: commandWith([]string{"volume", "detach", "-force", "-external-node-id", string(found.Host)}, volume.Namespace, volume.ID),
	}
}

func (s Scene) caseFinding(c *decide.Case) api.Finding {
	hold := s.Hold(c)
	finding := api.Finding{
		Severity: api.Warning, Namespace: hold.Namespace, VolumeID: hold.VolumeID, JobID: hold.JobID, PluginID: c.Disk().Plugin,
		NodeID: hold.NodeID, Reason: hold.Reason, Why: Sentence(hold.Why), Cure: hold.Cure, Command: hold.Command,
	}
	var state string
	switch {
	case c.Suspected:
		finding.Kind, state = api.KindOwedDetach, "may have outlived its claim, since a job cannot attach the disk and the plugin has no listing"
	case c.Owed != nil:
		finding.Kind, state = api.KindOwedDetach, "has outlived its claim"
	case c.Outcome == decide.Held, c.Outcome == decide.InUse:
		finding.Kind, state = api.KindHeldClaim, "is held"
	case c.Method == decide.Await && !c.Claim.Phase.Begun():
		finding.Kind, state = api.KindStalledRelease, "is not released yet"
		finding.Why = "A detach has been sent, and the storage has yet to answer."
	case c.Outcome == decide.Releasing:
		finding.Kind, state = api.KindStalledRelease, "is not released yet"
		finding.Why = "Nomad has begun the release, and is still " + string(c.Claim.Phase) + "."
	default:
		finding.Kind, state = api.KindStuckClaim, "is stuck"
		finding.Why = "It may go (" + hold.Why + "), but Nomad waits for a write to some volume."
	}
	finding.What = Sentence(Phrase(hold) + " " + state)
	justBegun := c.Outcome == decide.Releasing && c.Claim != nil && c.Claim.Alloc != nil && s.Now.Sub(c.Claim.Alloc.ModifyTime) < decide.ClientGrace
	if justBegun || slices.Contains(harmless, c.Reason) {
		finding.Severity = api.Advice
	}
	if failure := s.failure(c); failure != "" {
		finding.Severity, finding.Why = api.Warning, "Its release keeps failing: "+strings.Join(strings.Fields(failure), " ")
	}
	if c.StrictEnded() {
		finding.Severity = api.Critical
	}
	if c.Reason == decide.Blocked {
		finding.Why += " Blocked by " + Blockers(s.Holds(s.Plan.Blockers)) + "."
	}
	return finding
}

// failure is the last error of a case that may go, or "".
func (s Scene) failure(c *decide.Case) string {
	if c.Method == "" {
		return ""
	}
	return s.View.Failure(c.Key(), s.Now)
}

// Blockers names the first few blockers, each with its reason.
func Blockers(holds []api.Hold) string {
	const most = 3
	var parts []string
	for _, hold := range holds[:min(len(holds), most)] {
		parts = append(parts, Phrase(hold)+": "+hold.Why)
	}
	if len(holds) > most {
		parts = append(parts, fmt.Sprintf("and %d more", len(holds)-most))
	}
	return strings.Join(parts, "; ")
}
