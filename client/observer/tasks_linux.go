package observer

import (
	"os"

	"github.com/moby/sys/mountinfo"

	"github.com/nomad-csi/nomad-csi/client/procs"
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
	pids, err := procs.List()
	if err != nil {
		return nil, err
	}
	tasks, strangers, seen := map[string][]task{}, map[space]int{}, map[string]bool{}
	for _, pid := range pids {
		name, err := procs.NamespaceOf(pid)
		if procs.HasEnded(err) {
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
		case procs.HasEnded(err):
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

func (h *host) identify(at space) (alloc string, table []*mountinfo.Info, err error) {
	if at.name != h.namespace {
		if table, err = procs.MountsOf(at.pid); err != nil {
			return "", nil, err
		}
	}
	if alloc := procs.AllocByMounts(table); alloc != "" {
		return alloc, table, nil
	}
	groups, err := os.ReadFile(procs.Path(at.pid, "cgroup"))
	if alloc := procs.AllocByGroup(string(groups)); alloc != "" {
		return alloc, table, nil
	}
	return "", nil, err
}
