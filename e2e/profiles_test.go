package e2e

import (
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/nomad-csi/nomad-csi/api"
	"github.com/nomad-csi/nomad-csi/e2e/cluster"
	"github.com/nomad-csi/nomad-csi/e2e/jobs"
	"github.com/nomad-csi/nomad-csi/e2e/storage"
)

var profiles = slices.Sorted(maps.Keys(storage.Profiles))

// TestEveryProfile takes each kind of storage through the three ways of releasing: Nomad's own
// detach, ours before the claim is freed, and ours after Nomad has dropped the claim.
func TestEveryProfile(t *testing.T) {
	t.Parallel()
	for _, profile := range profiles {
		t.Run(string(profile), func(t *testing.T) {
			scenario(t, twoWorkers, func(c *lab) {
				c.start(db, profile.Flag())
				c.run(jobs.Writer{Name: "strict", Volume: "strict", Prefer: victim, Strict: true})
				watcher := c.Watch(`plugin "*" { release_after = "1s" }`)
				c.AwaitLog(watcher, "remembered a plugin")
				c.True(new(c.doctor()).Healthy())

				c.killVictim("db")
				c.AwaitWriter("db", survivor)
				c.succeeds(c.Ours("node", "out-of-service", "-yes", victim))
				c.AwaitWriter("strict", survivor)
				if storage.Profiles[profile].AttachStep != storage.None {
					c.Len(c.Calls(storage.Detach, "db"), 1)
					c.Len(c.Calls(storage.Detach, "strict"), 1, "the command and the watcher must not both detach")
				}

				c.PowerOn(victim)
				c.AwaitNode(victim, "ready")
				c.run(jobs.Writer{Name: "logs", Volume: "logs", Prefer: victim, Only: victim})
				c.killVictim("logs")
				c.Purge(victim)
				c.Submit(jobs.Writer{Name: "logs", Volume: "logs"})
				c.AwaitWriter("logs", survivor)
				c.NotContains(kinds(c.doctor()), api.KindMissingDisk)
			})
		})
	}
}

func TestLongListingIsReadWhole(t *testing.T) {
	scenario(t, oneWorker, func(c *lab) {
		c.RunPlugin(survivor, storage.Linode.Flag())
		for i := range 120 {
			c.NoError(c.Storage.Create(fmt.Sprint("a-", i)))
		}
		c.Register(cluster.Volume{ID: "db"})
		c.NoError(c.Storage.Attach("db", "host-elsewhere", true))
		c.Contains(kinds(c.doctor()), api.KindForeignAttachment)
	})
}

func TestReplicaIsNoAttachment(t *testing.T) {
	scenario(t, twoWorkers, func(c *lab) {
		c.RunPlugin(survivor, storage.Linstor.Flag())
		c.Register(cluster.Volume{ID: "db"})
		c.NoError(c.Storage.Attach("db", cluster.Host(victim), false))
		c.NotContains(kinds(c.doctor()), api.KindOwedDetach)
		c.Contains(c.finding(api.KindConfig, "-config", c.WriteFile("all.hcl", `plugin "*" { detach_fences = true }`)).What, "refused")
	})
}

func TestEmptyAttachStepCutsNothingOff(t *testing.T) {
	scenario(t, twoWorkers, func(c *lab) {
		c.start(db, storage.Ceph.Flag())
		c.Watch(detachFences)
		c.Partition(victim)
		c.AwaitAlloc("db", "lost")
		c.staysQuiet()
		c.Empty(c.Calls(storage.Detach, "db"))
	})
}

func TestDiskThatWasAttachedByHandStaysUntilAJobWantsIt(t *testing.T) {
	scenario(t, twoWorkers, func(c *lab) {
		c.RunPlugin(survivor, storage.Scaleway.Flag())
		c.Register(cluster.Volume{ID: "db"})
		c.NoError(c.Storage.Attach("db", cluster.Host(victim), true))
		watcher := c.Watch(eager)
		c.AwaitLog(watcher, "remembered a plugin")
		c.PowerOff(victim)
		c.AwaitNode(victim, "down")
		time.Sleep(quiet)
		c.Empty(c.Calls(storage.Detach, "db"))

		c.Submit(db)
		c.AwaitWriter("db", survivor)
		c.Len(c.Calls(storage.Detach, "db"), 1)
	})
}

func TestTaskWithNoDiskIsReported(t *testing.T) {
	scenario(t, oneWorker, func(c *lab) {
		c.RunPlugin(survivor)
		c.Register(cluster.Volume{ID: "db"})
		c.Submit(jobs.Writer{Name: "db", Volume: "db", ReadOnly: true})
		c.AwaitAlloc("db", "running")
		watcher := c.Watch("")
		c.NoError(c.Storage.Detach("db", cluster.Host(survivor)))
		c.stir()
		missing := c.finding(api.KindMissingDisk)
		c.Equal(api.Critical, missing.Severity)
		c.AwaitLog(watcher, "a running task has lost its disk")

		c.succeeds(c.shell(missing.Command))
		c.Await("the disk to be back", func() bool { return len(c.Hosts("db")) == 1 && len(c.Allocs("db", "running")) == 1 })
	})
}
