package storage

import (
	"encoding/hex"
	"errors"
	"os"
	"path/filepath"
)

func (a Array) mountPath(disk, host string) string {
	return a.diskPath(disk, "mounts", hex.EncodeToString([]byte(host)))
}

// NoteMount records that a running machine holds a disk. It returns a directory with the disk's
// data, which lasts as long as that record.
func (a Array) NoteMount(disk, host string) (string, error) {
	dir := a.mountPath(disk, host)
	if err := os.MkdirAll(dir, 0o755); err != nil || a.IsBlank(disk) {
		return dir, err
	}
	if err := os.Link(a.DataPath(disk), filepath.Join(dir, DataFile)); !errors.Is(err, os.ErrExist) {
		return dir, err
	}
	return dir, nil
}

// NoteUnmount records that a machine has let go of a disk.
func (a Array) NoteUnmount(disk, host string) error { return os.RemoveAll(a.mountPath(disk, host)) }

// DropMounts records that a machine has let go of every disk.
func (a Array) DropMounts(host string) error {
	disks, err := a.Disks()
	for _, disk := range disks {
		err = errors.Join(err, a.NoteUnmount(disk, host))
	}
	return err
}

// Mounts lists the running machines that hold a disk.
func (a Array) Mounts(disk string) ([]string, error) { return decodedNames(a.diskPath(disk, "mounts")) }
