package e2e

import (
	"testing"

	"google.golang.org/grpc/codes"

	"github.com/nomad-csi/nomad-csi/api"
	"github.com/nomad-csi/nomad-csi/e2e/cluster"
	"github.com/nomad-csi/nomad-csi/e2e/jobs"
	"github.com/nomad-csi/nomad-csi/e2e/storage"
)

func TestTheDoctorsCuresGetWaitingJobsRunning(t *testing.T) {
	scenario(t, twoWorkers, func(c *lab) {
		c.start(db)
		c.Submit(jobs.Writer{Name: "rival", Volume: "db", Only: survivor})
		c.AwaitBlocked("rival")
		c.succeeds(c.shell(c.finding(api.KindBlockedJob).Command))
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
