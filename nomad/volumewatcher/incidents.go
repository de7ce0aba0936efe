package volumewatcher

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/nomad-csi/nomad-csi/nomad/events"
	"github.com/nomad-csi/nomad-csi/nomad/health"
	"github.com/nomad-csi/nomad-csi/nomad/history"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// comparison is one comparison of what has been seen with what the history has. Its news are the difference.
type comparison struct {
	*downtimes
	ledger history.Ledger
	now    time.Time
	// batch gathers the jobs of one occasion, so that 200 on a dead node are one message.
	batch map[occasion]*events.Event
	news  []events.Event
}

type occasion struct {
	kind events.Kind
	node structs.NodeID
	why  string
	at   time.Time
}

// compareWithHistory enters its news in the ledger.
func compareWithHistory(seen *downtimes, ledger history.Ledger, now time.Time) []events.Event {
	r := &comparison{downtimes: seen, ledger: ledger, now: now, batch: map[occasion]*events.Event{}}
	ended := r.ended
	r.ended = nil
	for _, its := range ended {
		if !ledger.Closed[its.job].After(its.since) {
			r.begin(its)
		}
	}
	r.flush()
	for _, its := range ended {
		r.end(its)
	}
	for job, incident := range ledger.Open {
		if r.open[job] == nil && !slices.ContainsFunc(ended, func(its *downtime) bool { return its.job == job }) {
			unseen := &downtime{job: job, volumes: r.volumesOf(job)}
			unseen.ended, unseen.stopped = r.endOf(job, incident.Since)
			// A watcher that has just started has yet to find that a ready node does not answer.
			if unseen.stopped || unseen.ended.Before(r.plan.Now) || r.plan.Now.Sub(r.began) >= structs.ProbeLifetime {
				r.end(unseen)
			}
		}
	}
	r.flush()
	for job, its := range r.open {
		if incident, told := ledger.Open[job]; told {
			its.since = incident.Since
		} else if closed := ledger.Closed[job]; closed.After(its.since) {
			its.since, its.floor = closed, closed
		}
		r.begin(its)
	}
	r.flush()
	for job, its := range r.open {
		if incident, told := ledger.Open[job]; told && !incident.Told && its.lasted(now) >= health.TooLong {
			r.note(events.Event{Kind: events.JobDown, Node: incident.Node, Why: its.why, Took: its.lasted(now)}, its)
		}
	}
	r.flush()
	r.findReturns()
	return r.news
}

func (r *comparison) volumesOf(job structs.Key) (volumes []structs.Key) {
	for _, row := range r.rows {
		if history.AsStored(row.Job) == job {
			volumes = append(volumes, row.Volumes...)
		}
	}
	return volumes
}

// begin tells at once of a node that is away, and of anything else once it has lasted.
func (r *comparison) begin(its *downtime) {
	switch _, told := r.ledger.Open[its.job]; {
	case told || !its.away && its.lasted(r.now) < health.TooLong:
	case its.node != nil:
		r.note(events.Event{Kind: events.NodeSilent, Node: its.node, Since: its.since}, its)
	default:
		r.note(events.Event{Kind: events.JobDown, At: its.since, Why: its.why, Took: its.lasted(r.now)}, its)
	}
}

func (r *comparison) end(its *downtime) {
	incident, told := r.ledger.Open[its.job]
	if !told || its.ended.IsZero() || its.ended.Before(incident.Since) {
		return
	}
	kind := events.RunsAgain
	if its.stopped {
		kind = events.JobStopped
	}
	at := structs.Latest(its.ended, incident.Since.Add(time.Millisecond))
	r.note(events.Event{Kind: kind, Node: incident.Node, At: at, Since: incident.Since, Took: at.Sub(incident.Since)}, its)
}

func (r *comparison) note(e events.Event, its *downtime) {
	key := occasion{e.Kind, cmp.Or(e.Node, &structs.Node{}).ID, e.Why, e.At.Truncate(2 * time.Second)}
	gathered := r.batch[key]
	if gathered == nil {
		gathered, r.batch[key] = &e, &e
	}
	// An outage is told from its first job's end to its last one's start.
	if e.Took > gathered.Took {
		gathered.At, gathered.Took = e.At, e.Took
	}
	gathered.Jobs, gathered.Volumes = append(gathered.Jobs, events.JobVolumes{Job: its.job, Volumes: its.volumes}), append(gathered.Volumes, its.volumes...)
}

func (r *comparison) flush() {
	byTime := func(a, b *events.Event) int { return cmp.Or(a.At.Compare(b.At), cmp.Compare(a.Kind, b.Kind)) }
	for _, e := range slices.SortedFunc(maps.Values(r.batch), byTime) {
		slices.SortFunc(e.Jobs, func(a, b events.JobVolumes) int { return a.Job.Compare(b.Job) })
		e.Volumes = slices.Compact(slices.SortedFunc(slices.Values(e.Volumes), structs.Key.Compare))
		if r.tell(*e); e.Kind == events.RunsAgain && e.Node != nil && !r.hasJobsDown(e.Node) {
			r.tell(events.Event{Kind: events.Recovered, Node: e.Node, At: e.At, Since: e.Since, Took: e.Took})
		}
	}
	clear(r.batch)
}

func (r *comparison) tell(e events.Event) {
	r.ledger.Hear(e, r.now)
	r.news = append(r.news, e)
}

func (r *comparison) hasJobsDown(node *structs.Node) bool {
	for _, incident := range r.ledger.Open {
		if incident.Node != nil && incident.Node.ID == node.ID {
			return true
		}
	}
	return false
}

// findReturns leaves a watcher that has just started the time to find that a ready node does not answer.
func (r *comparison) findReturns() {
	for id, silence := range r.ledger.Silent {
		o := r.plan.Outages.Of(id)
		registered := o.Node.StatusTime.After(silence.Since)
		if !o.Answers() || !registered && o.Node.Seen.AnsweredAgain.IsZero() && r.now.Sub(o.Node.Seen.Since) < structs.ProbeLifetime {
			continue
		}
		back := events.Event{Kind: events.NodeBack, Node: o.Node}
		if registered {
			back.At = structs.Earliest(o.Node.StatusTime, r.now)
		}
		r.tell(back)
	}
}
