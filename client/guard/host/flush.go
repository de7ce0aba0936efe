//go:build linux

package host

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/nomad-csi/nomad-csi/client/guard/lease"
)

// These have the same numbers on every architecture that we build for.
const (
	fiFreeze = 0xC0045877
	fiThaw   = 0xC0045878
	// fsShutdown is ext4's, XFS's and F2FS's. With this argument it writes out neither data nor the journal's last entries.
	fsShutdown, noLogFlush = 0x8004587D, 2
)

// on opens a volume for one piece of work.
func (h *Host) on(holding lease.Holding, work func(fd int) error) error {
	file, err := h.open(holding)
	if err == nil {
		defer file.Close()
		err = work(int(file.Fd()))
	}
	if err != nil {
		return fmt.Errorf("volume %q: %w", holding.Volume, err)
	}
	return nil
}

func (h *Host) writeBack(holding lease.Holding) error {
	if holding.Kind == lease.Device {
		return h.on(holding, unix.Fsync)
	}
	return h.on(holding, unix.Syncfs)
}

// flush is needed since a frozen task's dirty pages still reach the storage.
func (h *Host) flush(holding lease.Holding) (found lease.Survey, err error) {
	if holding.Kind == lease.Block {
		err = h.on(holding, func(fd int) (err error) {
			found.Sealed, err = seal(fd)
			return err
		})
	} else {
		err = h.writeBack(holding)
	}
	if holding.Kind == lease.FUSE && (errors.Is(err, unix.ENOTCONN) || errors.Is(err, unix.ECONNABORTED)) || holding.Kind == lease.Block && diskOf(holding).isGone() {
		return found, nil // a mount that is dead writes nothing
	}
	return found, err
}

// seal stops a file system, which also writes by itself: its journal, and tables that it sets up in the background.
func seal(fd int) (sealed bool, err error) {
	switch err := unix.IoctlSetInt(fd, fiFreeze, 0); {
	case errors.Is(err, unix.EOPNOTSUPP):
		return false, unix.Syncfs(fd)
	case errors.Is(err, unix.EBUSY): // another call has got there first, and may not have ended
		return true, unix.Syncfs(fd)
	default:
		return true, err
	}
}

func thawFileSystem(fd int) error {
	if err := unix.IoctlSetInt(fd, fiThaw, 0); !errors.Is(err, unix.EINVAL) { // it was not frozen
		return err
	}
	return nil
}

func shutDown(fd int) error { return unix.IoctlSetPointerInt(fd, fsShutdown, noLogFlush) }

// unseal lets a file system run again. One that was shelved comes back with the volume's next mount, as it was.
// It is good only if no other machine has mounted the disk since.
func (h *Host) unseal(work lease.Work) (found lease.Survey, err error) {
	holding, stale := work.Holdings[0], false
	err = h.on(holding, func(fd int) error {
		if work.Shelved && errors.Is(unix.IoctlSetInt(fd, fiFreeze, 0), unix.EBUSY) {
			var kind unix.Statfs_t
			if stale = unix.Fstatfs(fd, &kind) != nil || kind.Type != unix.EXT4_SUPER_MAGIC; stale {
				return nil
			}
			same, err := diskOf(holding).isAsCached()
			if stale = !same; stale || err != nil {
				return err
			}
		}
		return thawFileSystem(fd)
	})
	if err != nil || !stale {
		return found, err
	}
	found, err = h.endUsers(work.Holdings)
	found.NeedsReset = fmt.Sprintf("volume %q has come back after another machine wrote to it, and the kernel still has it as it was", holding.Volume)
	return found, errors.Join(err, unlink([]string{holding.Path}))
}
