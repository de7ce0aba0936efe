package cluster

import (
	"maps"
	"path/filepath"
	"slices"
	"time"

	"github.com/nomad-csi/nomad-csi/e2e/checker"
	"github.com/nomad-csi/nomad-csi/e2e/storage"
)

// Lines reads what the workload wrote to a disk.
func (c *Cluster) Lines(disk string) []checker.Line {
	c.t.Helper()
	lines, err := checker.ReadLines(c.Storage.DataPath(disk))
	c.must(err)
	return lines
}

// FirstWrite finds the first line that a node wrote to a disk after a time.
func (c *Cluster) FirstWrite(disk, node string, after time.Time) (checker.Line, bool) {
	c.t.Helper()
	for _, line := range c.Lines(disk) {
		if line.Node == node && line.Time.After(after) {
			return line, true
		}
	}
	return checker.Line{}, false
}

// AwaitWriter waits until a node writes to a disk.
func (c *Cluster) AwaitWriter(disk, node string) {
	c.t.Helper()
	now := time.Now()
	c.Await(node+" to write to "+disk, func() bool {
		_, ok := c.FirstWrite(disk, node, now)
		return ok
	})
}

// Calls lists the plugin's calls of one method about a disk.
func (c *Cluster) Calls(method storage.Method, disk string) []storage.Call {
	c.t.Helper()
	calls, err := c.Storage.Calls(method)
	c.must(err)
	return slices.DeleteFunc(calls, func(call storage.Call) bool { return call.Disk != disk })
}

// Hosts lists the hosts that a disk is attached to.
func (c *Cluster) Hosts(disk string) []string {
	c.t.Helper()
	hosts, err := c.Storage.Hosts(disk)
	c.must(err)
	return hosts
}

// Inject disturbs the plugin's calls of one method. The zero fault ends that.
func (c *Cluster) Inject(method storage.Method, fault storage.Fault) {
	c.t.Helper()
	c.must(c.Storage.Inject(method, fault))
}

// BeginOutage tells the checker that a node is off or cut off from now on.
func (c *Cluster) BeginOutage(name string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.outages = append(c.outages, checker.Outage{Node: name, Start: time.Now()})
}

// EndOutage tells it that the node is back.
func (c *Cluster) EndOutage(name string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.closeOutage(name)
}

// WasOut reports whether a node was off or cut off at that time, or may have been without its agent.
func (c *Cluster) WasOut(name string, at time.Time) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if killed, was := c.agentKilled[name]; was && at.After(killed) {
		return true
	}
	return slices.ContainsFunc(c.outages, func(o checker.Outage) bool {
		return o.Node == name && !at.Before(o.Start) && (o.End.IsZero() || at.Before(o.End))
	})
}

// Journals reads what each task says that it has written.
func (c *Cluster) Journals() (journals [][]checker.Line) {
	c.t.Helper()
	paths, err := filepath.Glob(JournalDir + "/*")
	c.must(err)
	for _, path := range paths {
		journal, err := checker.ReadLines(path)
		c.must(err)
		journals = append(journals, journal)
	}
	return journals
}

// Damage runs the checker on all that was written so far.
func (c *Cluster) Damage() []checker.Violation {
	c.t.Helper()
	history := checker.History{Disks: map[string][]checker.Line{}, Journals: c.Journals()}
	disks, err := c.Storage.Disks()
	c.must(err)
	for _, disk := range disks {
		if !c.Storage.IsBlank(disk) {
			history.Disks[disk] = c.Lines(disk)
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	history.Shared, history.Outages = maps.Clone(c.shared), slices.Clone(c.outages)
	return history.Check()
}
