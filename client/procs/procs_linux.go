// Package procs reads a machine's processes: their mount namespaces, and the allocations that they belong to.
package procs

import (
	"errors"
	"os"
	"regexp"
	"strconv"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/nomad-csi/nomad-csi/client/mounts"
)

// List gives the ID of each process.
func List() ([]int, error) { return numbersIn("/proc") }

// Threads gives the IDs of a process's threads. Each serves wherever a process's does.
func Threads(pid int) ([]int, error) { return numbersIn(Path(pid, "task")) }

// Files gives a process's file descriptors.
func Files(pid int) ([]int, error) { return numbersIn(Path(pid, "fd")) }

func numbersIn(path string) (numbers []int, err error) {
	dir, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	names, err := dir.Readdirnames(0)
	for _, name := range names {
		if number, err := strconv.Atoi(name); err == nil {
			numbers = append(numbers, number)
		}
	}
	return numbers, err
}

// Path names one of a process's files in /proc.
func Path(pid int, file string) string { return "/proc/" + strconv.Itoa(pid) + "/" + file }

// NamespaceOf names a process's mount namespace.
func NamespaceOf(pid int) (string, error) { return os.Readlink(Path(pid, "ns/mnt")) }

// HasEnded knows the errors of a process that went while it was read.
func HasEnded(err error) bool { return errors.Is(err, os.ErrNotExist) || errors.Is(err, unix.ESRCH) }

// MountsOf reads a namespace from its own root. A process's own table leaves out what lies outside its chroot.
func MountsOf(pid int) (table []*mountinfo.Info, err error) {
	proc, err := os.Open("/proc")
	if err != nil {
		return nil, err
	}
	defer proc.Close()
	err = Within(pid, func() error {
		fd, err := unix.Openat(int(proc.Fd()), "thread-self/mountinfo", unix.O_RDONLY|unix.O_CLOEXEC, 0)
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

// Within runs f where paths mean what they do in a process's mount namespace.
func Within(pid int, f func() error) error { return enter(Path(pid, "ns/mnt"), f) }

// WithinNetworkOf runs f in a process's network namespace.
func WithinNetworkOf(pid int, f func() error) error { return enter(Path(pid, "ns/net"), f) }

func enter(path string, f func() error) error {
	namespace, err := os.Open(path)
	if err != nil {
		return err
	}
	defer namespace.Close()
	return mounts.OnOwnThread(func() error {
		if err := unix.Unshare(unix.CLONE_FS); err != nil {
			return err
		}
		if err := unix.Setns(int(namespace.Fd()), 0); err != nil {
			return err
		}
		return f()
	})
}

const allocID = `([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})`

// No driver is known here. A task's cgroup is named for its allocation, or its root or its /alloc is mounted from that one's directory.
var (
	taskGroup = regexp.MustCompile(`/` + allocID + `\.`)
	taskDir   = regexp.MustCompile(`/` + allocID + `/[^/]+(?://deleted)?$`)
)

// AllocByMounts is the allocation that a mount namespace was made for, or empty.
func AllocByMounts(table []*mountinfo.Info) string {
	for _, info := range table {
		if info.Mountpoint != "/" && info.Mountpoint != "/alloc" {
			continue
		}
		if match := taskDir.FindStringSubmatch(info.Root); match != nil {
			return match[1]
		}
	}
	return ""
}

// AllocByGroup is the allocation that a cgroup is named for, or empty.
func AllocByGroup(path string) string {
	if match := taskGroup.FindStringSubmatch(path); match != nil {
		return match[1]
	}
	return ""
}
