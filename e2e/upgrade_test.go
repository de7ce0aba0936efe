//go:build upgrade

package e2e

import (
	"os"
	"testing"

	"github.com/nomad-csi/nomad-csi/e2e/cluster"
)

func TestFirstReleaseRunsBesideThisOne(t *testing.T) {
	scenario(t, twoWorkers, func(c *lab) {
		c.start(db)
		c.Watch(detachFences + `notify "dead" { url = "http://127.0.0.1:1/" }`)
		for _, verb := range []string{"pause", "resume", "notify"} {
			c.viaWatcher(cluster.Product, "csi", verb)
		}
		for _, prefix := range []string{"history/", "watcher/", "notify/"} {
			c.Await(prefix, func() bool { return len(c.variables(prefix)) > 0 })
		}
		first := os.Getenv("FIRST_RELEASE")
		old, err := cluster.Spawn("old", c.Env, first, "csi", "watch", "-config", c.WriteFile("old.hcl", detachFences+`api { listen = "127.0.0.1:4749" }`))
		c.NoError(err)
		c.AwaitLog(old, "watching the region")

		c.PowerOff(victim)
		c.AwaitWriter("db", survivor)
		c.Positive(c.awaitStep("recovered").OutageSeconds)
		c.succeeds(c.Run(cluster.Command{Argv: []string{first, "csi", "doctor"}}), "No faults")
		c.NotRegexp(`WARN|ERROR`, old.Log())
		c.Await("both watchers to stop writing", func() bool {
			index := c.raftIndex()
			return !cluster.Within(quiet, func() bool { return c.raftIndex() != index })
		})
	})
}
