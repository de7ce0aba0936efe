package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/nomad-csi/nomad-csi/api"
	"github.com/nomad-csi/nomad-csi/e2e/cluster"
	"github.com/nomad-csi/nomad-csi/e2e/jobs"
	"github.com/nomad-csi/nomad-csi/nomad/notify"
)

func (c *lab) status() api.JobsStatus {
	result := c.Ours("csi", "status", "-json")
	var status api.JobsStatus
	c.NoError(json.Unmarshal([]byte(result.Stdout), &status), result.Output())
	c.exits(map[bool]int{true: 0, false: 2}[status.Well()], result)
	return status
}

func (c *lab) jobFile(job jobs.Writer, replace ...string) string {
	text, err := job.HCL()
	c.NoError(err)
	return c.WriteFile(job.Name+".nomad.hcl", strings.NewReplacer(replace...).Replace(text))
}

func TestAJobThatIsDownAndAWatcherThatIsBlindAreInEveryView(t *testing.T) {
	needs(t, "1.4.0", "Variables")
	scenario(t, cluster.Options{Workers: 2, ACLs: true}, func(c *lab) {
		job := db
		job.Only = victim
		c.start(job)
		url, received := inbox()
		token, _, err := c.API.ACLTokens().Create(&nomad.ACLToken{Name: "watcher", Type: "management"}, nil)
		c.NoError(err)
		c.Watch(detachFences+fmt.Sprintf(`notify "ops" { url = %q }`, url), "-token", token.SecretID)
		c.succeeds(c.Ours("csi", "status"), "All is well", "Not protected: 1 job", "would wait for a person")
		awaitMessage := func(topic notify.Topic) string {
			is := func(m notify.Message) bool { return m.Topic == topic }
			c.Await("a message on "+string(topic), func() bool { return slices.ContainsFunc(received(), is) })
			return received()[slices.IndexFunc(received(), is)].Text
		}

		time.Sleep(2 * time.Second) // for the node to have been called
		c.PowerOff(victim)
		lines := c.Lines("db")
		c.Contains(awaitMessage(notify.JobDown), "the scheduler finds no node")
		down := c.status().Jobs[0]
		c.Equal(api.JobDown, down.State)
		c.WithinDuration(lines[len(lines)-1].Time, down.Since, 3*time.Second)
		c.Contains(down.Why, `"worker-2" is down`)
		c.exits(2, c.Ours("csi", "doctor"), `CRITICAL Job "db" is down`)
		c.exits(2, c.Ours("csi", "protection", "-node", victim), "stuck now")
		c.succeeds(c.viaWatcher(cluster.Product, "csi", "history", "-node", "WORKER"), "ongoing, for")
		c.Regexp(`nomad_csi_longest_outage_seconds ([3-9]\d|\d{3})`, c.get(watcherURL+"/v1/csi/metrics"))

		_, err = c.API.ACLTokens().Delete(token.AccessorID, nil)
		c.NoError(err)
		c.Contains(awaitMessage(notify.Blind), "the watcher's token")
		reply, err := http.Get(watcherURL + "/v1/csi/health")
		c.NoError(err)
		defer reply.Body.Close()
		c.Equal(http.StatusServiceUnavailable, reply.StatusCode)
		c.exits(2, c.viaWatcher(cluster.Product, "csi", "status"), "UNKNOWN The watcher's token")
	})
}

func TestAJobIsWarnedOfBeforeItRuns(t *testing.T) {
	scenario(t, twoWorkers, func(c *lab) {
		c.start(db)
		warns := func(words string, run func() cluster.Result) (result cluster.Result) {
			// On a busy machine the check can run out of time, and is then left out.
			c.Await("a warning that "+words, func() bool { result = run(); return strings.Contains(result.Stderr, words) })
			return result
		}
		problems := map[string]jobs.Writer{
			"a canary can never start":               {Name: "db", Volume: "db", Canary: true},
			"only one allocation can start":          {Name: "db", Volume: "db", Count: 2},
			"it is registered only for":              {Name: "db", Volume: "db", AccessMode: "multi-node-reader-only", ReadOnly: true},
			"as single-node-writer rules out":        {Name: "rival", Volume: "db"},
			`volume "a b?", which is not registered`: {Name: "lost", Volume: "a b?"},
		}
		if !c.AtLeast("1.11.0") {
			problems["may unmount"] = jobs.Writer{Name: "db", Volume: "db", ShutdownDelay: time.Minute}
		}
		for words, job := range problems {
			file := c.jobFile(job)
			ours, stock := warns(words, func() cluster.Result { return c.Ours("job", "validate", file) }), c.Stock("job", "validate", file)
			c.Equal([]any{stock.Code, stock.Stdout}, []any{ours.Code, ours.Stdout})
		}
		fine := c.jobFile(db)
		c.Equal(c.Stock("job", "plan", fine), c.Ours("job", "plan", fine))

		text, err := os.ReadFile(c.jobFile(jobs.Writer{Name: "lost", Volume: "PLACE"}, `"PLACE"`, "var.source"))
		c.NoError(err)
		file := c.WriteFile("lost.hcl", "variable \"source\" {}\n"+string(text))
		c.Equal(1, warns(`"nowhere"`, func() cluster.Result { return c.Ours("plan", "-var", "source=nowhere", file) }).Code)
		c.Zero(warns(`"nowhere"`, func() cluster.Result { return c.shell("nomad-csi job run -detach -var source=nowhere - <" + file) }).Code)
		c.AwaitBlocked("lost")
		c.Equal(`volume "nowhere" is not registered`, c.status().Jobs[0].Cause)
	})
}

func TestAForecastWeighsWhatTheSchedulerDoes(t *testing.T) {
	scenario(t, twoWorkers, func(c *lab) {
		c.start(db)
		c.NotContains(c.protection().PowerCut.Why, "no other node")
		node, _, err := c.API.Nodes().Info(c.NodeID(survivor), nil)
		c.NoError(err)
		// This leaves room for the plugins, and not for db.
		stubs, _, err := c.API.Nodes().Allocations(node.ID, nil)
		c.NoError(err)
		free := node.NodeResources.Memory.MemoryMB - int64(node.ReservedResources.Memory.MemoryMB)
		for _, alloc := range stubs {
			for _, task := range alloc.AllocatedResources.Tasks {
				free -= task.Memory.MemoryMB
			}
		}
		c.Register(cluster.Volume{ID: "hog"})
		c.succeeds(c.Stock("job", "run", "-detach", c.jobFile(jobs.Writer{Name: "hog", Volume: "hog", Only: survivor, Idle: true}, "= 512", fmt.Sprint("= ", free-511))))
		c.AwaitAlloc("hog", "running")
		c.Contains(c.protection("-node", victim).PowerCut.Why, survivor+" has not enough memory")

		c.Watch(detachFences)
		c.killVictim("db")
		c.Await("the scheduler's refusal", func() bool { return strings.Contains(c.status().Jobs[0].Why, "memory exhausted") })
	})
}
