package e2e

import (
	"net"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/nomad-csi/nomad-csi/e2e/cluster"
	"github.com/nomad-csi/nomad-csi/e2e/sandbox"
)

func TestNomadStartsWhateverIsWrongWithTheWatcher(t *testing.T) {
	config := "nomad { token_file = \"token\" }\n" + strings.Replace(cluster.Fence(""), cluster.BinDir+"/fence_dev", sandbox.Dir+"/fence", 1)
	scenario(t, cluster.Options{DropIn: config}, func(c *lab) {
		squatter, err := net.Listen("tcp", cluster.WatcherListen(0))
		c.NoError(err)
		agent := c.Server(0)
		c.AwaitLog(agent, "NO WATCHER RUNS")
		c.AwaitLog(agent, "not a program on this machine")
		c.NoError(os.Symlink(cluster.BinDir+"/fence_dev", sandbox.Dir+"/fence"))
		c.AwaitLog(agent, "token_file")
		c.WriteFile("token", "anything")
		c.AwaitLog(agent, "NO API")
		c.AwaitLog(agent, "this server leads")
		c.NoError(squatter.Close())
		c.AwaitLog(agent, "serving the API")

		// The watcher starts before the agent, and is told to listen on the agent's own Serf port.
		far, err := cluster.Spawn("far", nil, cluster.Product, "agent", "-csi-config", c.WriteFile("far-csi.hcl", `api { listen = "127.0.0.1:4748" }`),
			"-config", c.WriteFile("loopback.hcl", cluster.Loopback), "-config", c.WriteFile("far.hcl", farConfig("")))
		c.NoError(err)
		c.AwaitLog(far, "cluster leadership acquired")
		c.AwaitLog(far, "NO API")
	})
}

func TestTLSIsTurnedOnByReloadWithAHostNameOnly(t *testing.T) {
	needs(t, "1.4.0", "Variables")
	scenario(t, cluster.Options{DropIn: "# the defaults"}, func(c *lab) {
		agent := c.Server(0)
		c.AwaitLog(agent, "this server leads")
		c.IssueCertificates()
		c.IssueFor("host", "pi.example.com")
		c.WriteFile("server-1-extra.hcl", strings.Replace(cluster.TLSConfig("host"), "verify_server_hostname = true", "", 1))
		c.False(cluster.Within(2*quiet, func() bool { return strings.Contains(agent.Log(), "starting over") }), "the server has yet to reload")
		agent.Signal(syscall.SIGHUP)

		pause := func(address string, flags ...string) cluster.Result {
			return c.Ours(append([]string{"csi", "pause", "-dry-run", "-address", "https://" + address, "-ca-cert", cluster.CAFile,
				"-client-cert", cluster.CertFile("host"), "-client-key", cluster.KeyFile("host")}, flags...)...)
		}
		for _, address := range []string{cluster.WatcherListen(0), "127.0.0.1:4646"} {
			c.Await(address, func() bool { return pause(address, "-tls-server-name", "pi.example.com").Code == 0 })
			c.fails(pause(address, "-tls-server-name", "other.example.com"), "not other.example.com")
		}

		// A renewal takes no signal.
		c.IssueFor("host", "renewed.example.com")
		c.Await("the new certificate", func() bool {
			return pause(cluster.WatcherListen(0), "-tls-server-name", "renewed.example.com").Code == 0
		})
		c.Equal(1, strings.Count(agent.Log(), "starting over"), agent.Log())
	})
}
