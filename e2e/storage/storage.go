// Package storage is the disk array behind the test plugin: a directory that every plugin process
// and the test share.
//
// A disk is one data file. Attaching it gives the host a directory with a hard link to that file,
// and detaching removes the directory, so a task that still has it mounted fails its next write,
// as it would when a hypervisor takes a disk away. A blank disk has any files instead, which move to its host and back.
package storage

import (
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"
)

// DataFile is the name of the one file on every disk.
const DataFile = "data"

var (
	// ErrNoDisk means that the disk was never created, or was deleted.
	ErrNoDisk = errors.New("no such disk")
	// ErrAttached means that an exclusive attach found the disk on another host.
	ErrAttached = errors.New("the disk is attached to another host")
)

// Array is the directory that holds the disks.
type Array string

func (a Array) path(parts ...string) string {
	return filepath.Join(append([]string{string(a)}, parts...)...)
}

func (a Array) diskPath(disk string, parts ...string) string {
	return a.path(append([]string{"disks", hex.EncodeToString([]byte(disk))}, parts...)...)
}

// DataPath is where the array itself keeps a disk's data.
func (a Array) DataPath(disk string) string { return a.diskPath(disk, "share", DataFile) }

// SharePath is the directory that any host can mount with no attach step.
func (a Array) SharePath(disk string) string { return a.diskPath(disk, "share") }

// AttachmentPath is the directory that a host can mount while the disk is attached to it.
func (a Array) AttachmentPath(disk, host string) string {
	return a.diskPath(disk, "hosts", hex.EncodeToString([]byte(host)))
}

// Exists reports whether the disk is there.
func (a Array) Exists(disk string) bool {
	_, err := os.Stat(a.SharePath(disk))
	return err == nil
}

// IsBlank reports whether the disk was made with no data file.
func (a Array) IsBlank(disk string) bool {
	_, err := os.Stat(a.diskPath(disk, "blank"))
	return err == nil
}

// CreateBlank makes a disk with no file, on which any user may write.
func (a Array) CreateBlank(disk string) error {
	return errors.Join(makeOpenDir(a.SharePath(disk)), os.WriteFile(a.diskPath(disk, "blank"), nil, 0o644))
}

func makeOpenDir(path string) error {
	return errors.Join(os.MkdirAll(path, 0o755), os.Chmod(path, 0o777))
}

func moveFiles(from, to string) (err error) {
	entries, _ := os.ReadDir(from) // a disk that is not attached has none there
	for _, entry := range entries {
		err = errors.Join(err, os.Rename(filepath.Join(from, entry.Name()), filepath.Join(to, entry.Name())))
	}
	return err
}

// SizePath is where the plugin notes the size that a disk was asked for with.
func (a Array) SizePath(disk string) string { return a.diskPath(disk, "size") }

// Create makes a disk, and leaves an existing one as it is.
func (a Array) Create(disk string) error {
	if err := os.MkdirAll(a.SharePath(disk), 0o755); err != nil {
		return err
	}
	f, err := os.OpenFile(a.DataPath(disk), os.O_CREATE|os.O_WRONLY, 0o666)
	if err != nil {
		return err
	}
	return errors.Join(f.Chmod(0o666), f.Close())
}

// Delete destroys a disk and its data.
func (a Array) Delete(disk string) error { return os.RemoveAll(a.diskPath(disk)) }

// Disks lists every disk, sorted.
func (a Array) Disks() ([]string, error) { return decodedNames(a.path("disks")) }

// Hosts lists the hosts that the disk is attached to, sorted.
func (a Array) Hosts(disk string) ([]string, error) { return decodedNames(a.diskPath(disk, "hosts")) }

// Attach gives a host access to the disk.
func (a Array) Attach(disk, host string, exclusive bool) error {
	return a.locked(func() error {
		if !a.Exists(disk) {
			return ErrNoDisk
		}
		hosts, err := a.Hosts(disk)
		if err != nil || slices.Contains(hosts, host) {
			return err
		}
		if exclusive && len(hosts) > 0 {
			return fmt.Errorf("%w: %s", ErrAttached, hosts[0])
		}
		dir := a.AttachmentPath(disk, host)
		if err := makeOpenDir(dir); err != nil || a.IsBlank(disk) && !exclusive {
			return err
		} else if a.IsBlank(disk) {
			return moveFiles(a.SharePath(disk), dir)
		}
		return os.Link(a.DataPath(disk), filepath.Join(dir, DataFile))
	})
}

// Detach takes the disk from a host. As the CSI spec has it, no host means every host.
func (a Array) Detach(disk, host string) error {
	return a.locked(func() error {
		dir := a.AttachmentPath(disk, host)
		if !a.IsBlank(disk) {
			return os.RemoveAll(dir)
		}
		// The directory goes first, or its writer would make a new file in it that then took the old one's place.
		kept := a.diskPath(disk, "leaving")
		entries, _ := os.ReadDir(dir)
		err := os.MkdirAll(kept, 0o755)
		for _, entry := range entries {
			err = errors.Join(err, os.Link(filepath.Join(dir, entry.Name()), filepath.Join(kept, entry.Name())))
		}
		return errors.Join(err, os.RemoveAll(dir), moveFiles(kept, a.SharePath(disk)))
	})
}

func (a Array) locked(change func() error) error {
	f, err := os.OpenFile(a.path("lock"), os.O_CREATE|os.O_RDWR, 0o644)
	if err != nil {
		return err
	}
	defer f.Close()
	if err := syscall.Flock(int(f.Fd()), syscall.LOCK_EX); err != nil {
		return err
	}
	return change()
}

func decodedNames(dir string) ([]string, error) {
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var names []string
	for _, entry := range entries {
		name, err := hex.DecodeString(entry.Name())
		if err != nil {
			return nil, err
		}
		names = append(names, string(name))
	}
	return names, nil
}
