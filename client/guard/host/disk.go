//go:build linux

package host

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/nomad-csi/nomad-csi/client/guard/lease"
)

// disk is the directory in /sys of the block device behind a file system. It is empty for one that has several, as btrfs may.
type disk string

func diskOf(h lease.Holding) disk {
	if strings.HasPrefix(string(h.Device), "0:") {
		return ""
	}
	return disk("/sys/dev/block/" + h.Device)
}

func (d disk) attribute(name string) string {
	value, _ := os.ReadFile(filepath.Join(string(d), name)) // a device that has gone has none
	return strings.TrimSpace(string(value))
}

// isGone is true once a hypervisor or an array has taken it away.
func (d disk) isGone() bool {
	_, err := os.Stat(string(d))
	_, noSys := os.Stat("/sys/dev/block")
	return d != "" && noSys == nil && (os.IsNotExist(err) || d.attribute("size") == "0")
}

func (d disk) name() string {
	target, _ := os.Readlink(string(d)) // a device that has gone has none
	return filepath.Base(target)
}

// keepsOthersOut knows a Ceph image and a DRBD device. No other node may use those while this one has them open.
func (d disk) keepsOthersOut() bool {
	below, _ := filepath.Glob(filepath.Join(string(d), "slaves", "*")) // the pattern is valid
	return d != "" && slices.ContainsFunc(append(below, d.name()), func(path string) bool {
		name := filepath.Base(path)
		return strings.HasPrefix(name, "rbd") || strings.HasPrefix(name, "drbd") || strings.HasPrefix(name, "nbd")
	})
}

func (d disk) open(flags int) (*os.File, error) {
	return os.OpenFile("/dev/"+d.name(), os.O_RDONLY|flags, 0)
}

// isAsCached compares the start of the disk with the kernel's copy. Every mount of an ext4 changes its superblock there.
func (d disk) isAsCached() (bool, error) {
	var starts [][]byte
	for _, flags := range []int{0, unix.O_DIRECT} {
		device, err := d.open(flags)
		if err != nil {
			return false, err
		}
		defer device.Close()
		aligned, err := unix.Mmap(-1, 0, os.Getpagesize(), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE)
		if err != nil {
			return false, err
		}
		_, err = device.ReadAt(aligned, 0)
		if starts = append(starts, bytes.Clone(aligned)); errors.Join(err, unix.Munmap(aligned)) != nil {
			return false, err
		}
	}
	return bytes.Equal(starts[0], starts[1]), nil
}

// checkLetGo fails until the kernel has no file system on the device, and nothing on its way there.
func (d disk) checkLetGo() error {
	if d.isGone() {
		return nil
	}
	device, err := d.open(unix.O_EXCL)
	if err != nil {
		return err
	}
	defer device.Close()
	if slices.ContainsFunc(strings.Fields(d.attribute("inflight")), func(count string) bool { return count != "0" }) {
		return errors.New("its device has yet to answer")
	}
	return nil
}
