package doctor

import (
	"slices"

	"github.com/nomad-csi/nomad-csi/api"
	"github.com/nomad-csi/nomad-csi/nomad/outage"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
	"github.com/nomad-csi/nomad-csi/nomad/volumewatcher/decide"
)

// verdicts and outcomes go from the one that least needs a look.
var (
	verdicts = []api.Verdict{api.VerdictInUse, api.VerdictReleasing, api.VerdictReleasable, api.VerdictHeld}
	outcomes = []api.Outcome{api.OutcomeMoves, api.OutcomeWaits, api.OutcomeTwoWriters}
)

func worse[T comparable](order []T, a, b T) T {
	if slices.Index(order, b) > slices.Index(order, a) {
		return b
	}
	return a
}

// Overview describes every node and volume in brief.
func (s Scene) Overview(protection []api.VolumeProtection) *api.Overview {
	verdict, outcome := map[structs.Key]api.Verdict{}, map[structs.Key]api.Outcome{}
	slow := map[structs.Key]bool{}
	holders := map[structs.NodeID]bool{}
	for _, c := range s.Plan.Cases {
		its := api.Verdict(c.Outcome)
		if c.Outcome == decide.InUse && c.Outage.Lost() {
			its = api.VerdictHeld
		}
		verdict[c.Key()], holders[c.Node.ID] = worse(verdicts, verdict[c.Key()], its), true
	}
	for _, p := range protection {
		key := structs.Key{Namespace: p.Namespace, ID: p.VolumeID}
		outcome[key], slow[key] = worse(outcomes, outcome[key], p.Worst()), slow[key] || p.Slow()
	}
	overview := &api.Overview{Nodes: []api.NodeSummary{}, Servers: []string{}, Volumes: []api.VolumeSummary{}, Blind: s.Unseen()}
	for _, volume := range s.View.Volumes {
		if s.Viewer.Volumes(volume.Namespace) {
			summary := volumeSummary(volume, verdict[volume.Key], outcome[volume.Key])
			summary.Slow = slow[volume.Key] && summary.Protection == api.OutcomeMoves
			overview.Volumes = append(overview.Volumes, summary)
		}
	}
	if !s.Viewer.Nodes() {
		return overview
	}
	overview.Leader = s.View.Region.LeaderName
	for _, server := range s.View.Windows.Servers {
		overview.Servers = append(overview.Servers, server.Name)
	}
	slices.Sort(overview.Servers)
	for _, node := range s.View.SortedNodes() {
		if summary := s.nodeSummary(node); node.Status != structs.NodeGone || holders[node.ID] || summary.OutOfService {
			overview.Nodes = append(overview.Nodes, summary)
		}
	}
	return overview
}

func volumeSummary(volume *structs.Volume, verdict api.Verdict, outcome api.Outcome) api.VolumeSummary {
	summary := api.VolumeSummary{Namespace: volume.Namespace, ID: volume.ID, PluginID: volume.Disk.Plugin, Verdict: verdict, Protection: outcome}
	for _, claim := range volume.Claims {
		summary.Verdict, summary.NodeIDs = worse(verdicts, summary.Verdict, api.VerdictInUse), append(summary.NodeIDs, string(claim.NodeID))
		if claim.LastSeen != nil {
			summary.JobIDs = append(summary.JobIDs, claim.LastSeen.Job.ID)
		}
	}
	slices.Sort(summary.NodeIDs)
	slices.Sort(summary.JobIDs)
	summary.NodeIDs, summary.JobIDs = slices.Compact(summary.NodeIDs), slices.Compact(summary.JobIDs)
	return summary
}

func (s Scene) nodeSummary(node *structs.Node) api.NodeSummary {
	summary := api.NodeSummary{
		ID: string(node.ID), Name: node.Label(), Status: string(s.Plan.Outages.Of(node.ID).Status()), Guard: string(node.Guard.State(s.View.Windows)), Fence: s.fenceState(node),
		Unanswered: s.Plan.Outages.Of(node.ID).Lost() && !s.Plan.Outages.Of(node.ID).Away(), Ineligible: node.Ineligible, Draining: node.Draining,
		OutOfService: s.Viewer.Records() && slices.ContainsFunc(s.Plan.Marks, func(m structs.Mark) bool { return m.NodeID == node.ID }),
	}
	for id, plugin := range s.View.Plugins {
		if s.Viewer.Plugins() && slices.ContainsFunc(plugin.Controllers, func(i structs.Instance) bool { return i.NodeID == node.ID }) {
			summary.Controllers = append(summary.Controllers, id)
		}
	}
	slices.Sort(summary.Controllers)
	return summary
}

func (s Scene) fenceState(node *structs.Node) api.FenceState {
	switch fence, _ := s.Config.Fences.For(node.Name); {
	case fence == nil:
		return api.FenceNone
	case s.Plan.Outages.Of(node.ID).Fence != outage.Believed:
		return api.FenceUnproven
	case fence.PowerOff:
		return api.FencePowersOff
	}
	return api.FenceAsks
}
