// Package simtest is a model of Nomad, its clients and their storage, with the habits that make
// releasing dangerous. The real watcher and commands run against it in a synctest bubble, and each
// of their writes is judged by what is true. It shares no rule with package decide.
package simtest

import (
	"fmt"
	"hash/fnv"
	"slices"
	"sync"
	"testing/synctest"
	"time"

	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

const (
	tick        = 250 * time.Millisecond
	heartbeat   = 5 * time.Second
	claimGC     = 5 * time.Minute
	failoverTTL = 5 * time.Minute
	// ReleaseAfter is the watcher's setting, where it guesses.
	ReleaseAfter = 2 * time.Minute
	// poststopTime outlasts a short stop time with its margin, and a client's grace.
	poststopTime = 90 * time.Second
	forEver      = 1000 * time.Hour
)

// Kind is a kind of storage. Its value is the plugin's ID.
type Kind string

// The kinds of storage.
const (
	// Cloud's detach stops a running machine's writes. SAN's does not, but it attaches to one host only.
	Cloud Kind = "cloud"
	SAN   Kind = "san"
	Share Kind = "share"
	// Ceph has an attach step that does nothing, and Linstor also lists replicas as hosts.
	Ceph    Kind = "ceph"
	Linstor Kind = "linstor"
	// Scaleway is a cloud whose detach ignores the host.
	Scaleway Kind = "scaleway"
)

// Kinds lists them all.
var Kinds = []Kind{Cloud, SAN, Share, Ceph, Linstor, Scaleway}

var providers = map[Kind]string{
	Cloud: "ebs.csi.aws.com", Ceph: "rbd.csi.ceph.com", Linstor: "linstor.csi.linbit.com", Scaleway: "csi.scaleway.com",
}

// Plugin is a CSI plugin with its storage. Its exported fields can be changed at any time.
type Plugin struct {
	Kind Kind
	// NoListing hides the attachments, and ListingFails fails to give them.
	NoListing, ListingFails bool
	NoController            bool
	// Refuses fails each detach. Lies reports success and does nothing, as Nomad does for NotFound.
	Refuses, Lies bool
	// DetachTime and AttachTime are spent in the leader's lock, and Lag after the answer to a detach.
	DetachTime, AttachTime, Lag time.Duration
	// AttachFails fails an allocation whose disk is attached elsewhere. Otherwise it asks again.
	AttachFails  bool
	UnmountHangs bool

	// locks has one for each leader that there has been.
	locks   []*lock
	lagging []*call
}

func (p *Plugin) attaches() bool  { return p.Kind != Share }
func (p *Plugin) cutsOff() bool   { return p.Kind == Cloud || p.Kind == Scaleway }
func (p *Plugin) exclusive() bool { return p.cutsOff() || p.Kind == SAN }

// Host is a machine.
type Host struct {
	ID            structs.HostID
	on, reachable bool
	troubleSince  time.Time
	// booted means that its client has yet to register.
	booted, guarded bool
	// fenceLies has its fence say that it is off, whatever is true.
	fenceLies bool
	node      *node
}

// NodeID is the ID of the machine's present installation.
func (h *Host) NodeID() string { return string(h.node.id) }

type node struct {
	id                  structs.NodeID
	host                *Host
	status              structs.NodeStatus
	outage              structs.OutageID
	statusTime          time.Time
	index               uint64
	drained, ineligible bool
	// fellAt is when its last outage began.
	fellAt     time.Time
	hasPlugins bool
	// timedOut means that the leader's timer began its outage.
	timedOut bool
	// timerEnds is when the leader's timer runs out, if that is not one heartbeat after the trouble began.
	timerEnds time.Time
	// question reaches its record at askedUntil. report is what its observer has said.
	question, asked string
	askedUntil      time.Time
	report          *structs.Report
	// pluginsAt is when its node plugins register, after a boot.
	pluginsAt time.Time
}

func (n *node) silent() bool { return n.status != structs.NodeReady }

// heard reports whether the node's client runs and can talk to the servers.
func (n *node) heard() bool { return n.host.node == n && n.host.on && n.host.reachable }

type disk struct {
	structs.Disk
	plugin *Plugin
	hosts  []structs.HostID
}

type volume struct {
	key            structs.Key
	disk           *disk
	mode           structs.AccessMode
	claims         []*claim
	created, index uint64
}

type claim struct {
	volume *volume
	alloc  *alloc
	// phase is empty until the release has begun.
	phase   structs.Phase
	begunAt time.Time
	retryAt time.Time
	tries   int
	queued  bool
	// remnant is a freed claim that a retry has put back, and answered one that we were told is detached.
	remnant, answered bool
	// withdrawn means that we freed it.
	withdrawn bool
}

// Job is a job of one allocation, with one volume.
type Job struct {
	Name   string
	Plugin *Plugin
	// On is where it starts. Pinned keeps it there.
	On                       *Host
	Pinned, Strict, Poststop bool
	// NoReplace is a strict job's replace = false.
	NoReplace bool
	// KeepsOriginal prefers a strict job's old allocation when its node returns. FailsOnBoot fails that.
	KeepsOriginal, FailsOnBoot bool
	// StopTime is 20 s unless set.
	StopTime time.Duration
	// SharesWith puts its volume on the disk of another job's. Both then have several writers.
	SharesWith *Job
	Namespace  string

	volume  *volume
	stopped bool
	placed  int
	// blockedAt is the index at which its evaluation blocked, or 0.
	blockedAt uint64
	placeAt   time.Time
	// hastenedAt is when we last had it placed.
	hastenedAt time.Time
	// tried is the unknown allocation that Nomad has made its one try for.
	tried *alloc
}

type alloc struct {
	id                 string
	job                *Job
	node               *node
	created, index     uint64
	placedAt, modified time.Time
	status             structs.AllocStatus
	stopping           bool
	endedAt            time.Time
	// purged is as the servers have it. The client has missed that if unaware.
	purged, unaware bool
	purgedAt        time.Time
	// lostTrack means that the client takes its task for dead.
	lostTrack bool
	started   bool
	startedAt time.Time
	// moved means that it was asked to stop while unknown.
	moved, failedOnClaim bool
	// broken means that its task runs on with no storage. unrestored means that its machine has booted under it.
	broken, unrestored bool
	volumeError        string

	// writing is the truth, which Nomad may not know.
	writing, paused bool
	stopAt          time.Time
	released        bool
	claim           *claim
	retryAt         time.Time
	tries           int
	claiming        bool
}

func (a *alloc) ended() bool  { return a.purged || a.status.Ended() }
func (a *alloc) wanted() bool { return a.status.Active() && !a.stopping && !a.purged }

// Options shape a world.
type Options struct {
	Seed uint64
	// Old is Nomad before 1.11: it frees a stopping allocation's claim, and retries without pause
	// one that it cannot detach.
	Old bool
	// Hosts is 4 unless set.
	Hosts int
	// Fenced gives the watcher a fence for every machine.
	Fenced, IncludeDisconnected bool
	NoVariables                 bool
	// Guarded gives every other machine, from the first on, an armed guard. Package guard has the model of that.
	Guarded bool
	// WindowsUnread keeps the servers' heartbeat settings from us.
	WindowsUnread bool
	// MarksRefused is Nomad 1.11 with ACLs, and NoPurge is purge_off_nodes = false.
	MarksRefused, NoPurge bool
	// OneTry has Nomad try only once to replace an unknown allocation.
	OneTry bool
	// Guesses sets release_after.
	Guesses bool
	// Observed gives every machine an observer.
	Observed bool
	// RunsOn has a task that loses its disk run on, as it does wherever there is an observer. Otherwise it fails.
	RunsOn bool
	// Ghosts has an allocation that waits for its claim not hear a stop. SecondDetaches has a client's release send two.
	Ghosts, SecondDetaches bool
	// CallTime is how long a detach of ours takes to reach the leader, and the answer to any write to come back.
	CallTime time.Duration
}

// World is one region. Its methods are for the goroutine that made it, and leave everything else at rest.
type World struct {
	Options
	Hosts []*Host
	Jobs  []*Job
	// ReadsFail fails every read, and LosesReleases every release of a client's own.
	ReadsFail, LosesReleases bool
	// LosesAnswers breaks our connection once a detach of ours has reached the leader, and FollowerFails the one that it was passed on by.
	LosesAnswers, FollowerFails bool
	// LosesSlotAnswer loses the answer to the next write of a slot, which is stored all the same.
	LosesSlotAnswer bool
	// DiesSending, if set, is called when we have taken a slot.
	DiesSending func()
	// DiesExcluding, if set, is called when we make a node ineligible.
	DiesExcluding func()
	// HiddenNamespace and RecordsDenied take rights from every token.
	HiddenNamespace string
	RecordsDenied   bool

	mu        sync.Mutex
	index     uint64
	tables    map[structs.Table]*table
	leader    int
	gcAt      time.Time
	plugins   []*Plugin
	nodes     []*node
	volumes   []*volume
	allocs    []*alloc
	variables map[string]structs.Variable
	// undecryptable holds the modify index of each Variable that cannot be read.
	undecryptable map[string]uint64
	// inOrder makes attaches wait for earlier detaches. Without it, two volumes on one disk can
	// have Nomad pull the disk from each other for ever.
	inOrder bool
	// sent are our detaches that have yet to reach the leader.
	sent []*call
	// falls are the moments at which nodes fell silent.
	falls []time.Time

	// pages are the history. They are apart from the Variables, since no rule rests on them and no invariant counts them.
	pages map[string]structs.Variable

	verdict
	processes
}

type table struct {
	index   uint64
	changed chan struct{}
}

// New returns a region of ready nodes. Close it before the bubble ends.
func New(options Options) *World {
	w := &World{Options: options, index: 1, tables: map[structs.Table]*table{}, gcAt: time.Now().Add(claimGC),
		variables: map[string]structs.Variable{}, undecryptable: map[string]uint64{}, pages: map[string]structs.Variable{}}
	w.start()
	if options.Hosts == 0 {
		options.Hosts = 4
	}
	for i := range options.Hosts {
		host := &Host{ID: structs.HostID(fmt.Sprint("host-", i)), on: true, reachable: true, guarded: options.Guarded && i%2 == 0}
		w.Hosts = append(w.Hosts, host)
		w.install(host)
		host.node.hasPlugins = true
	}
	return w
}

// Run registers a job with a volume of its name. The job runs once time passes.
func (w *World) Run(job Job) *Job {
	key := structs.Key{Namespace: structs.DefaultNamespace, ID: job.Name}
	if job.Namespace != "" {
		key.Namespace = job.Namespace
	}
	if job.StopTime == 0 {
		job.StopTime = 20 * time.Second
	}
	job.volume = &volume{key: key, mode: structs.SingleNodeWriter, created: w.next(),
		disk: &disk{Disk: structs.Disk{Plugin: string(job.Plugin.Kind), ExternalID: job.Name}, plugin: job.Plugin}}
	if other := job.SharesWith; other != nil {
		job.volume.disk, job.volume.mode, other.volume.mode = other.volume.disk, structs.MultiNodeMultiWriter, structs.MultiNodeMultiWriter
	}
	if job.Plugin.Kind == Linstor {
		job.volume.disk.hosts = []structs.HostID{w.Hosts[0].ID}
	}
	if !slices.Contains(w.plugins, job.Plugin) {
		w.plugins = append(w.plugins, job.Plugin)
	}
	w.Do(func() {
		w.volumes, w.Jobs = append(w.volumes, job.volume), append(w.Jobs, &job)
		w.write(job.volume)
	})
	return &job
}

// Do changes the world, and lets all who wait for it see the change.
func (w *World) Do(change func()) {
	synctest.Wait()
	w.mu.Lock()
	change()
	w.mu.Unlock()
	synctest.Wait()
}

// Change is Do for a change to the exported fields.
func (w *World) Change(change func()) {
	w.Do(func() {
		change()
		w.touch(structs.TablePlugins)
	})
}

// Pass lets time go by.
func (w *World) Pass(d time.Duration) {
	for end := time.Now().Add(d); time.Now().Before(end); {
		// A timer orders nothing, so the lock puts what the caller has touched before what others do meanwhile.
		w.mu.Lock()
		ticked := time.After(tick)
		w.mu.Unlock()
		<-ticked
		w.Do(w.advance)
	}
}

// Until lets time go by until the condition holds, and reports whether it did within the limit.
func (w *World) Until(limit time.Duration, holds func() bool) bool {
	for end := time.Now().Add(limit); !holds(); w.Pass(tick) {
		if time.Now().After(end) {
			return false
		}
	}
	return true
}

// advance does all that is due. Allocations follow their node one tick later, as in Nomad.
func (w *World) advance() {
	w.sameInstant = 0
	w.runGuards()
	w.followNodes()
	w.checkHeartbeats()
	w.runObservers()
	w.runTasks()
	w.schedule()
	w.claimVolumes()
	w.reap()
	for _, p := range w.plugins {
		w.serve(p)
	}
}

func (w *World) next() uint64 { w.index++; return w.index }

func (w *World) table(name structs.Table) *table {
	if w.tables[name] == nil {
		w.tables[name] = &table{index: 1, changed: make(chan struct{})}
	}
	return w.tables[name]
}

// touch wakes the blocking queries on a table, and returns the new index.
func (w *World) touch(name structs.Table) uint64 {
	t := w.table(name)
	close(t.changed)
	t.index, t.changed = w.next(), make(chan struct{})
	return t.index
}

// roll is a number below n that depends only on the seed and the words, so that a history meets the
// same luck with and without us.
func (w *World) roll(n int, words string) int {
	sum := fnv.New64a()
	fmt.Fprint(sum, words, w.Seed, words)
	return int(sum.Sum64() >> 16 % uint64(n))
}

func (w *World) tell(format string, args ...any) {
	w.story = append(w.story, time.Now().Format("04:05.00 ")+fmt.Sprintf(format, args...))
}
