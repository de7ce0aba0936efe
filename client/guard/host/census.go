//go:build linux

package host

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/nomad-csi/nomad-csi/client/guard/lease"
	"github.com/nomad-csi/nomad-csi/client/mounts"
	"github.com/nomad-csi/nomad-csi/client/procs"
)

// census accounts for every process on the machine. It knows no driver. A process can write to a volume if its
// mount namespace has that mounted anywhere but behind the gates, or if it has a file of it open or mapped.
type census struct {
	*Host
	// tasksOnly leaves out open files, which are most of the work.
	tasksOnly bool
	// byDevice and byAlloc have the holdings that are asked about.
	byDevice map[lease.DeviceID][]lease.Holding
	byAlloc  map[string][]string
	// tenants are the allocations that have a holding, whether or not that is asked about.
	tenants map[string]bool
	// aliases are the machine's own other mounts of a volume, which each service's namespace has too.
	aliases mountTable
	// mounts has every mount of every namespace by its ID, with the holdings that it shows.
	mounts map[int][]string
	spaces map[string]*space
	// machines has the file systems of which the machine has more mounted than a volume, and devices the raw holdings by their numbers.
	machines map[lease.DeviceID]bool
	devices  map[uint64][]string
}

// space is a mount namespace.
type space struct {
	alloc   string
	reaches []string
}

// process is a live one. thread is its first that has not ended.
type process struct {
	pid, thread int
	namespace   string
}

// listProcesses gives those that it could read, also with an error.
func listProcesses() (all []process, fault error) {
	pids, fault := procs.List()
	for _, pid := range pids {
		var err error
		p := process{pid: pid, thread: pid}
		if p.namespace, err = procs.NamespaceOf(pid); procs.HasEnded(err) {
			threads, _ := procs.Threads(pid) // with none, it has ended
			for _, thread := range threads {
				if p.namespace, err = procs.NamespaceOf(thread); !procs.HasEnded(err) {
					p.thread = thread
					break
				}
			}
		}
		if fault = cmp.Or(fault, p.fault(err)); err == nil {
			all = append(all, p)
		}
	}
	return all, fault
}

// fault is nil for a process that went while it was read. The kernel has several errors for that.
func (p process) fault(err error) error {
	if err == nil || procs.HasEnded(err) || soleProcess(p.pid).hasEnded() {
		return nil
	}
	return fmt.Errorf("cannot account for %s: %w", soleProcess(p.pid), err)
}

// search is one step's question to a census.
type search struct {
	holdings []lease.Holding
	users    []user
	err      error
}

// findUsers fails unless it has accounted for every process, and gives the users that it has found even then.
func (h *Host) findUsers(holdings []lease.Holding) ([]user, error) {
	if len(holdings) == 0 {
		return nil, nil
	}
	mine := &search{holdings: holdings}
	h.searches.join(mine, h.searchAll)
	return mine.users, mine.err
}

func (h *Host) searchAll(all []*search) {
	var holdings []lease.Holding
	for _, s := range all {
		holdings = append(holdings, s.holdings...)
	}
	var users []user
	c, err := h.newCensus(holdings)
	if err == nil {
		users, err = c.users()
	}
	for _, s := range all {
		s.users, s.err = usersOf(s.holdings, users), err
	}
}

func usersOf(holdings []lease.Holding, all []user) (users []user) {
	asked := map[string]bool{}
	for _, holding := range holdings {
		asked[holding.Path] = true
	}
	other := func(path string) bool { return !asked[path] }
	for _, u := range all {
		if u.paths, u.reaches = slices.DeleteFunc(slices.Clone(u.paths), other), slices.DeleteFunc(slices.Clone(u.reaches), other); len(u.paths) > 0 {
			users = append(users, u)
		}
	}
	return users
}

// findTasks is for a step that must be quick, and proves nothing.
func (h *Host) findTasks(holdings []lease.Holding) ([]user, error) {
	c, err := h.newCensus(holdings)
	if err != nil {
		return nil, err
	}
	c.tasksOnly = true
	return c.users()
}

func (h *Host) newCensus(holdings []lease.Holding) (*census, error) {
	table, err := readMounts(ownMounts)
	if err != nil {
		return nil, err
	}
	c := &census{Host: h, byDevice: map[lease.DeviceID][]lease.Holding{}, byAlloc: map[string][]string{}, tenants: map[string]bool{},
		mounts: map[int][]string{}, spaces: map[string]*space{h.namespace: {}}, machines: map[lease.DeviceID]bool{}, devices: map[uint64][]string{}}
	for _, holding := range holdings {
		c.byDevice[holding.Device] = append(c.byDevice[holding.Device], holding)
		if node := (unix.Stat_t{}); holding.Kind == lease.Device && holding.Device != "" && unix.Stat("/dev"+holding.Root, &node) == nil {
			number := uint64(node.Rdev) //nolint:unconvert // its type differs by processor
			c.devices[number] = append(c.devices[number], holding.Path)
		}
		if holding.Alloc != "" {
			c.byAlloc[holding.Alloc], c.tenants[holding.Alloc] = append(c.byAlloc[holding.Alloc], holding.Path), true
		}
	}
	for _, m := range table.volumes() {
		c.tenants[m.Alloc] = m.Alloc != ""
	}
	for _, info := range table {
		switch c.mounts[info.ID] = c.shownBy(info); {
		case isBehindGate(info):
		case len(c.mounts[info.ID]) > 0:
			c.aliases = append(c.aliases, info)
		default:
			c.machines[deviceOf(info)] = true
		}
	}
	return c, nil
}

func (c *census) shownBy(info *mountinfo.Info) (paths []string) {
	for _, holding := range c.byDevice[deviceOf(info)] {
		if isWithin(rootOf(info), holding.Root) && !strings.HasPrefix(info.Options, "ro") {
			paths = append(paths, holding.Path)
		}
	}
	return paths
}

func isBehindGate(info *mountinfo.Info) bool {
	_, isVolume := mounts.PlaceOf(info.Mountpoint)
	return isVolume
}

// pluginDir is mounted only in the plugin's own container. That has other mounts of its volumes, and may serve them.
var pluginDir = regexp.MustCompile(`/csi/(node|monolith)/[^/]+$`)

func (c *census) spaceOf(p process) (*space, error) {
	if known := c.spaces[p.namespace]; known != nil {
		return known, nil
	}
	table, err := procs.MountsOf(p.thread)
	if err != nil {
		return nil, err
	}
	s, isPlugin := &space{alloc: procs.AllocByMounts(table)}, false
	for _, info := range table {
		shown := c.shownBy(info)
		c.mounts[info.ID], isPlugin = shown, isPlugin || strings.Contains(info.Root, "/csi/") && pluginDir.MatchString(info.Root)
		if len(shown) > 0 && !isBehindGate(info) && !slices.ContainsFunc(c.aliases, func(alias *mountinfo.Info) bool {
			return deviceOf(alias) == deviceOf(info) && alias.Mountpoint == info.Mountpoint
		}) {
			s.reaches = append(s.reaches, shown...)
		}
	}
	if isPlugin && !c.tenants[s.alloc] {
		s.reaches = nil
	}
	c.spaces[p.namespace] = s
	return s, nil
}

// member is a process, and what it has to do with the holdings.
type member struct {
	process
	// byMounts means that its namespace or its cgroup shows that, and not only its open files.
	byMounts       bool
	paths, reaches []string
}

func (c *census) users() ([]user, error) {
	all, fault := listProcesses()
	// The namespaces come first, since an open file is known by its mount.
	for _, p := range all {
		_, err := c.spaceOf(p)
		fault = cmp.Or(fault, p.fault(err))
	}
	groups := map[group][]member{}
	for _, p := range all {
		g, err := c.freezer.groupOf(p.thread)
		if err == nil {
			var m member
			m, err = c.examine(p, procs.AllocByGroup(g.dir))
			groups[g] = append(groups[g], m)
		}
		fault = cmp.Or(fault, p.fault(err))
	}
	var users []user
	for g, members := range groups {
		users = append(users, c.usersIn(g, members, groups)...)
	}
	return users, fault
}

func (c *census) examine(p process, named string) (m member, err error) {
	s := c.spaces[p.namespace]
	if m.process = p; s == nil || p.pid == os.Getpid() {
		return m, nil
	}
	alloc := cmp.Or(s.alloc, named)
	own := c.byAlloc[alloc]
	if m.reaches = s.reaches; len(m.reaches) == 0 && !c.tasksOnly {
		if m.reaches, err = c.openedBy(p.thread); len(m.reaches) > 0 && p.namespace == c.namespace && isObserver(p.pid) {
			m.reaches = nil
		}
	}
	if c.tenants[alloc] {
		// Two allocations may share a volume, and each answers only for its own mount of it.
		m.reaches = slices.DeleteFunc(slices.Clone(m.reaches), func(path string) bool { return !slices.Contains(own, path) })
	}
	m.paths, m.byMounts = slices.Concat(own, m.reaches), len(own) > 0 || len(s.reaches) > 0
	return m, err
}

// isObserver knows ours, which opens each volume every few seconds and writes nothing.
func isObserver(pid int) bool {
	command, _ := os.ReadFile(procs.Path(pid, "cmdline")) // one that has ended is none
	program, args, _ := strings.Cut(string(command), "\x00")
	return strings.HasPrefix(filepath.Base(program), "nomad-csi") && strings.HasPrefix(args, "csi\x00observe\x00")
}

// usersIn takes a cgroup whole if it is a task's or a container's own. Otherwise each process goes by itself.
func (c *census) usersIn(g group, members []member, all map[group][]member) (users []user) {
	whole := user{holder: g}
	for _, m := range members {
		if len(m.paths) > 0 {
			users = append(users, user{soleProcess(m.pid), m.paths, m.reaches, []int{m.thread}})
			whole.paths, whole.reaches, whole.pids = append(whole.paths, m.paths...), append(whole.reaches, m.reaches...), append(whole.pids, m.thread)
		}
	}
	if len(users) == 0 || g.dir == "" || !slices.ContainsFunc(members, func(m member) bool { return m.byMounts && len(m.paths) > 0 }) {
		return users
	}
	// A runtime that starts a command in a container is in its cgroup for a moment, and may have been frozen there.
	if procs.AllocByGroup(g.dir) == "" && !g.frozen() {
		for other, members := range all {
			if isWithin(other.dir, g.dir) && slices.ContainsFunc(members, func(m member) bool { return m.namespace == c.namespace }) {
				return users
			}
		}
	}
	whole.paths, whole.reaches = slices.Compact(slices.Sorted(slices.Values(whole.paths))), slices.Compact(slices.Sorted(slices.Values(whole.reaches)))
	return []user{whole}
}

// identity is the allocation that a process was found to belong to. A container's mounts come a moment after its first process.
type identity struct {
	alloc           string
	firstAt, lastAt time.Time
}

const identitySettles = 2 * time.Second

// mayHaveTasks is a quick look for the allocations' processes, which reads only those that are new.
func (h *Host) mayHaveTasks(holdings []lease.Holding) (bool, error) {
	all, err := listProcesses()
	if err != nil {
		return false, err
	}
	found, identities, bySpace := false, map[process]identity{}, map[string]string{h.namespace: ""}
	for _, p := range all {
		known := h.identities[p]
		if known.lastAt.Sub(known.firstAt) < identitySettles {
			if _, read := bySpace[p.namespace]; !read {
				table, _ := procs.MountsOf(p.thread) // one that has ended is nobody's
				bySpace[p.namespace] = procs.AllocByMounts(table)
			}
			g, _ := h.freezer.groupOf(p.thread)
			known = identity{cmp.Or(bySpace[p.namespace], procs.AllocByGroup(g.dir)), cmp.Or(known.firstAt, time.Now()), time.Now()}
		}
		identities[p] = known
		found = found || known.alloc != "" && slices.ContainsFunc(holdings, func(holding lease.Holding) bool { return holding.Alloc == known.alloc })
	}
	h.identities = identities
	return found, nil
}
