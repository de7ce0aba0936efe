package sandbox

import (
	"cmp"
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

// cgroup names a control group below ours in every v1 hierarchy. Inside the sandbox it stands in
// for the root, so that the groups of killed Nomad clients can be found and removed. On a host
// with only cgroups v2 it does nothing.
type cgroup string

func newCgroup() (cgroup, error) {
	group := cgroup("nomad-csi-" + rand.Text()[:8])
	for _, dir := range group.dirs() {
		if err := os.Mkdir(dir, 0o755); err != nil {
			return group, err
		}
		// A new cpuset has no processors or memory, and so admits no process.
		for _, name := range []string{"cpuset.cpus", "cpuset.mems"} {
			if value, err := os.ReadFile(filepath.Join(dir, "..", name)); err == nil {
				if err := os.WriteFile(filepath.Join(dir, name), value, 0); err != nil {
					return group, err
				}
			}
		}
	}
	return group, nil
}

// dirs maps the mount point of each hierarchy to the group's directory in it.
func (g cgroup) dirs() map[string]string {
	dirs := map[string]string{}
	table, _ := os.ReadFile("/proc/self/cgroup") // a kernel without cgroups has nothing to clean
	for line := range strings.Lines(string(table)) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		if len(fields) < 3 {
			continue
		}
		mount := "/sys/fs/cgroup/" + cmp.Or(strings.TrimPrefix(fields[1], "name="), "unified")
		if _, err := os.Stat(mount); err == nil {
			dirs[mount] = filepath.Join(mount, fields[2], string(g))
		}
	}
	return dirs
}

func (g cgroup) enter() error {
	const stopover = "/run/cgroup"
	if err := os.Mkdir(stopover, 0o755); err != nil {
		return err
	}
	for mount, dir := range g.dirs() {
		if err := errors.Join(
			os.WriteFile(filepath.Join(dir, "cgroup.procs"), []byte("0"), 0),
			syscall.Mount(dir, stopover, "", syscall.MS_BIND, ""),
			syscall.Unmount(mount, syscall.MNT_DETACH),
			syscall.Mount(stopover, mount, "", syscall.MS_MOVE, ""),
		); err != nil {
			return err
		}
	}
	return nil
}

// remove is best effort: an empty group that stays behind harms nothing.
func (g cgroup) remove() {
	var dirs []string
	for _, root := range g.dirs() {
		_ = filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
			if err == nil && entry.IsDir() {
				dirs = append(dirs, path)
			}
			return nil
		})
	}
	for _, dir := range slices.Backward(dirs) {
		_ = syscall.Rmdir(dir)
	}
}
