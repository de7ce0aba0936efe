package e2e

import (
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/nomad-csi/nomad-csi/e2e/cluster"
	"github.com/nomad-csi/nomad-csi/e2e/sandbox"
	"github.com/nomad-csi/nomad-csi/version"
)

func TestDropInAgent(t *testing.T) {
	scenario(t, cluster.Options{Workers: 2, DropIn: detachFences}, func(c *lab) {
		agent := c.Server(0)
		c.AwaitLog(agent, "this server leads")
		running, err := os.Readlink("/proc/" + strconv.Itoa(agent.Pid()) + "/exe")
		c.NoError(err)
		c.True(sameFile(running, cluster.Nomad), "the process that was started is %s", running)
		c.start(db)

		supervisor := cluster.Children(agent.Pid())[0]
		c.NoError(syscall.Kill(cluster.Children(supervisor)[0], syscall.SIGKILL))
		c.Await("a new watcher", func() bool { return strings.Count(agent.Log(), "this server leads") == 2 })
		watcher := cluster.Children(supervisor)[0]
		c.NoError(syscall.Kill(supervisor, syscall.SIGKILL))
		c.PowerOff(victim)
		c.AwaitWriter("db", survivor)
		c.True(agent.Running())

		agent.Signal(syscall.SIGHUP)
		c.AwaitLog(agent, "Reloading configuration")
		agent.Signal(syscall.SIGTERM)
		c.Equal(1, agent.Wait(), "a stock server that is not told to leave exits 1 on SIGTERM")
		c.Await("the watcher to end with the agent", func() bool {
			stat, err := os.ReadFile("/proc/" + strconv.Itoa(watcher) + "/stat")
			return err != nil || strings.Contains(string(stat), ") Z ")
		})
	})
}

func sameFile(a, b string) bool {
	infoA, errA := os.Stat(a)
	infoB, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(infoA, infoB)
}

func TestStandsInForNomad(t *testing.T) {
	scenario(t, cluster.Options{}, func(c *lab) {
		const job = `job "x" {
  datacenters = ["dc1"]
  group "g" {
    task "t" { driver = "exec" }
  }
}`
		// One link and one copy stand before the stock binary on PATH.
		links, copies := sandbox.Dir+"/links", sandbox.Dir+"/copies"
		c.succeeds(c.shell("mkdir " + links + " " + copies + " && ln -s " + cluster.Product + " " + links + "/nomad && cp " + cluster.Product + " " + copies + "/nomad"))
		path := []string{"PATH=" + links + ":" + copies + ":" + os.Getenv("PATH")}
		for _, args := range [][]string{{"job", "status", "nothing"}, {"no-such-command"}, {"job", "run", "-output", "-"}, {"volume", "status"}} {
			want := c.Run(cluster.Command{Argv: append([]string{cluster.Nomad}, args...), Stdin: job})
			for _, ours := range []string{cluster.Product, links + "/nomad", copies + "/nomad"} {
				c.Equal(want, c.Run(cluster.Command{Argv: append([]string{ours}, args...), Stdin: job, Env: path}))
			}
		}
		for line, adds := range map[string]string{"version": "nomad-csi v", "-v": "nomad-csi v", "-help": "csi doctor", "": "csi doctor", "node -help": "node out-of-service", "volume": "volume validate"} {
			want, got := c.Stock(strings.Fields(line)...), c.Ours(strings.Fields(line)...)
			added, ok := strings.CutPrefix(got.Stderr, want.Stderr)
			c.True(ok && got.Stdout == want.Stdout && got.Code == want.Code, line)
			c.Contains(added, adds)
		}
		put(t, "/run/systemd/system/nomad.service", "[Service]\nExecStart="+cluster.Nomad+" agent -config /etc/nomad.d\n")
		put(t, "/run/systemd/system/nomad.service.d/nomad-csi.conf", "[Service]\nExecStart=\nExecStart="+cluster.Product+" agent\n")
		c.succeeds(c.Run(cluster.Command{Argv: []string{cluster.Product, "version"}, Env: []string{"PATH=/nowhere"}}), "Nomad v")
		c.succeeds(c.Run(cluster.Command{Argv: []string{links + "/nomad", "csi", "doctor"}, Env: path}), "No faults")

		for line, want := range map[string][]string{
			"nomad vol": {"volume"}, "nomad cs": {"csi"}, "nomad volume va": {"validate"},
			"nomad volume de": {"delete", "deregister", "detach"}, "nomad volume detach -ye": {"-yes"},
		} {
			c.ElementsMatch(want, strings.Fields(c.Run(cluster.Command{Argv: []string{cluster.Product}, Env: []string{"COMP_LINE=" + line}}).Stdout))
		}
		for _, name := range []string{
			"agent", "csi", "csi config validate", "csi config reload", "csi status", "csi history", "csi protection", "csi notify", "csi watch", "csi doctor", "csi pause", "csi resume", "node out-of-service", "plugin deregister", "plugin status",
			"volume create", "volume delete", "volume detach", "volume register", "volume status", "volume validate",
		} {
			help := c.Ours(append(strings.Fields(name), "-help")...)
			c.succeeds(help, "nomad-csi")
			c.Regexp(`^Usage:? nomad(-csi)? `+name, help.Stdout)
		}
	})
}

func TestMistakesGetOneClearMessage(t *testing.T) {
	scenario(t, cluster.Options{}, func(c *lab) {
		oneLine := func(result cluster.Result, says ...string) {
			c.fails(result, says...)
			c.Equal(1, strings.Count(result.Output(), "\n"), result.Output())
		}
		bad := c.WriteFile("bad.hcl", "plugin \"san\" {\n  release_afer = \"5m\"\n}\n")
		oneLine(c.Ours("csi", "watch", "-config", bad), "bad.hcl:2:", `Did you mean "release_after"`)
		oneLine(c.Ours("csi", "config", "validate", bad), "bad.hcl:2:")
		oneLine(c.Ours("csi", "config", "validate", c.WriteFile("no-token.hcl", `nomad { token_file = "absent" }`)), "token_file", "absent")
		open := c.WriteFile("open.hcl", cluster.Fence(""))
		c.NoError(os.Chmod(open, 0o644))
		c.succeeds(c.Ours("csi", "config", "validate", open), "is valid", "chmod o=")
		with := func(setting string, args ...string) cluster.Result {
			return c.Run(cluster.Command{Argv: append([]string{cluster.Product}, args...), Env: []string{setting}})
		}
		oneLine(with("PATH=/nowhere", "job", "status"), "no stock nomad binary", "NOMAD_CSI_STOCK")
		c.succeeds(with("PATH=/nowhere", "version"), "nomad-csi v"+version.Version, "no stock nomad binary")
		c.succeeds(with("PATH=/nowhere", "-help"), "csi doctor")
		oneLine(with("NOMAD_CSI_STOCK="+cluster.Product, "version"), "nomad-csi itself")
		oneLine(with("NOMAD_CSI_RPC_ADDR=127.0.0.1:1", "csi", "doctor"), "RPC port", "127.0.0.1:1", "rpc_address")
		oneLine(with("NOMAD_CSI_RPC_ADDR=127.0.0.1:4646", "csi", "doctor"), "this is Nomad's RPC port")
		oneLine(with("NOMAD_ADDR=http://127.0.0.1:1", "csi", "doctor"), "cannot reach Nomad", "NOMAD_ADDR")
		oneLine(with("NOMAD_ADDR="+watcherURL, "csi", "watch"), "where the watcher itself listens")
		oneLine(c.Ours("csi", "doctor", "-region", "mars"), "No path to region")
		oneLine(c.Ours("volume", "detach", "db", "-force"), "flags go before")
	})
}
