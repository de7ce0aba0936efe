package wire

import (
	"slices"
	"strings"

	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// EvalBlocked is the status of an evaluation that waits for capacity.
const EvalBlocked = "blocked"

// Eval is an evaluation.
type Eval struct {
	ID, Namespace, JobID, Status string
	FailedTGAllocs               map[string]struct{ ConstraintFiltered, DimensionExhausted map[string]int }
	SnapshotIndex, CreateIndex   uint64
}

// Job names the evaluation's job.
func (e *Eval) Job() structs.Key { return structs.Key{Namespace: e.Namespace, ID: e.JobID} }

// FailedOnVolume reports whether the scheduler named a CSI volume or plugin as a cause for leaving a group out.
func (e *Eval) FailedOnVolume(group string) bool {
	return slices.ContainsFunc(keys(e.FailedTGAllocs[group].ConstraintFiltered), func(cause string) bool {
		return strings.Contains(cause, "CSI ") || causeOf(cause) == structs.CauseTopology
	})
}

func causeOf(words string) structs.Cause {
	switch {
	case strings.Contains(words, "topology requirement"):
		return structs.CauseTopology
	case !strings.HasPrefix(words, "CSI plugin"):
		return structs.CauseOther
	case strings.Contains(words, "maximum number of volumes"):
		return structs.CauseVolumeLimit
	}
	return structs.CauseNodePlugin
}

func (e *Eval) refusals(group string) (all []structs.Refusal) {
	for _, words := range keys(e.FailedTGAllocs[group].ConstraintFiltered) {
		all = append(all, structs.Refusal{Cause: causeOf(words), Words: words})
	}
	for _, dimension := range keys(e.FailedTGAllocs[group].DimensionExhausted) {
		all = append(all, structs.Refusal{Words: dimension + " exhausted"})
	}
	return all
}

// Skipped reports whether it left any group out for a volume.
func (e *Eval) Skipped() bool { return slices.ContainsFunc(keys(e.FailedTGAllocs), e.FailedOnVolume) }

// Blocked joins a blocked evaluation with its job, which is nil if it is gone.
func (e *Eval) Blocked(job *structs.Job) *structs.BlockedJob {
	blocked := &structs.BlockedJob{Job: e.Job(), EvalID: e.ID, SeenIndex: e.SnapshotIndex}
	if e.SnapshotIndex == 0 {
		blocked.SeenIndex = e.CreateIndex
	}
	if job == nil || job.Stopped {
		return blocked
	}
	for _, group := range job.Groups {
		_, failed := e.FailedTGAllocs[group.Name]
		if len(group.Volumes) == 0 || (!failed && len(e.FailedTGAllocs) > 0) {
			continue
		}
		blocked.Groups, blocked.Refusals = append(blocked.Groups, group), append(blocked.Refusals, e.refusals(group.Name)...)
		blocked.OnVolume = blocked.OnVolume || e.FailedOnVolume(group.Name)
	}
	return blocked
}
