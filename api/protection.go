package api

import (
	"context"
	"net/http"
	"net/url"
	"slices"
	"time"
)

// Outcome is what a failure would do to a volume's job.
type Outcome string

// The outcomes, best first.
const (
	OutcomeMoves Outcome = "moves"
	// OutcomeWaits means that the job stays down until a person acts, or the machine is back.
	OutcomeWaits Outcome = "waits"
	// OutcomeTwoWriters means that the job may start elsewhere while the old one still writes.
	OutcomeTwoWriters Outcome = "two-writers"
)

// Forecast is the outcome of one imagined failure.
type Forecast struct {
	Outcome Outcome
	// Seconds is about how long the job would not run, unless it waits. It leaves out the storage's own time and the task's start.
	Seconds int `json:",omitempty"`
	// AtMost means that any write to a volume, or Nomad's own sweep, may free the claim sooner.
	AtMost bool `json:",omitempty"`
	// Evidence is what the claim would be released on. Reason is why it would be held, if it would to the end.
	Evidence Evidence `json:",omitempty"`
	Reason   Reason   `json:",omitempty"`
	Why      string
}

// SlowMove is the longest move that counts as protected.
const SlowMove = 2 * time.Minute

// Failure is the forecast for each way to lose a machine.
type Failure struct{ PowerCut, Partition Forecast }

// VolumeProtection is what a failure of one node would do to a volume that is in use there.
type VolumeProtection struct {
	Namespace, VolumeID, PluginID, JobID string
	NodeID, NodeName                     string
	// PowerCut is the machine going off. Partition is its losing the servers, while it still reaches the storage.
	PowerCut, Partition Forecast
	// AsLeader is for a machine that is a server too, on a night when it leads. The two above are for the role that it has now.
	AsLeader Failure `json:",omitzero"`
	// Stuck means that this is no forecast: the volume is out of use now.
	Stuck bool `json:",omitempty"`
	// Change is the one that would help most. It is empty if none would.
	Change string `json:",omitempty"`
}

// Forecasts lists the two, or the four of a server.
func (v VolumeProtection) Forecasts() []Forecast {
	if v.AsLeader == (Failure{}) {
		return []Forecast{v.PowerCut, v.Partition}
	}
	return []Forecast{v.PowerCut, v.Partition, v.AsLeader.PowerCut, v.AsLeader.Partition}
}

// Worst is the worst of the outcomes.
func (v VolumeProtection) Worst() Outcome {
	for _, outcome := range []Outcome{OutcomeTwoWriters, OutcomeWaits} {
		if slices.ContainsFunc(v.Forecasts(), func(f Forecast) bool { return f.Outcome == outcome }) {
			return outcome
		}
	}
	return OutcomeMoves
}

// Slow reports whether it would always move, but not always within SlowMove.
func (v VolumeProtection) Slow() bool {
	return v.Worst() == OutcomeMoves && slices.ContainsFunc(v.Forecasts(), func(f Forecast) bool { return f.Seconds > int(SlowMove.Seconds()) })
}

// Protected reports whether it would move by itself and in time, with one writer.
func (v VolumeProtection) Protected() bool { return v.Worst() == OutcomeMoves && !v.Slow() }

// Protection is the volumes that are in use or stuck, worst first.
type Protection struct {
	Volumes []VolumeProtection
	// Drills has each plugin's last of each fault.
	Drills []DrillResult `json:",omitempty"`
	// Blind says why there may be more than the token can see.
	Blind string `json:",omitempty"`
}

// Protected reports whether every volume is.
func (p *Protection) Protected() bool {
	return !slices.ContainsFunc(p.Volumes, func(v VolumeProtection) bool { return !v.Protected() })
}

// Protection says what a failure would do. The node is a name, an ID or a prefix, or empty for all.
func (c *Client) Protection(ctx context.Context, node string) (*Protection, error) {
	query := url.Values{}
	set(query, "node", node)
	return do[Protection](ctx, c, http.MethodGet, "/v1/csi/protection", query)
}
