package e2e

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/nomad-csi/nomad-csi/e2e/cluster"
	"github.com/nomad-csi/nomad-csi/e2e/jobs"
	"github.com/nomad-csi/nomad-csi/e2e/storage"
)

func (c *lab) get(url string) string {
	reply, err := http.Get(url)
	c.NoError(err)
	defer reply.Body.Close()
	body, err := io.ReadAll(reply.Body)
	c.NoError(err)
	return string(body)
}

func (c *lab) raftIndex() string {
	self, err := c.API.Agent().Self()
	c.NoError(err)
	return self.Stats["raft"]["last_log_index"]
}

func TestDeadNodesJobMoves(t *testing.T) {
	scenario(t, twoWorkers, func(c *lab) {
		c.start(db)
		watcher := c.Watch(detachFences)
		c.AwaitLog(watcher, "remembered a plugin")
		c.Await("a healthy cluster to see no writes", func() bool {
			before := c.raftIndex()
			time.Sleep(quiet) // longer than any round of the watcher's
			return c.raftIndex() == before
		})

		c.PowerOff(victim)
		c.AwaitWriter("db", survivor)
		c.Len(c.Calls(storage.Detach, "db"), 1)
		c.Equal([]string{cluster.Host(survivor)}, c.Hosts("db"))
		c.AwaitLog(watcher, "released a claim")
		c.Equal(1, strings.Count(watcher.Log(), "releasing a claim"))
		metrics := c.get(watcherURL + "/v1/csi/metrics")
		c.Contains(metrics, `nomad_csi_releases_total{evidence="detach_fences"} 1`)
		c.Contains(metrics, "nomad_csi_release_seconds_count 1")
		c.NotContains(metrics, "db")
	})
}

func TestWithoutEvidenceTheClaimWaitsForReleaseAfter(t *testing.T) {
	scenario(t, twoWorkers, func(c *lab) {
		c.start(db)
		watcher := c.Watch(`plugin "*" { release_after = "10s" }`)
		c.killVictim("db")
		lost := time.Unix(0, c.AwaitAlloc("db", "lost").ModifyTime)
		c.AwaitLog(watcher, "reason=release-after")
		c.Contains(c.get(watcherURL+"/v1/csi/metrics"), `nomad_csi_held_claims{reason="release-after"} 1`)

		c.AwaitWriter("db", survivor)
		c.GreaterOrEqual(c.Calls(storage.Detach, "db")[0].Start.Sub(lost), 10*time.Second)
		c.Contains(watcher.Log(), "evidence=release_after")
	})
}

func TestResubmittedJobStartsWhenTheStorageRecovers(t *testing.T) {
	scenario(t, twoWorkers, func(c *lab) {
		c.start(db)
		watcher := c.Watch("")
		c.collectWhileStorageRefuses()
		c.recoverOnceClientsAreQuiet()
		c.AwaitWriter("db", victim)

		c.Submit(jobs.Writer{Name: "early", Volume: "late", Prefer: survivor})
		c.AwaitBlocked("early")
		c.Register(cluster.Volume{ID: "late"})
		c.AwaitWriter("late", survivor)
		c.Contains(watcher.Log(), "evaluated a job")
	})
}

func TestPurgedNodesDiskIsDetached(t *testing.T) {
	scenario(t, twoWorkers, func(c *lab) {
		c.start(db, "-no-list")
		watcher := c.Watch(`plugin "*" { release_after = "15s" }`)
		c.AwaitLog(watcher, "remembered a plugin")
		c.killVictim("db")
		c.Purge(victim)
		// Now Nomad either retries without end or drops the claim, by its release.
		c.stir()

		c.AwaitWriter("db", survivor)
		c.Equal([]string{cluster.Host(survivor)}, c.Hosts("db"))
		c.Len(c.Calls(storage.Detach, "db"), 1)
		c.staysQuiet()
	})
}

func TestEveryShapeOfClaimMoves(t *testing.T) {
	scenario(t, twoWorkers, func(c *lab) {
		c.RunPlugin(survivor)
		_, err := c.API.Namespaces().Register(&nomad.Namespace{Name: "team"}, nil)
		c.NoError(err)
		var all []jobs.Writer
		submit := func(job jobs.Writer) {
			all = append(all, job)
			job.Only = victim
			c.Submit(job)
		}

		disks := []string{"team-db", "part[0]", "part[1]", "shared"}
		c.Register(cluster.Volume{ID: "db", Namespace: "team", Disk: "team-db"})
		submit(jobs.Writer{Name: "db", Namespace: "team", Volume: "db"})
		c.Register(cluster.Volume{ID: "part[0]"})
		c.Register(cluster.Volume{ID: "part[1]"})
		submit(jobs.Writer{Name: "parts", Volume: "part", PerAlloc: true, Count: 2})
		c.Register(cluster.Volume{ID: "shared", AccessMode: "multi-node-multi-writer"})
		submit(jobs.Writer{Name: "shared", Volume: "shared", AccessMode: "multi-node-multi-writer"})
		c.Register(cluster.Volume{ID: "books", AccessMode: "multi-node-reader-only"})
		submit(jobs.Writer{Name: "reader", Volume: "books", AccessMode: "multi-node-reader-only", ReadOnly: true})
		for i, id := range []string{"db", "a/b", "why?", "two words"} {
			disks = append(disks, id)
			c.Register(cluster.Volume{ID: id})
			submit(jobs.Writer{Name: fmt.Sprint("odd-", i), Volume: id})
		}
		for _, disk := range disks {
			c.AwaitWriter(disk, victim)
		}
		c.AwaitAlloc("reader", "running")
		c.succeeds(c.Ours("volume", "status", "a/b"), "= a/b", "odd-1", "in use")
		c.succeeds(c.Ours("volume", "status", "why?"), "odd-2")

		watcher := c.Watch(detachFences)
		c.killVictim("reader")
		// No replacement has been placed, so nothing but the watcher can start these releases.
		for _, disk := range append(disks, "books") {
			c.Await(disk+" to be detached", func() bool { return len(c.Hosts(disk)) == 0 })
		}
		for _, job := range all {
			c.Submit(job)
		}
		for _, disk := range disks {
			c.AwaitWriter(disk, survivor)
			c.Len(c.Calls(storage.Detach, disk), 1, disk)
		}
		c.AwaitAlloc("reader", "running")
		c.NotContains(watcher.Log(), "[WARN]  nomad-csi: release")
	})
}

func TestWatcherOutlastsAnOutageAndARestore(t *testing.T) {
	scenario(t, twoWorkers, func(c *lab) {
		c.start(db)
		snapshot, err := c.API.Operator().Snapshot(nil)
		c.NoError(err)
		archive, err := io.ReadAll(snapshot)
		c.NoError(err)

		c.KillServer(0)
		watcher, err := cluster.Spawn("watcher", c.Env, cluster.Product, "csi", "watch", "-config", c.WriteFile("w.hcl", detachFences))
		c.NoError(err)
		c.AwaitLog(watcher, "cannot reach Nomad")
		c.StartServer(0)
		c.AwaitLog(watcher, "watching the region")
		c.Equal(1, strings.Count(watcher.Log(), "cannot reach Nomad"))

		c.KillServer(0)
		c.StartServer(0)
		c.Leader()
		c.stir()
		c.Await("the watcher to see a new volume", func() bool { return c.viaWatcher(cluster.Product, "volume", "status", "unrelated").Code == 0 })
		_, err = c.API.Operator().SnapshotRestore(bytes.NewReader(archive), nil)
		c.NoError(err)
		c.Leader()

		// A new leader gives every node five minutes, unless the node's next heartbeat reaches it.
		c.awaitHeartbeat(victim)
		c.PowerOff(victim)
		c.AwaitWriter("db", survivor)
		c.Contains(watcher.Log(), "evidence=detach_fences")
	})
}

// awaitHeartbeat waits until a node has been heard by the present leader.
func (c *lab) awaitHeartbeat(node string) {
	c.Await("the servers to reach "+node, func() bool {
		_, err := c.API.Nodes().Stats(c.NodeID(node), nil)
		return err == nil
	})
	time.Sleep(5 * time.Second) // longer than the time between two heartbeats
}
