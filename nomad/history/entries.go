// Package history keeps the events that matter the next morning in Nomad's Variables, and tells them as stories.
package history

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/nomad-csi/nomad-csi/nomad/events"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
	"github.com/nomad-csi/nomad-csi/nomad/volumewatcher/decide"
)

// These keep an entry within a page, even if JSON needs six bytes for each of its own.
const (
	longestName   = 128
	longestDetail = 400
	namesPerEntry = 800
)

var kinds = map[events.Kind]structs.EntryKind{
	events.NodeSilent: structs.EntrySilent, events.PoweringOff: structs.EntryPoweringOff, events.MachineOff: structs.EntryMachineOff,
	events.Holding: structs.EntryHeld, events.Released: structs.EntryReleased,
	events.WentUnaided: structs.EntryOthersReleased, events.Failed: structs.EntryFailed,
	events.MarkedDown: structs.EntryMarkedDown, events.PurgedNode: structs.EntryPurged,
	events.Evaluated: structs.EntryJobMoved, events.Rescheduled: structs.EntryJobMoved, events.StoppedAlloc: structs.EntryJobMoved,
	events.ReplacedSleeper: structs.EntryJobMoved, events.Revived: structs.EntryJobMoved,
	events.ReplacedBroken: structs.EntryReplacedBroken, events.EndedGhost: structs.EntryGhostEnded,
	events.RunsAgain: structs.EntryRunsAgain, events.Recovered: structs.EntryRecovered, events.NodeBack: structs.EntryNodeBack,
	events.NeedsPerson: structs.EntryNeedsPerson, events.RemovedPlugin: structs.EntryPluginRemoved, events.Ordered: structs.EntryOperator,
	events.JobDown: structs.EntryJobDown, events.JobStopped: structs.EntryJobStopped, events.Blind: structs.EntryBlind, events.Sees: structs.EntrySees,
	events.Drilled: structs.EntryDrill,
}

// brief are the holds that are part of any stop or failover.
var brief = []decide.Reason{decide.Grace, decide.TasksAlive, decide.Unsettled, decide.Asking, decide.Moving, decide.NeedsListing, decide.NotNeeded}

// isNews leaves out what a healthy cluster does all day.
func isNews(e events.Event) bool {
	switch e.Kind {
	case events.Holding:
		return !slices.Contains(brief, e.Case.Reason)
	case events.WentUnaided:
		return e.Case.Outage.Away() && e.Case.Claim != nil || e.Case.Outcome == decide.Held && !slices.Contains(brief, e.Case.Reason)
	case events.Failed:
		return e.Operation == events.OpRelease && e.Case != nil
	}
	return kinds[e.Kind] != ""
}

// entriesOf gives one entry for each volume, or one in all.
func entriesOf(e events.Event, now time.Time) []structs.Entry {
	if !isNews(e) {
		return nil
	}
	occasion := structs.Occasion{Kind: kinds[e.Kind], Evidence: e.Evidence, Actor: clip(e.Actor, longestName), Detail: cmp.Or(e.Why, e.Plugin)}
	node, volumes, job := e.Node, e.Volumes, e.Job
	switch {
	case e.Case != nil:
		node, volumes = e.Case.Node, []structs.Key{e.Case.Key()}
		if occasion.Detail = ""; e.Kind == events.Holding {
			occasion.Detail = e.Case.Reason.Text()
		}
	case e.Machine != nil:
		node = e.Machine.Node
	case e.Move != nil:
		if node, occasion.Evidence = e.Move.Node, e.Move.Evidence; e.Move.Alloc != nil {
			job = e.Move.Alloc.Job
		}
		if e.Move.Why != "" {
			volumes, occasion.Detail = []structs.Key{e.Move.Volume}, e.Move.Why
		}
	}
	if e.Err != nil {
		occasion.Detail = e.Err.Error()
	}
	if node != nil {
		occasion.NodeID, occasion.NodeName = node.ID, clip(node.Name, longestName)
	}
	if e.Kind == events.NodeSilent || e.Kind == events.Ordered || e.Kind == events.Blind {
		now = e.Since
	}
	occasion.Namespace, occasion.Job, occasion.Detail = job.Namespace, clip(job.ID, longestName), clip(occasion.Detail, longestDetail)
	entry := structs.Entry{At: cmp.Or(e.At, now).UTC().Round(time.Millisecond), Occasion: occasion}
	if len(e.Jobs) == 0 {
		return forEachVolume(entry, volumes)
	}
	var all []structs.Entry
	for _, its := range e.Jobs {
		entry.Namespace, entry.Jobs = its.Job.Namespace, []string{AsStored(its.Job).ID}
		all = append(all, forEachVolume(entry, its.Volumes)...)
	}
	return all
}

func forEachVolume(entry structs.Entry, volumes []structs.Key) (all []structs.Entry) {
	if len(volumes) == 0 {
		return []structs.Entry{entry}
	}
	for _, volume := range volumes {
		entry.Namespace, entry.Volumes = volume.Namespace, []string{AsStored(volume).ID}
		all = append(all, entry)
	}
	return all
}

// AsStored is a job's or a volume's key as the history has it.
func AsStored(key structs.Key) structs.Key {
	return structs.Key{Namespace: key.Namespace, ID: clip(key.ID, 2*longestName)}
}

func clip(text string, most int) string { return strings.ToValidUTF8(text[:min(len(text), most)], "") }

// joinWithin is how close in time two entries of one occasion are, to be told as one.
const joinWithin = 2 * time.Second

// join adds an entry's volumes to one of the same occasion, as long as their names take no more than so many bytes.
func join(entries []structs.Entry, entry structs.Entry, most int) []structs.Entry {
	for i := len(entries) - 1; i >= 0 && entry.At.Sub(entries[i].At).Abs() <= joinWithin; i-- {
		if old := &entries[i]; old.Occasion == entry.Occasion && len(entry.Volumes)+len(entry.Jobs) > 0 && len(strings.Join(slices.Concat(old.Volumes, old.Jobs), ",")) < most {
			old.Volumes, old.Jobs = union(old.Volumes, entry.Volumes), union(old.Jobs, entry.Jobs)
			return entries
		}
	}
	return append(entries, entry)
}

func union(a, b []string) []string {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(a, b))))
}

// LastFailures gives the cause for each of the volumes whose release has failed lately, and not succeeded since.
func LastFailures(entries []structs.Entry, volumes []structs.Key, now time.Time) map[structs.Key]string {
	causes := map[structs.Key]string{}
	for _, entry := range entries {
		for _, id := range entry.Volumes {
			switch key := (structs.Key{Namespace: entry.Namespace, ID: id}); {
			case entry.Kind == structs.EntryReleased:
				delete(causes, key)
			case entry.Kind == structs.EntryFailed && now.Sub(entry.At) < 2*repeatAfter && slices.Contains(volumes, key):
				causes[key] = entry.Detail
			}
		}
	}
	return causes
}
