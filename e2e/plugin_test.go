package e2e

import (
	"context"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/nomad-csi/nomad-csi/api"
	"github.com/nomad-csi/nomad-csi/e2e/cluster"
	"github.com/nomad-csi/nomad-csi/e2e/jobs"
	"github.com/nomad-csi/nomad-csi/e2e/mockclient"
	"github.com/nomad-csi/nomad-csi/e2e/sandbox"
	"github.com/nomad-csi/nomad-csi/e2e/storage"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

var oneWorker = cluster.Options{Workers: 1}

// rename runs a job under each plugin ID in turn. Nomad keeps all but the last for ever.
func (c *lab) rename(job string, ids ...string) {
	for version, id := range ids {
		c.Submit(jobs.Plugin{Name: job, ID: id, Type: jobs.Node, Only: survivor})
		c.Await("version "+fmt.Sprint(version)+" of "+job, func() bool {
			running := c.Allocs(job, "running")
			return len(running) == 1 && running[0].JobVersion == uint64(version)
		})
		if version == 0 {
			c.AwaitPlugin(id, 0, 1) // the node then keeps a fingerprint of it, as in a real cluster
		}
	}
}

// abandon leaves plugins that refer only to a purged job.
func (c *lab) abandon(ids ...string) {
	c.rename("nfs", append(ids, "last")...)
	c.PurgeJob("nfs")
	c.collect("nfs")
	c.awaitStale(ids...)
}

func (c *lab) awaitStale(ids ...string) {
	for _, id := range ids {
		var status string
		cluster.Within(cluster.Patience, func() bool {
			status = cluster.Command{Argv: []string{cluster.Product, "plugin", "status", id}, Env: c.Env}.Run().Output()
			return strings.Contains(status, "stale: nothing live") || c.FindPlugin(id) == nil
		})
		c.Contains(status, "stale: nothing live")
	}
}

func (c *lab) jobIDs() []string {
	all, _, err := c.API.Jobs().List(&nomad.QueryOptions{Namespace: "*"})
	c.NoError(err)
	var ids []string
	for _, job := range all {
		ids = append(ids, job.ID)
	}
	return ids
}

func TestStalePluginsAreRemoved(t *testing.T) {
	scenario(t, oneWorker, func(c *lab) {
		ids := []string{`${env["server_name"]}`, `${server_name}`, "org.democratic-csi.nfs"}
		c.abandon(ids...)
		c.succeeds(c.Ours("plugin", "status"), ids...)
		c.succeeds(c.Ours("plugin", "status", ids[2]), "job default nfs stale was purged", "Nomad shows")
		c.fails(c.Ours("plugin", "deregister", ids[0]), "Add -yes")
		c.fails(c.Ours("plugin", "deregister", "-yes", "org.democratic"), "The nearest are")

		// As if an earlier run had been killed between making its placeholder and purging it.
		c.NoError(c.rpc().RegisterPlaceholder(context.Background(), structs.Key{Namespace: "default", ID: "earlier"}, "other"))
		for _, finding := range c.doctor().Findings {
			if slices.Contains(ids, finding.PluginID) {
				c.succeeds(c.shell(strings.Replace(finding.Command, "deregister", "deregister -yes", 1)), "is removed")
			}
		}
		for _, id := range ids {
			c.Nil(c.FindPlugin(id), id)
		}
		c.Empty(c.jobIDs())
	})
}

func TestWatcherAndFixRemoveStalePluginsWhereNomadCan(t *testing.T) {
	scenario(t, oneWorker, func(c *lab) {
		c.abandon("by-watcher", "by-fix")
		watcher := c.Watch(`plugin "by-watcher" { remove_stale_after = "2s" }`)
		if !c.AtLeast("1.8.0") {
			c.AwaitLog(watcher, "plugin deregister")
			c.Contains(kinds(c.doctor("-fix")), api.KindStalePlugin)
			c.NotNil(c.FindPlugin("by-fix"))
			c.Empty(c.jobIDs())
			return
		}
		c.AwaitLog(watcher, "removed a stale plugin")
		c.Nil(c.FindPlugin("by-watcher"))
		c.NotNil(c.FindPlugin("by-fix"))
		c.Contains(c.doctor("-fix").Fixed, `Removed the stale plugin "by-fix".`)
		c.Nil(c.FindPlugin("by-fix"))
	})
}

func TestPluginsInUseAreNeverRemoved(t *testing.T) {
	scenario(t, twoWorkers, func(c *lab) {
		c.Submit(jobs.Plugin{Name: "waiting", ID: "unplaced", Type: jobs.Controller, Only: "no-such-node"})
		c.Submit(jobs.Plugin{Name: "doomed", ID: "on-a-dead-node", Type: jobs.Node, Only: victim})
		for version, id := range []string{"before", "after"} {
			c.Submit(jobs.Plugin{Name: "renamed", ID: id, Type: jobs.Node, Only: survivor})
			c.Await("the renamed job", func() bool {
				running := c.Allocs("renamed", "running")
				return len(running) == 1 && running[0].JobVersion == uint64(version)
			})
		}
		c.RunPlugin(survivor)
		c.Register(cluster.Volume{ID: "db"})
		c.AwaitPlugin("on-a-dead-node", 0, 1)
		c.awaitStale("before")
		job, _, err := c.API.Jobs().Info("renamed", nil)
		c.NoError(err)
		running := c.AwaitAlloc("renamed", "running").ID
		c.Watch(`
plugin "*" { remove_stale_after = "1s" }
plugin "before" { remove_stale_after = "never" }
plugin "on-a-dead-node" { remove_stale_after = "never" }`)

		c.fails(c.Ours("plugin", "deregister", "-yes", cluster.Plugin), `Volume "db" is registered with it`, "still runs it", `Node "worker-1" reports it`)
		c.fails(c.Ours("plugin", "deregister", "-yes", "unplaced"), `Job "waiting" declares it`)
		removal, err := (&api.Client{}).DeregisterPlugin(context.Background(), "after")
		c.NoError(err)
		c.False(removal.Removed)
		c.NotEmpty(removal.References)

		if renamed := c.Ours("plugin", "deregister", "-yes", "before"); c.AtLeast("1.8.0") {
			c.succeeds(renamed, "is removed")
		} else {
			c.fails(renamed, `Job "renamed" no longer declares it`, "once the job has been purged")
		}
		after, _, err := c.API.Jobs().Info("renamed", nil)
		c.NoError(err)
		c.Equal(job.JobModifyIndex, after.JobModifyIndex)
		c.Equal(running, c.AwaitAlloc("renamed", "running").ID)
		for _, id := range []string{cluster.Plugin, "unplaced", "after"} {
			c.NotNil(c.FindPlugin(id), id)
		}

		// This node reports the plugin once, and is never heard from again.
		ghost, err := mockclient.Dial(cluster.RPCAddress(0)).Clone(c.NodeID(victim), "ghost", "elsewhere", "on-a-dead-node")
		c.NoError(err)
		c.PurgeJob("doomed")
		c.awaitStale("on-a-dead-node")
		c.fails(c.Ours("plugin", "deregister", "-yes", "on-a-dead-node"), `Node "ghost" is down`, "/v1/node/"+ghost.ID+"/purge")

		c.Inject(storage.Probe, storage.Fault{Code: codes.Unavailable})
		c.Await("the doctor to say why", func() bool {
			time.Sleep(time.Second)
			return strings.Contains(c.Ours("csi", "doctor").Stdout, "instance of plugin \"san\" on node \"worker-1\" is unhealthy")
		})
		c.succeeds(c.Ours("plugin", "status", cluster.Plugin), "Unhealthy Instances", "injected fault")
	})
}

func TestSnapshotGivesTheSameFindings(t *testing.T) {
	scenario(t, twoWorkers, func(c *lab) {
		c.start(db, "-no-list")
		c.Submit(jobs.Writer{Name: "early", Volume: "late"})
		c.AwaitBlocked("early")
		c.killVictim("db")
		c.AwaitAlloc("db", "pending")
		c.AwaitPlugin(cluster.Plugin, 1, 1)
		c.fails(c.Ours("csi", "doctor", "-snapshot", cluster.ServerDir(0)), "has not taken a snapshot yet")

		stream, err := c.API.Operator().Snapshot(nil)
		c.NoError(err)
		archive, err := io.ReadAll(stream)
		c.NoError(err)
		path := c.WriteFile("backup.snap", string(archive))
		summary := func(report api.Report) (all []string) {
			for _, finding := range report.Findings {
				if finding.Kind != api.KindWatcher { // a snapshot's Variables are encrypted
					all = append(all, fmt.Sprint(finding.Severity, finding.What, finding.Waiting, finding.Command))
				}
			}
			return all
		}
		live := c.doctor()
		c.Subset(kinds(live), []api.Kind{api.KindHeldClaim, api.KindBlockedJob})

		c.KillServer(0)
		c.Equal(summary(live), summary(c.doctor("-snapshot", path)))
		c.Equal(summary(live), summary(c.doctor("-snapshot", cluster.ServerDir(0))))
		c.exits(2, c.Ours("csi", "doctor", "-snapshot", cluster.ServerDir(0)), "Snapshot at index", "taken")
		c.fails(c.Ours("csi", "doctor", "-snapshot", c.WriteFile("cut.snap", string(archive[:len(archive)/2]))), "cut short")
		c.fails(c.Ours("csi", "doctor", "-snapshot", cluster.Product), "not a Nomad snapshot")
	})
}

func TestTestPluginPassesCSISanity(t *testing.T) {
	isolated(t, func() {
		c := &lab{Assertions: require.New(t)}
		c.NoError(tools.Install())
		c.NoError(os.MkdirAll(cluster.LogDir, 0o755))
		socket := sandbox.Dir + "/csi.sock"
		_, err := cluster.Spawn("plugin", []string{"CSI_ENDPOINT=unix://" + socket}, "testplugin", "-array", sandbox.Dir, "-host", "host-1")
		c.NoError(err)
		c.True(cluster.Within(cluster.Patience, func() bool { _, err := os.Stat(socket); return err == nil }))
		c.succeeds(cluster.Command{Argv: []string{"csi-sanity", "-csi.endpoint", socket, "-ginkgo.no-color",
			"-csi.mountdir", sandbox.Dir + "/mount", "-csi.stagingdir", sandbox.Dir + "/stage"}}.Run(), "0 Failed")
	})
}
