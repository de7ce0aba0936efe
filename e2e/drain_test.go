package e2e

import (
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nomad-csi/nomad-csi/e2e/cluster"
	"github.com/nomad-csi/nomad-csi/e2e/jobs"
	"github.com/nomad-csi/nomad-csi/e2e/storage"
)

// slowPlugin gives a stock drain the time to stop a plugin in the middle of its work.
func (c *lab) slowPlugin() {
	for _, method := range []storage.Method{storage.Unmount, storage.Detach} {
		c.Inject(method, storage.Fault{Delay: 1500 * time.Millisecond})
	}
}

func (c *lab) drainLine(flags ...string) []string {
	return append(append([]string{"node", "drain", "-enable"}, flags...), c.NodeID(victim))
}

// isDrainedCleanly waits until the victim runs nothing, and checks that it has kept no mount and no disk.
func (c *lab) isDrainedCleanly(disks ...string) {
	c.Await("the node to be empty", func() bool {
		allocs, _, err := c.API.Nodes().Allocations(c.NodeID(victim), nil)
		c.NoError(err)
		for _, alloc := range allocs {
			if !alloc.ClientTerminalStatus() {
				return false
			}
		}
		return true
	})
	c.NotContains(cluster.Command{Argv: c.On(victim, "cat", "/proc/self/mountinfo")}.Run().Stdout, "/per-alloc")
	for _, disk := range disks {
		c.NotContains(c.Hosts(disk), cluster.Host(victim))
	}
	c.AwaitWriter("db", survivor)
	c.Empty(c.Allocs("db", "failed"))
}

func TestDrainMovesTheControllerFirstAndOutlastsCtrlC(t *testing.T) {
	scenario(t, twoWorkers, func(c *lab) {
		c.RunPlugin(victim)
		c.run(db)
		c.Register(cluster.Volume{ID: "logs"})
		c.Submit(jobs.Writer{Name: "logs", Volume: "logs", System: true, Only: victim})
		c.AwaitWriter("logs", victim)
		c.slowPlugin()
		command, err := cluster.Spawn("drain", c.Env, append([]string{cluster.Product}, c.drainLine("-m", "new kernel")...)...)
		c.NoError(err)
		c.AwaitLog(command, `Moving the controller of plugin "san" first`)
		c.NoError(syscall.Kill(-command.Pid(), syscall.SIGINT))
		c.Zero(command.Wait())
		c.Contains(command.Log(), "goes on in the background")
		c.isDrainedCleanly("db", "logs")
		node, _, err := c.API.Nodes().Info(c.NodeID(victim), nil)
		c.NoError(err)
		c.Equal("new kernel", node.LastDrain.Meta["message"])
	})
}

func TestDrainStopsPluginsLast(t *testing.T) {
	t.Parallel()
	for name, plugins := range map[string][]jobs.Plugin{
		"monolith": {{Name: "san", Type: jobs.Monolith}},
		"services": {{Name: "san-node", Type: jobs.Node, Count: 2}, {Name: "san-controller", Type: jobs.Controller, Count: 2}},
	} {
		t.Run(name, func(t *testing.T) {
			scenario(t, twoWorkers, func(c *lab) {
				for _, plugin := range plugins {
					plugin.ID = cluster.Plugin
					c.Submit(plugin)
				}
				c.AwaitPlugin(cluster.Plugin, 2, 2)
				c.run(db)
				c.slowPlugin()
				c.fails(c.Ours(c.drainLine("-force", "-deadline", "1m")...), "-deadline can't be combined")
				c.succeeds(c.Run(cluster.Command{Argv: []string{cluster.Product, "node", "drain", "-enable", c.NodeID(victim)[:7]}, Stdin: "n\n"}), "is not drained")
				c.fails(c.Ours("node", "drain", "-enable", "wroker-2"), `The nearest are "worker-2"`)
				c.succeeds(c.Ours("node", "status", victim), c.NodeID(victim))
				c.succeeds(c.Ours("node", "drain", "-enable", victim), "holds no volume", "drain strategy set")
				c.isDrainedCleanly("db")
			})
		})
	}
}

func TestDrainSaysWhatStaysMounted(t *testing.T) {
	t.Parallel()
	for _, flag := range []string{"-force", "-deadline=3s"} {
		t.Run(flag, func(t *testing.T) {
			scenario(t, twoWorkers, func(c *lab) {
				c.start(db)
				c.Inject(storage.Unmount, storage.Fault{Delay: time.Minute})
				c.succeeds(c.Ours(c.drainLine(flag)...), "can stay mounted", `volume "db"`)
			})
		})
	}
}

func TestDrainOfASilentNodeDoesNotWait(t *testing.T) {
	scenario(t, twoWorkers, func(c *lab) {
		c.start(db)
		c.killVictim("db")
		c.succeeds(c.Ours(c.drainLine("-yes")...), "The node is silent", "drain strategy set")
	})
}

func TestDrainEndsWhenItIsDisabled(t *testing.T) {
	scenario(t, twoWorkers, func(c *lab) {
		c.RunPlugin(victim)
		c.run(db)
		before := c.lastLine()
		said := c.Ours(c.drainLine("-detach")...)
		c.succeeds(said, "goes on in the background")
		c.AwaitControllers(0)
		c.succeeds(c.Ours("node", "drain", "-disable", c.NodeID(victim)))
		_, log, _ := strings.Cut(strings.TrimSuffix(said.Stdout, ".\n"), "Its output is in ")
		c.Await("the drain to end", func() bool {
			return strings.Contains(cluster.Command{Argv: []string{"cat", log}}.Run().Stdout, "cancelled")
		})
		c.AwaitControllers(1)
		c.writesOn(before)
	})
}

func TestWatcherFinishesWhatAStockDrainStrands(t *testing.T) {
	scenario(t, twoWorkers, func(c *lab) {
		c.RunPlugin(victim)
		c.run(withLongDelay(db))
		c.AwaitLog(c.Watch(""), "remembered a plugin")
		c.slowPlugin()
		c.succeeds(c.Stock(c.drainLine()...))
		c.AwaitWriter("db", survivor)
		c.Equal([]string{cluster.Host(survivor)}, c.Hosts("db"))
	})
}
