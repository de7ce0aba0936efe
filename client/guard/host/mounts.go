//go:build linux

package host

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"

	"github.com/nomad-csi/nomad-csi/client/guard/lease"
)

// The directories of a node plugin, in which Nomad has it mount volumes.
const (
	publishedDir = "per-alloc"
	stagedDir    = "staging"
)

// csiPath matches under any data directory, so that a wrong setting cannot hide a mount. Some plugins
// stage in a directory below the one that they are given.
var csiPath = regexp.MustCompile(`(?s)^(?P<plugin>.*/csi/(?:node|monolith)/.+?)/(?:` + publishedDir + `/(?P<alloc>[0-9a-f-]{36})|` + stagedDir +
	`)/(?P<volume>.+)/(?P<usage>(?P<access>r[wo])-(?P<attachment>file-system|block-device)-[a-z-]+)(?:/.*)?$`)

// place is what a mount's path says.
type place struct {
	pluginDir, alloc, usage string
	// volume starts with its namespace, in the staging paths of later releases.
	volume        string
	writes, isRaw bool
}

func placeOf(path string) (place, bool) {
	match := csiPath.FindStringSubmatch(path)
	if match == nil {
		return place{}, false
	}
	part := func(name string) string { return match[csiPath.SubexpIndex(name)] }
	return place{
		pluginDir: part("plugin"), alloc: part("alloc"), usage: part("usage"), volume: part("volume"),
		writes: part("access") == "rw", isRaw: part("attachment") == "block-device",
	}, true
}

// stages reports whether this is where the published volume is staged.
func (p place) stages(published place) bool {
	return p.alloc == "" && published.alloc != "" && p.pluginDir == published.pluginDir && p.usage == published.usage &&
		(p.volume == published.volume || strings.HasSuffix(p.volume, "/"+published.volume))
}

// mount is a CSI volume that is mounted for writing.
type mount struct {
	place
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
		if at, ok := placeOf(info.Mountpoint); ok && at.writes {
			found = append(found, mount{at, info})
		}
	}
	return found
}

func sameDevice(a, b *mountinfo.Info) bool { return a.Major == b.Major && a.Minor == b.Minor }

// holdings leaves out a staged volume that a published one stands for, or that writes nothing by itself.
func (t mountTable) holdings() []lease.Holding {
	var holdings []lease.Holding
	mounts := t.volumes()
	for _, m := range mounts {
		holding := lease.Holding{Path: m.Mountpoint, Alloc: m.alloc, Volume: m.volume, Kind: t.kind(m)}
		published := slices.ContainsFunc(mounts, func(other mount) bool { return m.stages(other.place) && sameDevice(m.Info, other.Info) })
		if (m.alloc != "" || !published && holding.Kind != lease.Share) && !slices.Contains(holdings, holding) {
			holdings = append(holdings, holding)
		}
	}
	return holdings
}

func (t mountTable) kind(m mount) lease.Kind {
	switch {
	case m.isRaw:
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
		_, isVolume := placeOf(other.Mountpoint)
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
	mounts := t.volumes()
	for _, staged := range mounts {
		users := slices.DeleteFunc(slices.Clone(mounts), func(m mount) bool { return !staged.stages(m.place) })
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
		dirs = append(dirs, m.pluginDir)
	}
	slices.Sort(dirs)
	return slices.Compact(dirs)
}
