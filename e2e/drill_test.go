package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/nomad-csi/nomad-csi/drill"
	"github.com/nomad-csi/nomad-csi/e2e/cluster"
)

// The faults that need a real network and a real power cut are on the reference bed.
func TestDrillDrainsUnderExecAndRefusesWhatIsNotItsOwn(t *testing.T) {
	needs(t, "1.5.0", "program in a host volume")
	program, _ := filepath.EvalSymlinks(filepath.Join(tools.Dir, "nomad-csi"))
	scenario(t, cluster.Options{Workers: 2, ExtraConfig: fmt.Sprintf("client {\n host_volume \"nomad-csi\" {\n path = %q\n read_only = true\n }\n}\n", program)}, func(c *lab) {
		c.start(db)
		c.Watch("")
		c.Register(cluster.Volume{ID: "scratch", Blank: true}, cluster.Volume{ID: "full"})
		run := func(volume string, more ...string) cluster.Result {
			return c.Ours(append([]string{"csi", "drill", "-volume", volume, "-node", victim, "-fault", "drain"}, more...)...)
		}
		noJob := func() {
			left, _, err := c.API.Jobs().PrefixList("nomad-csi-drill")
			c.NoError(err)
			c.Empty(left)
		}
		c.fails(run("db", "-yes"), "has a claim")
		c.fails(run("scr", "-yes"), "takes a whole ID")
		c.fails(run("scratch"), `job "db" in namespace "default"`, "Add -yes")
		c.succeeds(run("scratch", "-dry-run"), "nothing was changed")
		c.fails(run("full", "-yes"), `files that are not a drill's: "data"`)
		c.FileExists(c.Storage.DataPath("full"))
		noJob()

		interrupted, err := cluster.Spawn("interrupted", c.Env, cluster.Product, "csi", "drill", "-volume", "scratch", "-node", victim, "-fault", "power", "-yes")
		c.NoError(err)
		c.AwaitLog(interrupted, "pull its plug")
		interrupted.Signal(os.Interrupt)
		c.Equal(1, interrupted.Wait(), interrupted.Log())
		c.NotContains(interrupted.Log(), "not finished")
		noJob()

		result := run("scratch", "-yes", "-json")
		c.succeeds(result)
		var report drill.Report
		c.NoError(json.Unmarshal([]byte(result.Stdout), &report))
		c.Equal(survivor, report.MovedTo)
		c.Positive(report.OutageSeconds)
		c.Zero(report.OverlapSeconds)
		noJob()
		files, err := os.ReadDir(c.Storage.SharePath("scratch"))
		c.NoError(err)
		c.Empty(files)
		node, _, err := c.API.Nodes().Info(c.NodeID(victim), nil)
		c.NoError(err)
		c.Equal(nomad.NodeSchedulingEligible, node.SchedulingEligibility)
		c.Contains(c.Ours("csi", "protection").Stdout, "moved with one writer")
		c.succeeds(c.Ours("csi", "history"), "Drill: drain")
	})
}
