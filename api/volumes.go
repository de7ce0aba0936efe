package api

import (
	"context"
	"net/http"
	"net/url"
	"strings"
	"time"
)

// Verdict is the short verdict on a claim or an owed detach.
type Verdict string

// The verdicts.
const (
	VerdictInUse Verdict = "in-use"
	// VerdictHeld means that nomad-csi does not start the release. Nomad still may.
	VerdictHeld       Verdict = "held"
	VerdictReleasable Verdict = "releasable"
	VerdictReleasing  Verdict = "releasing"
)

// Reason says why something is held. The values are listed in docs/reference/findings.md.
type Reason string

// Evidence says why a writer is believed to have stopped. The values are listed in docs/reference/findings.md.
type Evidence string

// Hold is a claim on a volume or, with no AllocID, a detach that is owed.
type Hold struct {
	// Hidden means that the token may not read the volume. Only Verdict, Reason and Why are then set.
	Hidden bool `json:",omitempty"`

	Namespace, VolumeID string
	AllocID             string `json:",omitempty"`
	// AllocStatus is Nomad's client status, or "gone".
	AllocStatus string `json:",omitempty"`
	// JobID and NodeName are empty if they are no longer known.
	JobID            string `json:",omitempty"`
	NodeID, NodeName string
	// NodeStatus and ExternalNodeID are empty unless the token may read nodes.
	NodeStatus     string `json:",omitempty"`
	ExternalNodeID string `json:",omitempty"`
	// Guard is "armed", "unarmed" or "window-too-long" if the node has a guard, and the token may read nodes.
	Guard string `json:",omitempty"`
	// Mode is "read" or "write".
	Mode string `json:",omitempty"`
	// State is "taken", "past", "unmounting" or "detaching" for a claim, and "owed" for a detach.
	State string

	Verdict  Verdict
	Reason   Reason   `json:",omitempty"`
	Evidence Evidence `json:",omitempty"`
	// Why is the verdict in words.
	Why string
	// SecondsLeft is set if the reason is a timer.
	SecondsLeft int `json:",omitempty"`
	// Forceable means that a forced detach overrides the reason.
	Forceable bool `json:",omitempty"`
	// Cure says what would help, and Command is a shell line for it.
	Cure    string `json:",omitempty"`
	Command string `json:",omitempty"`
}

// VolumeClaims is what holds a volume.
type VolumeClaims struct {
	Namespace, VolumeID, PluginID, ExternalID string
	Claims                                    []Hold
	Owed                                      []Hold
	// Blockers are the claims in the region that keep a releasable one from going.
	Blockers []Hold
	// Sharing are the claims of other volumes that are registered for the same disk.
	Sharing []Hold `json:",omitempty"`
	// Blind says why there may be more of them than the token can see.
	Blind string `json:",omitempty"`
	// Storage is left out unless the token may read nodes, and the storage's last listing has the disk.
	Storage *StorageView `json:",omitempty"`
}

// StorageView is where the storage itself says that a disk is attached.
type StorageView struct {
	ListedAt time.Time
	// Hosts are the storage's own IDs.
	Hosts []string
}

// Claims returns the claims of the volume with exactly this ID.
func (c *Client) Claims(ctx context.Context, id string) (*VolumeClaims, error) {
	return do[VolumeClaims](ctx, c, http.MethodGet, volumePath(id, "claims"), url.Values{})
}

// FindClaims is Claims for an ID or a prefix that only one volume has. The client's namespace may be "*".
func (c *Client) FindClaims(ctx context.Context, prefix string) (*VolumeClaims, error) {
	return do[VolumeClaims](ctx, c, http.MethodGet, volumePath(prefix, "claims"), url.Values{"match": {"prefix"}})
}

// Blockers returns the held claims that Nomad will release at the next write to any volume.
func (c *Client) Blockers(ctx context.Context) ([]Hold, error) {
	holds, err := do[[]Hold](ctx, c, http.MethodGet, "/v1/csi/blockers", url.Values{})
	if err != nil {
		return nil, err
	}
	return *holds, nil
}

func volumePath(id, action string) string { return "/v1/volume/csi/" + segment(id) + "/" + action }

// DetachOptions say what to release from a volume.
type DetachOptions struct {
	// Node is a name, an ID or a prefix. Empty means every claim that is not in use.
	Node string
	// Force is the operator's word that the writer has stopped. It never frees a running
	// allocation on a ready node.
	Force bool
	// ExternalNodeID is the storage's ID for the node, for when it is no longer known.
	ExternalNodeID string
	// KnownOnly keeps Force from detaching the disk from a Node that has no claim, where no listing
	// says whether it is there. It is for a request that is repeated, whose claim may just have gone.
	KnownOnly bool
	// DryRun decides and writes nothing.
	DryRun bool
	// Accept, unless nil, is the Consent of a dry run. Nothing is forced if more claims would go now.
	Accept []string
	// Wait is how long to retry before replying with StatusUnfinished. Zero means a minute.
	Wait time.Duration
}

// Status is how a release ended.
type Status string

// The statuses.
const (
	// StatusDone means that, as read back, no claim is left and no detach is known to be owed.
	StatusDone Status = "done"
	StatusHeld Status = "held"
	// StatusUnfinished means that the release may go on: ask again.
	StatusUnfinished Status = "unfinished"
	// StatusUnconfirmed is the reply to a dry run that would write, and to an outdated Accept.
	StatusUnconfirmed Status = "unconfirmed"
)

// ReleasedMessage is the Message of a release that is done, and that the storage has confirmed.
const ReleasedMessage = "Done: the claim is gone, and no detach is owed."

// Release is the outcome of a request to release. Any status but StatusDone comes with HTTP 409.
type Release struct {
	Status Status
	// Message is the outcome in words.
	Message string
	// NodeID is the node that the request's Node stood for.
	NodeID   string `json:",omitempty"`
	Released []Hold
	Left     []Hold
	Blockers []Hold
	// Collateral are the held claims that a forced release would also free.
	Collateral []Hold
	// Consent stands for those claims, for DetachOptions.Accept.
	Consent []string
	// Blind says why there may be more of them than the token can see.
	Blind string `json:",omitempty"`
	// Failure is the last error from Nomad or the storage.
	Failure string `json:",omitempty"`
	// NotConfirmed says, for StatusDone, why the disk may be attached all the same.
	NotConfirmed string `json:",omitempty"`
	// Evaluated are the IDs of the blocked jobs that were woken.
	Evaluated []string
	// Done says in sentences what else was done to get the jobs placed again, and NotDone what Nomad refused.
	Done    []string `json:",omitempty"`
	NotDone []string `json:",omitempty"`
}

// Detach releases claims of the volume with exactly this ID. A refusal is not an error: see Status.
func (c *Client) Detach(ctx context.Context, id string, options DetachOptions) (*Release, error) {
	query := url.Values{}
	set(query, "node", options.Node)
	set(query, "external_node_id", options.ExternalNodeID)
	if options.Force {
		query.Set("force", "true")
	}
	if options.KnownOnly {
		query.Set("known_only", "true")
	}
	if options.DryRun {
		query.Set("dry_run", "true")
	}
	if options.Accept != nil {
		query.Set("accept", strings.Join(options.Accept, ","))
	}
	if options.Wait > 0 {
		query.Set("wait", options.Wait.String())
	}
	return do[Release](ctx, c, http.MethodDelete, volumePath(id, "detach"), query)
}

func set(query url.Values, name, value string) {
	if value != "" {
		query.Set(name, value)
	}
}
