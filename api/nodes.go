package api

import (
	"context"
	"net/http"
	"net/url"
)

// OutOfService is the outcome of marking a node, or of taking the mark away.
type OutOfService struct {
	NodeID, NodeName string
	Marked           bool
	// Volatile means that Nomad has no Variables, so the mark lasts only as long as the process that took it.
	Volatile bool `json:",omitempty"`
	// Release says what became of the node's volumes or, in a dry run, what they are.
	Release *Release `json:",omitempty"`
}

func outOfServicePath(node string) string { return "/v1/node/" + segment(node) + "/out-of-service" }

// MarkOutOfService gives the operator's word that a silent machine is off, and releases its
// volumes. The node is a name, an ID or a prefix.
func (c *Client) MarkOutOfService(ctx context.Context, node string) (*OutOfService, error) {
	return do[OutOfService](ctx, c, http.MethodPut, outOfServicePath(node), url.Values{})
}

// PlanOutOfService is a dry run of MarkOutOfService.
func (c *Client) PlanOutOfService(ctx context.Context, node string) (*OutOfService, error) {
	return do[OutOfService](ctx, c, http.MethodPut, outOfServicePath(node), url.Values{"dry_run": {"true"}})
}

// UndoOutOfService takes a mark away.
func (c *Client) UndoOutOfService(ctx context.Context, node string) (*OutOfService, error) {
	return do[OutOfService](ctx, c, http.MethodDelete, outOfServicePath(node), url.Values{})
}
