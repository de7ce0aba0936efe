package e2e

import (
	"testing"
	"time"

	"github.com/nomad-csi/nomad-csi/e2e/cluster"
	"github.com/nomad-csi/nomad-csi/e2e/storage"
)

// quickFailover shortens the five minutes that a new leader gives each node to show itself.
const quickFailover = `server { failover_heartbeat_ttl = "15s" }`

func TestNextLeadersWatcherFinishesTheWork(t *testing.T) {
	options := cluster.Options{Servers: 3, Workers: 2, ServerConfig: quickFailover, DropIn: cluster.Fence(`action = "status"`)}
	scenario(t, options, func(c *lab) {
		// Nomad never frees a strict job's claim, so only a watcher can finish this.
		c.start(strictDB)
		c.awaitVetting()
		c.Inject(storage.Detach, storage.Fault{Delay: 5 * time.Second, Times: 1})
		first := c.Leader()
		c.PowerOff(victim)
		// Nothing shows the end of a detach that never reached the plugin, so the next watcher would wait out Nomad's limit for it.
		c.Await("the plugin to get the detach", func() bool { return !c.Storage.IsPending(storage.Detach) })
		c.Contains(c.Server(first).Log(), "releasing a claim")
		c.KillServer(first)
		// The job itself may stay down: its one replacement fails if its claim call dies with the leader.
		c.AwaitLog(c.Server(c.Leader()), "released a claim")
		c.NotContains(c.Hosts("db"), cluster.Host(victim))
		c.NotContains(c.Server(3-first-c.Leader()).Log(), "releasing a claim")
	})
}

func TestLeaderDiesWithTheVolumesNode(t *testing.T) {
	scenario(t, cluster.Options{Servers: 3, Workers: 2, ServerConfig: quickFailover, DropIn: detachFences}, func(c *lab) {
		c.start(db)
		c.KillServer(c.Leader())
		c.PowerOff(victim)
		c.AwaitWriter("db", survivor)
		c.Contains(c.Server(c.Leader()).Log(), "evidence=detach_fences")
	})
}
