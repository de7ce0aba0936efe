//go:build linux

package host

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/nomad-csi/nomad-csi/client/guard/lease"
	"github.com/nomad-csi/nomad-csi/client/procs"
	"github.com/nomad-csi/nomad-csi/client/reject"
)

// barTable is the nftables table, which is there only while a server is barred.
const barTable = "nomad-csi-guard"

func bar(servers []string) error {
	var addresses []netip.AddrPort
	for _, server := range servers {
		address, err := netip.ParseAddrPort(server)
		if err != nil {
			return err
		}
		addresses = append(addresses, address)
	}
	if stats, _ := os.ReadFile("/proc/self/mountstats"); len(servers) > 0 && bytes.Contains(stats, []byte("pnfs=LAYOUT")) { // no file, no NFS
		return errors.New("with parallel NFS, writes go to other servers than the mount names")
	}
	return reject.Drop(barTable, addresses)
}

// abortConnections covers every network namespace, since a mount's connection is in that of the plugin that made it.
func abortConnections(server string) error {
	address, err := netip.ParseAddrPort(server)
	if err != nil {
		return err
	}
	pids, err := procs.List()
	seen := map[string]bool{}
	for _, pid := range pids {
		if name, gone := os.Readlink(procs.Path(pid, "ns/net")); gone == nil && !seen[name] {
			seen[name] = true
			err = errors.Join(err, ignore(procs.WithinNetworkOf(pid, func() error { return reject.Abort(address) }), os.ErrNotExist))
		}
	}
	return err
}

// whileDying waits a moment, and reports whether more calls may come. A task that dies closes its files one by one, and the last close outlasts it.
func whileDying(users []user) func() bool {
	const longest, afterwards = time.Minute, 500 * time.Millisecond
	dying, start := processesOf(users), time.Now()
	lastSeen := start
	return func() bool {
		time.Sleep(20 * time.Millisecond)
		if dying = slices.DeleteFunc(dying, soleProcess.hasEnded); len(dying) > 0 {
			lastSeen = time.Now()
		}
		return time.Since(lastSeen) < afterwards && time.Since(start) < longest
	}
}

// watchEnd returns a test of whether the kernel has dropped a share's file system. That can be long after its last mount.
func (h *Host) watchEnd(holding lease.Holding, fsType string) func() bool {
	if known, ok := h.ends.Load(holding); ok {
		return known.(func() bool)
	}
	test := func() bool { return false }
	if strings.HasPrefix(fsType, "nfs") { // to watch its root would take a call to the server
		test = func() bool {
			_, err := os.Stat("/sys/class/bdi/" + string(holding.Device))
			return os.IsNotExist(err)
		}
	} else if ended, err := watchUnmount(holding); err == nil {
		test = ended
	} else {
		return test
	}
	h.ends.Store(holding, test)
	return test
}

func watchUnmount(holding lease.Holding) (func() bool, error) {
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	if err != nil {
		return nil, err
	}
	events := os.NewFile(uintptr(fd), "inotify")
	err = beneathGates(func(table mountTable) error {
		if table.find(holding) == nil {
			return errUnmounted
		}
		_, err := unix.InotifyAddWatch(fd, holding.Path, unix.IN_UNMOUNT)
		return err
	})
	if err != nil {
		return nil, errors.Join(err, events.Close())
	}
	var ended atomic.Bool
	go func() {
		defer events.Close()
		_, err := events.Read(make([]byte, unix.SizeofInotifyEvent+unix.NAME_MAX+1))
		ended.Store(err == nil)
	}()
	return ended.Load, nil
}

// The unlock of a task that is killed behind a bar never reaches an NFS server. If this machine is heard there again within
// its lease, as when it mounts another volume, the server keeps that lock for good, and no replacement anywhere gets it.

// reapTime is how long a server may take to notice that a lease has run out.
const reapTime = 15 * time.Second

var leaseTime = regexp.MustCompile(`lease_time=(\d+)`)

// longestLease is among the machine's NFS mounts. Where the kernel does not say, it is the usual one.
func longestLease() time.Duration {
	stats, _ := os.ReadFile("/proc/self/mountstats") // no file, no figure
	longest := 0
	for _, match := range leaseTime.FindAllSubmatch(stats, -1) {
		seconds, _ := strconv.Atoi(string(match[1])) // they are digits
		longest = max(longest, seconds)
	}
	return time.Duration(cmp.Or(longest, 90)) * time.Second
}

// noteLocks must come before the users are killed.
func (d dropping) noteLocks() error {
	if _, noted := d.locksLapse.Load(d.first); noted || d.fsType != "nfs4" {
		return nil
	}
	users, err := d.lockers(d.work.Holdings)
	if len(users) > 0 {
		since := cmp.Or(d.barredAt.Load(), new(time.Now()))
		d.locksLapse.Store(d.first, since.Add(longestLease()+reapTime))
	}
	return err
}

// awaitLocksLapse keeps the drop from ending, and with it the bar, until the server has given this machine up. After a boot it does so at once.
func (d dropping) awaitLocksLapse() error {
	if at, noted := d.locksLapse.Load(d.first); noted && !d.work.Final && time.Now().Before(at.(time.Time)) {
		return fmt.Errorf("the server has yet to give up the file locks on volume %q", d.first.Volume)
	}
	return nil
}
