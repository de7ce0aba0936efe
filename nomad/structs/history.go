package structs

import (
	"fmt"
	"time"
)

// HistoryPrefix starts the paths of the history's pages. They are no part of what a release is decided on.
const HistoryPrefix = "history/"

// HistoryPage is a stretch of the history.
type HistoryPage struct {
	Number  uint64  `json:"number"`
	Entries []Entry `json:"entries"`
}

// Path implements Record. The paths sort as the numbers do.
func (p HistoryPage) Path() string { return fmt.Sprintf("%s%010d", HistoryPrefix, p.Number) }

// EntryKind is what an entry of the history tells of. The values are stored, and appear in JSON.
type EntryKind string

// The kinds of entry.
const (
	EntrySilent         EntryKind = "node-silent"
	EntryPoweringOff    EntryKind = "powering-off"
	EntryMachineOff     EntryKind = "machine-off"
	EntryHeld           EntryKind = "held"
	EntryReleased       EntryKind = "released"
	EntryOthersReleased EntryKind = "released-by-others"
	EntryFailed         EntryKind = "release-failed"
	EntryMarkedDown     EntryKind = "marked-down"
	EntryPurged         EntryKind = "node-purged"
	EntryJobMoved       EntryKind = "job-moved"
	EntryReplacedBroken EntryKind = "replaced-broken"
	EntryGhostEnded     EntryKind = "ghost-ended"
	EntryRunsAgain      EntryKind = "runs-again"
	EntryRecovered      EntryKind = "recovered"
	EntryNodeBack       EntryKind = "node-back"
	EntryNeedsPerson    EntryKind = "needs-person"
	EntryPluginRemoved  EntryKind = "plugin-removed"
	EntryOperator       EntryKind = "operator"
	EntryJobDown        EntryKind = "job-down"
	EntryJobStopped     EntryKind = "job-stopped"
	EntryBlind          EntryKind = "watcher-blind"
	EntryDrill          EntryKind = "drill"
	EntrySees           EntryKind = "watcher-sees"
)

// Occasion is what happened, and on which node.
type Occasion struct {
	Kind     EntryKind `json:"kind"`
	NodeID   NodeID    `json:"node_id,omitempty"`
	NodeName string    `json:"node_name,omitempty"`
	// Namespace is that of the entry's volumes and job.
	Namespace string   `json:"namespace,omitempty"`
	Job       string   `json:"job,omitempty"`
	Evidence  Evidence `json:"evidence,omitempty"`
	Actor     string   `json:"actor,omitempty"`
	Detail    string   `json:"detail,omitempty"`
}

// Entry is one occasion, for any number of volumes.
type Entry struct {
	At time.Time `json:"at"`
	Occasion
	Volumes []string `json:"volumes,omitempty"`
	// Jobs are those whose outage the entry begins, goes on with or ends.
	Jobs []string `json:"jobs,omitempty"`
}
