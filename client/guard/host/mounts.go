//go:build linux

package host

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"

	"github.com/nomad-csi/nomad-csi/client/guard/lease"
	"github.com/nomad-csi/nomad-csi/client/mounts"
)

// mount is a CSI volume that is mounted for writing.
type mount struct {
	mounts.Place
	*mountinfo.Info
}

type mountTable []*mountinfo.Info

func readMounts(path string) (mountTable, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return mountinfo.GetMountsFromReader(file, nil)
}

func (t mountTable) volumes() []mount {
	var found []mount
	for _, info := range t {
		if at, ok := mounts.PlaceOf(info.Mountpoint); ok && at.Writes {
			found = append(found, mount{at, info})
		}
	}
	return found
}

func sameDevice(a, b *mountinfo.Info) bool { return a.Major == b.Major && a.Minor == b.Minor }

// holdings leaves out a staged volume that a published one stands for, or that writes nothing by itself.
func (t mountTable) holdings() []lease.Holding {
	var holdings []lease.Holding
	all := t.volumes()
	for _, m := range all {
		holding := lease.Holding{Path: m.Mountpoint, Alloc: m.Alloc, Volume: m.Volume, Kind: t.kind(m)}
		published := slices.ContainsFunc(all, func(other mount) bool { return m.Stages(other.Place) && sameDevice(m.Info, other.Info) })
		if (m.Alloc != "" || !published && holding.Kind != lease.Share) && !slices.Contains(holdings, holding) {
			holdings = append(holdings, holding)
		}
	}
	return holdings
}

func (t mountTable) kind(m mount) lease.Kind {
	switch {
	case m.IsRaw:
		return lease.Device
	case strings.HasPrefix(m.FSType, "fuse"):
		return lease.FUSE
	case m.FSType == "gfs2" || m.FSType == "ocfs2":
		return lease.Cluster
	case t.isMachinesOwn(m.Info):
		return lease.Share
	case m.Major != 0 || strings.HasPrefix(m.Source, "/dev/"):
		return lease.Block
	}
	return lease.Share
}

// isMachinesOwn knows a plugin that hands out directories of a file system that the machine has
// mounted for itself. To freeze that would stop the whole machine.
func (t mountTable) isMachinesOwn(volume *mountinfo.Info) bool {
	return slices.ContainsFunc(t, func(other *mountinfo.Info) bool {
		_, isVolume := mounts.PlaceOf(other.Mountpoint)
		isPart := other.Root != volume.Root || strings.HasPrefix(volume.Mountpoint, strings.TrimSuffix(other.Mountpoint, "/")+"/")
		return sameDevice(other, volume) && !isVolume && isPart
	})
}

// stagingOf lists the staging mounts that only these holdings use.
func (t mountTable) stagingOf(holdings []lease.Holding) []string {
	goes := func(m mount) bool {
		return slices.ContainsFunc(holdings, func(h lease.Holding) bool { return h.Path == m.Mountpoint })
	}
	var paths []string
	all := t.volumes()
	for _, staged := range all {
		users := slices.DeleteFunc(slices.Clone(all), func(m mount) bool { return !staged.Stages(m.Place) })
		if len(users) > 0 && len(slices.DeleteFunc(users, goes)) == 0 {
			paths = append(paths, staged.Mountpoint)
		}
	}
	return paths
}

// pluginDirs lists the directories of the node plugins that have run here, or have a mount.
func (t mountTable) pluginDirs(stateDir string) []string {
	var dirs []string
	for _, role := range []string{"node", "monolith"} {
		// The mount table has no symbolic links. Both calls fail only where no such plugin has run.
		parent, _ := filepath.EvalSymlinks(filepath.Join(stateDir, "csi", role))
		entries, _ := os.ReadDir(parent)
		for _, entry := range entries {
			if entry.IsDir() {
				dirs = append(dirs, filepath.Join(parent, entry.Name()))
			}
		}
	}
	for _, m := range t.volumes() {
		dirs = append(dirs, m.PluginDir)
	}
	slices.Sort(dirs)
	return slices.Compact(dirs)
}
