package structs

import (
	"slices"
	"time"
)

// PlaceholderMeta is the meta key that marks a job as our placeholder.
const PlaceholderMeta = "nomad_csi_placeholder"

// Job is the current version of a job.
type Job struct {
	Key
	Stopped bool
	// Dormant is set for a job that has run to its end, or only launches others.
	Dormant bool
	// Launcher is set for the parent of periodic or dispatched jobs.
	Launcher bool
	// Service is set for a job that is meant to run until it is stopped.
	Service bool
	// OnEveryNode is set for system jobs, whose groups have no count.
	OnEveryNode bool
	// Placeholder is set for a job that has our mark and can run nothing.
	Placeholder bool
	Version     uint64
	ModifyIndex uint64
	SubmitTime  time.Time
	Groups      []Group
}

// Declares reports whether some task of the job runs the plugin.
func (j *Job) Declares(plugin string) bool {
	return slices.ContainsFunc(j.Groups, func(g Group) bool { return g.Runs(plugin) })
}

// Group is a task group.
type Group struct {
	Name  string
	Count int
	// Canaries is how many an update starts beside the old allocations.
	Canaries int
	Volumes  []VolumeRequest
	Plugins  []PluginTask
	// StopTime is the sum of the shutdown delays and kill timeouts.
	StopTime time.Duration
	// StopUnbounded means that StopTime does not bound the last write: there is a poststop task,
	// or the group could not be read.
	StopUnbounded bool
	// Strict means that on a silent node its allocations turn unknown, not lost.
	Strict bool
	// NoReplace means that its owner wants no replacement for an allocation on a silent node.
	NoReplace bool
	// Placement is kept only for a group that has to do with CSI.
	Placement Placement
}

// Runs reports whether some task of the group runs the plugin.
func (g Group) Runs(plugin string) bool {
	return slices.ContainsFunc(g.Plugins, func(t PluginTask) bool { return t.Plugin == plugin })
}

// Writes reports whether the group asks to write to some CSI volume.
func (g Group) Writes() bool {
	return slices.ContainsFunc(g.Volumes, func(r VolumeRequest) bool { return !r.ReadOnly })
}

// VolumeRequest is a group's request for a CSI volume.
type VolumeRequest struct {
	Source         string
	PerAlloc       bool
	ReadOnly       bool
	AccessMode     AccessMode
	AttachmentMode AttachmentMode
}

// Exclusive reports whether no second allocation can have the volume in the same way.
func (r VolumeRequest) Exclusive() bool {
	return r.AccessMode.SingleNode() || !r.ReadOnly && r.AccessMode.SingleWriter()
}

// PluginTask is a task that runs a CSI plugin. A monolith has both roles.
type PluginTask struct {
	Plugin     string
	Controller bool
	Node       bool
}

// BlockedJob is a job that has a blocked evaluation, or a system job that its last one skipped.
type BlockedJob struct {
	Job    Key
	EvalID string
	// SeenIndex is the Raft index of the state that the scheduler looked at.
	SeenIndex uint64
	// OnVolume means that the scheduler named a CSI volume or plugin as the cause.
	OnVolume bool
	// Groups are those that could not be placed and ask for a CSI volume.
	Groups []Group
	// Refusals are the scheduler's causes for leaving them out.
	Refusals []Refusal
}

// Refusal is one cause that the scheduler gave, in its own words.
type Refusal struct {
	Cause Cause
	Words string
}

// Cause is the kind of a refusal.
type Cause int

// The causes.
const (
	CauseOther Cause = iota
	CauseNodePlugin
	CauseTopology
	CauseVolumeLimit
)

// FailedDeployment is a deployment that Nomad gave up.
type FailedDeployment struct {
	Job        Key
	Version    uint64
	RolledBack bool
	Words      string
	// CanaryGroups are those that it had canaries for.
	CanaryGroups []string
	// Volumes are those of that version, where they have been read. The present version may use others.
	Volumes []Key
}
