//go:build linux

package host

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/nomad-csi/nomad-csi/client/mounts"
)

// coverSource names our covers in the mount table.
const coverSource = "nomad-csi-guard"

// covers lists where a cover is mounted.
func (t mountTable) covers() []string {
	var paths []string
	for _, info := range t {
		if info.Source == coverSource {
			paths = append(paths, info.Mountpoint)
		}
	}
	return paths
}

// cover hides the directories that volumes are mounted in. A task that has yet to start then finds
// no volume, also one whose mount finishes later.
func (h *Host) cover() error {
	table, err := readMounts(ownMounts)
	if err != nil {
		return err
	}
	for _, plugin := range table.pluginDirs(h.stateDir) {
		for _, name := range []string{mounts.PublishedDir, mounts.StagedDir} {
			dir := filepath.Join(plugin, name)
			if slices.Contains(table.covers(), dir) {
				continue
			}
			if err := os.MkdirAll(dir, 0o700); err != nil {
				return err
			}
			if err := unix.Mount(coverSource, dir, "tmpfs", unix.MS_RDONLY, "mode=700"); err != nil {
				return fmt.Errorf("covering %s: %w", dir, err)
			}
		}
	}
	return nil
}

func uncover(table mountTable) error {
	var faults []error
	for _, dir := range table.covers() {
		faults = append(faults, unmount(dir, unix.MNT_DETACH))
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

// beneathCovers runs f in a copy of the mount table that has no covers, and that no one else sees.
func beneathCovers(f func() error) error {
	return mounts.OnOwnThread(func() error { return inCopy(f) })
}

func inCopy(f func() error) error {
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
	return f()
}

// drop takes mounts away with the covers still on, so that no task can start on them in between.
// Removing a mount point unmounts it in every other namespace.
func drop(paths []string) error {
	return beneathCovers(func() error {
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
