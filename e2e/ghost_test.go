package e2e

import (
	"slices"
	"testing"
	"time"

	"github.com/nomad-csi/nomad-csi/api"
	"github.com/nomad-csi/nomad-csi/e2e/cluster"
	"github.com/nomad-csi/nomad-csi/e2e/storage"
)

// bootIntoGhost fails db over and boots its old machine, which goes on asking for the volume.
func (c *lab) bootIntoGhost(failOver func()) {
	c.killVictim("db")
	failOver()
	c.AwaitWriter("db", survivor)
	c.PowerOn(victim)
	c.AwaitPlugin(cluster.Plugin, 1, 2)
}

// scaleIntoGhost stops an allocation that waits for db's volume.
func (c *lab) scaleIntoGhost() (id string) {
	c.succeeds(c.Stock("job", "scale", "-detach", "db", "2"))
	id = c.AwaitAlloc("db", "pending").ID
	time.Sleep(time.Second)
	c.succeeds(c.Stock("job", "scale", "-detach", "db", "1"))
	return id
}

func TestAGhostIsEndedBeforeItTakesTheVolume(t *testing.T) {
	options := cluster.Options{Workers: 2, Secure: true, DropIn: detachFences + `nomad { token_file = "token" }`, BeforeServers: func(c *cluster.Cluster) { c.WriteFile("token", "") }}
	scenario(t, options, func(c *lab) {
		c.addNamespaces("nomad-csi")
		c.WriteFile("token", c.Token("watcher", c.leastPolicy(), c.failoverPolicy()))
		c.start(db)
		c.AwaitLog(c.Server(0), "remembered a plugin")
		c.bootIntoGhost(func() {})
		c.AwaitLog(c.Server(0), "ended an allocation that was told to stop")
		c.Empty(c.Allocs("db", "pending"))
		c.StopJob("db")
		// Its client has given up once it has released what it never had.
		c.Await("the ghost to end on its client", func() bool {
			return len(slices.DeleteFunc(c.Calls(storage.Detach, "db"), func(call storage.Call) bool { return call.Host != cluster.Host(victim) })) > 1
		})
		c.Len(c.Calls(storage.Attach, "db"), 2)
	})
}

func TestADrainGetsPastAGhostThatMayNotBeEnded(t *testing.T) {
	scenario(t, cluster.Options{Workers: 2, Secure: true}, func(c *lab) {
		c.start(db)
		c.bootIntoGhost(func() { c.succeeds(c.Ours("node", "out-of-service", "-yes", victim)) })
		c.Equal(c.NodeID(victim), c.finding(api.KindGhost).NodeID)
		c.Contains(kinds(c.doctor("-fix")), api.KindGhost, "a client's certificate may not")
		c.succeeds(c.Ours(c.drainLine("-yes")...), "has not waited", "is drained, after")
	})
}

func TestTheDoctorEndsTheGhostOfAScaling(t *testing.T) {
	scenario(t, twoWorkers, func(c *lab) {
		c.start(db)
		ghost := c.scaleIntoGhost()
		found := c.finding(api.KindGhost)
		c.Contains(found.What, ghost[:8])
		c.succeeds(c.shell(found.Command), "Ended the stopped allocation")
		c.Empty(c.Allocs("db", "pending"))
		time.Sleep(2 * quiet) // its client asks again, gives up, and releases what it never had
		c.AwaitWriter("db", victim)
	})
}
