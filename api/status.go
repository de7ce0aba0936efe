package api

import (
	"context"
	"net/http"
	"net/url"
	"slices"
	"time"
)

// JobState is how a task group that has a CSI volume is doing.
type JobState string

// The states, worst first.
const (
	// JobDown means that it should run and cannot use its volume, and that nothing under way will end that.
	JobDown JobState = "down"
	// JobUnknown means that its volume cannot be seen.
	JobUnknown JobState = "unknown"
	// JobMoving means that it is down, and that something under way will end that.
	JobMoving JobState = "moving"
	// JobWriting means that its wanted allocations run, with their disks, on nodes that are heard.
	JobWriting JobState = "writing"
)

// JobHealth is one task group.
type JobHealth struct {
	Namespace, JobID, Group string
	State                   JobState
	// Since is when it came to write or, in the other states, when it was last known to.
	Since time.Time `json:",omitzero"`
	// Wanted counts the allocations that should work, and Writers are those that do.
	Wanted  int
	Writers []Writer `json:",omitempty"`
	// Volumes are those that it lacks or, while it writes, all.
	Volumes []string

	// The rest of this part is empty while it writes. Kind is that of the doctor's finding, and Cause a short clause.
	Kind    Kind   `json:",omitempty"`
	Cause   string `json:",omitempty"`
	Why     string `json:",omitempty"`
	Cure    string `json:",omitempty"`
	Command string `json:",omitempty"`
	// NodeID is the node whose loss began the outage, or else the one that the cause is on.
	NodeID string `json:",omitempty"`
	// SecondsLeft is the estimate for a job that is moving.
	SecondsLeft int `json:",omitempty"`

	// Protection is the worst forecast for its volumes. It is left out if the token may not read nodes and plugins.
	Protection *VolumeProtection `json:",omitempty"`
}

// Writer is an allocation that works with its volumes.
type Writer struct{ AllocID, NodeID, NodeName string }

// JobsStatus is every task group that has a CSI volume and that the token may read, worst first.
type JobsStatus struct {
	At   time.Time
	Jobs []JobHealth
	// Unprotected counts those that write, and would not move by themselves in time with one writer.
	Unprotected int
	// Notes are sentences on what is amiss though it keeps no job down.
	Notes []string `json:",omitempty"`
	// Blind says why the view is not fresh, or may lack some jobs.
	Blind string `json:",omitempty"`
}

// Well reports whether every job writes, and the view is fresh.
func (s *JobsStatus) Well() bool {
	return s.Blind == "" && !slices.ContainsFunc(s.Jobs, func(j JobHealth) bool { return j.State != JobWriting })
}

// StatusOptions say how much work a status is worth.
type StatusOptions struct {
	// Sparing is for a caller who asks all day. It makes no forecast, and takes what a watcher has at hand.
	Sparing bool
}

// Status says of each job whether it writes.
func (c *Client) Status(ctx context.Context, options StatusOptions) (*JobsStatus, error) {
	query := url.Values{}
	if options.Sparing {
		query.Set("sparing", "true")
	}
	return do[JobsStatus](ctx, c, http.MethodGet, "/v1/csi/status", query)
}
