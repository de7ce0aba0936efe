package structs

import (
	"fmt"
	"time"
)

// These records are for "csi setup" and "csi drill". No release is decided on them.
const (
	DrillPrefix = "drill/"
	SetupPrefix = "setup/"
)

// DrillFault is what a drill does to a node.
type DrillFault string

// DetachEffect is what a drill saw a detach do to the old writer.
type DetachEffect string

// DrillResult is a plugin's last drill of one fault.
type DrillResult struct {
	Plugin         string       `json:"plugin"`
	Fault          DrillFault   `json:"fault"`
	At             time.Time    `json:"at"`
	Moved          bool         `json:"moved"`
	OutageSeconds  float64      `json:"outage_seconds"`
	OverlapSeconds float64      `json:"overlap_seconds"`
	LostWrites     int          `json:"lost_writes"`
	Detach         DetachEffect `json:"detach"`
}

// Path implements Record.
func (r DrillResult) Path() string { return DrillPrefix + digest(r.Plugin, string(r.Fault)) }

// DrillRun is all that a drill has to take away again. It is stored before each change.
type DrillRun struct {
	ID        string     `json:"id"`
	Namespace string     `json:"namespace"`
	Volume    string     `json:"volume"`
	NodeID    NodeID     `json:"node_id"`
	NodeName  string     `json:"node_name"`
	Fault     DrillFault `json:"fault"`
	// Eligible is what the node was before.
	Eligible bool `json:"eligible"`
	// Created means that the drill has made the volume, and Empty that its writer has found nothing on it.
	Created bool `json:"created,omitempty"`
	Empty   bool `json:"empty,omitempty"`
	Staged  bool `json:"staged,omitempty"`
}

// Path implements Record.
func (DrillRun) Path() string { return "drill-run" }

// ProgramVolume is the host volume as which a client offers this program, for a drill's writer.
const ProgramVolume = "nomad-csi"

// CutMetaKey is the node meta key through which a drill has a node's observer cut it off.
const CutMetaKey = "unique.nomad-csi.cut"

// LongestCut bounds an order.
const LongestCut = 10 * time.Minute

// CutOrder holds only while its allocation runs on the node, and only once.
type CutOrder struct {
	Alloc string
	For   time.Duration
}

// String is the value of the meta key.
func (o CutOrder) String() string { return fmt.Sprintf("%s %.0f", o.Alloc, o.For.Seconds()) }

// ParseCutOrder gives the zero order for a value that it does not understand.
func ParseCutOrder(value string) CutOrder {
	var alloc string
	var seconds int
	if _, err := fmt.Sscanf(value, "%s %d", &alloc, &seconds); err != nil || seconds <= 0 || seconds > int(LongestCut.Seconds()) {
		return CutOrder{}
	}
	return CutOrder{alloc, time.Duration(seconds) * time.Second}
}

// SetupStage is how far "csi setup" is on a server.
type SetupStage string

// The stages.
const (
	// SetupAwaitsGuards means that the server restarts once more, when every client has a guard.
	SetupAwaitsGuards SetupStage = "awaits-guards"
	SetupDone         SetupStage = "done"
	SetupUndone       SetupStage = "undone"
)

// SetupRecord is one server's.
type SetupRecord struct {
	Server string     `json:"server"`
	Stage  SetupStage `json:"stage"`
}

// Path implements Record.
func (r SetupRecord) Path() string { return SetupPrefix + digest(r.Server) }

// Turn is held by the one command in the region that may take a machine away.
type Turn struct {
	Holder string `json:"holder"`
	// Renewals makes each write a change.
	Renewals int `json:"renewals"`
}

// Path implements Record.
func (Turn) Path() string { return "turn" }
