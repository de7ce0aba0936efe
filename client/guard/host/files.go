//go:build linux

package host

import (
	"bufio"
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/nomad-csi/nomad-csi/client/guard/lease"
	"github.com/nomad-csi/nomad-csi/client/procs"
)

// openedBy lists the holdings in which a process has a file, a directory or a shared map. It asks no storage.
func (c *census) openedBy(pid int) (paths []string, err error) {
	if _, err := os.Readlink(procs.Path(pid, "exe")); err != nil {
		return nil, ignore(err, os.ErrNotExist) // a thread of the kernel's
	}
	err = c.eachFile(pid, func(in []string, _ bool) { paths = append(paths, in...) })
	for _, link := range []string{"cwd", "root"} {
		paths = append(paths, c.holdingsAt(procs.Path(pid, link))...)
	}
	if err != nil {
		return nil, err
	}
	mapped, err := c.mappedBy(pid)
	return append(paths, mapped...), err
}

// eachFile gives the holdings that each open file is in, and whether it is locked.
func (c *census) eachFile(pid int, found func(paths []string, locked bool)) error {
	fds, err := procs.Files(pid)
	for _, fd := range fds {
		link := procs.Path(pid, "fd/"+strconv.Itoa(fd))
		if name, _ := os.Readlink(link); !strings.HasPrefix(name, "/") || name == os.DevNull { // a socket, a pipe, or closed since
			continue
		}
		if paths := c.holdingsAt(link); len(paths) > 0 {
			info, _ := os.ReadFile(procs.Path(pid, "fdinfo/"+strconv.Itoa(fd))) // one that is closed has no lock
			found(paths, fieldsOf(info)["lock"] != "")
		}
	}
	return err
}

// holdingsAt follows one of /proc's links. A file whose mount is in no namespace any more is known by its device.
func (c *census) holdingsAt(link string) (paths []string) {
	var stat unix.Statx_t
	if unix.Statx(unix.AT_FDCWD, link, unix.AT_STATX_DONT_SYNC, unix.STATX_TYPE|unix.STATX_MNT_ID, &stat) != nil {
		return nil // it is closed, or its file system is dead
	}
	if stat.Mode&unix.S_IFMT == unix.S_IFBLK {
		return c.devices[unix.Mkdev(stat.Rdev_major, stat.Rdev_minor)]
	}
	if shown, known := c.mounts[int(stat.Mnt_id)]; known && stat.Mask&unix.STATX_MNT_ID != 0 {
		return shown
	}
	name, _ := os.Readlink(link) // it may be closed by now
	return c.holdingsOn(stat.Dev_major, stat.Dev_minor, name)
}

// holdingsOn goes by the file's name where the machine has the same file system mounted for itself.
func (c *census) holdingsOn(major, minor uint32, name string) (paths []string) {
	device := deviceID(major, minor)
	for _, holding := range c.byDevice[device] {
		if !c.machines[device] || isWithin(name, holding.Path) {
			paths = append(paths, holding.Path)
		}
	}
	return paths
}

func deviceID(major, minor uint32) lease.DeviceID {
	return lease.DeviceID(fmt.Sprintf("%d:%d", major, minor))
}

// linksOf lists the links in /proc to what a process has open or mapped.
func linksOf(pid int) []string {
	open, _ := filepath.Glob(procs.Path(pid, "fd/*")) // the patterns are valid
	mapped, _ := filepath.Glob(procs.Path(pid, "map_files/*"))
	return append(open, mapped...)
}

func (c *census) mappedBy(pid int) (paths []string, err error) {
	file, err := os.Open(procs.Path(pid, "maps"))
	if err != nil {
		return nil, err
	}
	defer file.Close()
	lines := bufio.NewScanner(file)
	for lines.Scan() {
		// A line has the addresses, the mode, the offset, the device, the inode and the name.
		if _, rest, _ := bytes.Cut(lines.Bytes(), []byte(" ")); len(rest) > 4 && rest[3] == 's' {
			var major, minor uint32
			_, _ = fmt.Sscanf(strings.Fields(string(rest))[2], "%x:%x", &major, &minor) // the kernel wrote it
			_, name, _ := strings.Cut(string(rest), "/")
			paths = append(paths, c.holdingsOn(major, minor, "/"+name)...)
		}
	}
	return paths, lines.Err()
}

// lockers are the users that have a file of the holdings locked.
func (h *Host) lockers(holdings []lease.Holding) ([]user, error) {
	c, err := h.newCensus(holdings)
	if err != nil {
		return nil, err
	}
	users, err := c.users()
	return slices.DeleteFunc(users, func(u user) (spared bool) {
		spared = true
		for _, pid := range u.pids {
			_ = c.eachFile(pid, func(_ []string, locked bool) { spared = spared && !locked }) // one that has ended holds none
		}
		return spared
	}), err
}

func (h *Host) endLockers(holdings []lease.Holding) (lease.Survey, error) {
	users, err := h.lockers(holdings)
	if err != nil {
		return lease.Survey{}, err
	}
	return occupied(users), kill(users)
}
