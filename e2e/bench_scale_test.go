package e2e

import (
	"context"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"
	"golang.org/x/sync/errgroup"

	"github.com/nomad-csi/nomad-csi/e2e/cluster"
	"github.com/nomad-csi/nomad-csi/e2e/jobs"
	"github.com/nomad-csi/nomad-csi/e2e/mockclient"
	"github.com/nomad-csi/nomad-csi/e2e/storage"
	"github.com/nomad-csi/nomad-csi/nomad/records"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// fleet is mock nodes in datacenters of their own, with a job and its volumes in each.
type fleet struct {
	datacenters, nodesEach, volumesEach int
	strict                              bool
}

func (c *lab) runPluginOnOneNode(args ...string) {
	c.Submit(jobs.Plugin{Name: "san", ID: cluster.Plugin, Type: jobs.Node, Only: survivor, Args: args})
	c.Submit(jobs.Plugin{Name: "san-controller", ID: cluster.Plugin, Type: jobs.Controller, Only: survivor, Args: args})
	c.AwaitPlugin(cluster.Plugin, 1, 1)
}

func (c *lab) addNodes(f fleet) map[string]mockclient.Node {
	conn, nodes := mockclient.Dial(cluster.RPCAddress(0)), map[string]mockclient.Node{}
	for i := range f.datacenters * f.nodesEach {
		node, err := conn.Clone(c.NodeID(survivor), fmt.Sprint("mock-", i), fmt.Sprint("mock", i/f.nodesEach), cluster.Plugin)
		c.NoError(err)
		nodes[node.ID] = node
	}
	return nodes
}

func (c *lab) claimVolumes(f fleet, nodes map[string]mockclient.Node) {
	for dc := range f.datacenters {
		var volumes []cluster.Volume
		for i := range f.volumesEach {
			volumes = append(volumes, cluster.Volume{ID: fmt.Sprintf("mock%d[%d]", dc, i)})
		}
		c.Register(volumes...)
	}
	for dc := range f.datacenters {
		name := fmt.Sprint("mock", dc)
		c.Submit(jobs.Writer{Name: name, Datacenter: name, Volume: name, PerAlloc: true, Count: f.volumesEach, Strict: f.strict})
	}
	var allocs []*nomad.AllocationListStub
	c.True(cluster.Within(2*cluster.Patience, func() bool {
		time.Sleep(time.Second)
		var err error
		allocs, _, err = c.API.Allocations().List(&nomad.QueryOptions{Filter: `JobID matches "^mock"`})
		return err == nil && len(allocs) == f.datacenters*f.volumesEach
	}), "the allocations were not placed")

	byNode := map[string][]*nomad.AllocationListStub{}
	for _, alloc := range allocs {
		byNode[alloc.NodeID] = append(byNode[alloc.NodeID], alloc)
	}
	// Each write makes Nomad look at every volume, so many at once are far quicker than one by one.
	conns := make(chan *mockclient.Conn, 48)
	for range cap(conns) {
		conns <- mockclient.Dial(cluster.RPCAddress(0))
	}
	var clients errgroup.Group
	for id, its := range byNode {
		conn := <-conns
		clients.Go(func() error {
			defer func() { conns <- conn }()
			var ids []string
			for _, alloc := range its {
				if err := conn.Claim(nodes[id], alloc.ID, alloc.JobID+alloc.Name[strings.IndexByte(alloc.Name, '['):]); err != nil {
					return err
				}
				ids = append(ids, alloc.ID)
			}
			return conn.ReportRunning(nodes[id], ids)
		})
	}
	c.NoError(clients.Wait())
}

// mockNodeWith adds one node that has claimed its volumes, and is heard from until it is told to die.
func (c *lab) mockNodeWith(f fleet) (id string, die func()) {
	nodes, dead := c.addNodes(f), make(chan struct{})
	for id = range nodes {
		go func() {
			for conn := mockclient.Dial(cluster.RPCAddress(0)); conn.Heartbeat(nodes[id]) == nil; {
				select {
				case <-dead:
					return
				case <-time.After(time.Second):
				}
			}
		}()
	}
	c.claimVolumes(f, nodes)
	return id, func() { close(dead) }
}

func BenchmarkManyStrictVolumes(b *testing.B) {
	const volumes = 200
	outOfService := func(name string, watched bool) trial {
		return trial{name: name, runs: 3, options: oneWorker, measure: func(c *lab) {
			c.runPluginOnOneNode()
			id, die := c.mockNodeWith(fleet{datacenters: 1, nodesEach: 1, volumesEach: volumes, strict: true})
			line := cluster.Command{Argv: []string{cluster.Product, "node", "out-of-service", "-yes", id}, Env: c.Env}
			if watched {
				c.Watch("")
				line.Env = []string{"NOMAD_ADDR=" + watcherURL}
			}
			die()
			c.Await("the allocations to be unknown", func() bool { return len(c.Allocs("mock0", "unknown")) == volumes })
			time.Sleep(quiet) // for the scheduler to settle
			start := time.Now()
			c.succeeds(line.Run())
			reportTime("node out-of-service", time.Since(start))
			calls, err := c.Storage.Calls(storage.Detach)
			c.NoError(err)
			report("detach calls", float64(len(calls)))
		}}
	}
	measure(b, 1, outOfService("200 strict volumes, no watcher", false), outOfService("200 strict volumes, through a watcher", true))
}

func BenchmarkManyVolumesOnADeadNode(b *testing.B) {
	const volumes = 200
	measure(b, 1, trial{name: "200 volumes", runs: 3, options: oneWorker, measure: func(c *lab) {
		c.runPluginOnOneNode()
		id, die := c.mockNodeWith(fleet{datacenters: 1, nodesEach: 1, volumesEach: volumes})
		c.Watch(detachFences)
		die()
		down := c.AwaitSilent(id)
		var calls []storage.Call
		c.Await("every detach", func() bool {
			calls, _ = c.Storage.Calls(storage.Detach) // an error gives none
			return len(calls) >= volumes
		})
		time.Sleep(quiet) // for any second detach
		calls, err := c.Storage.Calls(storage.Detach)
		c.NoError(err)
		reportTime("node down to last detach", slices.MaxFunc(calls, func(a, b storage.Call) int { return a.End.Compare(b.End) }).End.Sub(down))
		report("detach calls", float64(len(calls)))
	}})
}

// cpuTime is what a process has used so far.
func (c *lab) cpuTime(pid int) time.Duration {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	c.NoError(err)
	var user, system time.Duration
	_, err = fmt.Sscan(strings.Join(strings.Fields(string(stat))[13:15], " "), &user, &system)
	c.NoError(err)
	return (user + system) * 10 * time.Millisecond
}

// loads returns each process's share of a core, in percent, over two of the watcher's sweeps.
func (c *lab) loads(processes ...int) []float64 {
	const window = 64 * time.Second
	var before []time.Duration
	for _, p := range processes {
		before = append(before, c.cpuTime(p))
	}
	time.Sleep(window)
	var shares []float64
	for i, p := range processes {
		shares = append(shares, 100*float64(c.cpuTime(p)-before[i])/float64(window))
	}
	return shares
}

var peakMemory = regexp.MustCompile(`VmHWM:\s*(\d+) kB`)

func (c *lab) peakMB(pid int) float64 {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	c.NoError(err)
	kB, err := strconv.ParseFloat(string(peakMemory.FindSubmatch(status)[1]), 64)
	c.NoError(err)
	return kB * 1024 / 1e6
}

func atScale(datacenters int) trial {
	f := fleet{datacenters: datacenters, nodesEach: 10, volumesEach: 100}
	// The mock nodes send no heartbeats, and Nomad's own claim GC would write to every claimed volume.
	const still = "server {\nmin_heartbeat_ttl = \"2h\"\ncsi_volume_claim_gc_interval = \"2h\"\n}"
	return trial{name: fmt.Sprintf("%5d volumes", f.datacenters*f.volumesEach), runs: 1, options: cluster.Options{Workers: 1, ServerConfig: still}, measure: func(c *lab) {
		c.runPluginOnOneNode(storage.Share.Flag())
		c.claimVolumes(f, c.addNodes(f))
		time.Sleep(10 * time.Second) // for the server to settle
		index := c.lastWrite()
		alone := c.loads(c.Server(0).Pid())[0]
		report("Raft writes, no watcher", float64(c.lastWrite()-index))

		watcher := c.Watch("")
		c.AwaitLog(watcher, "remembered a plugin")
		c.Await("the node records", func() bool { return strings.Count(watcher.Log(), "remembered a node") > f.datacenters*f.nodesEach })
		time.Sleep(5 * time.Second)
		index, logged := c.lastWrite(), watcher.Log()
		shares := c.loads(c.Server(0).Pid(), watcher.Pid())
		report("leader, added % of a core", shares[0]-alone)
		report("watcher, % of a core", shares[1])
		report("Raft writes, with the watcher", float64(c.lastWrite()-index))
		c.Equal(logged, watcher.Log(), "the watcher logs each of its writes")
		report("watcher, peak MB", c.peakMB(watcher.Pid()))

		start := time.Now()
		c.Contains(cluster.Command{Argv: []string{cluster.Product, "csi", "doctor"}, Env: c.Env}.Run().Stdout, fmt.Sprint(f.datacenters*f.volumesEach, " volumes"))
		reportTime("doctor", time.Since(start))

		c.fillHistory()
		for _, name := range []string{"doctor", "protection", "history"} {
			var times []time.Duration
			for range 5 {
				time.Sleep(2 * time.Second)
				start := time.Now()
				result := cluster.Command{Argv: []string{cluster.Product, "csi", name}, Env: []string{"NOMAD_ADDR=" + watcherURL}}.Run()
				times = append(times, time.Since(start))
				c.Contains(result.Stdout, "mock")
			}
			reportTime(name+" from a watcher, median of 5", slices.Sorted(slices.Values(times))[2])
			reportTime(name+" from a watcher, worst", slices.Max(times))
		}
		report("watcher, peak MB after those", c.peakMB(watcher.Pid()))
		c.browse(c.timePage)
	}}
}

func (c *lab) timePage(b browser) {
	b.sees("Watcher acting", "mock-")
	start := time.Now()
	b.choose("Volumes")
	b.sees(",000 volumes")
	reportTime("page, the list of volumes", time.Since(start))
	report("page, slowest keystroke of a search, ms", evaluate[float64](b, `(async () => {
		const field = document.querySelector("input"), times = [];
		for (const key of "mock7[42]") {
			const began = performance.now();
			field.value += key;
			field.dispatchEvent(new Event("input"));
			await new Promise(painted => requestAnimationFrame(() => setTimeout(painted)));
			times.push(performance.now() - began);
		}
		return Math.max(...times);
	})()`))
	b.sees("1 of ")
}

// fillHistory stores as many pages as are ever kept.
func (c *lab) fillHistory() {
	for number := range uint64(64) {
		page := structs.HistoryPage{Number: number + 1}
		for i := range 80 {
			occasion := structs.Occasion{Kind: structs.EntryReleased, NodeID: structs.NodeID(fmt.Sprint(number, "-", i/8)), NodeName: "mock", Namespace: "default"}
			page.Entries = append(page.Entries, structs.Entry{At: time.Now(), Occasion: occasion, Volumes: []string{fmt.Sprintf("mock%d[%d]", number, i)}})
		}
		variable, err := records.Encode(page, 0)
		c.NoError(err)
		_, err = c.rpc().SetVariable(context.Background(), variable)
		c.NoError(err)
	}
}

func (c *lab) lastWrite() int {
	index, err := strconv.Atoi(c.raftIndex())
	c.NoError(err)
	return index
}

// BenchmarkScale runs the sizes one after the other, so that neither disturbs the other's figures.
func BenchmarkScale(b *testing.B) {
	for _, datacenters := range []int{10, 100} {
		b.Run(fmt.Sprint(datacenters*100), func(b *testing.B) { measure(b, 1, atScale(datacenters)) })
	}
}
