package e2e

import (
	"fmt"
	"testing"

	"github.com/nomad-csi/nomad-csi/e2e/cluster"
	"github.com/nomad-csi/nomad-csi/e2e/jobs"
	"github.com/nomad-csi/nomad-csi/e2e/sandbox"
)

func TestCommandsReachAnotherRegion(t *testing.T) {
	scenario(t, twoWorkers, func(c *lab) {
		c.startFarServer(`"127.0.0.1:4648"`)
		c.start(db)
		c.run(jobs.Writer{Name: "logs", Volume: "logs", Prefer: victim})
		c.Watch(eager, "-address", farAway)
		c.killVictim("db")
		c.AwaitAlloc("logs", "lost")

		c.succeeds(c.Ours("csi", "doctor", "-address", farAway), "No faults in 0 volumes")
		c.exits(2, c.Ours("csi", "doctor", "-address", farAway, "-region", "global"), `Job "db" is down`)
		// The watcher's eager rules are for its own region.
		c.fails(c.viaWatcher(cluster.Product, "volume", "detach", "-region", "global", "db"), "no timer runs")
		c.succeeds(c.viaWatcher(cluster.Product, "volume", "detach", "-region", "global", "-force", "-yes", "db", victim), "these other claims", `"logs"`)
		c.AwaitWriter("db", survivor)
	})
}

const farAway = "http://127.0.0.1:4746"

func farConfig(joinTo string) string {
	return fmt.Sprintf(`
name     = "far"
region   = "far"
data_dir = "%s/far"
ports {
  http = 4746
  rpc  = 4747
  serf = 4748
}
server {
  enabled          = true
  bootstrap_expect = 1
  server_join { retry_join = [%s] }
}`, sandbox.Dir, joinTo)
}

func (c *lab) startFarServer(joinTo string) {
	far, err := cluster.Spawn("far", nil, cluster.Nomad, "agent", "-config", c.WriteFile("loopback.hcl", cluster.Loopback), "-config", c.WriteFile("far.hcl", farConfig(joinTo)))
	c.NoError(err)
	c.AwaitLog(far, "cluster leadership acquired")
}
