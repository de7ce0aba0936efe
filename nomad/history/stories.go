package history

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/nomad-csi/nomad-csi/api"
	"github.com/nomad-csi/nomad-csi/helper/text"
	"github.com/nomad-csi/nomad-csi/nomad/doctor"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
	"github.com/nomad-csi/nomad-csi/nomad/volumewatcher/decide"
)

// storyGap is how long after its last step a node's story takes another, unless the node is still silent.
const storyGap = 10 * time.Minute

// story is the entries of one node that belong together, or one entry that is about no node.
type story []structs.Entry

func (s story) index(kind structs.EntryKind) int {
	return slices.IndexFunc(s, func(e structs.Entry) bool { return e.Kind == kind })
}

func (s story) takes(entry structs.Entry) bool {
	silent := s.index(structs.EntrySilent) >= 0 && s.index(structs.EntryNodeBack) < 0
	if entry.Kind == structs.EntrySilent {
		return silent && s.index(structs.EntryRecovered) < 0 // a watcher that starts tells of it again
	}
	return silent || entry.At.Sub(s[len(s)-1].At) < storyGap
}

// Stories groups entries that are in the order of time, and gives what the viewer may see of them.
func Stories(entries []structs.Entry, viewer doctor.Viewer, filter api.HistoryFilter, now time.Time) []api.Story {
	var all []story
	newest := map[structs.NodeID]int{}
	for _, entry := range entries {
		if i, ok := newest[entry.NodeID]; ok && entry.NodeID != "" && all[i].takes(entry) {
			all[i] = join(all[i], entry, math.MaxInt)
		} else {
			newest[entry.NodeID], all = len(all), append(all, story{entry})
		}
	}
	told := []api.Story{}
	for _, s := range all {
		if recent := filter.Since == 0 || now.Sub(s[len(s)-1].At) <= filter.Since; recent && s.isOn(filter.Node) {
			if telling, wanted := s.tell(viewer, filter.Volume); wanted {
				told = append(told, telling)
			}
		}
	}
	return told
}

func (s story) isOn(node string) bool {
	return strings.HasPrefix(string(s[0].NodeID), node) && len(node) >= len(structs.ShortID(s[0].NodeID)) || node == "" || s[0].NodeName == node
}

func (s story) tell(viewer doctor.Viewer, volume string) (telling api.Story, wanted bool) {
	telling = api.Story{NodeID: string(s[0].NodeID), NodeName: s[0].NodeName, Began: s[0].At, Failover: s.index(structs.EntrySilent) >= 0}
	if i := s.index(structs.EntryRecovered); i >= 0 && telling.Failover {
		telling.OutageSeconds = s[i].At.Sub(telling.Began).Seconds()
	}
	for _, entry := range s {
		named := slices.Contains(entry.Volumes, volume)
		if !maySee(viewer, entry) || volume != "" && len(entry.Volumes) > 0 && !named {
			continue
		}
		if named {
			entry.Volumes = []string{volume}
		}
		if !viewer.Records() {
			entry.Actor = ""
		}
		wanted = wanted || volume == "" || named
		telling.Steps = append(telling.Steps, api.Step{
			At: entry.At, Kind: api.StepKind(entry.Kind), Text: doctor.Sentence(clause(entry)), Namespace: entry.Namespace, Volumes: entry.Volumes,
			JobID: entry.Job, Evidence: api.Evidence(entry.Evidence), Actor: entry.Actor,
		})
	}
	return telling, wanted
}

func maySee(viewer doctor.Viewer, entry structs.Entry) bool {
	switch {
	case len(entry.Volumes) > 0:
		return viewer.Volumes(entry.Namespace)
	case entry.Job != "":
		return viewer.Jobs(entry.Namespace)
	case entry.Kind == structs.EntryPluginRemoved:
		return viewer.Plugins()
	}
	return viewer.Nodes()
}

func clause(e structs.Entry) string {
	volumes := text.List(e.Volumes)
	if e.Namespace != structs.DefaultNamespace {
		volumes += fmt.Sprintf(" in namespace %q", e.Namespace)
	}
	switch e.Kind {
	case structs.EntrySilent:
		return "the node fell silent, with " + volumes
	case structs.EntryPoweringOff:
		return "told the fence to power the machine off"
	case structs.EntryMachineOff:
		return "the fence says that the machine is off"
	case structs.EntryHeld:
		return "held " + volumes + ": " + e.Detail
	case structs.EntryReleased:
		return "released " + volumes + ": " + decide.Grounds(e.Evidence)
	case structs.EntryOthersReleased:
		return "Nomad or a command released " + volumes
	case structs.EntryFailed:
		return "could not release " + volumes + ": " + e.Detail
	case structs.EntryMarkedDown:
		return "marked the node down"
	case structs.EntryPurged:
		return "purged the node"
	case structs.EntryJobMoved:
		return fmt.Sprintf("had Nomad place job %q again", e.Job)
	case structs.EntryReplacedBroken:
		return fmt.Sprintf("replaced an allocation of job %q, which had lost %s: %s", e.Job, volumes, e.Detail)
	case structs.EntryGhostEnded:
		return fmt.Sprintf("ended a stopped allocation of job %q that went on waiting for its volume", e.Job)
	case structs.EntryRunsAgain:
		return "a job runs again with " + volumes
	case structs.EntryRecovered:
		return "every volume is in use again"
	case structs.EntryNodeBack:
		return "the node is back"
	case structs.EntryNeedsPerson:
		return "called for a person, for " + volumes + ": " + e.Detail
	case structs.EntryPluginRemoved:
		return fmt.Sprintf("removed the stale plugin %q", e.Detail)
	case structs.EntryOperator:
		return operatorClause(e, volumes)
	}
	return cmp.Or(e.Detail, string(e.Kind)) // a later release's
}

func operatorClause(e structs.Entry, volumes string) string {
	clause := "an operator " + e.Detail
	if e.Actor != "" {
		clause = fmt.Sprintf("an operator with token %q %s", e.Actor, e.Detail)
	}
	if len(e.Volumes) > 0 {
		clause += " " + volumes
	}
	return clause
}
