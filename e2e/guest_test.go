//go:build guest

package e2e

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"
	"github.com/stretchr/testify/require"

	"github.com/nomad-csi/nomad-csi/e2e/cluster"
	"github.com/nomad-csi/nomad-csi/e2e/guest"
	"github.com/nomad-csi/nomad-csi/e2e/jobs"
	"github.com/nomad-csi/nomad-csi/e2e/sandbox"
	"github.com/nomad-csi/nomad-csi/e2e/storage"
)

// The guard's promise, with Nomad's default heartbeats.
const resetWithin = 18 * time.Second

var buildGuest = sync.OnceValue(func() error { return guest.Build(tools, "../deploy") })

// rig is a server, file servers, and a guest whose jobs write to real storage without flushing.
type rig struct {
	*lab
	*guest.Guest
	nfs    *cluster.Process
	nodeID string
}

func inGuest(t *testing.T, options guest.Options, body func(r *rig)) {
	if !sandbox.Inside() {
		require.NoError(t, buildGuest())
	}
	scenario(t, cluster.Options{Heartbeats: defaultHeartbeats}, func(c *lab) {
		options.Disks = guest.Disks
		r := &rig{lab: c, nfs: guest.Serve(t, c.Cluster), Guest: guest.Start(t, options)}
		defer func() { t.Logf("the guest's console:\n%s", r.Console.Log()) }()
		r.awaitGuest(func(*nomad.Node) bool { return true })
		c.Submit(jobs.Plugin{Name: "san", ID: cluster.Plugin, Type: jobs.Monolith, Args: []string{storage.Share.Flag()}})
		c.AwaitPlugin(cluster.Plugin, 1, 1)
		body(r)
	})
}

func (r *rig) sh(line string) string { return r.Run(line) }

func (r *rig) awaitGuest(wanted func(*nomad.Node) bool) {
	r.Await("the guest's node", func() bool {
		nodes, _, err := r.API.Nodes().List(nil)
		if err != nil || len(nodes) == 0 {
			return false
		}
		r.nodeID = nodes[0].ID
		node, _, err := r.API.Nodes().Info(r.nodeID, nil)
		return err == nil && node.Status == nomad.NodeStatusReady && wanted(node)
	})
}

func (r *rig) awaitMark(mark string) {
	r.awaitGuest(func(node *nomad.Node) bool { return node.Meta["nomad-csi.guard"] == mark })
}

// setUp is the set-up of docs/guard.md.
func (r *rig) setUp() {
	r.sh("systemctl enable --now nomad-csi-guard && systemctl restart nomad && sync")
	r.awaitMark("mode=watchdog window=20s")
	r.AwaitPlugin(cluster.Plugin, 1, 1)
}

func (r *rig) runOn(strict bool, disks ...string) {
	for _, disk := range disks {
		r.Register(cluster.Volume{ID: disk})
		r.Submit(jobs.Writer{Name: disk, Volume: disk, Keeps: true, Strict: strict})
		r.AwaitAlloc(disk, "running")
		r.awaitWrites(disk)
	}
}

// written is how many lines the guest's tasks believe that they have written to a disk.
func (r *rig) written(disk string) int {
	output, _ := r.Try(fmt.Sprintf(`cat /data/journal/* | grep -c '"%s" .* false'`, disk))
	n, _ := strconv.Atoi(strings.TrimSpace(output))
	return n
}

func (r *rig) awaitWrites(disk string) {
	before := r.written(disk)
	r.Await("writes to "+disk, func() bool { return r.written(disk) > before })
}

func (r *rig) stored(disk string) int {
	data, err := guest.Stored(disk)
	r.NoError(err)
	return bytes.Count(data, []byte("\n"))
}

func (r *rig) awaitSaid(text string, times int) {
	r.Await(text, func() bool { return strings.Count(r.Console.Log(), text) >= times })
}

// resetsInTime cuts the guest off along with a fault, and requires a reset before the leader could give a volume away.
func (r *rig) resetsInTime(fault func()) {
	cut := time.Now()
	r.Link.Set(cluster.Silent)
	fault()
	silent := r.AwaitSilent(r.nodeID)
	r.Len(r.Fired(), 1)
	reportTime("from the cut to the reset", r.Fired()[0].Sub(cut))
	r.Less(r.Fired()[0].Sub(cut), resetWithin+time.Second/2)
	r.True(r.Fired()[0].Before(silent))
}

func TestGuestPausesRealStorage(t *testing.T) {
	inGuest(t, guest.Options{}, func(r *rig) {
		disks := slices.Sorted(maps.Keys(guest.Disks))
		r.setUp()
		r.runOn(false, disks...)
		flushed := func() {
			for _, disk := range disks {
				// A task can be frozen between its two writes.
				r.InDelta(r.written(disk), r.stored(disk), 1, disk)
			}
		}
		for _, disk := range disks {
			r.Less(r.stored(disk)+2, r.written(disk), "no write to %s is pending", disk)
		}

		// The only server reboots.
		r.KillServer(0)
		r.awaitSaid(saysProven, 1)
		flushed()
		time.Sleep(resetWithin)
		r.StartServer(0)
		r.awaitSaid(saysResumed, 1)
		for _, disk := range disks {
			r.awaitWrites(disk)
		}
		r.Empty(r.Fired())

		r.Link.Set(cluster.Silent)
		r.awaitSaid(saysProven, 2)
		flushed()
		state := func() string {
			image, err := os.ReadFile(guest.Ext4Image)
			r.NoError(err)
			return fmt.Sprint(sha256.Sum256(image), r.stored("smb"), r.stored("nfs"))
		}
		paused := state()
		r.AwaitSilent(r.nodeID)
		r.sh("sync")
		r.Empty(r.Fired())
		for _, disk := range disks {
			r.StopJob(disk)
		}

		// The ext4 cannot be unmounted without a write, and may be another node's by now.
		r.Link.Set(cluster.Up)
		r.Await("the reset", func() bool { return len(r.Fired()) > 0 })
		r.awaitNodeEvent(r.nodeID, `guard reset this machine: volume "ext4" lost its claim`)
		r.Equal(paused, state())
	})
}

func TestGuestDropsSharesAndTheirLocks(t *testing.T) {
	inGuest(t, guest.Options{}, func(r *rig) {
		r.sh(`echo 'guard { pause_limit = "30s" }' >>/etc/nomad-csi/config.hcl`)
		r.setUp()
		for _, disk := range []string{"smb", "nfs"} {
			// This mount stands in for the next node's.
			r.sh(fmt.Sprintf("mkdir -p /mnt/%[1]s && mount -t %[2]s %[3]s /mnt/%[1]s -o %[4]s,%[5]s", disk, guest.Disks[disk].Type, guest.Disks[disk].Source,
				guest.Disks[disk].Options, map[string]string{"smb": "nosharesock", "nfs": "nosharecache"}[disk]))
		}
		lockable := func(disk string) bool {
			_, ok := r.Try("flock -n /mnt/" + disk + "/data true")
			return ok
		}
		r.True(lockable("smb") && lockable("nfs"))
		r.runOn(false, "smb", "nfs")
		r.Link.Set(cluster.Silent)
		r.awaitSaid(saysProven, 1)
		r.False(lockable("smb"))
		r.False(lockable("nfs"))
		lines := r.stored("smb") + r.stored("nfs")
		r.awaitSaid("longer than pause_limit", 2)
		r.Await("the locks to go", func() bool { return lockable("smb") && lockable("nfs") })
		r.NotContains(r.sh("cat /proc/mounts"), "file-system-single-node-writer")
		r.Equal(lines, r.stored("smb")+r.stored("nfs"))
		r.Empty(r.Fired())
	})
}

func TestGuestIsResetIfItsGuardIsKilled(t *testing.T) {
	inGuest(t, guest.Options{}, func(r *rig) {
		r.setUp()
		r.runOn(true, "smb")
		watcher := r.Watch("")
		r.resetsInTime(func() {
			// This is the worst moment: the close feeds the watchdog, and so would that of each guard that started after it.
			time.Sleep(7 * time.Second)
			r.sh(`(while :; do killall -9 nomad-csi; sleep 1; done) >/dev/null 2>&1 &`)
		})
		// An armed guard frees even a strict job's volume.
		r.AwaitLog(watcher, "evidence=guard took")
		r.Link.Set(cluster.Up)
		r.awaitNodeEvent(r.nodeID, "guard reset this machine")
	})
}

func TestGuestIsResetBySoftdogIfItsGuardIsStopped(t *testing.T) {
	inGuest(t, guest.Options{NoDevice: true}, func(r *rig) {
		r.setUp()
		r.runOn(false, "ext4")
		r.resetsInTime(func() { r.sh("killall -STOP nomad-csi") })
		r.Link.Set(cluster.Up)
		r.awaitNodeEvent(r.nodeID, "guard may have reset this machine")
	})
}

func TestGuestIsResetIfItCannotFlush(t *testing.T) {
	inGuest(t, guest.Options{}, func(r *rig) {
		r.setUp()
		r.runOn(false, "nfs")
		r.resetsInTime(func() { r.nfs.Signal(syscall.SIGSTOP) })
		r.nfs.Signal(syscall.SIGCONT)
		r.Link.Set(cluster.Up)
		r.awaitNodeEvent(r.nodeID, "could not freeze the tasks and flush")
	})
}

func TestGuestIsNotResetByUpkeep(t *testing.T) {
	inGuest(t, guest.Options{}, func(r *rig) {
		const state = "cat /sys/class/watchdog/watchdog0/state"
		r.runOn(false, "smb", "ext4")
		r.Contains(r.sh("timeout -s INT 8 nomad-csi csi guard -dry-run & sleep 6; "+state+"; wait"), "\ninactive\n")
		taken, _ := r.Try("exec 3>/dev/watchdog; nomad-csi csi guard; echo V >&3; ls /run/nomad-csi/guard.hcl")
		r.Contains(taken, "/dev/watchdog is taken")
		r.Contains(taken, "No such file")

		r.setUp()
		r.Equal("active\n", r.sh(state))
		for _, upkeep := range []string{
			"cp /usr/bin/nomad-csi /usr/bin/new && mv /usr/bin/new /usr/bin/nomad-csi && systemctl restart nomad-csi-guard",
			"killall -9 nomad-csi",
			"date -s @$(($(date +%s) + 86400)); sleep 5; date -s @$(($(date +%s) - 86400))",
			"for i in $(seq 30); do timeout 25 sh -c 'while :; do :; done' & done; wait",
			// A new guard that refuses to start leaves the old one guarding.
			"cp /usr/bin/nomad-csi /opt/good; printf '#!/bin/sh\\nexit 1\\n' >/usr/bin/new; chmod +x /usr/bin/new;" +
				"mv /usr/bin/new /usr/bin/nomad-csi; ! systemctl restart nomad-csi-guard && sleep 20 && mv /opt/good /usr/bin/nomad-csi && systemctl start nomad-csi-guard",
		} {
			r.sh(upkeep)
			time.Sleep(10 * time.Second)
			r.awaitWrites("ext4")
			r.Equal("1\n", r.sh("ps | grep -c '[n]omad-csi csi guard'"))
		}

		starts := strings.Count(r.Console.Log(), "guarding this node")
		r.Try("systemctl reboot")
		r.awaitSaid("stood down", 1)
		r.Positive(r.stored("ext4"))
		r.awaitSaid("guarding this node", starts+1)
		r.Await("the guest's shell", func() bool { _, ok := r.Try("systemctl is-active nomad"); return ok })
		r.awaitWrites("ext4")

		r.sh("systemctl disable --now nomad-csi-guard && systemctl restart nomad")
		r.awaitMark("")
		r.awaitSaid("stood down", 2)
		r.Equal("inactive\n", r.sh(state))
		r.awaitWrites("ext4")
		r.Empty(r.Fired())
		r.NotContains(r.Console.Log(), saysPaused)
		r.NotContains(r.Console.Log(), "reset this machine")
	})
}
