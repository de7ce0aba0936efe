package structs

import (
	"slices"
	"time"
)

// Attachment is a disk on a host.
type Attachment struct {
	Disk Disk
	Host HostID
}

// Listing is what a plugin's storage last said about its disks, beside what the claims say.
type Listing struct {
	Plugin string
	// TriedAt is when the last try began. Failure says why it failed, and the rest is then older.
	TriedAt time.Time
	Failure error
	// TakenAt is when the last good listing began.
	TakenAt time.Time
	// Hosts is by external ID. Paging can skip a disk, so one that is missing proves nothing.
	Hosts map[string][]HostID

	// Strays are the attachments that no claim accounts for, each with when it was first listed.
	Strays map[Attachment]time.Time
	// Clear are the detaches that were owed when it was taken, from hosts that do not have the disk.
	Clear []OwedDetach
	// Missing are the claims that were running when it was taken, on hosts that do not have the disk.
	Missing []ClaimID
	// MissingSince is when each of those was first missing, in a row of listings.
	MissingSince map[ClaimID]time.Time
	// FirstAt is when this process took its first. NamesHosts means that one has named the host of a claim.
	FirstAt    time.Time
	NamesHosts bool
}

// Lacks reports whether the storage listed the disk, and without the host.
func (l *Listing) Lacks(a Attachment) bool {
	hosts, listed := l.Hosts[a.Disk.ExternalID]
	return listed && !slices.Contains(hosts, a.Host)
}

// ClaimID names a claim.
type ClaimID struct {
	Volume Key
	Alloc  string
}

// Answered is a detach of this process that Nomad reported as done. That proves little, since Nomad
// also says so when the plugin answers NotFound.
type Answered struct {
	OwedDetach
	SentAt, At time.Time
}

// FlightStage is how far a detach of this process is.
type FlightStage int

// The stages.
const (
	// FlightUnknown is for one whose answer will never come here.
	FlightUnknown FlightStage = iota
	FlightAwaited
	// FlightOver is for one that has been answered or refused, or was never sent.
	FlightOver
)

// Flight is the last use that this process has made of a plugin's slot.
type Flight struct {
	Plugin string
	Since  time.Time
	Stage  FlightStage
}

// ReleaseFailure is the last error of a volume's release.
type ReleaseFailure struct {
	Volume Key
	Words  string
	At     time.Time
}
