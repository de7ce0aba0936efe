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
