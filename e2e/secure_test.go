package e2e

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/nomad-csi/nomad-csi/e2e/cluster"
	"github.com/nomad-csi/nomad-csi/e2e/jobs"
	"github.com/nomad-csi/nomad-csi/e2e/sandbox"
)

// leastPolicy is the shipped policy for the cluster's release.
func (c *lab) leastPolicy() string {
	for _, release := range []string{"1.11.2", "1.6.0", "1.4.0", "1.3.0"} {
		if c.AtLeast(release) {
			rules, err := os.ReadFile("../deploy/policy/nomad-" + release + ".hcl")
			c.NoError(err)
			return string(rules)
		}
	}
	return ""
}

func (c *lab) addNamespaces(names ...string) {
	for _, name := range names {
		_, err := c.API.Namespaces().Register(&nomad.Namespace{Name: name}, nil)
		c.NoError(err)
	}
}

func tlsSettings(role string) string {
	return fmt.Sprintf("ca_file = %q\ncert_file = %q\nkey_file = %q\n", cluster.CAFile, cluster.CertFile(role), cluster.KeyFile(role))
}

func TestSecuredCluster(t *testing.T) {
	// The watchers start with a token that is no token, and with a cli certificate.
	config := detachFences + "nomad {\ntoken_file = \"token\"\n" + tlsSettings("watcher") + "}\n"
	options := cluster.Options{Servers: 3, Workers: 2, Secure: true, Region: "eu", DropIn: config, BeforeServers: func(c *cluster.Cluster) {
		c.WriteFile("token", "11111111-1111-1111-1111-111111111111")
		c.CopyCertificate("cli", "watcher")
	}}
	scenario(t, options, func(c *lab) {
		reload := func(logged string) {
			for i := range options.Servers {
				watcher := cluster.Children(cluster.Children(c.Server(i).Pid())[0])[0]
				c.NoError(syscall.Kill(watcher, syscall.SIGHUP))
				c.AwaitLog(c.Server(i), logged)
			}
		}
		for i := range options.Servers {
			c.AwaitLog(c.Server(i), "use a client certificate, not a cli one")
		}
		c.CopyCertificate("client", "watcher")
		reload("the watcher's token is unknown")
		c.addNamespaces("nomad-csi", "team")
		least := c.Token("watcher", c.leastPolicy())
		c.WriteFile("token", least+"\r\n")
		for i := range options.Servers {
			c.AwaitLog(c.Server(i), "watching the region") // with no signal
		}

		c.start(db)
		c.Register(cluster.Volume{ID: "theirs", Namespace: "team"})
		as := func(token string, env []string, args ...string) cluster.Result {
			return c.Run(cluster.Command{Argv: append([]string{cluster.Product}, args...), Env: append([]string{"NOMAD_TOKEN=" + token}, env...)})
		}
		cli := []string{"NOMAD_CLIENT_CERT=" + cluster.CertFile("cli"), "NOMAD_CLIENT_KEY=" + cluster.KeyFile("cli")}
		door := "https://" + cluster.WatcherListen(0)
		throughWatcher := append([]string{"NOMAD_ADDR=" + door}, cli...)

		c.succeeds(as(least, nil, "csi", "doctor", "-region", "eu"), "No faults in 2 volumes")
		c.succeeds(as(least, cli, "csi", "doctor"), "No faults in 2 volumes")
		c.fails(as(least, cli, "csi", "doctor", "-config", c.WriteFile("far.hcl", `api { listen = "127.0.0.1:4700" }`)), "cli.eu.nomad", "client.eu.nomad", "no watcher was found")
		c.succeeds(as(least, throughWatcher, "csi", "doctor"), "No faults in 2 volumes")
		c.fails(as(least, throughWatcher, "csi", "doctor", "-region", "us"), "No path to region")
		c.fails(as(least, []string{"NOMAD_ADDR=" + door, "NOMAD_CLIENT_CERT=", "NOMAD_CLIENT_KEY="}, "node", "status"), "certificate")
		c.fails(as(least, []string{"NOMAD_ADDR=http://" + cluster.WatcherListen(0)}, "node", "status"))
		weak := c.Token("weak", strings.ReplaceAll(c.leastPolicy(), "csi-mount-volume", "csi-read-volume"))
		c.fails(as(weak, nil, "csi", "config", "validate", "-token", weak, c.WriteFile("empty.hcl", "")), `needs the "csi-mount-volume" capability`)

		// The watcher's own token is never lent.
		team := c.Token("team", `namespace "team" { policy = "write" }`+"\n"+`plugin { policy = "read" }`)
		reader := c.Token("reader", `namespace "default" { policy = "read" }`)
		// With no Variables, each watcher is paused by itself and that takes a management token.
		switchAll := func(verb string) {
			for i := range options.Servers {
				env := []string{"NOMAD_ADDR=https://" + cluster.WatcherListen(i)}
				if c.hasVariables() {
					env = append(env, "NOMAD_TOKEN="+least)
				}
				c.succeeds(c.Run(cluster.Command{Argv: []string{cluster.Product, "csi", verb}, Env: env}))
			}
		}
		switchAll("pause")
		c.killVictim("db")
		before := c.VolumeIndex()
		for _, token := range []string{"", team, reader} {
			for _, args := range [][]string{
				{"volume", "detach", "-force", "-yes", "db", victim}, {"csi", "resume"}, {"node", "out-of-service", "-yes", victim},
				{"plugin", "deregister", "-yes", "nothing"}, {"node", "status"},
			} {
				c.fails(as(token, throughWatcher, args...), "Permission denied")
			}
		}
		theirReport := as(team, throughWatcher, "csi", "doctor", "-fix", "-json")
		c.succeeds(theirReport, `"Volumes": 1`)
		c.NotContains(theirReport.Stdout, `"db"`)
		c.NotContains(theirReport.Stdout, victim)
		c.NotContains(as(team, throughWatcher, "plugin", "status", cluster.Plugin).Stdout, "default")
		c.succeeds(as(reader, throughWatcher, "volume", "status", "db"), "held: the watchers are paused")

		// A namespace that a token cannot read is not an empty one.
		for name, rules := range map[string]string{
			"denied":   c.leastPolicy() + `namespace "team" { policy = "deny" }`,
			"narrower": strings.Replace(c.leastPolicy(), `namespace "*"`, `namespace "default"`, 1),
		} {
			refused := as(c.Token(name, rules), nil, "volume", "detach", "-config", c.WriteFile("fences.hcl", detachFences), "db", victim)
			c.NotZero(refused.Code)
			c.Regexp("cannot see every claim|every namespace", refused.Output())
		}
		c.Equal(before, c.VolumeIndex())

		switchAll("resume")
		c.AwaitWriter("db", survivor)
		c.Await("the history", func() bool {
			return !c.hasVariables() || strings.Contains(as(least, throughWatcher, "csi", "history").Stdout, `An operator with token "watcher" paused`)
		})
		c.succeeds(as(team, throughWatcher, "csi", "history"), "Nothing is on record")
		c.Submit(jobs.Writer{Name: "early", Volume: "late"})
		c.AwaitBlocked("early")
		c.Register(cluster.Volume{ID: "late"})
		c.AwaitAlloc("early", "running")

		scraper, err := nomad.NewClient(&nomad.Config{Address: door, TLSConfig: &nomad.TLSConfig{
			CACert: cluster.CAFile, ClientCert: cluster.CertFile("cli"), ClientKey: cluster.KeyFile("cli"),
		}})
		c.NoError(err)
		reply, err := scraper.Raw().Response("/v1/csi/metrics", nil)
		c.NoError(err)
		metrics, err := io.ReadAll(reply)
		c.NoError(err)
		c.succeeds(cluster.Result{Stdout: string(metrics)}, "nomad_csi_leading")
		logs, err := filepath.Glob(cluster.LogDir + "/server-*.log")
		c.NoError(err)
		for _, path := range logs {
			log, err := os.ReadFile(path)
			c.NoError(err)
			c.NotContains(string(log), plantedSecret)
			c.NotContains(string(log), least)
		}
	})
}

func TestWatcherAsAJobWithWorkloadIdentity(t *testing.T) {
	needs(t, "1.6.0", "workload identities that can make RPCs")
	scenario(t, cluster.Options{Workers: 2, Secure: true}, func(c *lab) {
		c.addNamespaces("nomad-csi")
		c.start(db)
		c.succeeds(c.Stock("acl", "policy", "apply", "-namespace", "default", "-job", "nomad-csi", "watcher", c.WriteFile("policy.hcl", c.leastPolicy())))
		_, err := c.API.Nodes().ToggleEligibility(c.NodeID(victim), false, nil)
		c.NoError(err)
		c.succeeds(c.Stock("job", "run", "-detach", "-var", "binary="+cluster.Product, "-var", "driver=raw_exec",
			"-var", "config="+detachFences+"nomad {\nrpc_tls = true\n"+tlsSettings("client")+"}\n", "../deploy/nomad-csi.nomad.hcl"))
		log := c.watcherJobsLog()
		c.NoError(os.Symlink(log, cluster.LogDir+"/watcher.log"))
		logged := func(words string) {
			c.Await(words, func() bool { text, _ := os.ReadFile(log); return strings.Contains(string(text), words) })
		}
		logged("remembered a plugin")
		report := cluster.Command{Argv: c.On(survivor, cluster.Product, "csi", "doctor", "-address", "https://"+cluster.WatcherListen(0)), Env: c.Env}.Run()
		c.Contains(report.Stdout, "in 1 volume", report.Stderr)
		c.NotContains(report.Stdout, "lacks a right")
		c.PowerOff(victim)
		logged("released a claim")
		c.AwaitWriter("db", survivor)
	})
}

func (c *lab) watcherJobsLog() string {
	return sandbox.Dir + "/" + survivor + ".0/alloc/" + c.AwaitAlloc("nomad-csi", "running").ID + "/alloc/logs/watch.stderr.0"
}
