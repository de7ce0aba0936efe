//go:build linux

// Package host is the guard's hold on a Linux machine: its clock, mounts and cgroups.
package host

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/hashicorp/go-hclog"

	"github.com/nomad-csi/nomad-csi/client/guard"
	"github.com/nomad-csi/nomad-csi/client/guard/lease"
	"github.com/nomad-csi/nomad-csi/client/procs"
)

const ownMounts = "/proc/self/mountinfo"

// Host is the machine that this process runs on.
type Host struct {
	// stateDir is the Nomad client's, which a change of its config can move.
	stateDir  func() string
	log       hclog.Logger
	freezer   freezer
	namespace string
	openings  batch[opening]
	searches  batch[search]
	// ends has a test for the end of each share that is being discarded.
	ends sync.Map
	// locksLapse has, for each of those that had a file locked, when its server will have given the lock up.
	locksLapse sync.Map
	barredAt   atomic.Pointer[time.Time]

	// unread turns ready when the mount table has changed since holdings were read.
	unread   int
	holdings []lease.Holding
	current  bool
	changed  chan struct{}

	// Only the steps that act on processes use these, and one of those runs at a time.
	gates      map[string]*gate
	identities map[process]identity
	dying      []soleProcess
}

// New watches the mounts for as long as the process lives.
func New(stateDir func() string, log hclog.Logger) (*Host, error) {
	table, err := readMounts(ownMounts)
	if err != nil {
		return nil, err
	}
	h := &Host{stateDir: stateDir, log: log, changed: make(chan struct{}, 1), gates: map[string]*gate{}}
	if h.namespace, err = procs.NamespaceOf(os.Getpid()); err != nil {
		return nil, err
	}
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
		// A machine that mounts all the time must not keep the guard reading.
		for ; ; time.Sleep(50 * time.Millisecond) {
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
	if err := beneathGates(func(mountTable) error { return nil }); err != nil {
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
	const tries = 3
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
			h.holdings = merged(read, h.holdings)
		}
	}
	return h.holdings, nil
}

func merged(read, earlier []lease.Holding) []lease.Holding {
	seen := map[string]bool{}
	for _, holding := range read {
		seen[holding.Path] = true
	}
	return append(read, slices.DeleteFunc(slices.Clone(earlier), func(old lease.Holding) bool { return seen[old.Path] })...)
}

// Do implements guard.Host.
func (h *Host) Do(work lease.Work) (none lease.Survey, err error) {
	switch work.Verb {
	case lease.WriteBack:
		h.trickle(work.Holdings[0])
		return none, h.writeBack(work.Holdings[0])
	case lease.Flush:
		h.trickle(work.Holdings[0])
		return h.flush(work.Holdings[0])
	case lease.Unseal:
		return h.unseal(work)
	case lease.Bar:
		h.barredAt.Store(new(time.Now()))
		return none, bar(work.Servers)
	case lease.Unlock:
		return h.endLockers(work.Holdings)
	case lease.Kill:
		return h.endStrays(work)
	case lease.Evict, lease.Abandon:
		found, err := h.drop(work)
		if work.Final {
			err = errors.Join(err, restoreMountPoints(work.Holdings))
		}
		return found, err
	case lease.Unmount:
		return h.unmountAll(work.Holdings)
	case lease.Hold:
		tasks, err := h.findTasks(work.Holdings)
		return none, errors.Join(err, each(tasks, holder.freeze))
	case lease.Freeze:
		err = h.withTable(h.closeGates) // first, or a task could start after the search
	}
	// A process that cannot be read spoils the proof, and must not keep the others frozen or running.
	users, findErr := h.findUsers(work.Holdings)
	if len(users) > 0 && (work.Verb == lease.Thaw || work.Verb == lease.Release) {
		findErr = nil
	}
	found := occupied(users)
	switch work.Verb {
	case lease.Freeze:
		var freezeErr error
		found, freezeErr = freeze(users, h.log)
		err = errors.Join(err, freezeErr)
	case lease.Thaw:
		found.Barred, err = h.thaw(work, users)
	case lease.Release:
		err = thaw(users)
	case lease.Stop:
		err = each(users, signal(syscall.SIGTERM))
	}
	return found, errors.Join(err, findErr)
}

func (*Host) withTable(use func(mountTable) error) error {
	table, err := readMounts(ownMounts)
	if err != nil {
		return err
	}
	return use(table)
}

// thaw goes on if the bar stays, since a kernel that could not set one cannot take it away either.
func (h *Host) thaw(work lease.Work, users []user) (barred bool, err error) {
	barred = len(work.Servers) > 0 && bar(nil) != nil
	h.ends.Clear()
	h.locksLapse.Clear()
	h.barredAt.Store(nil)
	return barred, errors.Join(h.withTable(func(table mountTable) error { return h.openGates(table, work.Refuses) }), thaw(users))
}

// Stopping asks systemd. With none, the machine runs.
func (*Host) Stopping(ctx context.Context) guard.Stopping {
	ask := func(args ...string) string {
		ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
		defer cancel()
		answer, _ := exec.CommandContext(ctx, "systemctl", args...).Output() // any state but "running" is a failure to it
		return strings.TrimSpace(string(answer))
	}
	switch {
	case ask("is-system-running") != "stopping":
		return guard.Runs
	case ask("list-jobs", "--no-legend", "poweroff.target", "halt.target") != "":
		return guard.PowersOff
	}
	return guard.Reboots
}

// PowerOff implements guard.Host.
func (*Host) PowerOff() error { return unix.Reboot(unix.LINUX_REBOOT_CMD_POWER_OFF) }
