package sandbox

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

const cgroupRoot = "/sys/fs/cgroup"

// cgroup names a control group in every hierarchy. Inside the sandbox it stands in for the root, so
// that Nomad's clients keep out of the host's groups, and theirs can be found and removed.
type cgroup string

// onlyV2 reports whether the host has the one hierarchy of cgroups v2.
func onlyV2() bool {
	var mounted unix.Statfs_t
	return unix.Statfs(cgroupRoot, &mounted) == nil && mounted.Type == unix.CGROUP2_SUPER_MAGIC
}

// Machine is the command that runs a program as the first process of a machine of its own.
func Machine(argv ...string) []string {
	unshare := []string{"unshare", "--mount", "--pid", "--fork", "--mount-proc"}
	// Under v1, Nomad finds its groups from the path of its own. Under v2 it does not, and a
	// namespace would keep it from starting tasks in them.
	if !onlyV2() {
		unshare = append(unshare, "--cgroup")
	}
	return append(unshare, argv...)
}

func newCgroup() (cgroup, error) {
	group := cgroup("nomad-csi-" + rand.Text()[:8])
	if onlyV2() {
		const needed = "+cpuset +cpu +io +memory +pids"
		if err := os.WriteFile(cgroupRoot+"/cgroup.subtree_control", []byte(needed), 0); err != nil {
			return group, fmt.Errorf("cannot turn on the cgroup controllers that Nomad needs (%s): run this on a host or in a VM, not in a container: %w", needed, err)
		}
		return group, os.Mkdir(group.dirs()[cgroupRoot], 0o755)
	}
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
	if onlyV2() {
		// Not below our own group: one that holds processes cannot hand controllers down.
		return map[string]string{cgroupRoot: filepath.Join(cgroupRoot, string(g))}
	}
	dirs := map[string]string{}
	table, _ := os.ReadFile("/proc/self/cgroup") // a kernel without cgroups has nothing to clean
	for line := range strings.Lines(string(table)) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		if len(fields) < 3 {
			continue
		}
		mount := filepath.Join(cgroupRoot, cmp.Or(strings.TrimPrefix(fields[1], "name="), "unified"))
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
		if !onlyV2() {
			if err := os.WriteFile(filepath.Join(dir, "cgroup.procs"), []byte("0"), 0); err != nil {
				return err
			}
		}
		if err := errors.Join(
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
