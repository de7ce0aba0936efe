package e2e

import (
	"strings"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/nomad-csi/nomad-csi/api"
	"github.com/nomad-csi/nomad-csi/e2e/cluster"
	"github.com/nomad-csi/nomad-csi/e2e/jobs"
	"github.com/nomad-csi/nomad-csi/e2e/storage"
)

func (c *lab) owedRecords() int { return len(c.variables("owed/")) }

func (c *lab) detachIsInFlight() bool {
	slot, _, err := c.API.Variables().Read(c.variables("detach/")[0].Path, &nomad.QueryOptions{Namespace: "nomad-csi"})
	c.NoError(err)
	return strings.Contains(slot.Items["record"], `"host"`)
}

func TestControllerDiesWithTheNode(t *testing.T) {
	scenario(t, twoWorkers, func(c *lab) {
		// With no listing to find it by, only the record can tell that the disk is still attached.
		c.startWithControllerOnVictim("-no-list")
		watcher := c.Watch(eager)
		c.AwaitLog(watcher, "remembered a plugin")
		c.stir()
		c.Contains(c.finding(api.KindLoneController).Command, "job scale")
		c.killVictim("db")
		c.AwaitLog(watcher, "reason=no-controller")
		c.finding(api.KindNoController)
		time.Sleep(quiet)
		c.NotContains(watcher.Log(), "releasing")

		c.NoError(c.API.CSIVolumes().Deregister("unrelated", false, nil)) // any write makes Nomad drop the claim
		c.AwaitLog(watcher, "holding an attachment")
		c.Equal([]string{cluster.Host(victim)}, c.Hosts("db"))
		c.Submit(jobs.Plugin{Name: "san-controller", ID: cluster.Plugin, Type: jobs.Controller, Only: survivor, Args: []string{"-no-list"}})
		c.AwaitWriter("db", survivor)
	})
}

func TestPluginGoneForGood(t *testing.T) {
	scenario(t, twoWorkers, func(c *lab) {
		c.start(strictDB, "-no-list")
		c.PowerOff(victim)
		c.AwaitAlloc("db", "unknown")
		lost := c.NodeID(victim)
		c.PurgeJob("san-controller")
		c.AwaitControllers(0)
		c.fails(c.Ours("volume", "detach", "-force", "-yes", "db", lost), "Released the claim", "Not released: the attachment", "no healthy controller")
		c.Equal([]string{cluster.Host(victim)}, c.Hosts("db"))
		if !c.hasVariables() {
			return
		}
		c.Equal("db", c.finding(api.KindOwedDetach).VolumeID)
		c.succeeds(c.Ours("volume", "status", "db"), "Owed Detaches", cluster.Host(victim))

		c.Submit(jobs.Plugin{Name: "san-controller", ID: cluster.Plugin, Type: jobs.Controller, Args: []string{"-no-list"}})
		c.AwaitControllers(1)
		c.succeeds(c.Ours("volume", "detach", "db", lost), "Released the attachment")
		c.NotContains(c.Hosts("db"), cluster.Host(victim))
		c.Zero(c.owedRecords())
	})
}

func TestOwedDetachSurvivesAWatcherCrash(t *testing.T) {
	needs(t, "1.4.0", "Variables")
	scenario(t, twoWorkers, func(c *lab) {
		c.start(db, "-no-list")
		watcher := c.Watch(detachFences)
		c.AwaitLog(watcher, "remembered a plugin")
		c.succeeds(c.Ours("csi", "pause"))
		c.killVictim("db")
		c.Purge(victim)
		c.Inject(storage.Detach, storageRefuses)
		c.succeeds(c.Ours("csi", "resume"))
		c.AwaitLog(watcher, "operation locked")
		// The storage refuses, so nothing could show the next watcher that a detach in flight had ended.
		c.succeeds(c.Ours("csi", "pause"))
		c.Await("the last try to end", func() bool {
			return strings.Count(watcher.Log(), "paused: writing nothing") == 2 && !c.detachIsInFlight()
		})
		watcher.Kill()
		c.succeeds(c.Ours("csi", "resume"))
		c.Equal(1, c.owedRecords())
		c.Equal([]string{cluster.Host(victim)}, c.Hosts("db"))

		c.Inject(storage.Detach, storage.Fault{})
		c.Watch(detachFences)
		c.AwaitWriter("db", survivor)
		c.Await("the record to go", func() bool { return c.owedRecords() == 0 })
	})
}

func TestListingHealsAForcedDeregistration(t *testing.T) {
	scenario(t, twoWorkers, func(c *lab) {
		c.start(db)
		// These sort before db, which puts it on a later page of the listing.
		for _, id := range []string{"a", "b", "backup"} {
			c.Register(cluster.Volume{ID: id})
		}
		c.NoError(c.Storage.Attach("backup", "host-elsewhere", true))
		c.killVictim("db")
		c.Inject(storage.Detach, storageRefuses)
		c.StopJob("db")
		c.Await("the forced deregistration", func() bool { return c.API.CSIVolumes().Deregister("db", true, nil) == nil })
		c.Register(cluster.Volume{ID: "db"})
		c.Inject(storage.Detach, storage.Fault{})
		c.Submit(db)
		c.Equal("db", c.finding(api.KindOwedDetach).VolumeID)
		foreign := c.finding(api.KindForeignAttachment)
		c.Contains(foreign.What, "host-elsewhere")

		watcher := c.Watch(eager)
		c.AwaitWriter("db", survivor)
		c.Contains(watcher.Log(), "host that Nomad never knew")
		c.Equal([]string{"host-elsewhere"}, c.Hosts("backup"))
		c.Empty(c.Calls(storage.Detach, "backup"))

		c.succeeds(c.shell(strings.Replace(foreign.Command, "-force", "-force -yes", 1)), "Released the attachment")
		c.Empty(c.Hosts("backup"))
		c.Len(c.Calls(storage.Detach, "backup"), 1)
	})
}
