package observer

import (
	"errors"
	"os"
	"regexp"
	"strconv"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/nomad-csi/nomad-csi/client/mounts"
)

const allocID = `([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})`

// No driver is known here. A task's cgroup is named for its allocation, or its root or its /alloc is mounted from that one's directory.
var (
	taskGroup = regexp.MustCompile(`/` + allocID + `\.`)
	taskDir   = regexp.MustCompile(`/` + allocID + `/[^/]+(?://deleted)?$`)
)

// space is a mount namespace, with the first process that was found in it.
type space struct {
	name string
	pid  int
}

// task is the processes of one allocation in one mount namespace.
type task struct {
	space
	// table is nil for a task that shares our own.
	table []*mountinfo.Info
}

// settledAfter is how often a namespace is read before it is taken for no task's. A container's mounts come a moment after its first process.
const settledAfter = 3

// findTasks lists the tasks by allocation. Unless it is to be thorough, it skips what earlier calls have shown to be none.
func (h *host) findTasks(thorough bool) (map[string][]task, error) {
	pids, err := processes()
	if err != nil {
		return nil, err
	}
	tasks, strangers, seen := map[string][]task{}, map[space]int{}, map[string]bool{}
	for _, pid := range pids {
		name, err := namespaceOf(pid)
		if hasEnded(err) {
			continue
		} else if err != nil {
			return nil, err
		}
		// Each process in our own namespace is a case of its own, but for its children, which share its cgroup.
		at := space{name, pid}
		if seen[name] && name != h.namespace {
			continue
		}
		if strangers[at] = h.strangers[at]; strangers[at] >= settledAfter && !thorough {
			seen[name] = true
			continue
		}
		alloc, table, err := h.identify(at)
		switch {
		case hasEnded(err):
			continue
		case err != nil:
			return nil, err
		case alloc == "":
			strangers[at]++
		default:
			tasks[alloc] = append(tasks[alloc], task{at, table})
		}
		seen[name] = true
	}
	h.strangers = strangers
	return tasks, nil
}

func processes() (pids []int, err error) {
	entries, err := os.ReadDir("/proc")
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil {
			pids = append(pids, pid)
		}
	}
	return pids, err
}

func procPath(pid int, file string) string { return "/proc/" + strconv.Itoa(pid) + "/" + file }

func namespaceOf(pid int) (string, error) { return os.Readlink(procPath(pid, "ns/mnt")) }

func hasEnded(err error) bool { return errors.Is(err, os.ErrNotExist) || errors.Is(err, unix.ESRCH) }

func (h *host) identify(at space) (alloc string, table []*mountinfo.Info, err error) {
	if at.name != h.namespace {
		if table, err = h.tableOf(at.pid); err != nil {
			return "", nil, err
		}
	}
	for _, info := range table {
		if match := taskDir.FindStringSubmatch(info.Root); match != nil && (info.Mountpoint == "/" || info.Mountpoint == "/alloc") {
			return match[1], table, nil
		}
	}
	groups, err := os.ReadFile(procPath(at.pid, "cgroup"))
	if match := taskGroup.FindSubmatch(groups); match != nil {
		return string(match[1]), table, nil
	}
	return "", nil, err
}

// tableOf reads a namespace from its own root. A process's own table leaves out what lies outside its chroot.
func (h *host) tableOf(pid int) (table []*mountinfo.Info, err error) {
	err = within(pid, func() error {
		fd, err := unix.Openat(int(h.proc.Fd()), "thread-self/mountinfo", unix.O_RDONLY|unix.O_CLOEXEC, 0)
		if err != nil {
			return err
		}
		file := os.NewFile(uintptr(fd), "mountinfo")
		defer file.Close()
		table, err = mountinfo.GetMountsFromReader(file, nil)
		return err
	})
	return table, err
}

// within runs f where paths mean what they do in a process's mount namespace.
func within(pid int, f func() error) error {
	namespace, err := os.Open(procPath(pid, "ns/mnt"))
	if err != nil {
		return err
	}
	defer namespace.Close()
	return mounts.OnOwnThread(func() error {
		if err := unix.Unshare(unix.CLONE_FS); err != nil {
			return err
		}
		if err := unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNS); err != nil {
			return err
		}
		return f()
	})
}
