package volumewatcher

import (
	"cmp"
	"slices"
	"time"

	"github.com/nomad-csi/nomad-csi/nomad/doctor"
	"github.com/nomad-csi/nomad-csi/nomad/health"
	"github.com/nomad-csi/nomad-csi/nomad/history"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
	"github.com/nomad-csi/nomad-csi/nomad/volumewatcher/decide"
)

// downtime is a stretch in which this process has seen a job out of the state "writing".
type downtime struct {
	job   structs.Key
	since time.Time
	// floor is the last time at which it was seen well, or not wanted.
	floor time.Time
	// node is the one whose loss began it, or nil. away means that Nomad or a fence has confirmed that loss.
	node    *structs.Node
	away    bool
	volumes []structs.Key
	why     string
	// ended is zero until it has. stopped means that the job is no longer wanted.
	ended   time.Time
	stopped bool
}

// downtimes follows the rows from plan to plan. A watcher that stands by does so too, for the day that it leads.
type downtimes struct {
	// began is the time of the first plan.
	began time.Time
	plan  *decide.Plan
	rows  []health.Row
	open  map[structs.Key]*downtime
	ended []*downtime
}

// keepEnded is how long a watcher that stands by could still tell of a downtime, if the leader has died first.
const keepEnded = time.Minute

func (s *downtimes) observe(plan *decide.Plan, rows []health.Row) {
	scene, before, out := doctor.Scene{View: plan.View, Plan: plan}, s.plan, map[structs.Key]bool{}
	s.began, s.plan, s.rows = cmp.Or(s.began, plan.Now), plan, rows
	for _, row := range rows {
		job := history.AsStored(row.Job)
		first := !out[job]
		if out[job] = out[job] || row.State != health.Writing; !row.Out() {
			continue
		}
		its := s.open[job]
		if its == nil {
			if its = (&downtime{job: job, since: plan.Now}); before != nil && !before.View.JobsReadAt.IsZero() {
				its.floor = before.Now
			}
			s.open[job] = its
		}
		if first {
			its.why = scene.Clause(row)
		}
		its.follow(row, before, plan)
	}
	for job, its := range s.open {
		if out[job] {
			continue
		}
		if its.ended, its.stopped = s.endOf(job, its.since); !its.ended.IsZero() {
			s.ended = append(s.ended, its)
			delete(s.open, job)
		}
	}
}

func (its *downtime) follow(row health.Row, before, plan *decide.Plan) {
	its.volumes = slices.Compact(slices.SortedFunc(slices.Values(slices.Concat(its.volumes, row.Volumes)), structs.Key.Compare))
	// A node that was away while the job wrote elsewhere is not why it has stopped, and nor is one that is lost much later.
	if fallen := row.Fallen; its.node == nil && fallen != nil {
		outlived := !its.floor.IsZero() && before.Outages.Of(fallen.ID).Away()
		if !outlived && row.Since.Sub(its.since) < health.TooLong {
			its.node, its.floor = fallen, time.Time{}
		}
	}
	its.away = its.away || its.node != nil && plan.Outages.Of(its.node.ID).Away()
	if its.node == nil || row.Fallen != nil {
		its.since = structs.Earliest(its.since, structs.Latest(row.Since, its.floor))
	}
}

// endOf is when a job that has been down since then came to write, or was found to be unwanted. It is zero if neither is known.
func (s *downtimes) endOf(job structs.Key, since time.Time) (at time.Time, stopped bool) {
	wanted := false
	for _, row := range s.rows {
		if history.AsStored(row.Job) != job {
			continue
		} else if row.State != health.Writing {
			return time.Time{}, false
		}
		wanted, at = true, structs.Latest(at, row.Since)
	}
	switch view := s.plan.View; {
	case !wanted && (view.JobsReadAt.IsZero() || view.Unseen() != ""):
		return time.Time{}, false
	case !at.After(since) || at.After(s.plan.Now): // it never restarted, or its client's clock is off
		at = s.plan.Now
	}
	return at, !wanted
}

// longest is the age of the oldest downtime.
func (s *downtimes) longest(now time.Time) (age time.Duration) {
	for _, its := range s.open {
		age = max(age, now.Sub(its.since))
	}
	return age
}

func (its *downtime) lasted(now time.Time) time.Duration {
	return cmp.Or(its.ended, now).Sub(its.since)
}
