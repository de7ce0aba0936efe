package api

import (
	"context"
	"net/http"
	"net/url"
	"strconv"
	"time"
)

// DrillFault is what a drill does to a node.
type DrillFault string

// The faults.
const (
	FaultDrain     DrillFault = "drain"
	FaultPartition DrillFault = "partition"
	FaultPower     DrillFault = "power"
)

// DrillFaults lists them all.
var DrillFaults = []DrillFault{FaultDrain, FaultPartition, FaultPower}

// DetachEffect is what a drill saw a detach do to the old writer.
type DetachEffect string

// The effects.
const (
	DetachStopsWriter  DetachEffect = "stops-writer"
	DetachLeavesWriter DetachEffect = "leaves-writer"
	// DetachNotMeasured means that no detach met a writer that still ran.
	DetachNotMeasured DetachEffect = "not-measured"
	DetachNoStep      DetachEffect = "no-attach-step"
)

// DetachEffects lists them all.
var DetachEffects = []DetachEffect{DetachStopsWriter, DetachLeavesWriter, DetachNotMeasured, DetachNoStep}

// DrillResult is what a drill has measured.
type DrillResult struct {
	PluginID string
	Fault    DrillFault
	At       time.Time
	// Moved means that the job wrote on another node while the fault lasted, with no help.
	Moved bool
	// OutageSeconds is the longest time with no write. OverlapSeconds is how long there were two writers.
	OutageSeconds, OverlapSeconds float64
	// LostWrites counts those that the storage had acknowledged, and that are not on the volume.
	LostWrites int
	Detach     DetachEffect
}

// Passed reports whether the job moved with one writer, and lost nothing.
func (r DrillResult) Passed() bool { return r.Moved && r.OverlapSeconds == 0 && r.LostWrites == 0 }

// DrillTarget is a node that the region can spare for a fault.
type DrillTarget struct{ NodeID, NodeName string }

// CheckDrill refuses a fault that would cost the quorum, or whose writes would make Nomad release a claim that
// must stay. The node is a name, an ID or a prefix.
func (c *Client) CheckDrill(ctx context.Context, node string, fault DrillFault) (*DrillTarget, error) {
	return do[DrillTarget](ctx, c, http.MethodGet, "/v1/csi/drill", url.Values{"node": {node}, "fault": {string(fault)}})
}

// RecordDrill keeps a result as its plugin's last of that fault, and in the history. It returns what was stored.
func (c *Client) RecordDrill(ctx context.Context, node string, result DrillResult) (*DrillResult, error) {
	seconds := func(n float64) []string { return []string{strconv.FormatFloat(n, 'f', -1, 64) + "s"} }
	return do[DrillResult](ctx, c, http.MethodPut, "/v1/csi/drill", url.Values{
		"node": {node}, "plugin": {result.PluginID}, "fault": {string(result.Fault)}, "moved": {strconv.FormatBool(result.Moved)},
		"outage": seconds(result.OutageSeconds), "overlap": seconds(result.OverlapSeconds), "lost": {strconv.Itoa(result.LostWrites)}, "detach": {string(result.Detach)},
	})
}
