package api

import (
	"context"
	"net/http"
	"net/url"
)

// Overview is the region at a glance, as far as the token may read.
type Overview struct {
	// Nodes, Servers and Leader are empty unless the token may read nodes. The last two are names.
	Nodes   []NodeSummary
	Servers []string
	Leader  string `json:",omitempty"`
	Volumes []VolumeSummary
	// Blind says why there may be more than the watcher can see.
	Blind string `json:",omitempty"`
}

// FenceState is what a node's fence can do for it.
type FenceState string

// The states of a fence.
const (
	FenceNone FenceState = "none"
	// FenceUnproven means that it has yet to call the machine on, and so is not believed.
	FenceUnproven  FenceState = "unproven"
	FenceAsks      FenceState = "asks"
	FencePowersOff FenceState = "powers-off"
)

// NodeSummary is a node that Nomad has, or one that is gone and still holds a claim or a mark.
type NodeSummary struct {
	ID, Name string
	// Status is Nomad's, or "gone" or "off".
	Status string
	// Guard is "missing", "armed", "unarmed" or "window-too-long".
	Guard string
	Fence FenceState
	// Unanswered means that it reads ready, and does not answer.
	Unanswered bool `json:",omitempty"`
	// Ineligible means that it takes no new allocation, as while it is Draining.
	Ineligible bool `json:",omitempty"`
	Draining   bool `json:",omitempty"`
	// OutOfService is set for a token that may read our Variables.
	OutOfService bool `json:",omitempty"`
	// Controllers are the IDs of the plugins that have one on it.
	Controllers []string `json:",omitempty"`
}

// VolumeSummary is a volume without its details.
type VolumeSummary struct {
	Namespace, ID, PluginID string
	// Verdict is that of the claim or owed detach which most needs a look. It is empty if there is none.
	Verdict Verdict `json:",omitempty"`
	// Protection is the worst that a failure would do. It is empty if the volume is not in use, or the token may not know.
	Protection Outcome `json:",omitempty"`
	// Slow means that it would move, but not within SlowMove.
	Slow bool `json:",omitempty"`
	// NodeIDs and JobIDs are those of its claims.
	NodeIDs []string `json:",omitempty"`
	JobIDs  []string `json:",omitempty"`
}

// Overview returns every node and volume in brief.
func (c *Client) Overview(ctx context.Context) (*Overview, error) {
	return do[Overview](ctx, c, http.MethodGet, "/v1/csi/overview", url.Values{})
}
