package api

import (
	"context"
	"net/http"
	"net/url"
	"slices"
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
	// Evidence is what the claim would be released on. Reason is why it would be held, if it would to the end.
	Evidence Evidence `json:",omitempty"`
	Reason   Reason   `json:",omitempty"`
	Why      string
}

// VolumeProtection is what a failure of one node would do to a volume that is in use there.
type VolumeProtection struct {
	Namespace, VolumeID, PluginID, JobID string
	NodeID, NodeName                     string
	// PowerCut is the machine going off. Partition is its losing the servers, while it still reaches the storage.
	PowerCut, Partition Forecast
	// Change is the one that would help most. It is empty if none would.
	Change string `json:",omitempty"`
}

// Worst is the worse of the two outcomes.
func (v VolumeProtection) Worst() Outcome {
	if v.Partition.Outcome == OutcomeMoves {
		return v.PowerCut.Outcome
	}
	return v.Partition.Outcome
}

// Protection is the volumes in use, worst first.
type Protection struct {
	Volumes []VolumeProtection
	// Blind says why there may be more than the token can see.
	Blind string `json:",omitempty"`
}

// Protected reports whether every volume would move by itself, with one writer.
func (p *Protection) Protected() bool {
	return !slices.ContainsFunc(p.Volumes, func(v VolumeProtection) bool { return v.Worst() != OutcomeMoves })
}

// Protection says what a failure would do. The node is a name, an ID or a prefix, or empty for all.
func (c *Client) Protection(ctx context.Context, node string) (*Protection, error) {
	query := url.Values{}
	set(query, "node", node)
	return do[Protection](ctx, c, http.MethodGet, "/v1/csi/protection", query)
}
