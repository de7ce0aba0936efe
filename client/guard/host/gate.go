//go:build linux

package host

import (
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/nomad-csi/nomad-csi/client/mounts"
	"github.com/nomad-csi/nomad-csi/client/procs"
)

// A gate hides a directory that volumes are mounted in, so that nothing new gets hold of one. It is two mounts.
// An empty tmpfs hides the volumes, also if the guard dies. On that lies a FUSE file system that answers nobody
// until the pause ends: a task that starts, an agent that restores and a plugin that mounts all wait, and do not fail.
type gate struct {
	fuse.RawFileSystem
	// opened is closed once refuses is set.
	opened  chan struct{}
	refuses bool
	waiting atomic.Int32
}

// GetAttr is the first call of every path that leads through the gate. The caller holds no lock in it.
func (g *gate) GetAttr(_ <-chan struct{}, in *fuse.GetAttrIn, _ *fuse.AttrOut) fuse.Status {
	g.waiting.Add(1)
	defer g.waiting.Add(-1)
	for thread := int(in.Pid); mayWait(thread); {
		select {
		case <-g.opened:
			if !g.refuses {
				uncoverFor(thread)
			}
			return fuse.Status(syscall.ESTALE) // on which the kernel walks the whole path again
		case <-time.After(200 * time.Millisecond):
		}
	}
	return fuse.ENOENT
}

// uncoverFor reaches a container that is being set up. Its copy of the mount table no longer follows the machine's.
func uncoverFor(thread int) {
	table, _ := procs.MountsOf(thread) // it fails then, as it would with no FUSE
	table = slices.DeleteFunc(table, func(info *mountinfo.Info) bool {
		return !mounts.IsGate(info) || strings.Contains(info.Optional, "shared")
	})
	if len(table) > 0 {
		_ = procs.Within(thread, func() error { return uncover(table) })
	}
}

// StatFs is for df.
func (*gate) StatFs(<-chan struct{}, *fuse.InHeader, *fuse.StatfsOut) fuse.Status { return fuse.OK }

// mayWait is false for a thread that has been killed, which cannot end before it has an answer, and for what must not
// be held up: the first process, the guard itself, and the agent's count of free space, without which it cannot stop.
func mayWait(thread int) bool {
	status, err := readStatus(thread)
	pending, _ := strconv.ParseUint(status["SigPnd"], 16, 64) // none is none
	if err != nil || pending&(1<<(syscall.SIGKILL-1)) != 0 || status["Tgid"] == "1" || status["Tgid"] == strconv.Itoa(os.Getpid()) {
		return false
	}
	call, _ := os.ReadFile(procs.Path(thread, "syscall")) // it reads "running" for a moment, and is read again
	number, _, _ := strings.Cut(string(call), " ")
	return number != strconv.Itoa(sysStatfs)
}

// closeGates fails only if a volume stays in sight. With no FUSE, what meets a gate fails in place of waiting.
func (h *Host) closeGates(table mountTable) error {
	for _, plugin := range table.pluginDirs(h.stateDir()) {
		for _, name := range []string{mounts.PublishedDir, mounts.StagedDir} {
			dir := filepath.Join(plugin, name)
			layers := len(table.gatesAt(dir))
			if layers == 0 {
				if err := errors.Join(os.MkdirAll(dir, 0o700), unix.Mount(mounts.GateSource, dir, "tmpfs", unix.MS_RDONLY, "mode=700")); err != nil {
					return fmt.Errorf("covering %s: %w", dir, err)
				}
			}
			if h.gates[dir] != nil && layers > 0 {
				continue
			}
			if layers > 1 { // an earlier guard's, which nobody serves
				_ = unmount(dir, unix.MNT_DETACH)
			}
			if h.gates[dir] == nil {
				h.gates[dir] = &gate{RawFileSystem: fuse.NewDefaultRawFileSystem(), opened: make(chan struct{})}
			}
			if err := h.gates[dir].serve(dir); err != nil {
				h.log.Warn("cannot mount FUSE, so a task that starts during this pause fails", "error", err)
			}
		}
	}
	return nil
}

func (g *gate) serve(dir string) error {
	const leastBuffer = 1 << 13
	server, err := fuse.NewServer(g, dir, &fuse.MountOptions{
		FsName: mounts.GateSource, Name: "nomad-csi", AllowOther: true, Options: []string{"default_permissions"}, DirectMountStrict: true,
		MaxWrite: leastBuffer, DisableSplice: true, Logger: log.New(io.Discard, "", 0),
	})
	if err == nil {
		go server.Serve() // until the last that waits has left
	}
	return err
}

// refusalLasts outlasts the calls that one mount or one start makes in a row.
const refusalLasts = 500 * time.Millisecond

// openGates lets those that wait find their volumes. If it must refuse, they find the empty tmpfs first.
func (h *Host) openGates(table mountTable, refuse bool) error {
	first := table
	if refuse {
		first = slices.DeleteFunc(slices.Clone(table), func(info *mountinfo.Info) bool { return info.FSType == "tmpfs" })
	}
	if err := uncover(first); err != nil {
		return err
	}
	waited := false
	for dir, g := range h.gates {
		g.refuses, waited = refuse, waited || g.waiting.Load() > 0
		close(g.opened)
		delete(h.gates, dir)
	}
	if !refuse {
		return nil
	}
	if waited {
		time.Sleep(refusalLasts)
	}
	return h.withTable(uncover)
}

func (t mountTable) gatesAt(dir string) mountTable {
	return slices.DeleteFunc(slices.Clone(t), func(info *mountinfo.Info) bool { return !mounts.IsGate(info) || info.Mountpoint != dir })
}

func uncover(table mountTable) error {
	var faults []error
	for _, info := range table {
		if mounts.IsGate(info) {
			faults = append(faults, unmount(info.Mountpoint, unix.MNT_DETACH))
		}
	}
	return errors.Join(faults...)
}

// unmount takes it for done if the mount has gone, as it does along with its peer.
func unmount(path string, flags int) error {
	err := unix.Unmount(path, flags|unix.UMOUNT_NOFOLLOW)
	if err == nil || errors.Is(err, unix.EINVAL) || errors.Is(err, unix.ENOENT) {
		return nil
	}
	return fmt.Errorf("unmounting %s: %w", path, err)
}
