//go:build linux

package host

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nomad-csi/nomad-csi/client/guard/lease"
)

// dropping is the holdings of one file system, on their way out.
type dropping struct {
	*Host
	work lease.Work
	// first stands for them all, and fsType is empty once it has left the mount table.
	first  lease.Holding
	fsType string
	// paths are all the mounts that go.
	paths []string
}

// drop is tried again until it succeeds, so each part must bear being done twice.
func (h *Host) drop(work lease.Work) (lease.Survey, error) {
	table, err := readMounts(ownMounts)
	if err != nil {
		return lease.Survey{}, err
	}
	d := dropping{Host: h, work: work, first: work.Holdings[0], paths: table.pathsOf(work.Holdings)}
	if info := table.find(d.first); info != nil {
		d.fsType = info.FSType
	}
	stays := slices.ContainsFunc(table.holdings(), func(other lease.Holding) bool {
		return other.Device == d.first.Device && !slices.Contains(work.Holdings, other)
	})
	flushed := work.Verb == lease.Evict
	switch {
	case slices.Contains(work.Servers, d.first.Server):
		if err := d.noteLocks(); err != nil {
			return lease.Survey{}, err
		}
		found, err := d.discardShare(stays)
		return found, cmp.Or(err, d.awaitLocksLapse())
	case d.first.Kind == lease.Block && !stays && flushed:
		return d.dropSealed()
	case d.first.Kind == lease.Block && !stays:
		return d.discardFileSystem()
	case d.first.Kind == lease.FUSE && !stays:
		return d.then(func() error { return abortCalls(d.first, func() bool { return false }) })
	case flushed:
		return d.then(func() error { return nil })
	}
	return d.then(d.flushFirst)
}

func (d dropping) flushFirst() error {
	_, err := d.flush(d.first)
	return ignore(err, errUnmounted)
}

// then ends the users, does what must come between, and takes the mounts away. A user may be unable to end before that step.
func (d dropping) then(step func() error) (lease.Survey, error) {
	found, killErr := d.endUsers(d.work.Holdings)
	if d.first.Kind != lease.FUSE && killErr != nil {
		return found, killErr
	}
	if err := errors.Join(killErr, step()); err != nil {
		return found, err
	}
	return found, unlink(d.paths)
}

// dropSealed must not write, since another node may have the disk. An ext4 writes its superblocks even when it is
// shut down, so it is left frozen in the kernel. Any other file system that cannot go silently takes a reset.
func (d dropping) dropSealed() (lease.Survey, error) {
	device := diskOf(d.first)
	silent := d.fsType == "xfs" || device.isGone()
	if silent {
		_ = d.on(d.first, shutDown) // with no device, not every file system can
		_ = d.on(d.first, thawFileSystem)
	}
	if d.fsType != "" && !silent && !strings.HasPrefix(d.fsType, "ext") {
		found, err := d.endUsers(d.work.Holdings)
		found.NeedsReset = fmt.Sprintf("volume %q %s, and to unmount its %s would write to it", d.first.Volume, d.work.Why, d.fsType)
		return found, errors.Join(err, unlink(d.paths))
	}
	found, err := d.then(func() error { return nil })
	if device.keepsOthersOut() && !device.isGone() {
		found.NeedsReset = fmt.Sprintf("volume %q %s, and no other node can use it while this one has %s", d.first.Volume, d.work.Why, device.name())
	}
	return found, err
}

// discardFileSystem writes a little as it goes, so it proves nothing until it has ended. The journal keeps the disk sound, as after a power cut.
func (d dropping) discardFileSystem() (lease.Survey, error) {
	if d.fsType != "" {
		if err := d.on(d.first, shutDown); err != nil {
			return d.then(func() error { return errors.Join(d.writeBack(d.first), d.on(d.first, thawFileSystem)) })
		}
		_ = d.on(d.first, thawFileSystem) // a flush that has ended in the meantime has frozen it
	}
	found, err := d.then(func() error { return nil })
	if err != nil {
		return found, err
	}
	return found, diskOf(d.first).checkLetGo()
}

// discardShare runs while no packet reaches the server. It ends when the kernel has forgotten the file system and all that it had to send.
func (d dropping) discardShare(stays bool) (lease.Survey, error) {
	gone := d.watchEnd(d.first, d.fsType)
	if d.fsType == "" && !gone() {
		return lease.Survey{}, fmt.Errorf("the kernel has yet to let go of volume %q", d.first.Volume)
	}
	users, err := d.findUsers(d.work.Holdings)
	if err != nil {
		return lease.Survey{}, err
	}
	found, killErr := occupied(users), kill(users)
	if stays {
		found.NeedsReset = fmt.Sprintf("volume %q %s, and what it has yet to write is mixed with another volume's", d.first.Volume, d.work.Why)
	}
	if err := abortConnections(d.first.Server); err != nil {
		found.NeedsReset = fmt.Sprintf("volume %q %s, and the kernel cannot discard what it has yet to send (%v)", d.first.Volume, d.work.Why, err)
	}
	if err := abortCalls(d.first, whileDying(users)); err != nil || killErr != nil || found.NeedsReset != "" {
		return found, errors.Join(err, killErr, errors.New("it has yet to be discarded"))
	}
	unlinked := make(chan error, 1)
	go func() { unlinked <- unlink(d.paths) }() // the last unmount takes leave of the server, and so waits for the bar
	if !eventually(gone) {
		return found, fmt.Errorf("the kernel has yet to let go of volume %q", d.first.Volume)
	}
	select {
	case err := <-unlinked:
		if err != nil {
			return found, err
		}
	case <-time.After(settleLimit):
	}
	return found, abortConnections(d.first.Server)
}

// pathsOf lists the holdings' mounts, with the staging mounts that only they use.
func (t mountTable) pathsOf(holdings []lease.Holding) []string {
	paths := t.stagingOf(holdings)
	for _, holding := range holdings {
		paths = append(paths, holding.Path)
	}
	return paths
}

// unmountAll is for a shutdown under a lease, when a volume may still be written to.
func (h *Host) unmountAll(holdings []lease.Holding) (lease.Survey, error) {
	found, err := h.endUsers(holdings)
	table, readErr := readMounts(ownMounts)
	if err != nil || readErr != nil {
		return found, errors.Join(err, readErr)
	}
	for _, path := range table.pathsOf(holdings) {
		err = errors.Join(err, unmount(path, 0))
	}
	return found, err
}

func ignore(err, harmless error) error {
	if errors.Is(err, harmless) {
		return nil
	}
	return err
}
