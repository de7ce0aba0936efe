package e2e

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/nomad-csi/nomad-csi/api"
	"github.com/nomad-csi/nomad-csi/e2e/cluster"
	"github.com/nomad-csi/nomad-csi/e2e/jobs"
	"github.com/nomad-csi/nomad-csi/e2e/storage"
)

func TestTheDoctorsFixesGetWaitingJobsRunning(t *testing.T) {
	scenario(t, twoWorkers, func(c *lab) {
		c.start(db)
		c.Submit(jobs.Writer{Name: "rival", Volume: "db", Only: survivor})
		c.AwaitBlocked("rival")
		c.succeeds(c.shell(c.finding(api.KindBlockedJob).Command), "running")
		c.exits(2, c.Ours("csi", "status"), `DOWN "rival": job "db" has its volume`, "Not writing: 1 of 2 jobs")
		c.StopJob("db")
		c.Await("the client's own release", func() bool { return c.Claims("db") == 0 })
		c.doctor("-fix")
		c.AwaitAlloc("rival", "running")

		c.Register(cluster.Volume{ID: "logs"})
		c.Inject(storage.Mount, storage.Fault{Code: codes.Internal})
		c.Submit(jobs.Writer{Name: "logs", Volume: "logs", RescheduleDelay: cluster.Patience * 10})
		failing := c.finding(api.KindVolumeFails)
		c.Equal([]string{"logs", "logs"}, []string{failing.JobID, failing.VolumeID})
		c.Contains(failing.Why, "Internal")
		c.Inject(storage.Mount, storage.Fault{})
		c.succeeds(c.shell(failing.Command))
		c.AwaitAlloc("logs", "running")
	})
}

func TestAJobWithNoNodePluginIsNamed(t *testing.T) {
	scenario(t, twoWorkers, func(c *lab) {
		c.RunPlugin(survivor)
		c.Register(cluster.Volume{ID: "db"})
		c.StopJob("san-node")
		c.Await("the node plugins to go", func() bool { return c.FindPlugin(cluster.Plugin).NodesHealthy == 0 })
		c.Submit(db)
		found := c.finding(api.KindNoNodePlugin)
		c.Equal([]string{"db", "db"}, []string{found.JobID, found.VolumeID})
		c.Contains(found.Command, "job revert")
		c.succeeds(c.shell(found.Command))
		c.AwaitAlloc("db", "running")
	})
}

func TestJobsThatNoNodeHasRoomForAreNamed(t *testing.T) {
	scenario(t, oneWorker, func(c *lab) {
		c.RunPlugin(survivor, storage.Linode.Flag())
		c.NoError(c.Storage.Create("disk-7"))
		const inTheSouth = "topology_request {\nrequired {\ntopology {\nsegments { zone = \"south\" }\n}\n}\n}"
		c.succeeds(c.Ours("volume", "register", c.WriteFile("db.hcl", plainVolume+inTheSouth)))
		c.Submit(jobs.Writer{Name: "db", Volume: "db", Idle: true})
		far := c.finding(api.KindTopology)
		c.Equal([]string{"db", "db"}, []string{far.JobID, far.VolumeID})
		c.Contains(far.Why, "south")
		c.succeeds(c.Stock("volume", "deregister", "db"))
		c.Register(cluster.Volume{ID: "db"})
		c.succeeds(c.shell(far.Command))
		c.AwaitAlloc("db", "running")

		// Each has a job of its own, since Nomad does not count per_alloc volumes against the limit.
		for i := range storage.Profiles[storage.Linode].MaxVolumes - 1 {
			name := fmt.Sprint("filler-", i)
			c.Register(cluster.Volume{ID: name})
			c.Submit(jobs.Writer{Name: name, Volume: name, Idle: true})
			c.AwaitAlloc(name, "running")
		}
		c.Register(cluster.Volume{ID: "logs"})
		c.Submit(jobs.Writer{Name: "logs", Volume: "logs"})
		full := c.finding(api.KindVolumeLimit)
		c.Equal([]string{"logs", "logs"}, []string{full.JobID, full.VolumeID})
		c.StopJob("db")
		c.AwaitAlloc("db", "complete")
		c.succeeds(c.shell(full.Command))
		c.AwaitAlloc("logs", "running")
	})
}

func TestARollbackNamesTheVolumeOfTheVersionThatFailed(t *testing.T) {
	scenario(t, twoWorkers, func(c *lab) {
		job := db
		job.AutoRevert = true
		c.start(job)
		c.Await("a stable version", func() bool {
			read, _, err := c.API.Jobs().Info("db", nil)
			return err == nil && *read.Stable
		})
		c.Register(cluster.Volume{ID: "bigger"})
		c.Inject(storage.Mount, storage.Fault{Code: codes.Internal, Disk: "bigger"})
		job.Volume = "bigger"
		c.Submit(job)
		found := c.finding(api.KindRolledBack)
		c.Equal([]string{"db", "bigger"}, []string{found.JobID, found.VolumeID})
		c.Inject(storage.Mount, storage.Fault{})
		c.succeeds(c.shell(found.Command))
		c.Await("a write to the new volume", func() bool { return len(c.Lines("bigger")) > 0 })
	})
}

func TestHarmThatIsUnderWayIsNamedAndEnded(t *testing.T) {
	scenario(t, observed, func(c *lab) {
		c.anyDamage = true
		c.start(jobs.Writer{Name: "db", Volume: "db", Prefer: victim, Only: victim}, storage.Fuse.Flag())
		for _, plugin := range c.Allocs("san-node", "running") {
			c.succeeds(c.Stock("alloc", "restart", plugin.ID))
		}
		dead := c.finding(api.KindDeadMount)
		c.Equal([]string{"db", "db"}, []string{dead.JobID, dead.VolumeID})
		c.False(c.stillWrites())
		c.AwaitPlugin(cluster.Plugin, 0, 2)
		c.succeeds(c.shell(dead.Command))
		c.AwaitWriter("db", victim)

		c.Register(cluster.Volume{ID: "twin", Disk: "db"})
		c.Submit(jobs.Writer{Name: "twin", Volume: "twin", Only: survivor})
		c.succeeds(c.shell(c.finding(api.KindTwoWriters).Command))
		time.Sleep(quiet) // a replacement would have started by now
		c.Len(slices.Concat(c.Allocs("db", "running"), c.Allocs("twin", "running")), 1)
	})
}
