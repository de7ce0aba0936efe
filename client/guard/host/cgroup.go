//go:build linux

package host

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/nomad-csi/nomad-csi/client/procs"
)

// freezer is the hierarchy of cgroups that can freeze.
type freezer struct {
	mountpoint string
	// root is the group that the mount point shows.
	root string
	v2   bool
}

// findFreezer prefers v1, since where both are mounted, that is where tasks get groups of their own.
func findFreezer(table mountTable) (freezer, error) {
	var found freezer
	for _, info := range table {
		if info.FSType == "cgroup" && slices.Contains(strings.Split(info.VFSOptions, ","), "freezer") {
			return freezer{mountpoint: info.Mountpoint, root: info.Root}, nil
		}
		if info.FSType == "cgroup2" && info.Mountpoint == "/sys/fs/cgroup" {
			found = freezer{mountpoint: info.Mountpoint, root: info.Root, v2: true}
		}
	}
	if !found.v2 {
		return found, errors.New("tasks cannot be paused here: mount cgroups v2 at /sys/fs/cgroup, or the freezer of v1")
	}
	return found, nil
}

// groupOf finds a process's group. One that is in none of its own has the empty one.
func (f freezer) groupOf(pid int) (group, error) {
	table, err := os.ReadFile(procs.Path(pid, "cgroup"))
	for line := range strings.Lines(string(table)) {
		fields := strings.SplitN(strings.TrimSuffix(line, "\n"), ":", 3)
		if len(fields) < 3 || f.v2 && fields[0] != "0" || !f.v2 && !slices.Contains(strings.Split(fields[1], ","), "freezer") {
			continue
		}
		if below, err := filepath.Rel(f.root, fields[2]); err == nil && filepath.IsLocal(below) && below != "." {
			return group{dir: filepath.Join(f.mountpoint, below), v2: f.v2}, nil
		}
	}
	return group{}, err
}

// group is one cgroup. One that has been removed is frozen and empty.
type group struct {
	dir string
	v2  bool
}

func (g group) String() string { return "the cgroup " + g.dir }

func (g group) write(file, value string) error {
	f, err := os.OpenFile(filepath.Join(g.dir, file), os.O_WRONLY, 0)
	if err == nil {
		_, err = f.WriteString(value)
		f.Close()
	}
	if _, statErr := os.Stat(g.dir); err != nil && !removed(statErr) {
		return fmt.Errorf("setting the cgroup %s: %w", g.dir, err)
	}
	return nil
}

func removed(err error) bool { return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENODEV) }

func (g group) freeze() error {
	if g.v2 {
		return g.write("cgroup.freeze", "1")
	}
	return g.write("freezer.state", "FROZEN")
}

func (g group) thaw() error {
	if g.v2 {
		return g.write("cgroup.freeze", "0")
	}
	return g.write("freezer.state", "THAWED")
}

func (g group) frozen() bool {
	file, wanted := "freezer.state", "FROZEN\n"
	if g.v2 {
		file, wanted = "cgroup.events", "frozen 1\n"
	}
	state, err := os.ReadFile(filepath.Join(g.dir, file))
	return removed(err) || strings.Contains(string(state), wanted)
}

// signal reaches every process, and reports whether there was one.
func (g group) signal(signal syscall.Signal) (bool, error) {
	list, err := os.ReadFile(filepath.Join(g.dir, "cgroup.procs"))
	if err != nil && !removed(err) {
		return true, err
	}
	pids := strings.Fields(string(list))
	for _, text := range pids {
		// A process in another pid namespace is listed as 0, which would mean our own group.
		if pid, _ := strconv.Atoi(text); pid > 0 {
			if err := syscall.Kill(pid, signal); err != nil && !errors.Is(err, syscall.ESRCH) {
				return true, err
			}
		}
	}
	return len(pids) > 0, nil
}
