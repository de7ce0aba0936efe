package volumewatcher

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/nomad-csi/nomad-csi/nomad/mirror"
	"github.com/nomad-csi/nomad-csi/nomad/state"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
	"github.com/nomad-csi/nomad-csi/nomad/volumewatcher/decide"
)

var (
	simHistories = flag.Int("sim.histories", 2000, "how many histories to simulate")
	simFirstSeed = flag.Int("sim.seed", 0, "the seed of the first history")
)

// TestSimulation runs the real watcher, rules and store against the model, under seeded faults.
func TestSimulation(t *testing.T) {
	shards := runtime.GOMAXPROCS(0)
	var failed atomic.Bool
	for shard := range shards {
		t.Run(fmt.Sprint("shard", shard), func(t *testing.T) {
			t.Parallel()
			for seed := *simFirstSeed + shard; seed < *simFirstSeed+*simHistories && !failed.Load(); seed += shards {
				synctest.Test(t, func(t *testing.T) {
					if w := simulate(seed); len(w.broken) > 0 {
						failed.Store(true)
						t.Fatalf("%s\nRun it again with -sim.seed=%d -sim.histories=1\n%s", w.broken[0], seed, strings.Join(w.story, "\n"))
					}
				})
			}
		})
	}
}

type noMeter struct{}

func (noMeter) Released(structs.Evidence, time.Duration) {}
func (noMeter) Failed(Operation)                         {}

// history is one run.
type history struct {
	*world
	watcher *Watcher
	ctx     context.Context
	crash   context.CancelFunc
	// attentive means that the watcher sees every step, and that the storage lists nothing: only
	// its records can then tell it of a disk that is left attached.
	attentive bool
}

func simulate(seed int) *world {
	random := rand.New(rand.NewPCG(uint64(seed), 0))
	h := &history{world: newWorld(random), attentive: random.IntN(2) == 0}
	h.tell("%+v modern=%t fenced=%t include=%t attentive=%t", *h.plugins[0], h.modern, h.fenced, h.includeDisconnected, h.attentive)
	h.advance()
	h.restart()
	defer h.stop()
	for range 24 {
		h.pass([]time.Duration{time.Second, 2 * time.Second, 6 * time.Second, 15 * time.Second, 40 * time.Second, 70 * time.Second}[random.IntN(6)])
		if random.IntN(2) == 0 {
			h.disturb()
			h.settle()
		}
		if h.watch(h.attentive || random.IntN(4) > 0); len(h.broken) > 0 {
			return h.world
		}
	}
	h.calm()
	return h.world
}

func (h *history) stop() {
	h.crash()
	h.watcher.tasks.Wait()
}

func (h *history) restart() {
	if h.watcher != nil {
		if h.attentive {
			h.watch(true)
		}
		h.stop()
	}
	config := decide.Config{Plugins: map[string]decide.PluginRules{
		decide.AnyPlugin: {ReleaseAfter: simReleaseAfter}, "cloud": {DetachFences: new(true)}, "share": {DetachFences: new(true)},
	}}
	if h.fenced {
		config.Fences = []decide.Fence{{Name: "power", Nodes: []string{"host-*"}, PowerOff: true, IncludeDisconnected: h.includeDisconnected}}
	}
	h.ctx, h.crash = context.WithCancel(context.Background())
	h.watcher = NewWatcher(simCluster{world: h.world}, Options{
		Config: config, Fences: map[string]Fencer{"power": h.world}, Log: hclog.NewNullLogger(), Meter: noMeter{},
	})
	h.watch(true)
}

func (h *history) pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
	h.settle()
}

func (h *history) settle() {
	h.mu.Lock()
	h.advance()
	h.mu.Unlock()
	synctest.Wait()
}

// watch gives the watcher its turn. Without fresh reads it acts on what it had.
func (h *history) watch(fresh bool) {
	if fresh {
		_ = h.watcher.mirror.Refresh(h.ctx, mirror.BeforeWrite|mirror.Blocked) // reads may be set to fail
		if !h.attentive && h.plugins[0].attaches && h.plugins[0].controller && h.rand.IntN(3) == 0 {
			_ = h.watcher.mirror.CompareWithStorage(h.ctx, h.world, h.plugins[0].id)
		}
	}
	// A plan that records its debts leaves the write to the next.
	for range 2 {
		before := h.ourWrites
		h.watcher.tick(h.ctx)
		if synctest.Wait(); h.ourWrites == before {
			break
		}
	}
}

func (h *history) disturb() {
	host, job, plugin := h.hosts[h.rand.IntN(len(h.hosts))], h.jobs[h.rand.IntN(len(h.jobs))], h.plugins[0]
	faults := []struct {
		name   string
		weight int
		do     func()
	}{
		{"power cut", 2, func() { h.powerOff(host) }},
		{"partition", 4, func() {
			if host.on && host.reachable {
				host.troubleSince = time.Now()
			}
			host.reachable = false
		}},
		{"return", 4, func() { h.bringBack(host) }},
		{"reinstall", 1, func() { h.powerOff(host); host.on, host.reachable = true, true; h.install(host) }},
		{"node purge", 2, func() {
			for _, node := range h.nodes {
				if node.host == host && node.silent() && node.status != structs.NodeGone {
					h.setStatus(node, structs.NodeGone)
				}
			}
		}},
		{"job purge", 2, func() { h.eachAlloc(job, func(a *simAlloc) { a.purged = true }) }},
		{"job restart", 2, func() { h.eachAlloc(job, func(a *simAlloc) { a.stopping = true }) }},
		{"task failure", 1, func() {
			h.eachAlloc(job, func(a *simAlloc) {
				if a.status == structs.AllocRunning && a.node.heard() {
					a.status = structs.AllocFailed
				}
			})
		}},
		{"controller", 2, func() { plugin.controller = !plugin.controller }},
		{"storage refusal", 1, func() { plugin.refusing = !plugin.refusing }},
		{"slow storage", 1, func() { plugin.delay = time.Duration(h.rand.IntN(8)) * time.Second }},
		{"unrelated write", 1, func() { h.write(job.volume, false) }},
		{"mark", 2, func() { h.markIfOff(host.node) }},
		{"failing reads", 1, func() { h.readsFail = !h.readsFail && !h.attentive }},
		{"watcher crash", 2, h.restart},
	}
	total := 0
	for _, fault := range faults {
		total += fault.weight
	}
	pick := h.rand.IntN(total)
	for _, fault := range faults {
		if pick -= fault.weight; pick < 0 {
			h.tell("fault: %s (%s, job %s)", fault.name, host.id, job.key.ID)
			fault.do()
			return
		}
	}
}

func (h *history) bringBack(host *simHost) {
	if !host.on {
		h.eachAlloc(nil, func(a *simAlloc) { a.stopping = a.stopping || a.node.host == host })
	}
	host.on, host.reachable = true, true
}

func (h *history) eachAlloc(job *simJob, do func(*simAlloc)) {
	for _, a := range h.allocs {
		if a.job == job || job == nil {
			do(a)
		}
	}
}

// markIfOff is an operator who tells the truth.
func (h *history) markIfOff(node *simNode) {
	if node.silent() && (!node.host.on || node.host.node != node) {
		mark := structs.Mark{NodeID: node.id, Outage: node.outage}
		if node.status == structs.NodeGone {
			mark.Outage = 0
		}
		h.records[mark.Path()] = state.Stored{Record: mark, Index: h.next()}
	}
}

// calm ends the faults. Machines that are off stay so, bar one, and the operator says which.
// Every job must then come to run, and the watcher must fall silent.
func (h *history) calm() {
	h.tell("calm")
	plugin := h.plugins[0]
	h.inOrder = true
	h.readsFail, plugin.controller, plugin.refusing, plugin.delay = false, true, false, 0
	for i, host := range h.hosts {
		if host.on || i == 0 {
			h.bringBack(host)
		}
	}
	h.settle() // a client that is back hears at once what to stop
	const quietRounds = 3
	quiet, marked := 0, map[*simNode]structs.NodeStatus{}
	for round := 0; round < 60 && quiet < quietRounds && len(h.broken) == 0; round++ {
		h.pass(61 * time.Second)
		for _, node := range h.nodes {
			if marked[node] != node.status {
				marked[node] = node.status
				h.markIfOff(node)
			}
		}
		h.intervene()
		before := h.ourWrites
		h.watch(true)
		if quiet++; h.ourWrites != before || len(h.stuck()) > 0 {
			quiet = 0
		}
	}
	h.require(len(h.broken) > 0 || len(h.stuck()) == 0, "9: after the faults, %v never ran", h.stuck())
	h.require(len(h.broken) > 0 || quiet == quietRounds, "10: we go on writing to a healthy cluster")
}

// intervene is the operator's part in the two holds that no watcher can end.
func (h *history) intervene() {
	for _, c := range h.watcher.decideNow(nil).Cases {
		switch c.Reason {
		case decide.SharedDisk:
			h.write(h.volumes[0], false) // no order of writes is safe, so the operator takes the hit
			return
		case decide.UnknownHost:
			node := h.nodes[slices.IndexFunc(h.nodes, func(n *simNode) bool { return n.id == c.Node.ID })]
			h.tell("the operator types %s for %s", node.host.id, node.id)
			request := Request{Order: &decide.Order{Volume: c.Key(), Node: node.id, Host: node.host.id}}
			h.watcher.tasks.Go(func() { _, _ = h.watcher.Release(h.ctx, h.watcher.cluster, request) }) // a failure shows as a stuck job
			synctest.Wait()
			return
		}
	}
}
