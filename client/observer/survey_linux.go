package observer

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/nomad-csi/nomad-csi/client/mounts"
	"github.com/nomad-csi/nomad-csi/client/procs"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

const flushWithin = 3 * time.Second

type device struct{ major, minor int }

func deviceOf(info *mountinfo.Info) device { return device{info.Major, info.Minor} }

// Survey implements Machine.
func (h *host) Survey() (structs.Answer, error) {
	// The directories come first: an allocation has one before it has a process, and until after.
	kept, err := os.ReadDir(h.allocDir)
	if err != nil {
		return structs.Answer{}, err
	}
	table, tasks, err := h.refresh(true)
	if err != nil {
		return structs.Answer{}, err
	}
	outside, err := h.usedOutsideNomad(table)
	if err != nil {
		return structs.Answer{}, err
	}
	ids := slices.Collect(maps.Keys(tasks))
	for _, entry := range kept {
		ids = append(ids, entry.Name())
	}
	var answer structs.Answer
	for _, id := range slices.Compact(slices.Sorted(slices.Values(ids))) {
		tenant := structs.Tenant{Alloc: id, Runs: tasks[id] != nil}
		for _, w := range h.inOrder() {
			if w.Alloc == id {
				tenant.Volumes = append(tenant.Volumes, w.Volume)
			}
		}
		answer.Tenants = append(answer.Tenants, tenant)
	}
	for dev, name := range outside {
		if h.own[dev] == "" {
			answer.Doubts = append(answer.Doubts, name)
		}
	}
	answer.Doubts = slices.Sorted(slices.Values(append(answer.Doubts, h.flushLeftovers(table, tasks)...)))
	return answer, nil
}

// usedOutsideNomad names the block devices that are mounted elsewhere than Nomad has it done, or that a process
// of the machine's has open. Nothing tells which volume a device is, so any may be one that an operator is repairing.
func (h *host) usedOutsideNomad(table []*mountinfo.Info) (map[device]string, error) {
	used := map[device]string{}
	for _, info := range table {
		if _, isVolume := mounts.PlaceOf(info.Mountpoint); !isVolume && isBlock(info) && info.FSType != "squashfs" {
			used[deviceOf(info)] = info.Source
		}
	}
	pids, err := procs.List()
	for _, pid := range pids {
		if name, _ := procs.NamespaceOf(pid); name != h.namespace { // a task's, or one that has ended
			continue
		}
		files, _ := filepath.Glob(procs.Path(pid, "fd/*")) // the pattern is valid
		for _, file := range files {
			var stat unix.Stat_t
			if path, _ := os.Readlink(file); strings.HasPrefix(path, "/dev/") && unix.Stat(file, &stat) == nil && stat.Mode&unix.S_IFMT == unix.S_IFBLK {
				used[device{int(unix.Major(uint64(stat.Rdev))), int(unix.Minor(uint64(stat.Rdev)))}] = path //nolint:unconvert // its type differs by processor
			}
		}
	}
	return used, err
}

// flushLeftovers writes back the file systems that a failed unmount has left, so that a detach loses nothing of
// what their tasks wrote. It names those that are not done in time.
func (h *host) flushLeftovers(table []*mountinfo.Info, tasks map[string][]task) (slow []string) {
	left, busy := map[device]*mountinfo.Info{}, map[device]bool{}
	for _, info := range table {
		if place, ok := mounts.PlaceOf(info.Mountpoint); ok && place.Writes && !place.IsRaw && isBlock(info) && h.own[deviceOf(info)] == "" {
			left[deviceOf(info)], busy[deviceOf(info)] = info, busy[deviceOf(info)] || tasks[place.Alloc] != nil
		}
	}
	maps.DeleteFunc(left, func(dev device, _ *mountinfo.Info) bool { return busy[dev] })
	done := make(chan device, len(left))
	for dev, info := range left {
		go func() {
			if dir, err := os.Open(info.Mountpoint); err == nil {
				_ = unix.Syncfs(int(dir.Fd())) // one that fails has nothing more to lose
				dir.Close()
			}
			done <- dev
		}()
	}
	for timeout := time.After(flushWithin); len(left) > 0; {
		select {
		case dev := <-done:
			delete(left, dev)
		case <-timeout:
			for _, info := range left {
				slow = append(slow, info.Source)
			}
			return slow
		}
	}
	return nil
}
