//go:build guest

package e2e

import (
	"bytes"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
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
	files   map[string]*cluster.Process
	options guest.Options
	nodeID  string
}

func inGuest(t *testing.T, options guest.Options, body func(r *rig)) {
	if !sandbox.Inside() {
		require.NoError(t, buildGuest())
	}
	scenario(t, cluster.Options{Servers: options.Servers, Heartbeats: defaultHeartbeats}, func(c *lab) {
		options.Disks = guest.Disks
		r := &rig{lab: c, options: options, files: guest.Serve(t, c.Cluster), Guest: guest.Start(t, options)}
		defer func() {
			if t.Failed() {
				agent, _ := r.Try("grep -v 'client.rpc\\|yamux' /data/nomad.log | tail -n 30; ps | tail -n 40; cat /proc/locks; for p in $(pidof writer); do cat /proc/$p/task/*/wchan; echo; done; tail -n 20 /proc/mounts; dmesg | tail")
				t.Logf("in the guest:\n%s", agent)
			}
			t.Logf("the end of the guest's console:\n%s", r.Console.Log()[max(0, len(r.Console.Log())-8000):])
		}()
		r.awaitGuest(func(*nomad.Node) bool { return true })
		c.Submit(jobs.Plugin{Name: "san", ID: cluster.Plugin, Type: jobs.Monolith, NoLogs: true, Args: []string{storage.Share.Flag()}})
		c.AwaitPlugin(cluster.Plugin, 1, 1)
		body(r)
	})
}

// Await is more patient than the cluster's, since the guest's processor is emulated.
func (r *rig) Await(what string, holds func() bool) {
	r.True(cluster.Within(3*cluster.Patience, holds), "gave up waiting: %s", what)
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

// setUp is what "Set up by hand" in the manual says.
func (r *rig) setUp() {
	r.sh("systemctl enable --now nomad-csi-guard && systemctl restart nomad && sync")
	r.awaitMark("mode=watchdog window=20s")
	r.AwaitPlugin(cluster.Plugin, 1, 1)
}

func (r *rig) runOn(strict bool, disks ...string) {
	for _, disk := range disks {
		r.Register(cluster.Volume{ID: disk})
		r.Submit(jobs.Writer{Name: disk, Volume: disk, Keeps: true, Strict: strict, Docker: r.options.Docker, Restarts: true, NoLogs: true, Every: 250 * time.Millisecond})
	}
	r.awaitWrites(disks...)
	for _, disk := range disks {
		r.AwaitAlloc(disk, "running")
	}
}

// written is how many lines the guest's tasks believe that they have written to a disk.
func (r *rig) written(disk string) int {
	output, _ := r.Try(fmt.Sprintf(`cat /data/journal/* | grep -c '"%s" .* false'`, disk))
	n, _ := strconv.Atoi(strings.TrimSpace(output))
	return n
}

func (r *rig) awaitWrites(disks ...string) {
	for _, disk := range disks {
		line := fmt.Sprintf(`cd /data/journal && touch ../now && sleep 1 && tail -qn2 $(find . -type f -newer ../now) /dev/null | grep -q '"%s" .* false'`, disk)
		r.Await("writes to "+disk, func() bool { _, ok := r.Try(line); return ok })
	}
}

// weigh has a disk's task write more than its storage takes.
func (r *rig) weigh(disk string) {
	r.sh("touch /data/nomad/alloc/" + r.AwaitAlloc(disk, "running").ID + "/alloc/heavy")
	time.Sleep(6 * time.Second)
}

func (r *rig) setEligible(eligible bool) {
	r.Await("the node's eligibility", func() bool {
		_, err := r.API.Nodes().ToggleEligibility(r.nodeID, eligible, nil)
		return err == nil
	})
}

func (r *rig) isUnmounted() bool {
	mounts, ok := r.Try("cat /proc/mounts")
	return ok && !strings.Contains(mounts, "/per-alloc") && !strings.Contains(mounts, "/staging")
}

func (r *rig) awaitUnmounted() { r.Await("the old mounts and the gates to go", r.isUnmounted) }

// state changes with every write that reaches any of the storage.
func (r *rig) state() string { return fmt.Sprint(r.Ext4Writes(), r.stored("smb"), r.stored("nfs")) }

var allDisks = slices.Sorted(maps.Keys(guest.Disks))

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

// running has each task that runs, with the time of its start.
func (r *rig) running() map[string]time.Time {
	starts := map[string]time.Time{}
	for _, disk := range allDisks {
		for _, alloc := range r.Allocs(disk, "running") {
			starts[disk+" "+alloc.ID] = alloc.TaskStates["write"].LastRestart
		}
	}
	return starts
}
