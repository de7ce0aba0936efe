//go:build linux

package host

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/nomad-csi/nomad-csi/client/guard/lease"
	"github.com/nomad-csi/nomad-csi/client/mounts"
)

// beneathGates runs f in a copy of the mount table that has no gates, and that no one else sees.
func beneathGates(f func(mountTable) error) error {
	return mounts.OnOwnThread(func() error {
		if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
			return fmt.Errorf("copying the mount table: %w", err)
		}
		if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
			return fmt.Errorf("making the copy of the mount table private: %w", err)
		}
		table, err := readMounts("/proc/thread-self/mountinfo")
		if err == nil {
			err = uncover(table)
		}
		if err != nil {
			return err
		}
		return f(table)
	})
}

// errUnmounted is for a holding that has left the mount table. Its path leads into the machine's own file system.
var errUnmounted = errors.New("it is no longer mounted")

type opening struct {
	holding lease.Holding
	// handle is had without a call to the storage.
	handle int
	err    error
}

// open gets hold of a volume beneath the gates. It may wait for the storage, and holds up no other volume then.
func (h *Host) open(holding lease.Holding) (*os.File, error) {
	mine := &opening{holding: holding}
	if h.openings.join(mine, openAll); mine.err != nil {
		return nil, mine.err
	}
	defer unix.Close(mine.handle)
	return os.Open("/proc/self/fd/" + strconv.Itoa(mine.handle))
}

func openAll(all []*opening) {
	err := beneathGates(func(table mountTable) error {
		for _, each := range all {
			if each.err = errUnmounted; table.find(each.holding) != nil {
				each.handle, each.err = unix.Open(each.holding.Path, unix.O_PATH|unix.O_CLOEXEC, 0)
			}
		}
		return nil
	})
	for _, each := range all {
		each.err = cmp.Or(err, each.err)
	}
}

// unlink takes mounts away with the gates still closed, so that no task can start on them in between.
// Removing a mount point unmounts it in every other namespace.
func unlink(paths []string) error {
	return beneathGates(func(mountTable) error {
		for _, path := range paths {
			for stacked := true; stacked; {
				stacked = unix.Unmount(path, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW) == nil
			}
			if err := os.Remove(path); err != nil && !os.IsNotExist(err) {
				return err
			}
		}
		return nil
	})
}

// restoreMountPoints is for a shutdown. After the boot, Nomad mounts a volume again on an empty mount point, and fails the allocation if there is none.
func restoreMountPoints(holdings []lease.Holding) error {
	return beneathGates(func(table mountTable) (err error) {
		for _, holding := range holdings {
			switch {
			case table.find(holding) != nil: // it has yet to go
			case holding.Kind == lease.Device:
				err = errors.Join(err, ignore(unix.Mknod(holding.Path, unix.S_IFREG|0o600, 0), os.ErrExist))
			default:
				err = errors.Join(err, os.MkdirAll(holding.Path, 0o700))
			}
		}
		return err
	})
}

// abortCalls fails the calls that wait for a share's server or a FUSE daemon, again and again while more come. The mount stays.
func abortCalls(h lease.Holding, moreCame func() bool) error {
	return beneathGates(func(table mountTable) error {
		if table.find(h) == nil {
			return nil
		}
		busy, err := unix.Open(h.Path, unix.O_PATH|unix.O_CLOEXEC, 0)
		if err != nil {
			return err
		}
		defer unix.Close(busy)
		for again := true; again; again = moreCame() {
			if err := unix.Unmount(h.Path, unix.MNT_FORCE|unix.UMOUNT_NOFOLLOW); !errors.Is(err, unix.EBUSY) {
				return err
			}
		}
		return nil
	})
}
