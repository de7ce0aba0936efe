//go:build guest

package e2e

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nomad-csi/nomad-csi/e2e/cluster"
	"github.com/nomad-csi/nomad-csi/e2e/guest"
)

func TestGuestPausesRealStorage(t *testing.T) {
	inGuest(t, guest.Options{}, func(r *rig) {
		disks := allDisks
		r.setUp()
		r.runOn(false, disks...)
		r.Watch("")
		flushed := func() {
			for _, disk := range disks {
				// A task can be frozen between its two writes.
				r.InDelta(r.written(disk), r.stored(disk), 1, disk)
			}
		}
		time.Sleep(2 * time.Second)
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
		paused := r.state()
		r.AwaitSilent(r.nodeID)
		r.setEligible(false)
		r.sh("sync")

		// The ext4 cannot be unmounted without a write, and may be another node's by now.
		r.Link.Set(cluster.Up)
		r.awaitNodeEvent(r.nodeID, `volume "ext4" lost its claim`)
		r.awaitUnmounted()
		r.sh("sync")
		r.Equal(paused, r.state())

		// No other machine has had the disk, so it can come back.
		r.setEligible(true)
		r.awaitWrites(disks...)
		r.Empty(r.Fired())

		r.Link.Set(cluster.Silent)
		r.AwaitSilent(r.nodeID)
		r.setEligible(false)
		r.Link.Set(cluster.Up)
		r.awaitUnmounted()
		r.succeeds(cluster.Command{Argv: []string{"tune2fs", "-C", "9", guest.Ext4Image}}.Run())
		writes := r.Ext4Writes()
		r.setEligible(true)
		r.Await("the reset", func() bool { return len(r.Fired()) > 0 })
		r.Equal(writes, r.Ext4Writes())
		r.awaitNodeEvent(r.nodeID, "has come back after another machine wrote to it")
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
			// Each close feeds the watchdog. The last comes just before the pause, and no guard is back after it.
			time.Sleep(6 * time.Second)
			r.sh(`(for i in 1 2 3; do killall -9 nomad-csi; sleep 1; done; mount --bind /dev/null /usr/bin/nomad-csi; killall -9 nomad-csi) >/dev/null 2>&1 &`)
		})
		// An armed guard frees even a strict job's volume.
		r.AwaitLog(watcher, "evidence=guard took")
		r.Link.Set(cluster.Up)
		// Only if the device fires before softdog does it say so.
		r.awaitNodeEvent(r.nodeID, "reset this machine")
	})
}

func TestGuestIsResetBySoftdogIfItsGuardIsStopped(t *testing.T) {
	t.Parallel()
	for name, options := range map[string]guest.Options{"no device": {NoDevice: true}, "one that never fires": {Q35: true}} {
		t.Run(name, func(t *testing.T) {
			inGuest(t, options, func(r *rig) {
				if options.Q35 {
					failed, _ := r.Try("nomad-csi csi guard -test-reset -yes")
					r.Contains(failed, `"iTCO_wdt" did not reset the machine`)
				}
				r.setUp()
				r.runOn(false, "ext4")
				r.resetsInTime(func() { r.sh("killall -STOP nomad-csi") })
				r.Link.Set(cluster.Up)
				r.awaitNodeEvent(r.nodeID, "guard may have reset this machine")
			})
		})
	}
}

func TestGuestProvesItsWatchdog(t *testing.T) {
	inGuest(t, guest.Options{}, func(r *rig) {
		r.Contains(r.sh("nomad-csi csi setup -yes && sync"), "RESETS THE")
		r.awaitMark("mode=watchdog window=20s")
		r.runOn(false, "smb")
		refused, _ := r.Try("nomad-csi csi guard -test-reset -yes")
		r.Contains(refused, `smb" is mounted here`)
		r.StopJob("smb")
		r.awaitUnmounted()
		r.Await("the guard to rest", func() bool { return r.sh("cat /sys/class/watchdog/*/state") == "inactive\ninactive\n" })

		// With no volume, a guard that is killed resets nothing.
		r.sh(`for i in $(seq 50); do killall -q -9 nomad-csi; sleep 0.4; done`)
		refused, _ = r.Try("nomad-csi csi guard -test-reset")
		r.Contains(refused, "needs a confirmation")
		r.Empty(r.Fired())

		r.Try("nomad-csi csi guard -test-reset -yes >/dev/null 2>&1 &")
		r.Await("the reset", func() bool { return len(r.Fired()) > 0 })
		r.awaitNodeEvent(r.nodeID, `the watchdog "i6300ESB timer" reset the machine after`)
		r.Regexp(`after (4\.[5-9]|5(\.[0-4])?)s, with a timeout of 5s`, r.Console.Log())
	})
}

// The shares' servers hang, and the disk is far too slow for what its task has written.
func TestGuestIsNotResetForVolumesThatCannotBeFlushed(t *testing.T) {
	inGuest(t, guest.Options{}, func(r *rig) {
		r.setUp()
		r.runOn(false, allDisks...)
		r.Watch("")
		stall := func(signal syscall.Signal) {
			for _, server := range r.files {
				server.SignalAll(signal)
			}
		}
		running := r.running()
		stall(syscall.SIGSTOP)
		r.KillServer(0)
		r.awaitSaid("lets nothing reach", 1)
		r.awaitSaid(saysProven, 1)
		stall(syscall.SIGCONT)
		r.StartServer(0)
		r.Leader()
		r.awaitSaid(saysResumed, 1)
		r.awaitWrites(allDisks...)
		r.Equal(running, r.running(), "the claims held, so no task has paid")

		// What a device has been handed cannot be called back, so this one takes little at a time.
		r.sh("cd /sys/block/vdb/queue && echo 4 >nr_requests && echo 256 >max_sectors_kb")
		r.weigh("ext4")
		r.SlowExt4(3)
		stall(syscall.SIGSTOP)
		r.Link.Set(cluster.Silent)
		r.Await("the proof", func() bool { return strings.Count(r.Console.Log(), saysProven) == 2 || len(r.Fired()) > 0 })
		r.Empty(r.Fired())
		r.Contains(r.Console.Log(), `volume "ext4" could not be flushed in time`)
		stall(syscall.SIGCONT)
		r.SlowExt4(1)
		r.AwaitSilent(r.nodeID)
		r.setEligible(false)
		paused := r.state()
		r.Link.Set(cluster.Up)
		r.awaitUnmounted()
		time.Sleep(quiet)
		r.Equal(paused, r.state())
		r.setEligible(true)
		r.awaitWrites(allDisks...)
		r.Empty(r.Fired())
	})
}

func TestGuestStaysOffAfterAShutdownWithNoServer(t *testing.T) {
	t.Parallel()
	for name, slow := range map[string]bool{"healthy disk": false, "hung disk": true} {
		t.Run(name, func(t *testing.T) {
			inGuest(t, guest.Options{}, func(r *rig) {
				r.setUp()
				r.runOn(false, "ext4")
				if slow {
					r.weigh("ext4")
					r.SlowExt4(10)
				}
				// The task cannot end when it is asked to.
				r.sh("killall -STOP writer")
				r.KillServer(0)
				r.Try("systemctl poweroff")
				if slow {
					r.awaitSaid("powering off at once", 1)
					r.SlowExt4(1)
				}
				r.Await("the power to go", func() bool { return r.PowerOffs() > 0 })
				r.Empty(r.Fired())
			})
		})
	}
}

func TestGuestKeepsItsAllocationsThroughAShutdownInAPause(t *testing.T) {
	inGuest(t, guest.Options{}, func(r *rig) {
		r.setUp()
		r.runOn(false, allDisks...)
		before := slices.Sorted(maps.Keys(r.running()))
		r.KillServer(0)
		r.awaitSaid(saysProven, 1)
		r.Try("systemctl poweroff")
		r.Await("the power to go", func() bool { return r.PowerOffs() > 0 })
		r.StartServer(0)
		r.PowerOn()
		r.awaitWrites(allDisks...)
		r.Equal(before, slices.Sorted(maps.Keys(r.running())))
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
		r.Await("the watchdog", func() bool { return r.sh(state) == "active\n" })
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
