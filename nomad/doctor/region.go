package doctor

import (
	"errors"
	"time"

	"github.com/nomad-csi/nomad-csi/api"
	"github.com/nomad-csi/nomad-csi/helper/text"
	"github.com/nomad-csi/nomad-csi/nomad/evidence"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
	"github.com/nomad-csi/nomad-csi/nomad/volumewatcher/decide"
)

func (e *examination) examineRegion(probes Probes) {
	e.examineAccess(probes)
	if !e.Viewer.Nodes() {
		return
	}
	e.examineFences(probes)
	e.examineGuards()
	e.examineServers(probes)
	for _, storm := range e.Plan.Outages.Storms {
		if !e.Viewer.Plugins() {
			break
		}
		var names []string
		for _, node := range storm.Nodes {
			names = append(names, node.Label())
		}
		e.add(api.Finding{
			Kind: api.KindStorm, Severity: api.Warning, PluginID: storm.Plugin,
			What:    text.Sprintf("Many nodes of plugin %q fell silent together: %s.", storm.Plugin, text.List(names)),
			Why:     "The network or the servers may be at fault while the tasks go on writing, so nothing goes on a timer or is powered off until all has been calm for five minutes.",
			Cure:    "Bring the nodes back, or run \"nomad-csi node out-of-service\" for each one that you know to be off.",
			Command: e.outOfService(storm.Nodes[0]),
		})
	}
	if e.Viewer.Records() {
		e.examineSwitches()
		e.examineWatchers(probes)
	}
}

func (e *examination) examineAccess(probes Probes) {
	access := func(severity api.Severity, what, why string) {
		e.add(api.Finding{Kind: api.KindAccess, Severity: severity, What: what, Why: Sentence(why), Cure: "Give the token the rights that it lacks. For the watcher's, \"nomad-csi csi setup\" does that."})
	}
	// These name namespaces and Variables, which not every caller may know of.
	detail := func(words string) string {
		if e.Viewer.Records() || e.Config.OneOff {
			return words
		}
		return "the watcher's log has the cause"
	}
	if unseen := e.View.Unseen(); unseen != "" {
		access(api.Critical, "Nothing is released: "+decide.PartialView.Text()+".", detail(unseen))
	}
	if fault := e.View.Memory.Fault; fault != "" {
		access(api.Critical, "A watcher would write nothing: "+decide.NoRecords.Text()+".", detail(fault))
	}
	for _, err := range probes.MissingRights {
		access(api.Warning, "The token that does the repairs lacks a right.", detail(err.Error()))
	}
}

func (e *examination) examineFences(probes Probes) {
	for fence, doubts := range probes.FenceDoubts {
		for _, doubt := range doubts {
			e.add(api.Finding{Kind: api.KindFence, Severity: api.Warning, What: text.Sprintf("The options of fence %q look wrong.", fence),
				Why: doubt + ".", Cure: "Fix its options, and restart the watcher."})
		}
	}
	for _, node := range e.View.SortedNodes() {
		_, machine := e.Config.Fences.For(node.Name)
		finding := api.Finding{Kind: api.KindFence, NodeID: string(node.ID)}
		switch answer := probes.Fences[node.ID]; {
		case errors.Is(answer.Err, evidence.ErrIgnoresPlug):
			finding.Severity, finding.What = api.Critical, text.Sprintf("Fence %q is refused for node %q.", machine.Fence, node.Name)
			finding.Why, finding.Cure = answer.Err.Error(), "Fix the fence. Until then, this node's claims wait for an operator if it dies."
		case answer.Err != nil:
			finding.Severity, finding.What = api.Warning, text.Sprintf("Fence %q does not answer for node %q.", machine.Fence, node.Name)
			finding.Why, finding.Cure = answer.Err.Error(), "Fix the fence's command and options. Until then, this node's claims wait for an operator if it dies."
		case answer.Off:
			finding.Severity, finding.What = api.Critical, text.Sprintf("Fence %q says that node %q is off, but it is ready.", machine.Fence, node.Name)
			finding.Why = text.Sprintf("The plug %q must be another machine. The fence is not believed until it says on.", machine.Plug)
			finding.Cure = "Correct the fence's plugs."
		default:
			continue
		}
		e.add(finding)
	}
}

func (e *examination) examineSwitches() {
	if pause := e.View.Memory.Pause; pause != nil {
		e.add(api.Finding{
			Kind: api.KindPaused, Severity: api.Warning, What: "The watchers are paused.",
			Why:  "An operator paused them at " + pause.Since.Format(time.RFC3339) + ", so they release nothing.",
			Cure: "Resume them when the maintenance is over.", Command: command("csi resume", ""),
		})
	}
	for _, mark := range e.Plan.Marks {
		node := e.View.Node(mark.NodeID)
		e.add(api.Finding{
			Kind: api.KindOutOfService, Severity: api.Advice, NodeID: string(node.ID), What: text.Sprintf("Node %q is out of service.", node.Label()),
			Why:  "An operator said at " + mark.Since.Format(time.RFC3339) + " that the machine is off. That ends when the node returns.",
			Cure: "None is needed while the machine is off. If it may be on, take that back with " + text.Quote(command("node out-of-service -undo", "", e.nodeArgument(node))) + ".",
		})
	}
	for _, path := range e.View.Memory.Unreadable {
		e.add(api.Finding{
			Kind: api.KindBadRecord, Severity: api.Warning, What: text.Sprintf("The Variable %q cannot be read, so what it held is not known.", path),
			Why:  Sentence(e.View.Memory.ByPath[path].Unreadable.Error()),
			Cure: "Restore Nomad's keyring if a key is lost, or else remove the Variable.", Command: command("var purge", structs.RecordNamespace, path),
		})
	}
}
