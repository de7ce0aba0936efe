package history

import (
	"cmp"

	"github.com/nomad-csi/nomad-csi/helper/text"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
	"github.com/nomad-csi/nomad-csi/nomad/volumewatcher/decide"
)

// InVain starts the words of an operator's action that has failed.
const InVain = "tried in vain to "

func clause(e structs.Entry) string {
	volumes := text.List(e.Volumes)
	if e.Namespace != structs.DefaultNamespace {
		volumes += text.Sprintf(" in namespace %q", e.Namespace)
	}
	jobs := "job " + text.List(e.Jobs)
	if len(e.Jobs) > 1 {
		jobs = "jobs " + text.List(e.Jobs)
	}
	switch e.Kind {
	case structs.EntryJobDown:
		return jobs + " could not write: " + e.Detail
	case structs.EntryJobStopped:
		return "Nomad no longer wants " + jobs + ", after a stop, a purge or a change"
	case structs.EntryBlind:
		return "a watcher could not see: " + e.Detail
	case structs.EntrySees:
		return "a watcher sees again, after " + e.Detail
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
		return text.Sprintf("had Nomad place job %q again", e.Job)
	case structs.EntryReplacedBroken:
		return text.Sprintf("replaced an allocation of job %q, which had lost %s: %s", e.Job, volumes, e.Detail)
	case structs.EntryGhostEnded:
		return text.Sprintf("ended a stopped allocation of job %q that went on waiting for its volume", e.Job)
	case structs.EntryRunsAgain:
		return "a job runs again with " + volumes
	case structs.EntryRecovered:
		return "no job of the node is down any more"
	case structs.EntryNodeBack:
		return "the node is back"
	case structs.EntryNeedsPerson:
		return "asked for an operator, for " + volumes + ": " + e.Detail
	case structs.EntryPluginRemoved:
		return text.Sprintf("removed the stale plugin %q", e.Detail)
	case structs.EntryDrill:
		return "drill: " + e.Detail
	case structs.EntryOperator:
		return operatorClause(e, volumes)
	}
	return cmp.Or(e.Detail, string(e.Kind)) // a later release's
}

func operatorClause(e structs.Entry, volumes string) string {
	clause := "an operator " + e.Detail
	if e.Actor != "" {
		clause = text.Sprintf("an operator with token %q %s", e.Actor, e.Detail)
	}
	if len(e.Volumes) > 0 {
		clause += " " + volumes
	}
	return clause
}
