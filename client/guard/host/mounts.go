//go:build linux

package host

import (
	"cmp"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"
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

func deviceOf(info *mountinfo.Info) lease.DeviceID {
	return lease.DeviceID(strconv.Itoa(info.Major) + ":" + strconv.Itoa(info.Minor))
}

// rootOf is the part of its file system that a mount shows. NFS has that in the source.
func rootOf(info *mountinfo.Info) string {
	if _, export, ok := strings.Cut(info.Source, ":/"); ok && strings.HasPrefix(info.FSType, "nfs") {
		return filepath.Join("/", export)
	}
	return strings.TrimSuffix(info.Root, "//deleted")
}

func isWithin(path, dir string) bool {
	return path == dir || strings.HasPrefix(path, strings.TrimSuffix(dir, "/")+"/")
}

// holdings leaves out a staged volume that a published one stands for, or that writes nothing by itself.
func (t mountTable) holdings() []lease.Holding {
	all := t.volumes()
	byDevice, others := map[lease.DeviceID][]mount{}, map[lease.DeviceID]mountTable{}
	for _, m := range all {
		byDevice[deviceOf(m.Info)] = append(byDevice[deviceOf(m.Info)], m)
	}
	for _, info := range t {
		if _, isVolume := mounts.PlaceOf(info.Mountpoint); !isVolume && byDevice[deviceOf(info)] != nil {
			others[deviceOf(info)] = append(others[deviceOf(info)], info)
		}
	}
	var holdings []lease.Holding
	at := map[string]int{}
	for _, m := range all {
		device := deviceOf(m.Info)
		holding := lease.Holding{Path: m.Mountpoint, Alloc: m.Alloc, Volume: m.Volume, Kind: others[device].kind(m), Device: device, Root: rootOf(m.Info), Server: serverOf(m.Info)}
		if m.Alloc == "" && (holding.Kind == lease.Share || slices.ContainsFunc(byDevice[device], func(other mount) bool { return m.Stages(other.Place) })) {
			continue
		}
		if i, stacked := at[holding.Path]; stacked {
			holdings[i] = holding
		} else {
			at[holding.Path], holdings = len(holdings), append(holdings, holding)
		}
	}
	return holdings
}

// serverOf is empty for a share that may write to several addresses, or by other means than TCP.
func serverOf(info *mountinfo.Info) string {
	port := map[string]string{"nfs": "2049", "nfs4": "2049", "cifs": "445", "smb3": "445"}[info.FSType]
	if port == "" {
		return ""
	}
	options := map[string]string{}
	for option := range strings.SplitSeq(info.VFSOptions, ",") {
		name, value, _ := strings.Cut(option, "=")
		options[name] = cmp.Or(value, "on")
	}
	if options["multichannel"]+options["max_connect"]+options["rdma"] != "" || !strings.HasPrefix(cmp.Or(options["proto"], "tcp"), "tcp") {
		return ""
	}
	if given := options["port"]; given != "" && given != "0" {
		port = given
	}
	server, err := netip.ParseAddrPort(net.JoinHostPort(options["addr"], port))
	if err != nil {
		return ""
	}
	return server.String()
}

// kind takes the table of the mounts that show the same file system and are no volume's.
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
		return !isWithin(other.Root, volume.Root) || isWithin(volume.Mountpoint, other.Mountpoint)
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
		if staged.Alloc != "" {
			continue
		}
		users := slices.DeleteFunc(slices.Clone(all), func(m mount) bool { return !staged.Stages(m.Place) })
		if len(users) > 0 && len(slices.DeleteFunc(users, goes)) == 0 {
			paths = append(paths, staged.Mountpoint)
		}
	}
	return paths
}

// find gives the uppermost mount of a holding, or nil.
func (t mountTable) find(h lease.Holding) *mountinfo.Info {
	for _, info := range slices.Backward(t) {
		if info.Mountpoint == h.Path && deviceOf(info) == h.Device {
			return info
		}
	}
	return nil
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
