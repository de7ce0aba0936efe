package api

import (
	"context"
	"net/http"
	"net/url"
	"time"
)

// StepKind is what a step tells of. The values are listed in docs/monitoring.md.
type StepKind string

// Step is one thing that happened.
type Step struct {
	At   time.Time
	Kind StepKind
	Text string
	// Namespace is that of Volumes or JobID.
	Namespace string   `json:",omitempty"`
	Volumes   []string `json:",omitempty"`
	JobID     string   `json:",omitempty"`
	Evidence  Evidence `json:",omitempty"`
	// Actor is the name of an operator's token, for a caller who may read our Variables.
	Actor string `json:",omitempty"`
}

// Story is the steps that belong together, on one node or on none.
type Story struct {
	NodeID   string `json:",omitempty"`
	NodeName string `json:",omitempty"`
	Began    time.Time
	// Failover means that the node fell silent with volumes in use.
	Failover bool
	// OutageSeconds is from when that was first noticed until all were in use again. It is left out until they are.
	OutageSeconds float64 `json:",omitempty"`
	Steps         []Step
}

// History is the stories, oldest first.
type History struct {
	Stories []Story
	// Gap says why some may be missing.
	Gap string `json:",omitempty"`
}

// HistoryFilter narrows the history. The zero value is all of it.
type HistoryFilter struct {
	// Volume is a whole ID. Node is a name, an ID, or 8 or more characters of an ID.
	Volume, Node string
	// Since leaves out the stories whose last step is older.
	Since time.Duration
}

// History returns what happened, as far as the token may read.
func (c *Client) History(ctx context.Context, filter HistoryFilter) (*History, error) {
	query := url.Values{}
	set(query, "volume", filter.Volume)
	set(query, "node", filter.Node)
	if filter.Since > 0 {
		query.Set("since", filter.Since.String())
	}
	return do[History](ctx, c, http.MethodGet, "/v1/csi/history", query)
}

// Delivery is the outcome of a test message to one endpoint.
type Delivery struct {
	Name string
	// Failure is empty if the endpoint took it, and after a dry run.
	Failure string `json:",omitempty"`
}

// Notify sends a test message to the endpoint of that name or, given "", to all.
func (c *Client) Notify(ctx context.Context, name string) ([]Delivery, error) {
	query := url.Values{}
	set(query, "name", name)
	deliveries, err := do[[]Delivery](ctx, c, http.MethodPut, "/v1/csi/notify", query)
	if err != nil {
		return nil, err
	}
	return *deliveries, nil
}
