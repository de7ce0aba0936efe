package api

import (
	"context"
	"net/http"
	"net/url"
	"time"
)

// StepKind is what a step tells of. The values are listed in docs/reference/findings.md.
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
	// Jobs are those whose outage the step begins, goes on with or ends.
	Jobs     []string `json:",omitempty"`
	Evidence Evidence `json:",omitempty"`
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
	// Outage means that jobs were down, for that or for any other cause. Ongoing means that some still are.
	Outage  bool `json:",omitempty"`
	Ongoing bool `json:",omitempty"`
	// OutageSeconds is from the last moment at which all was known to be well until the last job ran again. It is
	// left out until then, and if all were stopped instead. With a filter for a volume, it is that volume's.
	OutageSeconds float64 `json:",omitempty"`
	// AgeSeconds is set while it is ongoing.
	AgeSeconds float64 `json:",omitempty"`
	Steps      []Step
}

// History is the stories, oldest first.
type History struct {
	Stories []Story
	// Gap says why some may be missing.
	Gap string `json:",omitempty"`
	// Note says that a filter matches no node or volume at all.
	Note string `json:",omitempty"`
}

// HistoryFilter narrows the history. The zero value is all of it.
type HistoryFilter struct {
	// Volume is an ID, and Node a name or an ID. One that nothing has in full is taken as a prefix, in any case.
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
