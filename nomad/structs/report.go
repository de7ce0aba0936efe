package structs

import "time"

// QuestionMetaKey is the node meta key through which a node's observer is asked what runs there. With
// its first word, a change leaves the node in its class.
const QuestionMetaKey = "unique.nomad-csi.question"

// The node events that carry a report have this subsystem, and the report's JSON under this detail.
const (
	ReportSubsystem = "nomad-csi"
	ReportDetail    = "report"
)

// Report is all that a node's observer has to say. Each replaces the last. Observers and watchers
// are upgraded at different times, so its fields keep their names.
type Report struct {
	Troubles []Trouble `json:"troubles,omitempty"`
	Answer   Answer    `json:"answer,omitzero"`
	Cut      CutReport `json:"cut,omitzero"`
}

// CutReport says that the node is about to cut itself off for the drill of this allocation, or why it could not.
type CutReport struct {
	Alloc   string `json:"alloc"`
	Failure string `json:"failure,omitempty"`
}

// Trouble is a fault of one allocation's mount.
type Trouble struct {
	Alloc  string     `json:"alloc"`
	Volume string     `json:"volume"`
	Fault  MountFault `json:"fault"`
	// Words are the kernel's, or what was seen.
	Words string `json:"words,omitempty"`
}

// MountFault is a kind of trouble.
type MountFault string

// The faults.
const (
	// MountDead never works again. A file system that has gone read-only is one.
	MountDead MountFault = "dead"
	// MountHangs waits for its storage, and may go on when that is back.
	MountHangs MountFault = "hangs"
	// MountForgotten is in use by an allocation that the servers do not list.
	MountForgotten MountFault = "forgotten"
)

// Answer is what was on the node at some time after a question was put. A report alone could be of
// any age, since a snapshot brings old ones back.
type Answer struct {
	Question string   `json:"question"`
	Tenants  []Tenant `json:"tenants,omitempty"`
	// Doubts name the block devices that may be a volume's disk, and are in use by something other than a task.
	Doubts []string `json:"doubts,omitempty"`
}

// Tenant is an allocation that has a process, or that the client still keeps and so could start one for.
type Tenant struct {
	Alloc string `json:"alloc"`
	Runs  bool   `json:"runs,omitempty"`
	// Volumes are the IDs of those that are mounted for it.
	Volumes []string `json:"volumes,omitempty"`
}

// Question is the last that this process has put to a node's observer.
type Question struct {
	Node    NodeID
	ID      string
	AskedAt time.Time
	// Earlier counts those that came shortly before it.
	Earlier int
}
