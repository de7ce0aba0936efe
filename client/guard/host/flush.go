//go:build linux

package host

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/nomad-csi/nomad-csi/client/guard/lease"
)

// These have the same numbers on every architecture.
const (
	fiFreeze = 0xC0045877
	fiThaw   = 0xC0045878
)

// onEach works on all volumes at once, so that the slowest sets the time.
func onEach(holdings []lease.Holding, work func(fd int, kind lease.Kind) error) error {
	var group errgroup.Group
	for _, h := range holdings {
		group.Go(func() error {
			err := beneathCovers(func() error {
				file, err := os.Open(h.Path)
				if err != nil {
					return err
				}
				defer file.Close()
				return work(int(file.Fd()), h.Kind)
			})
			if err != nil {
				return fmt.Errorf("volume %q: %w", h.Volume, err)
			}
			return nil
		})
	}
	return group.Wait()
}

// flush is needed since a frozen task's dirty pages still reach the storage.
func flush(fd int, kind lease.Kind) error {
	switch kind {
	case lease.Device:
		return unix.Fsync(fd)
	case lease.Block:
		// A file system also writes by itself: its journal, and tables that it sets up in the background.
		if err := unix.IoctlSetInt(fd, fiFreeze, 0); errors.Is(err, unix.EBUSY) {
			return nil // it is frozen already
		} else if !errors.Is(err, unix.EOPNOTSUPP) {
			return err
		}
	}
	return unix.Syncfs(fd)
}

func thawFileSystem(fd int, _ lease.Kind) error {
	if err := unix.IoctlSetInt(fd, fiThaw, 0); !errors.Is(err, unix.EINVAL) { // it was not frozen
		return err
	}
	return nil
}
