package state

import (
	"cmp"
	"reflect"
	"slices"

	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// PutVolume stores a volume, and carries over what was seen of its claims before.
func (t *Txn) PutVolume(read *structs.Volume) {
	volume := *read
	volume.Claims = slices.Clone(read.Claims)
	old, _ := volumes.get(t.txn, keyID(volume.Key))
	if volume.ChangedAt = t.now; old != nil && old.ModifyIndex == volume.ModifyIndex {
		volume.ChangedAt = old.ChangedAt
	}
	if old != nil && old.CreateIndex == volume.CreateIndex {
		volume.Departures = t.departures(old, &volume)
	}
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
			claim.PhaseAt, claim.Rewrites = before.PhaseAt, before.Rewrites
			if claim.Phase.Begun() && old.ModifyIndex != volume.ModifyIndex {
				claim.Rewrites[0] = t.now
				copy(claim.Rewrites[1:], before.Rewrites[:])
			}
		}
	}
	// Most reads of a sweep find no change, and an insert copies a path of each index.
	if !reflect.DeepEqual(old, &volume) {
		volumes.put(t.txn, &volume)
	}
}

// mostDepartures keeps a volume that many nodes share from remembering them all.
const mostDepartures = 16

// departures keeps one that was never told to stop over one that was, since its task is the one that may run on.
func (t *Txn) departures(old, now *structs.Volume) []structs.Departure {
	all := old.Departures
	wasWanted := func(c structs.Claim) bool {
		return c.LastSeen != nil && c.LastSeen.Status == structs.AllocRunning && !c.LastSeen.Stopping
	}
	for _, claim := range old.Claims {
		if now.Claim(claim.AllocID) != nil {
			continue
		}
		if last := old.LastOn(claim.NodeID); wasWanted(last.Claim) && !wasWanted(claim) {
			claim.AllocID, claim.LastSeen = last.AllocID, last.LastSeen
		}
		all = slices.DeleteFunc(slices.Clone(all), func(d structs.Departure) bool { return d.NodeID == claim.NodeID })
		all = append(all[max(0, len(all)+1-mostDepartures):], structs.Departure{Claim: claim, At: t.now})
	}
	return all
}

// lastTaskDied spots the end of a poststop task, which can come long after its allocation failed.
func lastTaskDied(before, now *structs.Alloc) bool {
	return before != nil && now != nil && now.Status.Finished() && before.TasksAlive && !now.TasksAlive
}

// DeleteVolume forgets a volume.
func (t *Txn) DeleteVolume(key structs.Key) { volumes.delete(t.txn, keyID(key)) }
