package mirror

import (
	"context"
	"slices"
	"time"

	"github.com/nomad-csi/nomad-csi/nomad/state"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// Lister asks the storage for its attachments, as rpc.Client does.
type Lister interface {
	Attachments(ctx context.Context, namespace, plugin string) (map[string][]structs.HostID, error)
}

// listTimeout keeps a controller that hangs from holding up whoever waits for its listing.
const listTimeout = 30 * time.Second

// List asks a plugin's storage for its attachments, unless a try has begun since the given time.
// The outcome, also a failure, is in the store's listing.
func (m *Mirror) List(ctx context.Context, lister Lister, plugin string, since time.Time) {
	turn, _ := m.listing.LoadOrStore(plugin, make(chan struct{}, 1))
	_ = inTurn(ctx, turn.(chan struct{}), func() error { // it fails only if the caller has gone
		before, began := m.store.View(), m.now()
		i := slices.IndexFunc(before.Volumes, func(v *structs.Volume) bool { return v.Disk.Plugin == plugin && !v.Unreadable })
		if i < 0 || before.Listing(plugin).TriedAt.After(since) {
			return nil
		}
		ctx, cancel := context.WithTimeout(ctx, listTimeout)
		defer cancel()
		hosts, err := lister.Attachments(ctx, before.Volumes[i].Namespace, plugin)
		var after *state.View
		if err == nil {
			after, err = m.Read(ctx, Volumes)
		}
		m.store.Update(m.now(), func(txn *state.Txn) {
			if err != nil {
				txn.NoteFailedListing(before, plugin, began, err)
			} else {
				txn.PutListing(before, after, plugin, began, hosts)
			}
		})
		return nil
	})
}
