package api

import (
	"context"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"
)

// Product is the value of Health.Product, by which a watcher is told from Nomad.
const Product = "nomad-csi"

// Health says that a watcher is alive, and whether it is of use.
type Health struct {
	Product, Version string
	// Acting is false on a server that does not lead, and in a dry run.
	Acting bool
	Paused bool
	// DryRuns is always set: every route that writes takes dry_run.
	DryRuns bool `json:",omitempty"`
	// Stale means that the watcher's reads of Nomad fail, or have fallen behind.
	Stale bool `json:",omitempty"`
	// Blind means that it is stale, or that its token cannot see every volume. The reply then comes with HTTP 503.
	Blind bool `json:",omitempty"`
	// LastSync is the time of the last good read from Nomad. It is left out before the first.
	LastSync time.Time `json:",omitzero"`
}

// Health needs no token.
func (c *Client) Health(ctx context.Context) (*Health, error) {
	return do[Health](ctx, c, http.MethodGet, "/v1/csi/health", url.Values{})
}

// Pause is the state of the switch that stops every watcher's writes. A dry run leaves it as it was.
type Pause struct {
	Paused bool
	// Volatile means that Nomad has no Variables, so only the watcher that was asked knows, until it restarts.
	Volatile bool `json:",omitempty"`
}

// Pause stops every watcher's writes.
func (c *Client) Pause(ctx context.Context) (*Pause, error) {
	return do[Pause](ctx, c, http.MethodPut, "/v1/csi/pause", url.Values{})
}

// Resume ends a pause.
func (c *Client) Resume(ctx context.Context) (*Pause, error) {
	return do[Pause](ctx, c, http.MethodDelete, "/v1/csi/pause", url.Values{})
}

// Severity is how bad a finding is.
type Severity string

// The severities, worst first.
const (
	// Critical means that a job waits, or that nothing can be released.
	Critical Severity = "critical"
	Warning  Severity = "warning"
	// Advice is no fault.
	Advice Severity = "advice"
)

// Kind is the kind of a finding.
type Kind string

// The kinds of finding.
const (
	KindStuckClaim        Kind = "stuck-claim"
	KindHeldClaim         Kind = "held-claim"
	KindStalledRelease    Kind = "stalled-release"
	KindOwedDetach        Kind = "owed-detach"
	KindForeignAttachment Kind = "foreign-attachment"
	KindMissingDisk       Kind = "missing-disk"
	KindBadRecord         Kind = "bad-record"
	KindBlockedJob        Kind = "blocked-job"
	KindPendingAlloc      Kind = "pending-allocation"
	KindCanaryDeadlock    Kind = "canary-deadlock"
	KindUnreplacedAlloc   Kind = "unreplaced-allocation"
	KindNoController      Kind = "no-controller"
	KindUnhealthyPlugin   Kind = "unhealthy-plugin"
	KindLoneController    Kind = "lone-controller"
	KindStalePlugin       Kind = "stale-plugin"
	KindWrongCounts       Kind = "wrong-counts"
	KindUnfencedWriter    Kind = "unfenced-writer"
	KindStorm             Kind = "storm"
	KindOutOfService      Kind = "out-of-service"
	KindPaused            Kind = "paused"
	KindFence             Kind = "fence"
	KindGuard             Kind = "guard"
	KindFailover          Kind = "failover"
	KindConfig            Kind = "config"
	KindNoNodePlugin      Kind = "no-node-plugin"
	KindTopology          Kind = "topology"
	KindVolumeLimit       Kind = "volume-limit"
	KindVolumeFails       Kind = "volume-fails"
	KindWaitingJob        Kind = "waiting-job"
	KindRolledBack        Kind = "failed-deployment"
	KindTwoWriters        Kind = "two-writers"
	KindDeadMount         Kind = "dead-mount"
	KindHungMount         Kind = "hung-mount"
	KindForgottenTask     Kind = "forgotten-task"
	KindGhost             Kind = "ghost"
	KindSharedDisk        Kind = "shared-disk"
	KindUnanswered        Kind = "unanswered-node"
	KindNoLeader          Kind = "no-leader"
	KindWatcher           Kind = "watcher"
	KindNotify            Kind = "notify"
	KindAccess            Kind = "access"
	KindTaskFails         Kind = "task-fails"
	KindJobSpec           Kind = "job-spec"
)

// Finding is one fault, or one piece of advice.
type Finding struct {
	Kind     Kind
	Severity Severity
	// These name what it is about, where they apply.
	Namespace string `json:",omitempty"`
	VolumeID  string `json:",omitempty"`
	JobID     string `json:",omitempty"`
	PluginID  string `json:",omitempty"`
	NodeID    string `json:",omitempty"`
	Reason    Reason `json:",omitempty"`

	What, Why string
	// State is set if this is the cause that the status gives for those jobs.
	State JobState `json:",omitempty"`
	// Waiting are the IDs of the jobs that wait because of it.
	Waiting []string `json:",omitempty"`
	// Cure says what fixes it, and Command is a shell line for that.
	Cure    string
	Command string `json:",omitempty"`
}

// Report is the doctor's findings, worst first.
type Report struct {
	Findings []Finding
	// Volumes and Plugins count what was examined and the token may read.
	Volumes, Plugins int
	// Fixed says what Fix changed.
	Fixed []string `json:",omitempty"`
	// WouldFix is in its place after a dry run.
	WouldFix []string `json:",omitempty"`
	// Consent stands for WouldFix, for ConfirmFix.
	Consent []string `json:",omitempty"`
	// NotFixed says what Fix has tried in vain, or why it would try nothing.
	NotFixed []string `json:",omitempty"`
	// Fixable means that Fix has something to try.
	Fixable bool `json:",omitempty"`
	// Snapshot is set if the report was made offline.
	Snapshot *Snapshot `json:",omitempty"`
	// Unobserved counts the ready nodes that have a volume in use and no observer, so that a dead mount there goes unseen.
	Unobserved int `json:",omitempty"`
}

// Snapshot describes the Raft snapshot that a report was made from.
type Snapshot struct {
	Index   uint64
	TakenAt time.Time
}

// Healthy reports whether every finding is only advice.
func (r *Report) Healthy() bool {
	return !slices.ContainsFunc(r.Findings, func(f Finding) bool { return f.Severity != Advice })
}

// Findings returns the doctor's report, as far as the token may read.
func (c *Client) Findings(ctx context.Context) (*Report, error) {
	return do[Report](ctx, c, http.MethodGet, "/v1/csi/findings", url.Values{})
}

// Fix does what a watcher would do now, with the client's token, and returns what is left.
func (c *Client) Fix(ctx context.Context) (*Report, error) {
	return do[Report](ctx, c, http.MethodPut, "/v1/csi/fix", url.Values{})
}

// ConfirmFix is Fix that changes nothing if it would do more than a dry run with this Consent has listed.
func (c *Client) ConfirmFix(ctx context.Context, consent []string) (*Report, error) {
	return do[Report](ctx, c, http.MethodPut, "/v1/csi/fix", url.Values{"accept": {strings.Join(consent, ",")}})
}

// Caller is whose token a client has.
type Caller struct {
	// TokenName is the token's name, or else its accessor ID. It is empty with no token, or one that has neither.
	TokenName string
}

// Caller fails for a token that Nomad does not take.
func (c *Client) Caller(ctx context.Context) (*Caller, error) {
	return do[Caller](ctx, c, http.MethodGet, "/v1/csi/caller", url.Values{})
}
