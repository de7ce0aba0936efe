package e2e

import (
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"
	"google.golang.org/grpc/codes"

	"github.com/nomad-csi/nomad-csi/api"
	"github.com/nomad-csi/nomad-csi/e2e/cluster"
	"github.com/nomad-csi/nomad-csi/e2e/jobs"
	"github.com/nomad-csi/nomad-csi/e2e/storage"
)

func TestNothingOfOursReleasesAHeldClaim(t *testing.T) {
	scenario(t, twoWorkers, func(c *lab) {
		c.start(db, storage.Share.Flag())
		c.Submit(jobs.Writer{Name: "early", Volume: "late", Only: survivor})
		c.AwaitBlocked("early")
		time.Sleep(15 * time.Second) // a late update from a client would unblock it by chance
		c.Register(cluster.Volume{ID: "late"})
		c.Partition(victim)
		c.AwaitAlloc("db", "lost")

		c.Watch("")
		c.staysQuiet()
		c.Empty(c.doctor("-fix").Fixed)
		c.Contains(c.finding(api.KindBlockedJob).Why, `volume "db"`)
		c.NoError(c.Storage.Create("disk-7"))
		file := c.WriteFile("more.hcl", strings.ReplaceAll(plainVolume, `"db"`, `"more"`))
		for _, args := range [][]string{{"register", file}, {"create", file}, {"delete", "late"}} {
			c.fails(c.Ours("volume", args[0], args[1]), `volume "db"`, "Add -yes")
		}
		c.staysQuiet()

		c.PowerOff(victim)
		c.succeeds(c.Ours("volume", "register", "-yes", file))
		c.AwaitWriter("late", survivor)
	})
}

func TestOutOfServiceFreesManyVolumes(t *testing.T) {
	scenario(t, oneWorker, func(c *lab) {
		const volumes = 50
		c.runPluginOnOneNode()
		id, die := c.mockNodeWith(fleet{datacenters: 1, nodesEach: 1, volumesEach: volumes, strict: true})
		die()
		c.Await("the allocations to be unknown", func() bool { return len(c.Allocs("mock0", "unknown")) == volumes })
		c.succeeds(c.Ours("node", "out-of-service", "-yes", id))
		calls, err := c.Storage.Calls(storage.Detach)
		c.NoError(err)
		c.Len(calls, volumes)
	})
}

func TestDetachIsDoneOnlyWhenTheStorageSaysSo(t *testing.T) {
	scenario(t, twoWorkers, func(c *lab) {
		c.start(strictDB)
		c.PowerOff(victim)
		c.AwaitAlloc("db", "unknown")
		c.Inject(storage.Detach, storage.Fault{Code: codes.NotFound})
		c.fails(c.Ours("volume", "detach", "-force", "-yes", "-timeout", "3s", "db", victim), "still lists")

		c.Inject(storage.Detach, storage.Fault{})
		c.Inject(storage.List, storage.Fault{Code: codes.Internal})
		unsure := c.Ours("volume", "detach", "db", victim)
		c.succeeds(unsure, "not confirmed")
		c.NotContains(unsure.Output(), "no detach is owed")

		c.Inject(storage.List, storage.Fault{})
		c.succeeds(c.Ours("volume", "detach", "-force", "-yes", "db", victim), "no detach is owed")
		c.NotContains(c.Hosts("db"), cluster.Host(victim))
	})
}

func TestDeleteSparesADiskThatIsInUseUnderAnotherName(t *testing.T) {
	scenario(t, oneWorker, func(c *lab) {
		c.RunPlugin(survivor)
		c.run(jobs.Writer{Name: "db", Volume: "db", Prefer: survivor})
		c.addNamespaces("team")
		c.Register(cluster.Volume{ID: "twin", Namespace: "team", Disk: "db"})
		c.Watch("")
		c.fails(c.Ours("volume", "delete", "-namespace", "team", "twin"), "same disk", "nothing was deleted")
		c.fails(c.viaWatcher(cluster.Nomad, "volume", "delete", "-namespace", "team", "twin"), "409", "same disk")

		// Stock knows nothing of our file, and deletes at the default address.
		c.startFarServer("")
		elsewhere := c.WriteFile("far-csi.hcl", fmt.Sprintf("nomad { address = %q }", farAway))
		c.fails(c.Run(cluster.Command{Argv: []string{cluster.Product, "volume", "delete", "-config", elsewhere, "db"}, Env: []string{"NOMAD_ADDR="}}), "has 1 claim")
		c.Empty(c.Calls(storage.Delete, "db"))
	})
}

func TestStoredRulesAndMarksMeanWhatTheySay(t *testing.T) {
	needs(t, "1.4.0", "Variables")
	scenario(t, twoWorkers, func(c *lab) {
		c.start(db, storage.Share.Flag())
		watcher := c.Watch(`plugin "*" { release_after = "never" }`)
		c.AwaitLog(watcher, "remembered a plugin")
		watcher.Kill()
		c.killVictim("db")
		c.fails(c.Ours("volume", "detach", "-config", c.WriteFile("other.hcl", `api { listen = "127.0.0.1:1" }`), "db"), "no timer runs")

		id := c.NodeID(victim)
		c.Purge(victim)
		c.succeeds(c.Ours("node", "out-of-service", "-yes", id))
		c.AwaitWriter("db", survivor)
		c.PowerOn(victim)
		c.run(jobs.Writer{Name: "logs", Volume: "logs", Prefer: victim, Only: victim})
		c.Partition(victim)
		c.AwaitAlloc("logs", "lost")
		c.Purge(victim)
		c.fails(c.Ours("volume", "detach", "logs"), "no timer runs")

		c.damageRecords("node/")
		c.succeeds(c.Ours("node", "out-of-service", "-undo", id))
		c.Empty(c.variables("out-of-service/"))
	})
}

func (c *lab) variables(prefix string) []*nomad.VariableMetadata {
	all, _, err := c.API.Variables().PrefixList(prefix, &nomad.QueryOptions{Namespace: "nomad-csi"})
	c.NoError(err)
	return all
}

func (c *lab) damageRecords(prefix string) {
	all := c.variables(prefix)
	c.NotEmpty(all)
	for _, v := range all {
		_, _, err := c.API.Variables().Update(&nomad.Variable{Path: v.Path, Items: nomad.VariableItems{"format": "1", "record": "{"}}, &nomad.WriteOptions{Namespace: "nomad-csi"})
		c.NoError(err)
	}
}

func TestOneBadRecordStopsNothingElse(t *testing.T) {
	needs(t, "1.4.0", "Variables")
	scenario(t, twoWorkers, func(c *lab) {
		c.start(db)
		watcher := c.Watch(detachFences)
		c.AwaitLog(watcher, "remembered a plugin")
		_, _, err := c.API.Variables().Create(&nomad.Variable{Path: "owed/edited", Items: nomad.VariableItems{"record": "{"}}, &nomad.WriteOptions{Namespace: "nomad-csi"})
		c.NoError(err)
		c.PowerOff(victim)
		c.AwaitWriter("db", survivor)
		c.succeeds(c.shell(c.finding(api.KindBadRecord).Command))
		c.NotContains(kinds(c.doctor()), api.KindBadRecord)
	})
}

// No job runs here: the frozen server also cuts off the clients that use it, and they are marked down.
func TestServerThatStopsAnsweringIsLeft(t *testing.T) {
	scenario(t, cluster.Options{Servers: 3, Workers: 1}, func(c *lab) {
		c.RunPlugin(survivor)
		watcher := c.Watch(detachFences)
		c.AwaitLog(watcher, "remembered a plugin")
		peers, err := c.API.Status().Peers()
		c.NoError(err)
		for i := range 3 {
			if cluster.RPCAddress(i) == peers[0] { // the one that the watcher dials first
				c.Server(i).Signal(syscall.SIGSTOP)
				defer c.Server(i).Signal(syscall.SIGCONT)
			}
		}
		c.Await("the watcher to answer", func() bool {
			paused := c.viaWatcher(cluster.Product, "csi", "pause")
			c.NotContains(paused.Output(), "deadline exceeded")
			return paused.Code == 0
		})
		c.AwaitLog(watcher, "paused: writing nothing")
		c.NotContains(watcher.Log(), "deadline exceeded")
	})
}

func TestAgentGetsAConfigFromAPipe(t *testing.T) {
	scenario(t, cluster.Options{}, func(c *lab) {
		line := fmt.Sprintf(`echo 'acl { enabled = true }' | exec %s agent -csi-config %s -config %s -config %s -config /dev/stdin`, cluster.Product,
			c.WriteFile("far-csi.hcl", `api { listen = "127.0.0.1:4749" }`), c.WriteFile("loopback.hcl", cluster.Loopback), c.WriteFile("far.hcl", farConfig("")))
		agent, err := cluster.Spawn("far", nil, "bash", "-c", line)
		c.NoError(err)
		c.AwaitLog(agent, "cluster leadership acquired")
		c.fails(c.Stock("node", "status", "-address", farAway), "Permission denied")
	})
}

// The bait is a down node, an unused volume and a dead job, all of which a GC or a purge would take.
func TestInvariant8RepairsLeaveJobsNodesAndVolumes(t *testing.T) {
	scenario(t, twoWorkers, func(c *lab) {
		c.start(strictDB)
		c.run(jobs.Writer{Name: "done", Volume: "unused", Prefer: survivor})
		c.StopJob("done")
		c.AwaitAlloc("done", "complete")
		c.PowerOff(victim)
		c.AwaitAlloc("db", "unknown")
		inventory := func() string {
			result := c.shell(`nomad node status -t '{{range .}}{{.ID}} {{.SchedulingEligibility}} {{end}}' && ` +
				`nomad volume status -type csi -t '{{range .}}{{.ID}} {{.CreateIndex}} {{end}}' && ` +
				`nomad job inspect -t '{{range .}}{{.ID}} {{.JobModifyIndex}} {{end}}'`)
			c.succeeds(result, "unused", "done", c.NodeID(victim))
			return result.Stdout
		}
		before := inventory()
		c.Watch(eager)
		c.succeeds(c.Ours("node", "out-of-service", "-yes", victim))
		c.succeeds(c.Ours("volume", "detach", "-force", "-yes", "unused"))
		c.doctor("-fix")
		c.AwaitWriter("db", survivor)
		c.Equal(before, inventory())
		c.True(c.Storage.Exists("unused"))
	})
}
