package structs

import (
	"crypto/sha256"
	"fmt"
	"time"
)

// Record is something that we remember in Nomad's Variables. Its JSON form is a stored format:
// see docs/contributing/records.md before changing it.
type Record interface {
	// Path is the record's place in our namespace.
	Path() string
}

// RecordNamespace holds our Variables.
const (
	RecordNamespace      = "nomad-csi"
	RecordNamespaceAbout = "What nomad-csi remembers. Write access is an administrator's power."
)

// Variable is a record as Nomad stores it.
type Variable struct {
	Path        string
	ModifyIndex uint64
	CreateIndex uint64 `codec:",omitempty"`
	Items       Items
}

// Items is the content of one of our Variables.
type Items struct {
	Format string `codec:"format,omitempty" json:"format"`
	Record string `codec:"record,omitempty" json:"record"`
}

// The first parts of the records' paths.
const (
	NodePrefix   = "node/"
	PluginPrefix = "plugin/"
	OwedPrefix   = "owed/"
	MarkPrefix   = "out-of-service/"
	SlotPrefix   = "detach/"
	PausePath    = "pause"
	// EligibilityPrefix is for the nodes whose eligibility a step of ours has changed.
	EligibilityPrefix = "eligibility/"
	// WatcherPrefix and NotifyPrefix are for the doctor alone.
	WatcherPrefix = "watcher/"
	NotifyPrefix  = "notify/"
)

// digest fits any IDs into the few characters that a Variable's path allows.
func digest(ids ...string) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%x", ids))
	return fmt.Sprintf("%x", sum[:16])
}

// NodeRecord keeps what Nomad forgets with a node.
type NodeRecord struct {
	NodeID NodeID            `json:"node_id"`
	Name   string            `json:"name"`
	Hosts  map[string]HostID `json:"hosts"`
	// Fenced lets a command with no config know that the watcher has a fence for the node.
	Fenced bool `json:"fenced"`
	// FenceReach is empty for a fence that is only asked.
	FenceReach FenceReach `json:"fence_reach,omitempty"`
	// SaidOn names the fence that has reported its machine as on, so that a watcher which starts
	// when that is off can believe it.
	SaidOn string `json:"said_on,omitempty"`
	// SilentSince is when the node fell silent, in Outage. Both are zero while it is heard.
	SilentSince time.Time `json:"silent_since,omitzero"`
	Outage      OutageID  `json:"outage,omitempty"`
}

// FenceReach says which machines a fence powers off.
type FenceReach string

// The reaches.
const (
	PowersOffDown   FenceReach = "down"
	PowersOffSilent FenceReach = "down-or-disconnected"
)

// Path implements Record.
func (r NodeRecord) Path() string { return NodePrefix + digest(string(r.NodeID)) }

// PluginRecord keeps what Nomad forgets with a plugin's last controller, and the watcher's rules
// for commands that have no config.
type PluginRecord struct {
	Plugin       string `json:"plugin"`
	Provider     string `json:"provider"`
	Attaches     bool   `json:"attaches"`
	DetachFences bool   `json:"detach_fences"`
	// ReleaseAfter is Never or positive.
	ReleaseAfter time.Duration `json:"release_after_ns"`
}

// Never is the value of a timer that is turned off.
const Never time.Duration = -1

// Path implements Record.
func (r PluginRecord) Path() string { return PluginPrefix + digest(r.Plugin) }

// Evidence is a reason to believe that a writer has stopped.
type Evidence string

// The kinds of evidence.
const (
	EvidenceOperator     Evidence = "operator"
	EvidencePower        Evidence = "power"
	EvidenceGuard        Evidence = "guard"
	EvidenceDetachFences Evidence = "detach_fences"
	EvidenceTimer        Evidence = "release_after"
	EvidenceTasksDead    Evidence = "tasks_dead"
	EvidenceObserver     Evidence = "observer"
	EvidenceClientBegan  Evidence = "client_began"
	EvidenceStopTime     Evidence = "stop_time"
)

// AllEvidence lists them all.
var AllEvidence = []Evidence{
	EvidenceOperator, EvidencePower, EvidenceGuard, EvidenceDetachFences, EvidenceTimer, EvidenceTasksDead, EvidenceObserver,
	EvidenceClientBegan, EvidenceStopTime,
}

// OwedDetach is a disk that may stay attached to a host after its claim has gone.
type OwedDetach struct {
	Plugin     string `json:"plugin"`
	ExternalID string `json:"external_id"`
	Host       HostID `json:"host"`
	Namespace  string `json:"namespace"`
	VolumeID   string `json:"volume_id"`
	NodeID     NodeID `json:"node_id"`
	// AllocID is the allocation whose claim it was, if that is known.
	AllocID string `json:"alloc_id,omitempty"`
	// Evidence is empty until there is some, and counts only in Outage.
	Evidence Evidence  `json:"evidence"`
	Outage   OutageID  `json:"outage"`
	Since    time.Time `json:"since"`
}

// Disk is the disk to detach.
func (r OwedDetach) Disk() Disk { return Disk{Plugin: r.Plugin, ExternalID: r.ExternalID} }

// Attachment is what the detach would end.
func (r OwedDetach) Attachment() Attachment { return Attachment{r.Disk(), r.Host} }

// Path implements Record.
func (r OwedDetach) Path() string { return OwedPrefix + digest(r.Plugin, r.ExternalID, string(r.Host)) }

// DetachSlot is a plugin's one place for a detach of ours, among all watchers and commands. A free
// slot is kept, so that a check-and-set notices every use of it.
type DetachSlot struct {
	Plugin string `json:"plugin"`
	// The rest is empty while the slot is free.
	ExternalID string    `json:"external_id,omitempty"`
	Host       HostID    `json:"host,omitempty"`
	Leader     string    `json:"leader,omitempty"`
	Since      time.Time `json:"since,omitzero"`
	// Unlisted means that the storage's last listing lacked the attachment already, so that a later one shows nothing.
	Unlisted bool `json:"unlisted,omitempty"`
	// Begun is the volume's modify index while the detach was known to be under way. Only a slow one has it.
	Begun uint64 `json:"begun,omitempty"`
}

// Attachment is what the detach in the slot ends.
func (r DetachSlot) Attachment() Attachment { return Attachment{Disk{r.Plugin, r.ExternalID}, r.Host} }

// Path implements Record.
func (r DetachSlot) Path() string { return SlotPrefix + digest(r.Plugin) }

// Mark is the operator's word that a silent machine is off.
type Mark struct {
	NodeID NodeID    `json:"node_id"`
	Name   string    `json:"name"`
	Outage OutageID  `json:"outage"`
	Since  time.Time `json:"since"`
}

// Path implements Record.
func (r Mark) Path() string { return MarkPrefix + digest(string(r.NodeID)) }

// Eligibility is what a node is to get back, after a step of ours that changes it.
type Eligibility struct {
	NodeID   NodeID `json:"node_id"`
	Name     string `json:"name"`
	Eligible bool   `json:"eligible"`
	// Closed means that it waits until the node has let go of the volumes that we are taking from it.
	Closed bool `json:"closed,omitempty"`
}

// Path implements Record.
func (r Eligibility) Path() string { return EligibilityPrefix + digest(string(r.NodeID)) }

// Pause stops every watcher's writes.
type Pause struct {
	Since time.Time `json:"since"`
}

// Path implements Record.
func (Pause) Path() string { return PausePath }

// Presence shows that a watcher acts. It is written once, with a lock that the watcher renews.
type Presence struct {
	ID    string    `json:"id"`
	Host  string    `json:"host"`
	Since time.Time `json:"since"`
	// PluginBlocks are the labels in its config.
	PluginBlocks []string `json:"plugin_blocks,omitempty"`
	// Powers is nil in the record of a watcher that could not find them out.
	Powers *Powers `json:"powers,omitempty"`
	// Ended means that the Variable was written again, which the end of its lock does.
	Ended bool `json:"-"`
}

// Powers are what a watcher's token and config let it do in a failover, for a forecast that is made without it.
type Powers struct {
	// MarkNodes is marking one down. WriteNodes is purging one and setting its eligibility.
	MarkNodes  bool `json:"mark_nodes"`
	WriteNodes bool `json:"write_nodes"`
	// NeverPurges and LetsSleep are purge_off_nodes and replace_sleeping set to false.
	NeverPurges bool `json:"never_purges"`
	LetsSleep   bool `json:"lets_sleep"`
}

// Path implements Record.
func (r Presence) Path() string { return WatcherPrefix + digest(r.ID) }

// NotifyFailure is an endpoint that did not take the last message.
type NotifyFailure struct {
	Name  string    `json:"name"`
	Why   string    `json:"why"`
	Since time.Time `json:"since"`
}

// Path implements Record.
func (r NotifyFailure) Path() string { return NotifyPrefix + digest(r.Name) }
