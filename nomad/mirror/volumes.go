package mirror

import (
	"context"
	"errors"
	"slices"

	"github.com/nomad-csi/nomad-csi/nomad/rpc"
	"github.com/nomad-csi/nomad-csi/nomad/state"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

const (
	// fewVolumes is how many claimed volumes are simply all read. Beyond it, one list of the
	// allocations is cheaper, and shows which volumes need reading.
	fewVolumes = 16
	// rowsPerRead is how many rows of that list cost as much as reading one volume.
	rowsPerRead = 25
)

func (r *refresh) readVolumeList(ctx context.Context) error {
	stubs, err := r.source.Volumes(ctx)
	if err != nil {
		return err
	}
	known, listed := make(map[structs.Key]uint64, len(stubs)), make(map[structs.Key]uint64, len(stubs))
	for _, volume := range r.before.Volumes {
		known[volume.Key] = volume.ModifyIndex
	}
	for _, stub := range stubs {
		listed[stub.Key] = stub.ModifyIndex
	}
	if err := r.readVolumes(ctx, differing(known, listed)); err != nil {
		return err
	}
	for _, stub := range stubs {
		if volume := r.volumes[stub.Key]; volume != nil && volume.Unreadable {
			volume.Disk, volume.ModifyIndex = stub.Disk, stub.ModifyIndex
		}
	}
	return nil
}

// readAllocIndex comes before every read of a volume, so that none is older than the index.
func (r *refresh) readAllocIndex(ctx context.Context) error {
	index, err := r.source.AllocIndex(ctx)
	r.allocsChanged, r.claimsReadAt = err != nil || index != r.claimsReadAt, index
	return unlessDenied(err)
}

func (r *refresh) readClaims(ctx context.Context) error {
	claimed := slices.DeleteFunc(slices.Clone(r.before.Volumes), func(v *structs.Volume) bool { return len(v.Claims) == 0 && !v.Unreadable })
	if len(claimed) > fewVolumes {
		if !r.allocsChanged && r.before.Unseen() == "" {
			return nil
		}
		live, err := r.source.Allocs(ctx, rowsPerRead*len(claimed), structs.AllocRunning, structs.AllocUnknown, structs.AllocPending)
		if unlessDenied(err) != nil {
			return err
		}
		indexes := make(map[string]uint64, len(live))
		for _, alloc := range live {
			indexes[alloc.ID] = alloc.ModifyIndex
		}
		claimed = slices.DeleteFunc(claimed, func(v *structs.Volume) bool {
			return !v.Unreadable && !slices.ContainsFunc(v.Claims, func(c structs.Claim) bool {
				return c.Alloc == nil || c.Alloc.ModifyIndex != indexes[c.AllocID]
			})
		})
	}
	return r.readVolumes(ctx, keysOf(claimed))
}

func (r *refresh) readSuspects(ctx context.Context) error {
	return r.readVolumesWith(ctx, func(c structs.Claim) bool {
		return c.AllocStatus() != structs.AllocRunning || c.Alloc.Stopping || r.before.Node(c.NodeID).Status != structs.NodeReady
	})
}

func (r *refresh) readVolumesWith(ctx context.Context, wanted func(structs.Claim) bool) error {
	var keys []structs.Key
	for _, volume := range r.before.Volumes {
		if slices.ContainsFunc(volume.Claims, wanted) {
			keys = append(keys, volume.Key)
		}
	}
	return r.readVolumes(ctx, keys)
}

func (r *refresh) readVolumes(ctx context.Context, keys []structs.Key) error {
	keys = slices.DeleteFunc(keys, func(key structs.Key) bool { _, read := r.volumes[key]; return read })
	read, err := readAll(ctx, keys, r.readVolume)
	for key, volume := range read {
		r.volumes[key] = volume
		if r.lostAClaim(key, volume) {
			// Whether a detach is owed depends on the nodes and controllers at this moment.
			r.scope |= Plugins | Nodes
		}
		if volume == nil {
			r.change(func(txn *state.Txn) { txn.DeleteVolume(key) })
			continue
		}
		r.change(func(txn *state.Txn) { txn.PutVolume(volume) })
		for _, claim := range volume.Claims {
			r.name(claim.NodeID, "")
			if claim.Alloc != nil {
				r.name(claim.NodeID, claim.Alloc.NodeName)
			}
		}
	}
	return err
}

func (r *refresh) readVolume(ctx context.Context, key structs.Key) (*structs.Volume, error) {
	volume, err := r.source.Volume(ctx, key)
	if !errors.Is(err, rpc.ErrDenied) {
		return volume, err
	}
	denied := structs.Volume{Key: key}
	if old := r.before.Volume(key); old != nil {
		denied = *old
	}
	denied.Unreadable = true
	return &denied, nil
}

func (r *refresh) lostAClaim(key structs.Key, now *structs.Volume) bool {
	old := r.before.Volume(key)
	return old != nil && slices.ContainsFunc(old.Claims, func(c structs.Claim) bool { return now == nil || now.Claim(c.AllocID) == nil })
}

func keysOf(volumes []*structs.Volume) []structs.Key {
	keys := make([]structs.Key, len(volumes))
	for i, volume := range volumes {
		keys[i] = volume.Key
	}
	return keys
}
