package state

import (
	"cmp"
	"maps"
	"reflect"
	"slices"

	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// PutVolume stores a volume, and carries over what was seen of its claims before.
func (t *Txn) PutVolume(read *structs.Volume) {
	volume := *read
	volume.Claims = slices.Clone(read.Claims)
	old, _ := volumes.get(t.txn, keyID(volume.Key))
	for i := range volume.Claims {
		claim, before := &volume.Claims[i], &structs.Claim{}
		if old != nil {
			before = cmp.Or(old.Claim(claim.AllocID), before)
		}
		claim.LastSeen = cmp.Or(claim.Alloc, before.LastSeen)
		if claim.Ended() {
			claim.EndedAt = cmp.Or(before.EndedAt, t.now)
		}
		if lastTaskDied(before.Alloc, claim.Alloc) {
			claim.EndedAt = t.now
		}
		claim.PhaseAt = t.now
		if claim.Phase == before.Phase {
			claim.PhaseAt = before.PhaseAt
		}
	}
	// Most reads of a sweep find no change, and an insert copies a path of each index.
	if !reflect.DeepEqual(old, &volume) {
		volumes.put(t.txn, &volume)
	}
}

// lastTaskDied spots the end of a poststop task, which can come long after its allocation failed.
func lastTaskDied(before, now *structs.Alloc) bool {
	return before != nil && now != nil && now.Status.Finished() && before.TasksAlive && !now.TasksAlive
}

// DeleteVolume forgets a volume.
func (t *Txn) DeleteVolume(key structs.Key) { volumes.delete(t.txn, keyID(key)) }

// SetListings replaces what the storage said about a plugin's disks. A stray that was listed
// before keeps its history.
func (t *Txn) SetListings(plugin string, all []*structs.Listing) {
	before := map[structs.Disk]map[structs.HostID]structs.Stray{}
	for _, listing := range listings.all(t.txn) {
		if listing.Disk.Plugin == plugin {
			before[listing.Disk] = listing.Strays
			listings.delete(t.txn, diskID(listing.Disk))
		}
	}
	for _, read := range all {
		listing := *read
		listing.Strays = map[structs.HostID]structs.Stray{}
		for host := range read.Strays {
			listing.Strays[host] = cmp.Or(before[listing.Disk][host], structs.Stray{Since: t.now})
		}
		listings.put(t.txn, &listing)
	}
}

// NoteDetached records that a detach from the node's host succeeded, so that neither a claim that
// is still there nor a stale listing asks for another.
func (t *Txn) NoteDetached(disk structs.Disk, node *structs.Node, host structs.HostID) {
	t.inSameOutage(node, func(seen *structs.NodeSeen) { seen.Detached = append(slices.Clone(seen.Detached), disk) })
	old, ok := listings.get(t.txn, diskID(disk))
	if !ok {
		return
	}
	if stray, ok := old.Strays[host]; ok {
		listing := *old
		listing.Strays = maps.Clone(old.Strays)
		stray.Detached = true
		listing.Strays[host] = stray
		listings.put(t.txn, &listing)
	}
}
