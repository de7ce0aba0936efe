package api

import (
	"context"
	"net/http"
	"net/url"
	"strings"
)

// OutOfService is the outcome of marking a node, or of taking the mark away.
type OutOfService struct {
	NodeID, NodeName string
	// Marked is false for a node that Nomad still counts as ready. Its volumes are released all the same.
	Marked bool
	// Volatile means that Nomad has no Variables, so the node is out of service only for as long as the process that was told runs.
	Volatile bool `json:",omitempty"`
	// Release says what became of the node's volumes or, in a dry run, what they are.
	Release *Release `json:",omitempty"`
}

func outOfServicePath(node string) string { return "/v1/node/" + segment(node) + "/out-of-service" }

// MarkOutOfService gives the operator's word that a machine is off, and releases its volumes. A node
// that answers is refused. The node is a name, an ID or a prefix.
func (c *Client) MarkOutOfService(ctx context.Context, node string) (*OutOfService, error) {
	return do[OutOfService](ctx, c, http.MethodPut, outOfServicePath(node), url.Values{})
}

// ConfirmOutOfService is MarkOutOfService that writes nothing if more claims would go than a dry run with this Consent has listed.
func (c *Client) ConfirmOutOfService(ctx context.Context, node string, consent []string) (*OutOfService, error) {
	return do[OutOfService](ctx, c, http.MethodPut, outOfServicePath(node), url.Values{"accept": {strings.Join(consent, ",")}})
}

// PlanOutOfService is a dry run of MarkOutOfService.
func (c *Client) PlanOutOfService(ctx context.Context, node string) (*OutOfService, error) {
	return do[OutOfService](ctx, c, http.MethodPut, outOfServicePath(node), url.Values{"dry_run": {"true"}})
}

// UndoOutOfService takes a mark away.
func (c *Client) UndoOutOfService(ctx context.Context, node string) (*OutOfService, error) {
	return do[OutOfService](ctx, c, http.MethodDelete, outOfServicePath(node), url.Values{})
}

// NodeUse is what uses CSI on one node.
type NodeUse struct {
	NodeID, NodeName string
	// Claims are the node's, past ones included. Blockers are as for Client.Blockers.
	Claims, Blockers []Hold
	// Allocs are those that are pending or running, and have a CSI volume or run a plugin.
	Allocs []NodeAlloc
	// Ghosts counts the allocations that were told to stop and have a volume, which they may go on
	// waiting for. JobsLeft counts all others that are pending or running, but for system jobs.
	Ghosts, JobsLeft int
	// Starting counts those that may yet become ghosts.
	Starting int `json:",omitempty"`
	// ControllersElsewhere counts the healthy ones on other nodes, by plugin.
	ControllersElsewhere map[string]int
	// Blind says why there may be more than the token can see.
	Blind string `json:",omitempty"`
}

// NodeAlloc is an allocation in a NodeUse.
type NodeAlloc struct {
	ID, Namespace, JobID string
	// System and Batch are its job's type. A sysbatch job has both.
	System, Batch bool
	Stopping      bool
	Plugins       []PluginRole `json:",omitempty"`
}

// PluginRole is a plugin that an allocation runs. A monolith has both roles.
type PluginRole struct {
	PluginID         string
	Controller, Node bool
}

// NodeUse returns what uses CSI on the node with exactly this ID.
func (c *Client) NodeUse(ctx context.Context, id string) (*NodeUse, error) {
	return do[NodeUse](ctx, c, http.MethodGet, "/v1/node/"+segment(id)+"/csi", url.Values{})
}
