package doctor

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/nomad-csi/nomad-csi/api"
	"github.com/nomad-csi/nomad-csi/helper/text"
	"github.com/nomad-csi/nomad-csi/nomad/state"
)

// Drills gives the last results of a plugin or, given "", of all that there still are.
func Drills(view *state.View, plugin string) (all []api.DrillResult) {
	for _, r := range view.Memory.Drills {
		if r.Plugin == plugin || plugin == "" && view.Plugins[r.Plugin] != nil {
			all = append(all, api.DrillResult{PluginID: r.Plugin, Fault: api.DrillFault(r.Fault), At: r.At, Moved: r.Moved,
				OutageSeconds: r.OutageSeconds, OverlapSeconds: r.OverlapSeconds, LostWrites: r.LostWrites, Detach: api.DetachEffect(r.Detach)})
		}
	}
	slices.SortFunc(all, func(a, b api.DrillResult) int {
		return cmp.Or(text.Compare(a.PluginID, b.PluginID), cmp.Compare(a.Fault, b.Fault))
	})
	return all
}

// DrillClause gives the worst that a drill has found.
func DrillClause(r api.DrillResult) string {
	switch {
	case r.OverlapSeconds > 0:
		return fmt.Sprintf("two writers for %.1fs", r.OverlapSeconds)
	case r.LostWrites > 0:
		return "lost " + text.Count(r.LostWrites, "acknowledged write")
	case !r.Moved:
		return "the job did not move by itself"
	}
	return fmt.Sprintf("moved with one writer, after an outage of %.1fs", r.OutageSeconds)
}
