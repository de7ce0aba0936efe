//go:build linux

package host

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/nomad-csi/nomad-csi/client/guard"
	"github.com/nomad-csi/nomad-csi/client/guard/lease"
)

// holder is processes that are frozen and ended as one.
type holder interface {
	fmt.Stringer
	freeze() error
	thaw() error
	frozen() bool
	// signal reaches every process, and reports whether there was one.
	signal(syscall.Signal) (bool, error)
}

// user is a holder that has to do with some holdings.
type user struct {
	holder
	// paths are those of its allocation and those that it can write to. reaches has only the latter.
	paths, reaches []string
	pids           []int
}

// settleLimit is how long one step waits for the kernel. The guard asks again.
const settleLimit = 500 * time.Millisecond

func eventually(holds func() bool) bool {
	for deadline := time.Now().Add(settleLimit); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			return false
		}
	}
	return true
}

func each(users []user, do func(holder) error) error {
	var faults []error
	for _, u := range users {
		faults = append(faults, do(u.holder))
	}
	return errors.Join(faults...)
}

func occupied(users []user) (found lease.Survey) {
	for _, u := range users {
		found.Occupied = append(found.Occupied, u.paths...)
	}
	return found
}

func processesOf(users []user) (all []soleProcess) {
	for _, u := range users {
		for _, pid := range u.pids {
			all = append(all, soleProcess(pid))
		}
	}
	return all
}

// freeze asks only of those that can write that they come to rest. A task that waits at a gate never does.
func freeze(users []user, log hclog.Logger) (lease.Survey, error) {
	found := occupied(users)
	running := slices.DeleteFunc(slices.Clone(users), user.frozen)
	err := each(running, holder.freeze)
	running = slices.DeleteFunc(running, func(u user) bool { return len(u.reaches) == 0 })
	for _, u := range running {
		found.Stirring = append(found.Stirring, u.reaches...)
		if _, alone := u.holder.(soleProcess); alone {
			log.Warn("stopping a process that is no task's and has a volume open", "what", hclog.Quote(u.String()))
			// It may have forked since the search, which only the next one shows.
			found.Loose = append(found.Loose, u.reaches...)
		}
	}
	eventually(func() bool {
		running = slices.DeleteFunc(running, user.frozen)
		return len(running) == 0
	})
	for _, u := range running {
		found.Loose = append(found.Loose, u.reaches...)
	}
	return found, err
}

// thaw also reaches the processes that were stopped one by one, while their cgroup seemed to be shared.
func thaw(users []user) error {
	err := each(users, holder.thaw)
	for _, l := range processesOf(users) {
		if status, _ := readStatus(int(l)); strings.HasPrefix(status["State"], "T") { // one that has ended has none
			err = errors.Join(err, l.thaw())
		}
	}
	return err
}

// kill thaws only once every process has its signal, so none runs again. Under v1 none dies before that.
func kill(users []user) error {
	if err := each(users, holder.freeze); err != nil {
		return err
	}
	// One that does not freeze is in the kernel, and cannot fork either.
	eventually(func() bool { return !slices.ContainsFunc(users, func(u user) bool { return !u.frozen() }) })
	if err := each(users, signal(syscall.SIGKILL)); err != nil {
		return err
	}
	if err := each(users, holder.thaw); err != nil {
		return err
	}
	left := slices.Clone(users)
	if !eventually(func() bool {
		left = slices.DeleteFunc(left, func(u user) bool { lives, _ := u.signal(syscall.SIGKILL); return !lives })
		return len(left) == 0
	}) {
		return fmt.Errorf("%s does not end", left[0])
	}
	return nil
}

func signal(number syscall.Signal) func(holder) error {
	return func(h holder) error {
		_, err := h.signal(number)
		return err
	}
}

func (h *Host) endUsers(holdings []lease.Holding) (lease.Survey, error) {
	users, err := h.findUsers(holdings)
	if err != nil {
		return lease.Survey{}, err
	}
	return occupied(users), kill(users)
}

// endStrays runs at the end of every allocation with a volume, when there is seldom anything to end.
func (h *Host) endStrays(work lease.Work) (found lease.Survey, err error) {
	hasTasks, err := h.mayHaveTasks(work.Holdings)
	if err != nil {
		return found, err
	}
	if hasTasks && work.MaySpare && h.Stopping(context.Background()) != guard.Runs {
		return lease.Survey{Spared: true}, nil
	}
	if hasTasks {
		found, err = h.killByAlloc(work.Holdings)
	}
	// The last process to leave an unmounted volume writes it back, when it has left its cgroup and its namespace already.
	if !eventually(func() bool {
		h.dying = slices.DeleteFunc(h.dying, soleProcess.hasEnded)
		return len(h.dying) == 0
	}) {
		err = errors.Join(err, fmt.Errorf("%s has yet to end", h.dying[0]))
	}
	return found, err
}

func (h *Host) killByAlloc(strays []lease.Holding) (lease.Survey, error) {
	// The number of a file system that has gone may be another's by now, so only the allocation counts.
	byAlloc := slices.Clone(strays)
	for i := range byAlloc {
		byAlloc[i].Device = ""
	}
	users, err := h.findTasks(byAlloc)
	if err != nil {
		return lease.Survey{}, err
	}
	h.dying = append(h.dying, processesOf(users)...)
	err = kill(users)
	for _, stray := range strays {
		go h.writeBack(stray) //nolint:errcheck // only one that is still mounted needs it
	}
	return occupied(users), err
}
