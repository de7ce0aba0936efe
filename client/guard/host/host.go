//go:build linux

// Package host is the guard's hold on a Linux machine: its clock, mounts and cgroups.
package host

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/nomad-csi/nomad-csi/client/guard/lease"
)

const ownMounts = "/proc/self/mountinfo"

// Host is the machine that this process runs on.
type Host struct {
	stateDir string
	freezer  freezer
	// unread turns ready when the mount table has changed since holdings were read.
	unread   int
	holdings []lease.Holding
	current  bool
	changed  chan struct{}
}

// New watches the mounts for as long as the process lives. stateDir is the Nomad client's.
func New(stateDir string) (*Host, error) {
	table, err := readMounts(ownMounts)
	if err != nil {
		return nil, err
	}
	h := &Host{stateDir: stateDir, changed: make(chan struct{}, 1)}
	if h.freezer, err = findFreezer(table); err != nil {
		return nil, err
	}
	if h.unread, err = unix.Open(ownMounts, unix.O_RDONLY|unix.O_CLOEXEC, 0); err != nil {
		return nil, err
	}
	watched, err := unix.Open(ownMounts, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	go func() {
		for {
			mountsChange(watched, -1)
			select {
			case h.changed <- struct{}{}:
			default:
			}
		}
	}()
	return h, nil
}

// mountsChange waits for a change since the last call with this file. A failure counts as one.
func mountsChange(fd, milliseconds int) bool {
	ready, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLPRI}}, milliseconds)
	return ready > 0 || err != nil
}

// CheckRights does what a pause begins with, on a copy of the mount table.
func CheckRights() error {
	if err := beneathCovers(func() error { return nil }); err != nil {
		return fmt.Errorf("the guard needs root, with the right to mount: %w", err)
	}
	return nil
}

// Now is on a clock that nobody can set, and that runs on in a suspend.
func (*Host) Now() lease.Instant {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &now) // every kernel that Go runs on has it
	return lease.Instant(now.Nano())
}

// Changed implements guard.Host.
func (h *Host) Changed() <-chan struct{} { return h.changed }

// Holdings implements guard.Host. The kernel gives the table in pieces, so a read during a change can
// leave out a mount that has not changed, and is made again.
func (h *Host) Holdings() ([]lease.Holding, error) {
	const tries = 20
	h.current = !mountsChange(h.unread, 0) && h.current
	for try := 0; !h.current && try < tries; try++ {
		table, err := readMounts(ownMounts)
		if err != nil {
			return nil, err
		}
		read := table.holdings()
		if h.current = !mountsChange(h.unread, 0); h.current {
			h.holdings = read
		} else {
			h.holdings = append(read, slices.DeleteFunc(slices.Clone(h.holdings), func(old lease.Holding) bool { return slices.Contains(read, old) })...)
		}
	}
	return h.holdings, nil
}

// Do implements guard.Host.
func (h *Host) Do(work lease.Work) (lease.Survey, error) {
	var err error
	switch work.Verb {
	case lease.Flush:
		return lease.Survey{}, onEach(work.Holdings, flush)
	case lease.Freeze:
		err = h.cover() // first, or a task could start after the search
	}
	tasks, findErr := h.findTasks(work.Holdings)
	found := survey(tasks)
	switch work.Verb {
	case lease.Freeze:
		return found, errors.Join(err, findErr, freeze(tasks))
	case lease.Thaw:
		return found, thaw(work.Holdings, tasks, findErr)
	case lease.Stop:
		return found, errors.Join(findErr, each(tasks, askToStop))
	case lease.Await:
		return found, findErr
	}
	if err := errors.Join(findErr, each(tasks, kill)); err != nil || work.Verb == lease.Kill {
		return found, err
	}
	return found, letGo(work)
}

// thaw takes no notice of a process with no group, which was never frozen.
func thaw(holdings []lease.Holding, tasks []task, findErr error) error {
	if findErr != nil && !errors.Is(findErr, errUngrouped) {
		return findErr
	}
	blocks := slices.DeleteFunc(slices.Clone(holdings), func(h lease.Holding) bool { return h.Kind != lease.Block })
	if err := onEach(blocks, thawFileSystem); err != nil {
		return err
	}
	table, err := readMounts(ownMounts)
	if err != nil {
		return err
	}
	return errors.Join(uncover(table), each(tasks, group.thaw))
}

func letGo(work lease.Work) error {
	table, err := readMounts(ownMounts)
	if err != nil {
		return err
	}
	var paths []string
	for _, holding := range work.Holdings {
		paths = append(paths, holding.Path)
	}
	paths = append(paths, table.stagingOf(work.Holdings)...)
	if work.Verb == lease.Evict {
		return drop(paths)
	}
	for _, path := range paths {
		err = errors.Join(err, unmount(path, 0))
	}
	return err
}

// ShuttingDown asks systemd. With none, the answer is no.
func (*Host) ShuttingDown(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	state, _ := exec.CommandContext(ctx, "systemctl", "is-system-running").Output() // any state but "running" is a failure to it
	return strings.TrimSpace(string(state)) == "stopping"
}
