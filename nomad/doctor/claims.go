package doctor

import (
	"fmt"
	"slices"
	"strings"

	"github.com/nomad-csi/nomad-csi/api"
	"github.com/nomad-csi/nomad-csi/nomad/volumewatcher/decide"
)

// passing are the reasons that end by themselves when a job is stopped in the usual way.
var passing = []decide.Reason{decide.Grace, decide.TasksAlive, decide.Moving, decide.NotNeeded, decide.Unregistered}

func (e *examination) examineCases(probes Probes) {
	for _, c := range e.Plan.Cases {
		if c.Outcome != decide.InUse && e.Viewer.Volumes(c.Key().Namespace) {
			e.addWaited(e.caseFinding(c, probes.ReleaseErrors[c.Key()]), e.waiting[c.Disk()])
		}
	}
	for _, found := range e.Plan.Foreign {
		if volume := found.Volume; e.Viewer.Volumes(volume.Namespace) {
			e.addWaited(api.Finding{
				Kind: api.KindForeignAttachment, Severity: api.Advice, Namespace: volume.Namespace, VolumeID: volume.ID, PluginID: volume.Disk.Plugin,
				What:    Sentence(fmt.Sprintf("the storage has %s attached to host %q, which Nomad never knew", volumeName(volume.Key), found.Host)),
				Why:     "Something outside Nomad may be using the disk, so it is left alone.",
				Cure:    "If nothing on that host uses it, detach it.",
				Command: commandWith([]string{"volume", "detach", "-force", "-external-node-id", string(found.Host)}, volume.Namespace, volume.ID),
			}, e.waiting[volume.Disk])
		}
	}
}

func (e *examination) caseFinding(c *decide.Case, failure string) api.Finding {
	hold := e.Hold(c)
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
	case c.Outcome == decide.Held:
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
	justBegun := c.Outcome == decide.Releasing && c.Claim != nil && c.Claim.Alloc != nil && e.Now.Sub(c.Claim.Alloc.ModifyTime) < decide.ClientGrace
	if justBegun || slices.Contains(passing, c.Reason) {
		finding.Severity = api.Advice
	}
	if failure != "" && c.Outcome != decide.Held {
		finding.Severity, finding.Why = api.Warning, "Its release keeps failing: "+strings.Join(strings.Fields(failure), " ")
	}
	if c.StrictEnded() {
		finding.Severity = api.Critical
	}
	if c.Reason == decide.Blocked {
		finding.Why += " Blocked by " + Blockers(e.Holds(e.Plan.Blockers)) + "."
	}
	return finding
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
