package e2e

import (
	"strings"
	"testing"

	"github.com/nomad-csi/nomad-csi/api"
	"github.com/nomad-csi/nomad-csi/e2e/checker"
	"github.com/nomad-csi/nomad-csi/e2e/cluster"
	"github.com/nomad-csi/nomad-csi/e2e/jobs"
)

var dockerDB = jobs.Writer{Name: "db", Volume: "db", Prefer: victim, Docker: true}

func withImage(program string) cluster.Options {
	return cluster.Options{Workers: 2, Docker: true, Images: []string{program}}
}

// runShippedPluginJobs runs a driver from the job files in deploy.
func (c *lab) runShippedPluginJobs(program, variables string) {
	// A privileged container needs every capability, which root in a container may lack.
	for role, own := range map[string]string{"controller": "", "node": `capabilities = ["sys_admin"]`} {
		file := c.WriteFile(role+".vars.hcl", variables+"\n"+own)
		c.succeeds(c.Stock("job", "run", "-detach", "-var", "plugin_id="+cluster.Plugin, "-var", "image="+jobs.ImageOf(program), "-var-file", file,
			"../deploy/plugin-"+role+".nomad.hcl"))
	}
	c.AwaitPlugin(cluster.Plugin, 2, 2)
}

func (c *lab) runOurPluginInDocker() {
	c.runShippedPluginJobs("testplugin", `args = ["-array", "/run/lab/array", "-host", "$${meta.storage_id}", "-host-dir", "/local/csi"]
			volumes = ["/run/lab/array:/run/lab/array"]`)
}

func TestFailoverWithPluginsAndTasksInDocker(t *testing.T) {
	scenario(t, withImage("testplugin"), func(c *lab) {
		c.runOurPluginInDocker()
		c.run(dockerDB)
		c.watchFences(askOnly)
		c.NotContains(kinds(c.doctor()), api.KindLoneController)
		c.Vanish(victim)
		c.AwaitWriter("db", survivor)
		c.Equal([]string{cluster.Host(survivor)}, c.Hosts("db"))
	})
}

// The mock driver keeps no data, so the task only holds the volume.
func TestFailoverWithADriverThatWeDidNotWrite(t *testing.T) {
	scenario(t, withImage("mock-driver"), func(c *lab) {
		c.runShippedPluginJobs("mock-driver", `args = ["-attach-limit=0"]`)
		c.succeeds(c.Ours("volume", "register", c.WriteFile("db.hcl", strings.Replace(plainVolume, "disk-7", "1", 1))))
		job := dockerDB
		job.Idle = true
		c.Submit(job)
		c.Equal(victim, c.AwaitAlloc("db", "running").NodeName)
		watcher := c.watchFences(askOnly)
		c.PowerOff(victim)
		c.AwaitLog(watcher, "no job of the node is down any more")
		c.Equal(survivor, c.AwaitAlloc("db", "running").NodeName)
		c.Equal(1, c.Claims("db"))
	})
}

// The client takes the task for ended and releases its volume at once, which nothing outside can prevent.
func TestDockerEngineDiesWhileItsContainerWrites(t *testing.T) {
	scenario(t, withImage("testplugin"), func(c *lab) {
		c.runOurPluginInDocker()
		c.run(dockerDB)
		watcher := c.Watch(detachFences)
		c.expected = []checker.Harm{checker.PulledDisk}
		c.KillEngine(victim)
		c.AwaitWriter("db", survivor)
		c.Equal([]string{cluster.Host(survivor)}, c.Hosts("db"))
		c.NotContains(watcher.Log(), "releasing")
		c.Await("the doctor to name the node", func() bool { return strings.Contains(c.Ours("csi", "doctor").Output(), `"`+victim+`" is unhealthy`) })
	})
}
