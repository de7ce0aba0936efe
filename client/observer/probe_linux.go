package observer

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/nomad-csi/nomad-csi/client/mounts"
	"github.com/nomad-csi/nomad-csi/client/procs"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

const (
	hangsAfter = 10 * time.Second
	// idleLooks outlasts the time from a task's end to its unmount, which a probe of the machine's own mount could make fail.
	idleLooks = 3
)

// verdict is the zero value for a mount that works.
type verdict struct {
	fault structs.MountFault
	words string
}

// watched is one allocation's mount of one volume.
type watched struct {
	mounts.Place
	// published is the machine's own mount, or nil. A task keeps what it was given, so that may be any of the sources.
	published *mountinfo.Info
	sources   []source
	// seen is the source that was last looked at.
	seen source
	// hadDevice means that the kernel has shown a device behind it.
	hadDevice bool
	idle      int
	// probe is nil unless one is under way, since probedAt.
	probe    chan verdict
	probedAt time.Time
	// last are the latest two verdicts. One alone may be of a mount that is just coming or going.
	last [2]verdict
}

func (w *watched) publish(info *mountinfo.Info) {
	if w.published = info; !slices.Contains(w.sources, sourceOf(info)) {
		w.sources = append(w.sources, sourceOf(info))
	}
}

func (w *watched) verdict() verdict {
	switch {
	case w.last[0].fault == structs.MountDead && w.last[1].fault == structs.MountDead:
		return w.last[0]
	case w.probe != nil && time.Since(w.probedAt) > hangsAfter:
		return verdict{structs.MountHangs, "it does not answer"}
	case w.last[0].fault == w.last[1].fault:
		return w.last[0]
	}
	return verdict{}
}

func (w *watched) note(v verdict) { w.last = [2]verdict{v, w.last[0]} }

// look takes the last probe's verdict and starts the next. A mount that hangs so holds one thread, and nothing else.
func (w *watched) look(tasks []task, gated bool) {
	pid, info := w.viewOf(tasks)
	if w.idle++; pid != os.Getpid() {
		w.idle = 0
	}
	select {
	case v := <-w.probe:
		w.probe = nil
		w.note(v)
	default:
	}
	if info == nil || w.IsRaw || w.idle > 0 && (gated || w.idle <= idleLooks) {
		return
	}
	w.seen = sourceOf(info)
	if v := w.judgeListed(info); v.fault != "" {
		w.note(v)
	} else if w.probe == nil {
		probe := make(chan verdict, 1)
		w.probe, w.probedAt = probe, time.Now()
		go func() { probe <- judge(procs.Within(pid, func() error { return touch(info) }), isBlock(info)) }()
	}
}

// viewOf prefers the mount that a task has. The machine's may have been made anew, and a probe would keep it busy.
func (w *watched) viewOf(tasks []task) (pid int, info *mountinfo.Info) {
	for _, t := range tasks {
		for _, info := range t.table {
			if slices.Contains(w.sources, sourceOf(info)) {
				return t.pid, info
			}
		}
	}
	return os.Getpid(), w.published
}

// judgeListed goes by what the kernel says without touching the mount.
func (w *watched) judgeListed(info *mountinfo.Info) verdict {
	size, err := os.ReadFile(fmt.Sprintf("/sys/dev/block/%d:%d/size", info.Major, info.Minor))
	hasDevice := err == nil && strings.TrimSpace(string(size)) != "0"
	if w.hadDevice = w.hadDevice || hasDevice; w.hadDevice && !hasDevice && info.Major != 0 {
		return verdict{structs.MountDead, "its device is gone"}
	}
	// A mount that was meant to be read-only says so itself, and not only of its file system.
	if own := w.published; own != nil && w.Writes && sourceOf(own) == w.seen && hasOption(own.Options, "rw") && hasOption(own.VFSOptions, "ro", "emergency_ro") {
		return verdict{structs.MountDead, "its file system has gone read-only"}
	}
	return verdict{}
}

func hasOption(options string, anyOf ...string) bool {
	return slices.ContainsFunc(strings.Split(options, ","), func(option string) bool { return slices.Contains(anyOf, option) })
}

func isBlock(info *mountinfo.Info) bool {
	return !strings.HasPrefix(info.FSType, "fuse") && (info.Major != 0 || strings.HasPrefix(info.Source, "/dev/"))
}

var errDeleted = errors.New("its directory has been removed")

// touch reads no file, and writes nothing.
func touch(info *mountinfo.Info) error {
	fd, err := unix.Open(info.Mountpoint, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	var stat unix.Stat_t
	if err := errors.Join(unix.Fstatfs(fd, &unix.Statfs_t{}), unix.Fstat(fd, &stat)); err != nil {
		return err
	}
	if strings.HasSuffix(info.Root, deletedMark) && stat.Nlink == 0 {
		return errDeleted
	}
	if isBlock(info) { // an ext4 that has shut down answers the rest from memory
		_, err = unix.Fgetxattr(fd, "user.nomad-csi", nil)
	}
	return err
}

// judge calls dead only what no storage recovers from. Any error that it does not know is no fault.
func judge(err error, block bool) verdict {
	for _, fatal := range []error{errDeleted, unix.ENOTCONN, unix.ECONNABORTED, unix.ESTALE} {
		if errors.Is(err, fatal) {
			return verdict{structs.MountDead, fatal.Error()}
		}
	}
	if block && errors.Is(err, unix.EIO) {
		return verdict{structs.MountDead, unix.EIO.Error()}
	}
	for _, passing := range []error{unix.EIO, unix.EHOSTDOWN, unix.EHOSTUNREACH, unix.ETIMEDOUT} {
		if errors.Is(err, passing) {
			return verdict{structs.MountHangs, passing.Error()}
		}
	}
	return verdict{}
}
