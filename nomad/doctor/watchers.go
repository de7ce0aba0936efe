package doctor

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/nomad-csi/nomad-csi/api"
	"github.com/nomad-csi/nomad-csi/helper/text"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
	"github.com/nomad-csi/nomad-csi/nomad/volumewatcher/decide"
)

// NoLeader is the whole report of a region that can answer no read.
func NoLeader(cause error) *api.Report {
	return &api.Report{Findings: []api.Finding{{
		Kind: api.KindNoLeader, Severity: api.Critical, What: "The servers have no leader, so no job is placed and no volume moves.",
		Why: "Nomad says: " + cause.Error() + ".", Cure: "Start the servers that are down, until more than half run. Meanwhile -snapshot reads a server's data directory.",
		Command: command("server members", ""),
	}}}
}

func (e *examination) examineWatchers(probes Probes) {
	memory := e.View.Memory
	if e.Config.OneOff && len(memory.Watchers) > 0 && !memory.Watched() && memory.Pause == nil {
		last := slices.MaxFunc(memory.Watchers, func(a, b structs.Presence) int { return a.Since.Compare(b.Since) })
		e.add(api.Finding{
			Kind: api.KindWatcher, Severity: api.Warning, What: "The watcher has stopped, so a dead node's volumes are left to Nomad.",
			Why: text.Sprintf("The last one began to act on %q at %s, and none does now.", last.Host, last.Since.Format(time.RFC3339)),
			Cure: "Start it again; its log says why it ended. If you have taken it away for good, remove its record: " +
				text.Quote(command("var purge", structs.RecordNamespace, last.Path())) + ".",
		})
	}
	if e.Config.OneOff && probes.RecordsRead && len(memory.Watchers)+len(memory.Nodes)+len(memory.Unreadable) == 0 && len(e.View.Volumes) > 0 {
		e.add(api.Finding{
			Kind: api.KindWatcher, Severity: api.Advice, What: "No watcher has run in this region.",
			Why:  "Without one, a dead node's volumes wait for Nomad's own sweep, or for a command.",
			Cure: `Start the servers with "nomad-csi agent", or run "nomad-csi csi watch" under a supervisor.`,
		})
	}
	for _, failure := range memory.NotifyFailures {
		e.add(api.Finding{
			Kind: api.KindNotify, Severity: api.Warning, What: text.Sprintf("Notifications do not reach endpoint %q.", failure.Name),
			Why:  fmt.Sprintf("Since %s, %s.", failure.Since.Format(time.RFC3339), failure.Why),
			Cure: "Fix its url or headers and restart the watcher. Then send a test message through that watcher.", Command: command("csi notify", "", failure.Name),
		})
	}
	blocks := slices.Collect(maps.Keys(e.Config.Plugins))
	for _, watcher := range memory.Watchers {
		if !watcher.Ended {
			blocks = append(blocks, watcher.PluginBlocks...)
		}
	}
	for _, id := range slices.Compact(slices.Sorted(slices.Values(blocks))) {
		if id != decide.AnyPlugin && len(e.View.Plugins) > 0 && e.View.Plugins[id] == nil && !e.View.HasVolumes(id) && e.Viewer.Plugins() {
			e.add(api.Finding{
				Kind: api.KindConfig, Severity: api.Warning, PluginID: id, What: text.Sprintf("The config's block for plugin %q matches no plugin.", id),
				Why: "Its label must be the ID in the job's csi_plugin block, so its rules apply to nothing.", Cure: "Correct the label, and restart the watcher.",
				Command: command("plugin status", ""),
			})
		}
	}
}
