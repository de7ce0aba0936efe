package sandbox

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// Under cgroups v1 a frozen process outlives a kill, and keeps its pid namespace from ending.

func thawGroups(root string, wanted func(dir string) bool) {
	_ = filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Name() == "freezer.state" && wanted(filepath.Dir(path)) {
			_ = os.WriteFile(path, []byte("THAWED"), 0) // the group may have gone
		}
		return nil
	})
}

// ThawKilled lets the frozen processes of a machine end that has lost power. It leaves any other frozen.
func ThawKilled() {
	if !Inside() {
		return
	}
	thawGroups(cgroupRoot+"/freezer", func(dir string) bool {
		list, _ := os.ReadFile(dir + "/cgroup.procs") // one that has gone has none
		for _, pid := range strings.Fields(string(list)) {
			if !killIsPending(pid) {
				return false
			}
		}
		return len(list) > 0
	})
}

func killIsPending(pid string) bool {
	const kill = 1 << 8
	status, _ := os.ReadFile("/proc/" + pid + "/status")
	_, rest, _ := strings.Cut(string(status), "ShdPnd:")
	var pending uint64
	_, _ = fmt.Sscanf(rest, "%x", &pending) // a process that has gone has none
	return pending&kill != 0
}

// thawOnceEnded does the same for a whole sandbox, from outside, once its first process has begun to exit.
func (g cgroup) thawOnceEnded(first int) {
	if _, err := os.Readlink(fmt.Sprintf("/proc/%d/exe", first)); err != nil && !onlyV2() {
		thawGroups(g.dirs()[cgroupRoot+"/freezer"], func(string) bool { return true })
	}
}
