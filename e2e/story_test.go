package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/nomad-csi/nomad-csi/api"
	"github.com/nomad-csi/nomad-csi/e2e/cluster"
	"github.com/nomad-csi/nomad-csi/nomad/notify"
)

// inbox is an endpoint for notifications. It gives the messages that it has taken.
func inbox() (url string, received func() []notify.Message) {
	var mu sync.Mutex
	var taken []notify.Message
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		var message notify.Message
		_ = json.NewDecoder(r.Body).Decode(&message) // an empty topic fails the test
		mu.Lock()
		defer mu.Unlock()
		taken = append(taken, message)
	}))
	return server.URL + "/" + plantedSecret, func() []notify.Message {
		mu.Lock()
		defer mu.Unlock()
		return slices.Clone(taken)
	}
}

func (c *lab) protection(flags ...string) api.VolumeProtection {
	result := c.Ours(append([]string{"csi", "protection", "-json"}, flags...)...)
	var protection api.Protection
	c.NoError(json.Unmarshal([]byte(result.Stdout), &protection), result.Output())
	c.exits(map[bool]int{true: 0, false: 2}[protection.Protected()], result)
	c.Len(protection.Volumes, 1)
	return protection.Volumes[0]
}

func (c *lab) awaitStep(kind api.StepKind) (story api.Story) {
	c.Await("the history to have "+string(kind), func() bool {
		var history api.History
		result := c.Ours("csi", "history", "-json", "-node", victim, "-since", "1h")
		c.NoError(json.Unmarshal([]byte(result.Stdout), &history), result.Output())
		if len(history.Stories) > 0 {
			c.Len(history.Stories, 1, "a failover is one story")
			story = history.Stories[0]
		}
		time.Sleep(500 * time.Millisecond)
		return slices.ContainsFunc(story.Steps, func(s api.Step) bool { return s.Kind == kind })
	})
	return story
}

func TestAFailoverIsForetoldAnnouncedAndRemembered(t *testing.T) {
	scenario(t, twoWorkers, func(c *lab) {
		c.start(db)
		c.Equal(api.OutcomeTwoWriters, c.protection().Partition.Outcome)
		if c.hasVariables() {
			c.succeeds(c.Ours("csi", "doctor"), "No watcher has run")
		}
		c.exits(2, c.Ours("csi", "protection"), "could get two writers", "Run the watcher")

		url, received := inbox()
		watcher := c.Watch(detachFences + cluster.Fence("") + fmt.Sprintf(`
			plugin "sam" {}
			notify "ops" { url = %q }
			notify "dead" { url = "http://127.0.0.1:1/%s" }`, url, plantedSecret))
		c.Await("the fence to be believed", func() bool { return !c.hasVariables() || c.protection("-node", victim).PowerCut.Evidence == "power" })
		c.fails(c.viaWatcher(cluster.Product, "csi", "notify"), `"ops" took`, "refuses the connection")
		c.Contains(c.get(watcherURL+"/v1/csi/metrics"), `nomad_csi_unprotected_volumes{outcome="two-writers"} 0`)

		c.PowerOff(victim)
		off := time.Now()
		c.AwaitWriter("db", survivor)
		first, _ := c.FirstWrite("db", survivor, off)
		c.Await("the recovery", func() bool { return len(received()) == 3 })
		for i, topic := range []notify.Topic{notify.Test, notify.Failover, notify.Recovery} {
			c.Equal(topic, received()[i].Topic)
		}
		c.succeeds(c.viaWatcher(cluster.Product, "csi", "history", "-volume", "db"), `Failover of node "worker-2"`, `Released "db": the machine is off`)
		c.NotContains(watcher.Log(), plantedSecret)
		if !c.hasVariables() {
			return
		}
		c.InDelta(first.Time.Sub(off).Seconds(), c.awaitStep("recovered").OutageSeconds, 3)
		c.Contains(c.finding(api.KindNotify).What, `"dead"`)
		if c.AtLeast("1.7.0") {
			c.Contains(c.finding(api.KindConfig).What, `"sam"`)
			c.NotContains(kinds(c.doctor()), api.KindWatcher)
			watcher.Kill()
			c.Equal(api.Warning, c.finding(api.KindWatcher).Severity)
		}
	})
}

func TestDryRunsChangeNothingAndAnOperatorIsRemembered(t *testing.T) {
	needs(t, "1.4.0", "Variables")
	scenario(t, twoWorkers, func(c *lab) {
		c.start(strictDB)
		c.Watch("")
		c.Await("the watcher's records", func() bool { return c.protection().PowerCut.Reason == "strict" })
		file := c.WriteFile("new.hcl", "id = \"new\"\ntype = \"csi\"\nplugin_id = \"san\"\nname = \"new\"\n"+
			"capability {\naccess_mode = \"single-node-writer\"\nattachment_mode = \"file-system\"\n}\n")
		c.Register(cluster.Volume{ID: "spare"})
		c.succeeds(c.Ours("node", "drain", "-enable", "-dry-run", c.NodeID(victim)), "Would drain")
		c.succeeds(c.Ours("job", "stop", "-purge", "-dry-run", "db"), "Would stop", "1 allocation")
		c.PowerOff(victim)
		c.awaitStep("needs-person")

		before := c.VolumeIndex()
		for says, args := range map[string][]string{
			"Would release": {"volume", "detach", "-dry-run", "-force", "db", victim},
			"Would take":    {"node", "out-of-service", "-dry-run", victim},
			"Would pause":   {"csi", "pause", "-dry-run"},
			"nothing to do": {"csi", "resume", "-dry-run"},
			"Would create":  {"volume", "create", "-dry-run", file},
			"to delete":     {"volume", "delete", "-dry-run", "spare"},
		} {
			c.succeeds(c.Ours(args...), says, "nothing was changed")
			c.succeeds(c.viaWatcher(append([]string{cluster.Product}, args...)...), says)
		}
		c.Equal(before, c.VolumeIndex())
		c.succeeds(c.Ours("node", "out-of-service", "-dry-run", victim), "Would release")
		c.succeeds(c.Ours("volume", "status"), `whatever "Schedulable" says: "db"`)
		found := kinds(c.doctor("-fix", "-dry-run"))
		c.Contains(found, api.KindHeldClaim)
		c.NotContains(found, api.KindPaused)
		c.NotContains(found, api.KindOutOfService)

		c.succeeds(c.Ours("node", "out-of-service", "-yes", victim))
		c.AwaitWriter("db", survivor)
		c.awaitStep("recovered")
		c.succeeds(c.Ours("csi", "history"), "An operator said that the machine is off")

		for _, args := range [][]string{
			{"volume", "detach", "db", survivor}, {"volume", "delete", "db"}, {"plugin", "deregister", "san"}, {"node", "out-of-service", "-yes", survivor},
			{"volume", "create", file}, {"volume", "delete", "new"}, {"csi", "pause"}, {"csi", "resume"}, {"node", "out-of-service", "-undo", victim},
			{"volume", "detach", "spare"}, {"job", "stop", "-purge", "-yes", "nothing"}, {"job", "stop", "-purge", "-yes", "db"},
		} {
			foretold := c.Ours(slices.Insert(slices.Clone(args), 2, "-dry-run")...)
			done := c.Ours(args...)
			c.Equal(foretold.Code, done.Code, "%v\n%s\n%s", args, foretold.Output(), done.Output())
		}
	})
}
