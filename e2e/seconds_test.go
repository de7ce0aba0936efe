package e2e

import (
	"os"
	"strings"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/nomad-csi/nomad-csi/e2e/cluster"
	"github.com/nomad-csi/nomad-csi/e2e/jobs"
	"github.com/nomad-csi/nomad-csi/e2e/sandbox"
	"github.com/nomad-csi/nomad-csi/e2e/storage"
)

// The token may neither mark nor purge, and Nomad never notices, so the dead controller stays listed unless we stop it.
func TestDeadControllerHoldsNoDiskBesideAHealthyOne(t *testing.T) {
	needs(t, "1.4.0", "Variables")
	options := patient
	options.ACLs = true
	scenario(t, options, func(c *lab) {
		c.addNamespaces("nomad-csi")
		c.Submit(jobs.Plugin{Name: "san-node", ID: cluster.Plugin, Type: jobs.Node})
		c.Submit(jobs.Plugin{Name: "san-controller", ID: cluster.Plugin, Type: jobs.Controller, Count: 2})
		c.AwaitPlugin(cluster.Plugin, 2, 2)
		c.run(db)
		watcher := c.watchFences(askOnly, "-token", c.Token("stops", c.leastPolicy(), `namespace "*" { capabilities = ["alloc-lifecycle"] }`))
		c.Vanish(victim)
		c.AwaitLog(watcher, "released a claim")
		c.Empty(c.Hosts("db"))
		c.Equal(nomad.NodeStatusReady, c.nodeStatus(victim))
	})
}

func TestNodeIsNotPurgedWhereThatWouldHarmIt(t *testing.T) {
	needs(t, "1.11.0", "client introduction")
	options := patient
	options.ACLs, options.ExtraConfig = true, "client { gc_volumes_on_node_gc = true }"
	scenario(t, options, func(c *lab) {
		c.addNamespaces("nomad-csi")
		c.succeeds(c.Stock("volume", "create", c.WriteFile("host.hcl", "type = \"host\"\nname = \"local\"\nplugin_id = \"mkdir\"\nnode_id = \""+c.NodeID(victim)+"\"\n")))
		refused := func(node, why string) {
			c.Vanish(node)
			c.succeeds(c.Ours("node", "out-of-service", "-yes", node), "not purged", why)
			c.Equal(nomad.NodeStatusReady, c.nodeStatus(node))
		}
		refused(victim, "dynamic host volumes")

		c.Server(0).Kill()
		c.SetServerConfig("server {\nclient_introduction { enforcement = \"strict\" }\n}")
		c.StartServer(0)
		c.Leader()
		refused(survivor, "client_introduction")
	})
}

// The detach takes so long that the replacement has gone to sleep until 62 s after its placement.
func TestSleepingReplacementIsReplacedAndItsNodeStillDrains(t *testing.T) {
	scenario(t, cluster.Options{Workers: 3}, func(c *lab) {
		c.RunPlugin("worker-3")
		c.run(db)
		setEligible := func(eligible bool) {
			_, err := c.API.Nodes().ToggleEligibility(c.NodeID("worker-3"), eligible, nil)
			c.NoError(err)
		}
		setEligible(false)
		watcher := c.Watch(detachFences)
		c.Inject(storage.Detach, storage.Fault{Delay: 33 * time.Second, Times: 1})
		c.PowerOff(victim)
		sleeper := c.AwaitAlloc("db", "pending")
		c.AwaitWriter("db", survivor)
		c.Contains(watcher.Log(), "replaced an allocation that waited")
		writer, _, err := c.API.Allocations().Info(c.AwaitAlloc("db", "running").ID, nil)
		c.NoError(err)
		c.Empty(writer.PreviousAllocation, "it would have waited for the sleeper")
		c.Await("the ghost to be ended", func() bool { _, _, err := c.API.Allocations().Info(sleeper.ID, nil); return err != nil })

		setEligible(true)
		c.succeeds(c.Ours("node", "drain", "-enable", "-yes", c.NodeID(survivor)))
		c.AwaitWriter("db", "worker-3")
	})
}

// Nomad tries only once to replace an unknown allocation, so that must end before the sleeper does.
func TestLateWordStartsAStrictJobBeforeItsReplacementWakes(t *testing.T) {
	scenario(t, twoWorkers, func(c *lab) {
		job := db
		job.Strict = true
		c.start(job)
		c.PowerOff(victim)
		sleeper := c.AwaitAlloc("db", "pending")
		time.Sleep(time.Until(time.Unix(0, sleeper.CreateTime).Add(33 * time.Second)))
		c.succeeds(c.Ours("node", "out-of-service", "-yes", victim), "would not have asked for the volume")
		c.AwaitWriter("db", survivor)
		c.AwaitAlloc("db", "running")
		c.Equal(sleeper.ID, c.AwaitAlloc("db", "pending").ID)
	})
}

// A worker's network has no way to the power switch, so this watcher's fence goes by a file.
func (c *lab) runFencingWatcherJob() {
	_, err := c.API.Nodes().ToggleEligibility(c.NodeID(victim), false, nil)
	c.NoError(err)
	fence := c.WriteFile("fence", "#!/bin/sh\ncat >/dev/null\n[ ! -e "+sandbox.Dir+"/off ] || { echo Status: OFF; exit 2; }\necho Status: ON\n")
	config := "fence \"file\" {\ncommand = \"" + fence + "\"\nnodes = [\"" + victim + "\"]\naction = \"status\"\n}\n"
	c.succeeds(c.Stock("job", "run", "-detach", "-var", "binary="+cluster.Product, "-var", "driver=raw_exec", "-var", "config="+config, "../deploy/nomad-csi.nomad.hcl"))
	c.NoError(os.Symlink(c.watcherJobsLog(), cluster.LogDir+"/watcher.log"))
	c.Await("the fence to be believed", func() bool { return c.protection().PowerCut.Evidence == "power" })
}

func (c *lab) vanishWithFileFence() {
	c.Vanish(victim)
	c.WriteFile("off", "")
}

func TestWatcherAsAJobMarksANodeDownWithoutACLs(t *testing.T) {
	needs(t, "1.6.0", "workload identities that can make RPCs")
	scenario(t, patient, func(c *lab) {
		c.start(db)
		c.runFencingWatcherJob()
		c.vanishWithFileFence()
		c.AwaitWriter("db", survivor)
		c.Equal(nomad.NodeStatusDown, c.nodeStatus(victim))
	})
}

func TestTokensAreNamedForWhatIsWrongWithThem(t *testing.T) {
	needs(t, "1.4.0", "tokens that expire")
	scenario(t, cluster.Options{ACLs: true, ServerConfig: `acl { token_min_expiration_ttl = "1s" }`}, func(c *lab) {
		c.addNamespaces("nomad-csi")
		shipped := func(name string) string {
			rules, err := os.ReadFile("../deploy/policy/" + name + ".hcl")
			c.NoError(err)
			return string(rules)
		}
		brief, _, err := c.API.ACLTokens().Create(&nomad.ACLToken{Type: "management", ExpirationTTL: time.Second}, nil)
		c.NoError(err)
		whole, looker := c.Token("whole", c.leastPolicy(), c.failoverPolicy()), c.Token("look", shipped("look"))
		const unknown = "11111111-1111-1111-1111-111111111111"

		config := `nomad { token_file = "token" }`
		validate := func(token string) cluster.Result {
			c.WriteFile("token", token)
			return c.Ours("csi", "config", "validate", c.WriteFile("own.hcl", config))
		}
		c.fails(c.Ours("csi", "config", "validate", c.WriteFile("empty.hcl", "")), "the watcher has no token")
		c.fails(validate(unknown), "the watcher's token is unknown")
		c.fails(validate(brief.SecretID), "the watcher's token has expired")
		c.fails(validate(looker), `"csi-mount-volume"`, "variables", `node { policy = "write" }`)
		c.succeeds(validate(c.Token("least", c.leastPolicy())), "is valid", "alloc-lifecycle", `agent { policy = "write" }`)
		c.Empty(validate(whole).Stderr)
		c.NoError(os.Chmod(sandbox.Dir+"/token", 0o644))
		c.fails(validate(whole), "every user can read the token_file")

		watcher := c.Watch(config)
		for _, address := range []string{c.Address(0), watcherURL} {
			doctor := func(token string) cluster.Result {
				return c.Run(cluster.Command{Argv: []string{cluster.Product, "csi", "doctor", "-address", address}, Env: []string{"NOMAD_TOKEN=" + token}})
			}
			c.fails(doctor(""), "you gave no token")
			c.fails(doctor("typo"), "your token is unknown")
			c.fails(doctor(unknown), "your token is unknown")
			c.fails(doctor(brief.SecretID), "your token has expired")
		}
		c.succeeds(c.Ours("csi", "pause", "-dry-run", "-token", c.Token("operate", shipped("operate"))))

		c.Server(0).Kill()
		c.StartServer(0)
		c.AwaitLog(watcher, "reading from Nomad again")
		c.NotContains(watcher.Log(), "token")

		own, _, err := c.API.ACLTokens().Self(&nomad.QueryOptions{AuthToken: whole})
		c.NoError(err)
		_, err = c.API.ACLTokens().Delete(own.AccessorID, nil)
		c.NoError(err)
		c.fails(c.Ours("csi", "doctor", "-address", watcherURL, "-token", looker), "the watcher's token has been deleted")
		c.AwaitLog(watcher, "the watcher's token has been deleted")
		c.False(strings.Contains(watcher.Log(), "token needs"), watcher.Log())
	})
}
