package e2e

import (
	"strings"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"
	"google.golang.org/grpc/codes"

	"github.com/nomad-csi/nomad-csi/api"
	"github.com/nomad-csi/nomad-csi/e2e/cluster"
	"github.com/nomad-csi/nomad-csi/e2e/jobs"
	"github.com/nomad-csi/nomad-csi/e2e/sandbox"
	"github.com/nomad-csi/nomad-csi/e2e/storage"
)

// The scenarios in which only a node can say whether a disk is in use.

func (c *lab) awaitObservers() {
	c.awaitNodeEvent(c.NodeID(victim), "observes this node")
	c.awaitNodeEvent(c.NodeID(survivor), "observes this node")
}

// forgetTheWriter leaves db writing on the survivor, in an allocation that the servers do not know.
func (c *lab) forgetTheWriter() {
	const snapshot = sandbox.Dir + "/before.snap"
	c.succeeds(c.Stock("operator", "snapshot", "save", snapshot))
	c.Submit(jobs.Writer{Name: "db", Volume: "db", Only: survivor})
	c.AwaitWriter("db", survivor)
	c.AwaitAlloc("db", "complete")
	c.succeeds(c.Stock("operator", "snapshot", "restore", snapshot))
}

func aWriterThatTheServersHaveForgottenKeepsItsDisk(t *testing.T) {
	t.Parallel()
	for name, options := range map[string]cluster.Options{"stock client": twoWorkers, "observer": observed} {
		t.Run(name, func(t *testing.T) {
			scenario(t, options, func(c *lab) {
				c.start(db)
				watcher := c.Watch(eager)
				if options.Observed {
					c.awaitObservers()
				}
				c.forgetTheWriter()
				c.Empty(c.finding(api.KindMissingDisk).Command, "a replacement could be placed beside the forgotten writer")
				c.Submit(jobs.Writer{Name: "db", Volume: "db", Only: victim, Revision: 1})
				c.AwaitLog(watcher, map[bool]string{true: "reason=observed", false: "reason=no-evidence"}[options.Observed])
				time.Sleep(quiet)
				c.NotContains(watcher.Log(), "releasing")
				c.NotContains(watcher.Log(), "lost its storage")
				c.AwaitWriter("db", survivor)
				held := c.finding(api.KindOwedDetach)
				c.Equal(api.Critical, held.Severity)
				c.Contains(strings.ToLower(held.Cure), "restart nomad")
				if options.Observed {
					c.Equal(c.NodeID(survivor), c.finding(api.KindForgottenTask).NodeID)
					c.fails(c.Ours("volume", "detach", "-force", "-yes", "db", survivor), "sees a task")
				}

				for _, client := range []string{survivor, victim} {
					c.succeeds(c.Stock("operator", "api", "/v1/client/gc?node_id="+c.NodeID(client)))
					c.RestartAgent(client)
				}
				c.Await("the forgotten task to end", func() bool { return !cluster.Within(time.Second, c.writesDB(survivor, time.Now())) })
				if !options.Observed {
					c.Await("the fix to work", func() bool { time.Sleep(time.Second); return c.shell(confirmed(held.Command)).Code == 0 })
				}
				c.AwaitWriter("db", victim)
			})
		})
	}
}

// confirmed is a printed command as an operator runs it who answers yes.
func confirmed(line string) string { return strings.Replace(line, "-force", "-force -yes", 1) }

// leaveDiskOnVictim ends db while its plugin is away, so that its claim goes and its disk and mount stay. No watcher sees that.
func (c *lab) leaveDiskOnVictim(pluginArgs ...string) {
	c.start(db, pluginArgs...)
	c.StopJob("san-node")
	c.StopJob("san-controller")
	c.AwaitPlugin(cluster.Plugin, 0, 0)
	c.StopJob("db")
	c.Await("the claim to go", func() bool { return c.Claims("db") == 0 })
	// Its client would send the detach again once the plugin is back.
	c.Inject(storage.Detach, storage.Fault{Code: codes.NotFound})
	c.RunPlugin(survivor, pluginArgs...)
	time.Sleep(quiet)
	c.Inject(storage.Detach, storage.Fault{})
	c.Equal([]string{cluster.Host(victim)}, c.Hosts("db"))
}

func aDiskLeftOnALiveNodeMovesOnItsObserversWord(t *testing.T) {
	t.Parallel()
	needs(t, "1.5.0", "dynamic node meta")
	for name, flags := range map[string][]string{"listed": nil, "not listed": {"-no-list"}, "the attach fails for good": {"-no-list"}} {
		t.Run(name, func(t *testing.T) {
			scenario(t, observed, func(c *lab) {
				c.leaveDiskOnVictim(flags...)
				if strings.Contains(name, "fails") {
					c.Inject(storage.Attach, storage.Fault{Code: codes.Internal, Times: 1})
				}
				watcher := c.Watch("")
				c.Submit(jobs.Writer{Name: "db", Volume: "db", Only: survivor, RescheduleDelay: time.Hour})
				c.AwaitWriter("db", survivor)
				c.Contains(watcher.Log(), "evidence=observer")
				c.awaitEligible(victim)
			})
		})
	}
}

func (c *lab) awaitEligible(name string) {
	c.Await(name+" to be eligible", func() bool {
		node, _, err := c.API.Nodes().Info(c.NodeID(name), nil)
		return err == nil && node.SchedulingEligibility == nomad.NodeSchedulingEligible
	})
}

func TestADiskThatNothingListsIsNamedAndForcedOff(t *testing.T) {
	scenario(t, twoWorkers, func(c *lab) {
		c.leaveDiskOnVictim("-no-list")
		c.Register(cluster.Volume{ID: "idle"})
		c.NoError(c.Storage.Attach("idle", cluster.Host(victim), true))
		c.succeeds(c.Ours("volume", "detach", "-force", "-yes", "idle", victim), "Released the attachment")
		c.Empty(c.Hosts("idle"))

		c.Submit(jobs.Writer{Name: "db", Volume: "db", Only: survivor})
		suspect := c.finding(api.KindOwedDetach)
		c.Equal(c.NodeID(victim), suspect.NodeID)
		c.succeeds(c.shell(confirmed(suspect.Command)), "Released the attachment")
		c.AwaitWriter("db", survivor)
	})
}

func TestNoFixHarmsANodeThatIsCutOff(t *testing.T) {
	scenario(t, patient, func(c *lab) {
		c.start(strictDB)
		c.Submit(jobs.Writer{Name: "rival", Volume: "db", Only: survivor})
		c.AwaitBlocked("rival")
		c.Cut(victim, cluster.Silent)

		refused := c.Ours("volume", "detach", "db", victim)
		c.fails(refused, "does not answer", "node out-of-service")
		c.succeeds(c.Ours("volume", "status", "db"), "does not answer")
		c.fails(c.Ours("node", "drain", "-enable", c.NodeID(victim)), "does not answer", "Add -yes")
		fixes := []string{refused.Stderr[strings.LastIndex(refused.Stderr, "nomad-csi "):]}
		for _, finding := range c.doctor().Findings {
			fixes = append(fixes, finding.Command)
		}
		for _, fix := range fixes {
			c.shell(fix) // each that could do harm asks first, and gets no answer
		}
		c.Equal("run", c.AwaitAlloc("db", "running").DesiredStatus, "one of %q has stopped it", fixes)
		c.Empty(c.Calls(storage.Detach, "db"))
		c.AwaitWriter("db", victim)
	})
}
