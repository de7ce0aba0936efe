package e2e

import (
	"context"
	"slices"
	"strings"
	"testing"

	nomad "github.com/hashicorp/nomad/api"
	"google.golang.org/grpc/codes"

	"github.com/nomad-csi/nomad-csi/api"
	"github.com/nomad-csi/nomad-csi/e2e/cluster"
	"github.com/nomad-csi/nomad-csi/e2e/jobs"
	"github.com/nomad-csi/nomad-csi/e2e/storage"
	"github.com/nomad-csi/nomad-csi/nomad/rpc"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

func (c *lab) rpc() *rpc.Client {
	client, err := rpc.New(rpc.Config{Address: c.Address(0)})
	c.NoError(err)
	return client
}

func (c *lab) registration(id string) *rpc.Registration {
	stored, err := c.rpc().Registration(context.Background(), structs.Key{Namespace: "default", ID: id})
	c.NoError(err)
	return stored
}

func TestForceDetachFromADeadNode(t *testing.T) {
	scenario(t, twoWorkers, func(c *lab) {
		c.start(db)
		c.Register(cluster.Volume{ID: "dba"})
		c.True(new(c.doctor()).Healthy())
		c.fails(c.Ours("volume", "delete", "db"), "has 1 claim", "nothing was deleted")
		c.Empty(c.Calls(storage.Delete, "db"))
		before := c.registration("db")
		c.killVictim("db")

		c.fails(c.Stock("volume", "detach", "db", victim))
		c.fails(c.Stock("volume", "detach", "db", c.NodeID(victim)), "Unknown allocation")
		c.fails(c.Ours("volume", "detach", "d", victim), "several volumes", `"db", "dba"`)
		c.fails(c.Ours("volume", "detach", "bd", victim), `no volume "bd"`, `nearest are "db"`)
		c.fails(c.Ours("volume", "detach", "db", "worker"), "several nodes", survivor, victim)
		c.fails(c.Ours("volume", "detach", "db", "wroker-2"), `nearest are "worker-2"`)
		c.fails(c.Ours("volume", "detach", "db", victim), "no timer runs", "volume detach -force")
		c.fails(c.Ours("volume", "detach", "-force", "db", victim), "second writer", "Add -yes")
		c.succeeds(c.Ours("volume", "status", "db"), "Claims", "(lost) db worker-2 (down) write past held")
		held := c.finding(api.KindHeldClaim)
		c.Equal(api.Critical, held.Severity)
		c.Equal([]string{"db"}, held.Waiting)
		c.Empty(c.doctor("-fix").Fixed)
		c.Empty(c.Calls(storage.Detach, "db"))

		c.succeeds(c.Ours("volume", "detach", "-force", "-yes", "db", victim), "Released the claim")
		c.NotContains(c.Hosts("db"), cluster.Host(victim))
		c.AwaitWriter("db", survivor)
		c.Len(c.Calls(storage.Detach, "db"), 1)
		c.Equal(before, c.registration("db"))
		c.Len(before.Secrets, 1)
		c.succeeds(c.Ours("volume", "detach", "db", victim), "no past claim")

		c.succeeds(c.Ours("volume", "delete", "dba"))
		c.False(c.Storage.Exists("dba"))
	})
}

func TestForceAsksOnATerminal(t *testing.T) {
	scenario(t, twoWorkers, func(c *lab) {
		c.start(strictDB)
		c.PowerOff(victim)
		c.AwaitAlloc("db", "unknown")
		onTerminal := func(answer, line string) cluster.Result {
			return c.Run(cluster.Command{Argv: []string{"script", "-qec", line, "/dev/null"}, Stdin: answer})
		}
		c.exits(2, onTerminal("", "nomad-csi csi doctor"), "\x1b[36mnomad-csi volume detach")
		c.NotContains(c.Ours("csi", "doctor").Output(), "\x1b")

		line := c.finding(api.KindHeldClaim).Command
		c.fails(onTerminal("n\n", line), "Force the release?", "cancelled")
		c.Empty(c.Calls(storage.Detach, "db"))

		c.Inject(storage.Detach, storage.Fault{Code: codes.Aborted, Times: 4})
		c.succeeds(onTerminal("y\n", line), "operation locked", "Trying again", "Released the claim")
		c.Len(c.Calls(storage.Detach, "db"), 5)
		c.AwaitWriter("db", survivor)
	})
}

// The report: "claimed by a garbage collected allocation", with a phantom allocation in the list.
func TestCollectedAllocationIsShownAndReleased(t *testing.T) {
	scenario(t, twoWorkers, func(c *lab) {
		c.start(db)
		c.collectWhileStorageRefuses()
		c.fails(c.Stock("volume", "detach", "db", c.NodeID(victim)))
		c.NotContains(c.Stock("volume", "status", "db").Stdout, "worker-2")
		c.succeeds(c.Ours("volume", "status", "db"), "(gone)", "worker-2 (ready)", "releasing")
		c.Equal(c.Stock("volume", "status", "-t", "{{.ID}}", "db"), c.Ours("volume", "status", "-t", "{{.ID}}", "db"))
		c.fails(c.Ours("volume", "delete", "db"), "has 1 claim")

		stalled := c.finding(api.KindStalledRelease)
		c.Equal([]string{"db"}, stalled.Waiting)
		c.Await("the storage's own words", func() bool { return strings.Contains(c.finding(api.KindStalledRelease).Why, "Aborted") })
		c.succeeds(c.shell(stalled.Command))
		c.fails(c.Ours("volume", "detach", "-timeout", "3s", "db"), "not released yet")

		c.Inject(storage.Detach, storage.Fault{})
		c.succeeds(c.Ours("volume", "detach", "db"), `Evaluated job "db"`)
		c.AwaitWriter("db", victim)
	})
}

func TestDoctorFixesWhatTheWatcherWould(t *testing.T) {
	scenario(t, twoWorkers, func(c *lab) {
		c.start(db)
		c.Equal([]api.Kind{api.KindUnfencedWriter}, slices.DeleteFunc(kinds(c.doctor()), func(k api.Kind) bool { return k == api.KindWrongCounts || k == api.KindWatcher }))
		c.Submit(jobs.Writer{Name: "it's-early", Volume: "late"})
		c.Contains(c.finding(api.KindBlockedJob).Why, "No such volume")
		c.Register(cluster.Volume{ID: "late"})
		c.Submit(jobs.Writer{Name: "rival", Volume: "db"})
		c.AwaitBlocked("rival")
		c.exits(2, c.Ours("csi", "doctor"), `job eval -namespace default 'it'"'"'s-early'`, `Job "rival" is down: job "db" has its volume`)
		c.StopJob("rival")

		c.killVictim("db")
		config := c.WriteFile("fences.hcl", detachFences)
		c.Equal("db", c.finding(api.KindStuckClaim, "-config", config).VolumeID)
		c.Len(c.doctor("-fix", "-config", config).Fixed, 2)
		c.AwaitWriter("db", survivor)
		c.AwaitAlloc("it's-early", "running")
	})
}

func TestDetachFromAPurgedNodeThatNoWatcherSaw(t *testing.T) {
	scenario(t, twoWorkers, func(c *lab) {
		c.start(db, "-no-list")
		c.killVictim("db")
		c.Purge(victim)
		c.fails(c.Ours("volume", "detach", "-force", "-yes", "db", victim), "-external-node-id")
		c.fails(c.Ours("volume", "detach", "-force", "-yes", "-external-node-id", cluster.Host(victim), "db"), "name the node")
		c.Inject(storage.Detach, storage.Fault{Code: codes.Aborted, Times: 1})
		c.succeeds(c.Ours("volume", "detach", "-force", "-yes", "-external-node-id", cluster.Host(victim), "db", victim), "Done")
		c.NotContains(c.Hosts("db"), cluster.Host(victim))
		c.AwaitWriter("db", survivor)
	})
}

func TestStockClientsDetachThroughTheWatcher(t *testing.T) {
	scenario(t, twoWorkers, func(c *lab) {
		c.start(db)
		c.run(jobs.Writer{Name: "logs", Volume: "logs", Prefer: victim})
		// A dry run leaves the releases to the callers.
		watcher := c.Watch(detachFences, "-dry-run")
		stock, err := nomad.NewClient(&nomad.Config{Address: watcherURL})
		c.NoError(err)
		c.fails(c.viaWatcher(cluster.Nomad, "volume", "detach", "db", c.NodeID(victim)), "409", "running on a ready node")
		c.fails(c.viaWatcher(cluster.Nomad, "volume", "delete", "db"), "409", "has 1 claim")
		c.Empty(c.Calls(storage.Delete, "db"))

		c.killVictim("db")
		c.AwaitAlloc("logs", "lost")
		c.Inject(storage.Detach, storage.Fault{Code: codes.Aborted, Disk: "logs"})
		c.succeeds(c.viaWatcher(cluster.Nomad, "volume", "detach", "db", c.NodeID(victim)))
		c.NotContains(c.Hosts("db"), cluster.Host(victim))
		c.Contains(c.Hosts("logs"), cluster.Host(victim))

		c.Inject(storage.Detach, storage.Fault{Code: codes.Aborted, Disk: "logs", Times: 2})
		c.NoError(stock.CSIVolumes().Detach("logs", c.NodeID(victim), nil))
		c.NotContains(c.Hosts("logs"), cluster.Host(victim))
		c.AwaitWriter("db", survivor)
		c.NotContains(watcher.Log(), "releasing")
	})
}

func TestEverythingElsePassesThroughTheWatcher(t *testing.T) {
	scenario(t, cluster.Options{Workers: 1}, func(c *lab) {
		c.Watch("")
		stock, err := nomad.NewClient(&nomad.Config{Address: watcherURL})
		c.NoError(err)
		ctx, cancel := context.WithTimeout(context.Background(), cluster.Patience)
		defer cancel()
		events, err := stock.EventStream().Stream(ctx, map[nomad.Topic][]string{nomad.TopicJob: {"*"}}, 0, nil)
		c.NoError(err)
		c.Submit(jobs.Plugin{Name: "streamed", ID: "any", Type: jobs.Node})
		event := <-events
		c.NoError(event.Err)
		c.Equal("streamed", event.Events[0].Key)

		alloc := c.AwaitAlloc("streamed", "running")
		c.succeeds(c.viaWatcher(cluster.Nomad, "alloc", "exec", "-i=false", "-t=false", alloc.ID, "echo", "over a websocket"), "over a websocket")
		c.Equal(c.get(c.Address(0)+"/ui/"), c.get(watcherURL+"/ui/"))
		c.Equal(c.Stock("node", "status").Stdout, c.viaWatcher(cluster.Nomad, "node", "status").Stdout)

		health, err := (&api.Client{}).Health(ctx)
		c.NoError(err)
		c.True(health.Acting)
		c.False(health.LastSync.IsZero())
	})
}
