// Package storage is the disk array behind the test plugin: a directory that every plugin process
// and the test share.
//
// A disk is one data file. Attaching it gives the host a directory with a hard link to that file,
// and detaching removes the directory, so a task that still has it mounted fails its next write,
// as it would when a hypervisor takes a disk away.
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
	_, err := os.Stat(a.DataPath(disk))
	return err == nil
}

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
		if err := os.MkdirAll(dir, 0o755); err != nil {
			return err
		}
		return os.Link(a.DataPath(disk), filepath.Join(dir, DataFile))
	})
}

// Detach takes the disk from a host. As the CSI spec has it, no host means every host.
func (a Array) Detach(disk, host string) error {
	return a.locked(func() error { return os.RemoveAll(a.AttachmentPath(disk, host)) })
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
