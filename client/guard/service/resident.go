//go:build linux

package service

import (
	"errors"
	"os"
	"runtime/debug"
	"strconv"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/sys/unix"
)

// makeResident keeps a machine that is short of memory or processors from starving the guard. What
// fails here makes a false reset more likely, and never a second writer.
func makeResident(log hclog.Logger) {
	const highestPriority = -20
	debug.SetGCPercent(25)
	// Locking every page would bring in the whole binary, of which the guard uses little.
	err := errors.Join(unix.Mlockall(unix.MCL_CURRENT|unix.MCL_FUTURE|unix.MCL_ONFAULT), os.WriteFile("/proc/self/oom_score_adj", []byte("-1000"), 0))
	threads, listErr := os.ReadDir("/proc/self/task")
	for _, thread := range threads {
		id, _ := strconv.Atoi(thread.Name()) // they are all numbers
		listErr = unix.Setpriority(unix.PRIO_PROCESS, id, highestPriority)
	}
	if err = errors.Join(err, listErr); err != nil {
		log.Warn("cannot get ahead of other processes, so an overloaded machine may pause its tasks", "error", hclog.Quote(err.Error()))
	}
}
