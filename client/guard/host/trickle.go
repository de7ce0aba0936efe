//go:build linux

package host

import (
	"maps"
	"os"
	"slices"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/nomad-csi/nomad-csi/client/guard/lease"
)

// A sync hands the kernel each file whole. Where that overwrites blocks, as a database does, not even a shutdown of the
// file system stops it, and only a reset would. So the files that tasks have open are first written out piece by piece.
const (
	// leastDirtyKB is what the slowest disk takes in the time that a drop has.
	leastDirtyKB = 4 << 10
	leastPiece   = 1 << 20
	mostPieces   = 1 << 14
	// The tasks run on in the first pass, and a pass that is slow has them frozen.
	mostPasses = 3
	quickPass  = 100 * time.Millisecond
)

// trickle proves nothing, and leaves what it misses to the sync that follows.
func (h *Host) trickle(holding lease.Holding) {
	if holding.Kind != lease.Block || !hasMuchToWrite() {
		return
	}
	files := h.openFilesIn(holding)
	for range mostPasses {
		began := time.Now()
		for _, link := range files {
			writeInPieces(link)
		}
		if time.Since(began) < quickPass {
			return
		}
	}
}

func hasMuchToWrite() bool {
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return true
	}
	memory, err := proc.Meminfo()
	return err != nil || memory.Dirty == nil || *memory.Dirty > leastDirtyKB
}

// openFilesIn gives one link in /proc for each of the volume's files that is open or mapped.
func (h *Host) openFilesIn(holding lease.Holding) []string {
	users, _ := h.findUsers([]lease.Holding{holding}) // those that it has found serve
	byInode := map[uint64]string{}
	for _, u := range users {
		for _, pid := range u.pids {
			for _, link := range linksOf(pid) {
				var stat unix.Statx_t
				err := unix.Statx(unix.AT_FDCWD, link, unix.AT_STATX_DONT_SYNC, unix.STATX_TYPE|unix.STATX_INO, &stat)
				if err == nil && stat.Mode&unix.S_IFMT == unix.S_IFREG && deviceID(stat.Dev_major, stat.Dev_minor) == holding.Device {
					byInode[stat.Ino] = link
				}
			}
		}
	}
	return slices.Collect(maps.Values(byInode))
}

// writeInPieces ends with the file system's shutdown, which fails the next piece.
func writeInPieces(link string) {
	file, err := os.OpenFile(link, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return
	}
	defer file.Close()
	info, err := file.Stat()
	for at := int64(0); err == nil && at < info.Size(); {
		piece := max(leastPiece, info.Size()/mostPieces)
		at, err = at+piece, unix.SyncFileRange(int(file.Fd()), at, piece, unix.SYNC_FILE_RANGE_WRITE)
	}
}
