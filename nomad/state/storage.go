package state

import (
	"cmp"
	"slices"
	"time"

	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// keepAnswered is long enough for the claim to be freed, and for the storage to be listed.
const keepAnswered = time.Hour

// NoteAnswered records that Nomad reported a detach of ours as done.
func (t *Txn) NoteAnswered(detach structs.OwedDetach, sentAt time.Time) {
	for _, old := range answered.all(t.txn) {
		if t.now.Sub(old.At) > keepAnswered {
			answered.delete(t.txn, answered.id(old))
		}
	}
	answered.put(t.txn, structs.Answered{OwedDetach: detach, SentAt: sentAt, At: t.now})
	t.NoteFlight(structs.DetachSlot{Plugin: detach.Plugin, Since: sentAt}, structs.FlightOver)
}

// failureLasts is longer than any pause between two tries.
const failureLasts = 150 * time.Second

// NoteFailure records why a volume's release has failed or, with "", that it is over.
func (t *Txn) NoteFailure(volume structs.Key, words string) {
	for _, old := range failures.all(t.txn) {
		if old.Volume == volume || t.now.Sub(old.At) > failureLasts {
			failures.delete(t.txn, keyID(old.Volume))
		}
	}
	if words != "" {
		failures.put(t.txn, structs.ReleaseFailure{Volume: volume, Words: words, At: t.now})
	}
}

// Failure is why a volume's release has failed lately, or "".
func (v *View) Failure(volume structs.Key, now time.Time) string {
	if failure, _ := failures.get(v.txn, keyID(volume)); now.Sub(failure.At) <= failureLasts {
		return failure.Words
	}
	return ""
}

// NoteFlight records how far this process is with its use of a slot.
func (t *Txn) NoteFlight(slot structs.DetachSlot, stage structs.FlightStage) {
	flights.put(t.txn, structs.Flight{Plugin: slot.Plugin, Since: slot.Since, Stage: stage})
}

// Flight is what this process knows of the detach in a slot.
func (v *View) Flight(slot structs.DetachSlot) structs.FlightStage {
	if flight, _ := flights.get(v.txn, slot.Plugin); flight.Since.Equal(slot.Since) {
		return flight.Stage
	}
	return structs.FlightUnknown
}

// Answered returns the last detach of this attachment that Nomad reported to this process as done.
func (v *View) Answered(a structs.Attachment) (structs.Answered, bool) {
	return answered.get(v.txn, attachmentID(a))
}

// AllAnswered lists those of the last hour.
func (v *View) AllAnswered() []structs.Answered { return answered.all(v.txn) }

// Listing is what the storage last said about a plugin's disks. It is empty if it was never asked.
func (v *View) Listing(plugin string) *structs.Listing {
	listing, _ := listings.get(v.txn, plugin)
	return cmp.Or(listing, &structs.Listing{Plugin: plugin})
}

// NoteFailedListing records a try that began at that time.
func (t *Txn) NoteFailedListing(before *View, plugin string, began time.Time, failure error) {
	listing := *before.Listing(plugin)
	listing.TriedAt, listing.Failure = began, failure
	listings.put(t.txn, &listing)
}

// PutListing compares what the storage said with the claims. A listing takes time, so it speaks
// only of what was the same in the views before and after it.
func (t *Txn) PutListing(before, after *View, plugin string, began time.Time, hosts map[string][]structs.HostID) {
	last := before.Listing(plugin)
	listing := &structs.Listing{Plugin: plugin, TriedAt: began, TakenAt: began, Hosts: hosts, Strays: map[structs.Attachment]time.Time{},
		MissingSince: map[structs.ClaimID]time.Time{}, FirstAt: cmp.Or(last.FirstAt, began), NamesHosts: last.NamesHosts}
	claimed, running := map[structs.Attachment]bool{}, map[structs.ClaimID]bool{}
	for _, view := range []*View{before, after} {
		for _, volume := range volumes.referringTo(view.txn, plugin) {
			for _, claim := range volume.Claims {
				node, id := view.Node(claim.NodeID), structs.ClaimID{Volume: volume.Key, Alloc: claim.AllocID}
				attachment := structs.Attachment{Disk: volume.Disk, Host: view.Host(node, plugin)}
				claimed[attachment] = true
				listing.NamesHosts = listing.NamesHosts || slices.Contains(hosts[volume.Disk.ExternalID], attachment.Host)
				if !claim.Runs(node) || attachment.Host == "" || !listing.Lacks(attachment) {
					continue
				}
				if running[id] {
					listing.Missing, listing.MissingSince[id] = append(listing.Missing, id), cmp.Or(last.MissingSince[id], t.now)
				}
				running[id] = true
			}
		}
	}
	for _, volume := range volumes.referringTo(after.txn, plugin) {
		for _, host := range hosts[volume.Disk.ExternalID] {
			if attachment := (structs.Attachment{Disk: volume.Disk, Host: host}); host != "" && !claimed[attachment] {
				listing.Strays[attachment] = cmp.Or(last.Strays[attachment], t.now)
			}
		}
	}
	listing.Clear = slices.DeleteFunc(slices.Clone(before.Memory.Owed), func(owed structs.OwedDetach) bool {
		return owed.Plugin != plugin || claimed[owed.Attachment()] || !listing.Lacks(owed.Attachment())
	})
	listings.put(t.txn, listing)
}
