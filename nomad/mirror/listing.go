package mirror

import (
	"context"
	"slices"

	"github.com/nomad-csi/nomad-csi/nomad/state"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// Lister asks the storage for its attachments, as client.Client does.
type Lister interface {
	Attachments(ctx context.Context, namespace, plugin string) (map[string][]structs.HostID, error)
}

// Listable names the plugins that have a volume, and a healthy controller that can list its hosts.
func Listable(view *state.View) []string {
	var ids []string
	for _, plugin := range view.SortedPlugins() {
		able := slices.DeleteFunc(slices.Clone(plugin.Controllers), func(c structs.Instance) bool { return !c.Attaches || !c.ListsHosts })
		if view.CountHealthy(able) > 0 && anyVolume(view, plugin.ID) != nil {
			ids = append(ids, plugin.ID)
		}
	}
	return ids
}

func anyVolume(view *state.View, plugin string) *structs.Volume {
	for _, volume := range view.Volumes {
		if volume.Disk.Plugin == plugin && !volume.Unreadable {
			return volume
		}
	}
	return nil
}

// CompareWithStorage finds the attachments of a plugin that no claim accounts for. A listing takes
// time, so it counts only for hosts that had no claim both before and after it.
func (m *Mirror) CompareWithStorage(ctx context.Context, lister Lister, plugin string) error {
	before := m.store.View()
	volume := anyVolume(before, plugin)
	if volume == nil {
		return nil
	}
	attached, err := lister.Attachments(ctx, volume.Namespace, plugin)
	if err != nil {
		return err
	}
	if err := m.Refresh(ctx, Volumes); err != nil {
		return err
	}
	claimed := map[structs.Disk][]structs.HostID{}
	for _, view := range []*state.View{before, m.store.View()} {
		for _, volume := range view.Volumes {
			if volume.Disk.Plugin != plugin {
				continue
			}
			hosts := claimed[volume.Disk]
			for _, claim := range volume.Claims {
				hosts = append(hosts, view.Host(view.Node(claim.NodeID), plugin))
			}
			claimed[volume.Disk] = hosts
		}
	}
	var listings []*structs.Listing
	for disk, hosts := range claimed {
		if listed, ok := attached[disk.ExternalID]; ok {
			listing := compare(disk, listed, hosts, before.Memory.Owed)
			if len(listing.Strays)+len(listing.Clear) > 0 {
				listings = append(listings, listing)
			}
		}
	}
	m.store.Update(m.now(), func(txn *state.Txn) { txn.SetListings(plugin, listings) })
	return nil
}

func compare(disk structs.Disk, listed, claimed []structs.HostID, owed []structs.OwedDetach) *structs.Listing {
	listing := &structs.Listing{Disk: disk, Strays: map[structs.HostID]structs.Stray{}}
	for _, host := range listed {
		if host != "" && !slices.Contains(claimed, host) {
			listing.Strays[host] = structs.Stray{}
		}
	}
	for _, debt := range owed {
		if debt.Disk() == disk && !slices.Contains(listed, debt.Host) && !slices.Contains(claimed, debt.Host) {
			listing.Clear = append(listing.Clear, debt)
		}
	}
	return listing
}
