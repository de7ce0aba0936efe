package history

import (
	"math"
	"slices"
	"strings"
	"time"

	"github.com/nomad-csi/nomad-csi/api"
	"github.com/nomad-csi/nomad-csi/nomad/doctor"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// storyGap is how long after its last step a node's story takes another, unless the node is still silent.
const storyGap = 10 * time.Minute

// story is the entries of one node or one outage that belong together, or one entry that is about neither.
type story struct {
	entries []structs.Entry
	// down are its jobs that have yet to run again or be stopped.
	down map[structs.Key]bool
}

func (s *story) index(kind structs.EntryKind) int {
	return slices.IndexFunc(s.entries, func(e structs.Entry) bool { return e.Kind == kind })
}

func (s *story) takes(entry structs.Entry) bool {
	silent := s.index(structs.EntrySilent) >= 0 && s.index(structs.EntryNodeBack) < 0
	lately := entry.At.Sub(s.entries[len(s.entries)-1].At) < storyGap
	if entry.Kind != structs.EntrySilent {
		return silent || lately
	}
	// Release 0.1.0 named no jobs, and told of a silent node again at each start.
	jobless := !slices.ContainsFunc(s.entries, func(e structs.Entry) bool { return len(e.Jobs) > 0 })
	return silent && (len(s.down) > 0 || jobless && lately && s.index(structs.EntryRecovered) < 0)
}

// once are the kinds that a new watcher, or a second one, may tell again.
var once = []structs.EntryKind{structs.EntrySilent, structs.EntryHeld, structs.EntryMachineOff, structs.EntryNeedsPerson, structs.EntryRecovered, structs.EntryNodeBack}

func (s *story) add(entry structs.Entry) {
	repeats := func(old structs.Entry) bool {
		return old.Occasion == entry.Occasion && len(union(old.Volumes, entry.Volumes)) == len(old.Volumes) && len(union(old.Jobs, entry.Jobs)) == len(old.Jobs)
	}
	if !slices.Contains(once, entry.Kind) || !slices.ContainsFunc(s.entries, repeats) {
		s.entries = join(s.entries, entry, math.MaxInt)
	}
}

// gatherer sorts entries into stories.
type gatherer struct {
	all    []*story
	newest map[structs.NodeID]*story
	// owner has the story of each job that is down.
	owner map[structs.Key]*story
}

func (g *gatherer) storyFor(entry structs.Entry) *story {
	s := g.newest[entry.NodeID]
	if s == nil || entry.NodeID == "" || !s.takes(entry) {
		s = &story{down: map[structs.Key]bool{}}
		g.all, g.newest[entry.NodeID] = append(g.all, s), s
	}
	return s
}

// take gives a job's entry to the story that it is down in, whatever has happened to the node since.
func (g *gatherer) take(entry structs.Entry) {
	if len(entry.Jobs) == 0 {
		g.storyFor(entry).add(entry)
		return
	}
	var opened *story
	parts := map[*story][]string{}
	for _, job := range jobsOf(entry) {
		s := g.owner[job]
		switch {
		case s == nil && !opens(entry):
			continue
		case s == nil:
			if opened == nil {
				opened = g.storyFor(entry)
			}
			s, g.owner[job], opened.down[job] = opened, opened, true
		case closes(entry.Kind):
			delete(g.owner, job)
			delete(s.down, job)
		}
		parts[s] = append(parts[s], job.ID)
	}
	for s, jobs := range parts {
		entry.Jobs = jobs
		s.add(entry)
	}
}

// Stories groups entries that are in the order of time, and gives what the viewer may see of them.
func Stories(entries []structs.Entry, viewer doctor.Viewer, filter Filter, now time.Time) []api.Story {
	g := gatherer{newest: map[structs.NodeID]*story{}, owner: map[structs.Key]*story{}}
	for _, entry := range entries {
		g.take(entry)
	}
	told := []api.Story{}
	for _, s := range g.all {
		first, last := s.entries[0], s.entries[len(s.entries)-1]
		if recent := filter.Since == 0 || len(s.down) > 0 || now.Sub(last.At) <= filter.Since; recent && filter.takesNode(first) {
			if telling, wanted := s.tell(viewer, filter, now); wanted {
				told = append(told, telling)
			}
		}
	}
	return told
}

func (s *story) tell(viewer doctor.Viewer, filter Filter, now time.Time) (telling api.Story, wanted bool) {
	first := s.entries[0]
	telling = api.Story{NodeID: string(first.NodeID), NodeName: first.NodeName, Began: first.At, Failover: s.index(structs.EntrySilent) >= 0}
	if telling.Outage = telling.Failover || first.Kind == structs.EntryJobDown; telling.Outage {
		s.time(&telling, filter, now)
	}
	for _, entry := range s.entries {
		had := len(entry.Volumes) > 0
		entry.Volumes = slices.DeleteFunc(slices.Clone(entry.Volumes), func(id string) bool { return !filter.takesVolume(id) || s.toldByOperator(entry, id) })
		if !maySee(viewer, entry) || had && len(entry.Volumes) == 0 {
			continue
		}
		if !viewer.Records() {
			if entry.Actor = ""; entry.Kind == structs.EntryBlind {
				entry.Detail = "its log has the cause" // which can name a namespace
			}
		}
		wanted = wanted || filter.Volume == nil || had
		telling.Steps = append(telling.Steps, api.Step{
			At: entry.At, Kind: api.StepKind(entry.Kind), Text: doctor.Sentence(clause(entry)), Namespace: entry.Namespace, Volumes: entry.Volumes,
			JobID: entry.Job, Jobs: entry.Jobs, Evidence: api.Evidence(entry.Evidence), Actor: entry.Actor,
		})
	}
	return telling, wanted
}

// time goes by the filter's volumes alone, once they are all in use again.
func (s *story) time(telling *api.Story, filter Filter, now time.Time) {
	var ranAt time.Time
	out := map[string]bool{}
	for _, entry := range s.entries {
		for _, id := range entry.Volumes {
			if !filter.takesVolume(id) {
				continue
			} else if opens(entry) {
				out[id] = true
			} else if closes(entry.Kind) {
				delete(out, id)
			}
			if entry.Kind == structs.EntryRunsAgain {
				ranAt = entry.At
			}
		}
	}
	recovered := s.index(structs.EntryRecovered)
	switch {
	case filter.Volume != nil && len(out) == 0:
	case len(s.down) > 0:
		telling.Ongoing, telling.AgeSeconds = true, now.Sub(telling.Began).Seconds()
		return
	case filter.Volume == nil && recovered >= 0:
		ranAt = s.entries[recovered].At
	case !slices.ContainsFunc(s.entries, func(e structs.Entry) bool { return len(e.Jobs) > 0 }):
		return // its end was never stored
	}
	if !ranAt.IsZero() {
		telling.OutageSeconds = max(ranAt.Sub(telling.Began), time.Millisecond).Seconds()
	}
}

// toldByOperator is for a release that a watcher has seen, and whose operator has told of it too.
func (s *story) toldByOperator(entry structs.Entry, volume string) bool {
	return entry.Kind == structs.EntryOthersReleased && slices.ContainsFunc(s.entries, func(e structs.Entry) bool {
		return e.Kind == structs.EntryOperator && e.Namespace == entry.Namespace && slices.Contains(e.Volumes, volume) && !strings.HasPrefix(e.Detail, InVain)
	})
}

func maySee(viewer doctor.Viewer, entry structs.Entry) bool {
	switch {
	case len(entry.Volumes) > 0:
		return viewer.Volumes(entry.Namespace)
	case entry.Job != "" || len(entry.Jobs) > 0:
		return viewer.Jobs(entry.Namespace)
	case entry.Kind == structs.EntryPluginRemoved:
		return viewer.Plugins()
	}
	return viewer.Nodes()
}
