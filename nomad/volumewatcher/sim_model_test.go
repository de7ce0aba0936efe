package volumewatcher

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/nomad-csi/nomad-csi/nomad/state"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// This file models Nomad, its clients and the storage, with the behaviour that makes releasing
// dangerous. It shares no rule with package decide.

const (
	simHeartbeat = 5 * time.Second
	simStopTime  = 20 * time.Second
	// simPoststop outlasts the stop time and its margin, but not release_after.
	simPoststop     = 90 * time.Second
	simReleaseAfter = 2 * time.Minute
)

type simPlugin struct {
	id string
	// cutsOff means that a detach stops the host's writes.
	attaches, cutsOff bool
	controller        bool
	refusing          bool
	delay             time.Duration
	queue             []*simDetach
}

type simHost struct {
	id            structs.HostID
	on, reachable bool
	troubleSince  time.Time
	node          *simNode
}

type simNode struct {
	id         structs.NodeID
	host       *simHost
	status     structs.NodeStatus
	outage     structs.Outage
	statusTime time.Time
	index      uint64
}

func (n *simNode) silent() bool { return n.status != structs.NodeReady }

// heard reports whether the node's client runs and can talk to the servers.
func (n *simNode) heard() bool { return n.host.node == n && n.host.on && n.host.reachable }

type simDisk struct {
	structs.Disk
	plugin *simPlugin
	hosts  []structs.HostID
}

type simVolume struct {
	key    structs.Key
	disk   *simDisk
	mode   structs.AccessMode
	claims []*simClaim
	index  uint64
}

type simClaim struct {
	volume  *simVolume
	alloc   *simAlloc
	begunAt time.Time
	// ours means that one of our writes set it off.
	ours   bool
	queued bool
	// withdrawn means that we freed it with no detach.
	withdrawn bool
}

type simJob struct {
	key              structs.Key
	volume           *simVolume
	strict, poststop bool
	// blockedAt is the index at which its evaluation blocked, or 0.
	blockedAt uint64
}

type simAlloc struct {
	id               string
	job              *simJob
	node             *simNode
	status           structs.AllocStatus
	stopping, purged bool
	// writing is the truth, which Nomad may not know.
	writing bool
	stopAt  time.Time
	claim   *simClaim
}

func (a *simAlloc) ended() bool { return a.purged || a.status.Ended() }

type simDetach struct {
	disk *simDisk
	host structs.HostID
	due  time.Time
	// claim is freed if the detach succeeds.
	claim *simClaim
	// risky means that we caused it while the host had a live node.
	risky bool
	done  chan error
}

type world struct {
	mu   sync.Mutex
	rand *rand.Rand
	// modern is Nomad 1.11: it keeps a stopping allocation's claim, and drops one that it cannot detach.
	modern                      bool
	fenced, includeDisconnected bool
	readsFail                   bool
	// inOrder makes an attach wait for earlier detaches. Without it, two volumes on one disk can
	// have Nomad pull the disk from each other for ever.
	inOrder bool
	index   uint64

	plugins []*simPlugin
	hosts   []*simHost
	nodes   []*simNode
	volumes []*simVolume
	jobs    []*simJob
	allocs  []*simAlloc
	records map[string]state.Stored

	ourWrites int
	switching bool
	story     []string
	broken    []string
}

func newWorld(random *rand.Rand) *world {
	w := &world{rand: random, modern: random.IntN(2) == 0, fenced: random.IntN(3) == 0, includeDisconnected: random.IntN(2) == 0,
		records: map[string]state.Stored{}, index: 1}
	plugin := []*simPlugin{{id: "cloud", attaches: true, cutsOff: true}, {id: "san", attaches: true}, {id: "share"}}[random.IntN(3)]
	plugin.controller, w.plugins = true, []*simPlugin{plugin}
	for i := range 3 {
		host := &simHost{id: structs.HostID(fmt.Sprint("host-", i)), on: true, reachable: true}
		w.hosts = append(w.hosts, host)
		w.install(host)
	}
	shared := &simDisk{Disk: structs.Disk{Plugin: plugin.id, ExternalID: "shared"}, plugin: plugin}
	for i := range 2 + 2*random.IntN(2) {
		key := structs.Key{Namespace: "default", ID: fmt.Sprint("v", i)}
		volume := &simVolume{key: key, disk: shared, mode: structs.MultiNodeMultiWriter, index: 1}
		if i < 2 {
			volume.disk, volume.mode = &simDisk{Disk: structs.Disk{Plugin: plugin.id, ExternalID: key.ID}, plugin: plugin}, structs.SingleNodeWriter
		}
		w.volumes = append(w.volumes, volume)
		w.jobs = append(w.jobs, &simJob{key: key, volume: volume, strict: i < 2 && random.IntN(3) == 0, poststop: random.IntN(4) == 0})
	}
	return w
}

func (w *world) tell(format string, args ...any) {
	w.story = append(w.story, time.Now().Format("04:05.0 ")+fmt.Sprintf(format, args...))
}

func (w *world) next() uint64 { w.index++; return w.index }

func (w *world) install(host *simHost) {
	host.node = &simNode{id: structs.NodeID(fmt.Sprint("node-", len(w.nodes))), host: host}
	w.nodes = append(w.nodes, host.node)
	w.setStatus(host.node, structs.NodeReady)
}

func (w *world) setStatus(node *simNode, status structs.NodeStatus) {
	node.index = w.next()
	if status == structs.NodeReady {
		node.outage, node.statusTime = 0, time.Now()
	} else if !node.silent() {
		node.outage, node.statusTime = structs.Outage(node.index), time.Now()
	}
	node.status = status
	w.tell("%s on %s is %s", node.id, node.host.id, status)
}

// advance lets Nomad, the clients and the storage do all that is due. Allocations follow their node
// one call later, as in Nomad.
func (w *world) advance() {
	w.finishDetaches()
	w.followNodes()
	w.checkHeartbeats()
	w.runTasks()
	w.reap()
	w.schedule()
	w.startAllocs()
	w.allocs = slices.DeleteFunc(w.allocs, func(a *simAlloc) bool { return a.ended() && !a.writing && a.claim == nil })
}

func (w *world) checkHeartbeats() {
	for _, node := range w.nodes {
		switch {
		case node.heard() && node.silent():
			w.setStatus(node, structs.NodeReady)
		case node.heard() || node.silent() || node.host.node == node && time.Since(node.host.troubleSince) < simHeartbeat:
		case slices.ContainsFunc(w.allocs, func(a *simAlloc) bool { return a.node == node && a.job.strict && !a.ended() }):
			w.setStatus(node, structs.NodeDisconnected)
		default:
			w.setStatus(node, structs.NodeDown)
		}
	}
}

func (w *world) followNodes() {
	for _, a := range w.allocs {
		switch {
		case a.status == structs.AllocUnknown && !a.node.silent():
			a.status, a.stopping = structs.AllocRunning, true // its replacement wins
		case a.ended() || !a.node.silent():
		case a.job.strict && !a.stopping && a.node.status == structs.NodeDisconnected:
			a.status = structs.AllocUnknown
		default:
			a.status, a.stopping = structs.AllocLost, true
		}
	}
}

func (w *world) runTasks() {
	for _, a := range w.allocs {
		if told := a.stopping || a.ended(); !told || !a.node.heard() || a.node.silent() {
			continue
		}
		if a.writing && a.stopAt.IsZero() {
			a.stopAt = time.Now().Add(map[bool]time.Duration{false: simStopTime, true: simPoststop}[a.job.poststop])
		}
		if a.writing && time.Now().Before(a.stopAt) {
			continue
		}
		justNow := a.writing || !a.status.Ended()
		if a.writing = false; !a.status.Ended() {
			a.status = structs.AllocComplete
		}
		// The client's own release gets lost now and then.
		if justNow && a.claim != nil && w.rand.IntN(3) > 0 {
			w.write(a.claim.volume, false)
		}
	}
}

// swept is what Nomad's own watcher takes for a past claim.
func (w *world) swept(c *simClaim) bool { return c.alloc.ended() || c.alloc.stopping && !w.modern }

// write is any write to a volume: it sets off every past claim in the region.
func (w *world) write(volume *simVolume, ours bool) {
	volume.index = w.next()
	for _, c := range w.claims() {
		if w.swept(c) && c.begunAt.IsZero() {
			c.begunAt, c.ours, c.volume.index = time.Now(), ours, w.next()
		}
	}
}

func (w *world) claims() []*simClaim {
	var all []*simClaim
	for _, volume := range w.volumes {
		all = append(all, volume.claims...)
	}
	return all
}

func (w *world) free(c *simClaim, ours bool) {
	c.volume.claims, c.alloc.claim = slices.DeleteFunc(c.volume.claims, func(other *simClaim) bool { return other == c }), nil
	w.tell("the claim of %s is freed", c.alloc.id)
	w.write(c.volume, ours)
}

// spared is Nomad's one check before a detach.
func spared(c *simClaim) bool {
	return slices.ContainsFunc(c.volume.claims, func(o *simClaim) bool {
		return o != c && o.alloc.node == c.alloc.node && !o.alloc.ended() && !o.alloc.stopping
	})
}

// reap is Nomad's own watcher.
func (w *world) reap() {
	for _, c := range w.claims() {
		plugin, gone := c.volume.disk.plugin, c.alloc.node.status == structs.NodeGone
		switch {
		case c.begunAt.IsZero() || c.queued:
		case !plugin.attaches || !plugin.controller || spared(c) || gone && w.modern:
			w.free(c, false)
		case gone:
			w.write(c.volume, false) // it retries for ever
		default:
			c.queued = true
			w.enqueue(&simDetach{disk: c.volume.disk, host: c.alloc.node.host.id, claim: c, risky: c.ours && !c.alloc.node.host.node.silent()})
		}
	}
}

func (w *world) enqueue(op *simDetach) {
	plugin := op.disk.plugin
	op.due = time.Now()
	if n := len(plugin.queue); n > 0 && plugin.queue[n-1].due.After(op.due) {
		op.due = plugin.queue[n-1].due
	}
	op.due, plugin.queue = op.due.Add(plugin.delay), append(plugin.queue, op)
}

func (w *world) finishDetaches() {
	for _, plugin := range w.plugins {
		for len(plugin.queue) > 0 && !plugin.queue[0].due.After(time.Now()) {
			op := plugin.queue[0]
			plugin.queue = plugin.queue[1:]
			w.finish(op, plugin.refusing || !plugin.controller)
		}
	}
}

func (w *world) finish(op *simDetach, fails bool) {
	var err error
	held := op.claim != nil && op.claim.alloc.claim != nil
	if fails {
		err = errSimRefused
		if held && op.done == nil {
			op.claim.queued = false
			w.write(op.claim.volume, false)
		}
	} else {
		w.tell("%s is detached from %s", op.disk.ExternalID, op.host)
		op.disk.hosts = slices.DeleteFunc(op.disk.hosts, func(h structs.HostID) bool { return h == op.host })
		for _, a := range w.writersOn(op.disk, op.host) {
			if a.status == structs.AllocRunning && !a.stopping && !a.purged && a.node.heard() {
				w.require(held || !op.risky || op.beyondRecall(a), "4: a late detach of ours pulled the disk from %s", a.id)
				a.status, a.writing = structs.AllocFailed, false
			}
		}
		if held {
			w.free(op.claim, false)
		}
	}
	if op.done != nil {
		op.done <- err
	}
}

func (w *world) writersOn(disk *simDisk, host structs.HostID) []*simAlloc {
	return slices.DeleteFunc(slices.Clone(w.allocs), func(a *simAlloc) bool {
		return !a.writing || a.job.volume.disk != disk || a.node.host.id != host
	})
}

func (w *world) schedule() {
	ready := slices.DeleteFunc(slices.Clone(w.nodes), (*simNode).silent)
	for _, job := range w.jobs {
		placed := slices.ContainsFunc(w.allocs, func(a *simAlloc) bool { return a.job == job && a.status.Active() && !a.stopping && !a.purged })
		switch volume := job.volume; {
		case placed || job.blockedAt != 0 || len(ready) == 0 || volume.disk.plugin.attaches && !volume.disk.plugin.controller:
		case volume.mode.SingleWriter() && slices.ContainsFunc(volume.claims, func(c *simClaim) bool { return c.alloc.purged }):
			job.blockedAt = w.index
			w.tell("job %s is blocked", job.key.ID)
		default:
			a := &simAlloc{id: fmt.Sprint(job.key.ID, "-", w.next()), job: job, node: ready[w.rand.IntN(len(ready))], status: structs.AllocPending}
			w.allocs = append(w.allocs, a)
			w.tell("%s is placed on %s", a.id, a.node.id)
		}
	}
}

func (w *world) startAllocs() {
	for _, a := range w.allocs {
		volume, disk, host := a.job.volume, a.job.volume.disk, a.node.host.id
		if a.status != structs.AllocPending || a.stopping || a.purged || !a.node.heard() {
			continue
		}
		if a.claim == nil && (len(volume.claims) == 0 || !volume.mode.SingleWriter()) {
			a.claim = &simClaim{volume: volume, alloc: a}
			volume.claims = append(volume.claims, a.claim)
			w.write(volume, false)
		}
		elsewhere := slices.ContainsFunc(disk.hosts, func(h structs.HostID) bool { return h != host })
		if a.claim == nil || w.inOrder && len(disk.plugin.queue) > 0 || disk.plugin.attaches && (!disk.plugin.controller || volume.mode.SingleNode() && elsewhere) {
			continue
		}
		if disk.plugin.attaches && !slices.Contains(disk.hosts, host) {
			disk.hosts = append(disk.hosts, host)
		}
		a.status, a.writing = structs.AllocRunning, true
		w.tell("%s runs", a.id)
	}
}

func (w *world) powerOff(host *simHost) {
	if host.on && host.reachable {
		host.troubleSince = time.Now()
	}
	host.on = false
	for _, a := range w.allocs {
		if a.node.host == host && a.writing {
			a.writing, a.stopping = false, a.stopping || !a.job.strict
		}
	}
}
