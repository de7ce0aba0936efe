//go:build linux

package host

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/nomad-csi/nomad-csi/client/guard/lease"
)

// task is a cgroup that holds processes of one allocation, and no others.
type task struct {
	group
	alloc string
}

var errUngrouped = errors.New("has no cgroup of its own")

// findTasks knows no driver. A process belongs to an allocation if its cgroup is named for that, or
// if its root or its /alloc is mounted from the allocation's directory. The error names a process
// that is in no such group, and the tasks are good even then.
func (h *Host) findTasks(holdings []lease.Holding) ([]task, error) {
	var allocs []string
	for _, holding := range holdings {
		if holding.Alloc != "" {
			allocs = append(allocs, holding.Alloc)
		}
	}
	if len(allocs) == 0 {
		return nil, nil
	}
	entries, err := os.ReadDir("/proc")
	if err != nil {
		return nil, err
	}
	owners, byNamespace := map[group][]string{}, map[string]string{}
	for _, entry := range entries {
		if _, err := strconv.Atoi(entry.Name()); err != nil {
			continue
		}
		g, alloc, err := h.ownerOf(entry.Name(), allocs, byNamespace)
		if ended := removed(err) || errors.Is(err, syscall.ESRCH) || errors.Is(err, syscall.EINVAL); ended {
			continue
		} else if err != nil {
			return nil, err
		}
		if !slices.Contains(owners[g], alloc) {
			owners[g] = append(owners[g], alloc)
		}
	}
	var tasks []task
	for g, found := range owners {
		switch alloc := slices.Max(found); {
		case alloc == "":
		case len(found) > 1 || g.dir == "":
			err = fmt.Errorf("a process of allocation %.8s %w (%q)", alloc, errUngrouped, g.dir)
		default:
			tasks = append(tasks, task{g, alloc})
		}
	}
	return tasks, err
}

func (h *Host) ownerOf(pid string, allocs []string, byNamespace map[string]string) (group, string, error) {
	named := func(path string) string {
		if i := slices.IndexFunc(allocs, func(id string) bool { return strings.Contains(path, id) }); i >= 0 {
			return allocs[i]
		}
		return ""
	}
	g, err := h.freezer.groupOf(pid)
	if err != nil || named(g.dir) != "" {
		return g, named(g.dir), err
	}
	namespace, err := os.Readlink("/proc/" + pid + "/ns/mnt")
	if alloc, known := byNamespace[namespace]; known || err != nil {
		return g, alloc, err
	}
	table, err := readMounts("/proc/" + pid + "/mountinfo")
	if err != nil {
		return g, "", err
	}
	var alloc string
	for _, info := range table {
		if alloc == "" && (info.Mountpoint == "/" || info.Mountpoint == "/alloc") {
			alloc = named(info.Root)
		}
	}
	byNamespace[namespace] = alloc
	return g, alloc, nil
}

// settleLimit is how long one step waits for the kernel. The guard asks again.
const settleLimit = time.Second

func eventually(holds func() bool) bool {
	for deadline := time.Now().Add(settleLimit); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			return false
		}
	}
	return true
}

func survey(tasks []task) lease.Survey {
	var found lease.Survey
	for _, t := range tasks {
		if found.Occupied = append(found.Occupied, t.alloc); !t.frozen() {
			found.Stirring = append(found.Stirring, t.alloc)
		}
	}
	return found
}

func each(tasks []task, do func(group) error) error {
	var faults []error
	for _, t := range tasks {
		faults = append(faults, do(t.group))
	}
	return errors.Join(faults...)
}

func freeze(tasks []task) error {
	return errors.Join(each(tasks, group.freeze), each(tasks, func(g group) error {
		if !eventually(g.frozen) {
			return fmt.Errorf("the cgroup %s does not freeze: a process may be waiting for the storage", g.dir)
		}
		return nil
	}))
}

// kill thaws only once every process has its signal, so none runs again. Under v1 none dies before that.
func kill(g group) error {
	if err := g.freeze(); err != nil {
		return err
	}
	eventually(g.frozen) // one that does not freeze is in the kernel, and cannot fork either
	if _, err := g.signal(syscall.SIGKILL); err != nil {
		return err
	}
	if err := g.thaw(); err != nil {
		return err
	}
	if !eventually(func() bool { left, _ := g.signal(syscall.SIGKILL); return !left }) {
		return fmt.Errorf("the processes of the cgroup %s do not end", g.dir)
	}
	return nil
}

func askToStop(g group) error {
	_, err := g.signal(syscall.SIGTERM)
	return err
}
