package simtest

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/nomad-csi/nomad-csi/api"
	"github.com/nomad-csi/nomad-csi/nomad/doctor"
	"github.com/nomad-csi/nomad-csi/nomad/health"
	"github.com/nomad-csi/nomad-csi/nomad/operations"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
	"github.com/nomad-csi/nomad-csi/nomad/volumewatcher/decide"
)

var (
	histories = flag.Int("sim.histories", 100, "how many histories of each kind to simulate")
	firstSeed = flag.Int("sim.seed", 0, "the seed of the first history")
)

// eachSeed runs the histories on every core, and stops at the first that returns a fault.
func eachSeed(t *testing.T, simulate func(seed int) string) {
	shards := runtime.GOMAXPROCS(0)
	var failed atomic.Bool
	for shard := range shards {
		t.Run(fmt.Sprint("shard", shard), func(t *testing.T) {
			t.Parallel()
			for seed := *firstSeed + shard; seed < *firstSeed+*histories && !failed.Load(); seed += shards {
				synctest.Test(t, func(t *testing.T) {
					if fault := simulate(seed); fault != "" {
						failed.Store(true)
						t.Fatalf("with -sim.seed=%d -sim.histories=1: %s", seed, fault)
					}
				})
			}
		})
	}
}

// history is a seeded region, with whoever is at work on it.
type history struct {
	*World
	random  *rand.Rand
	watcher *Watcher
}

func pick[T any](random *rand.Rand, among ...T) T { return among[random.IntN(len(among))] }

func newHistory(seed int) *history {
	random := rand.New(rand.NewPCG(uint64(seed), 0))
	oneIn := func(n int) bool { return random.IntN(n) == 0 }
	h := &history{random: random, World: New(Options{Seed: uint64(seed), Old: oneIn(2), Hosts: pick(random, 3, 4, 6), Fenced: oneIn(3), IncludeDisconnected: oneIn(2),
		Guarded: seed%3 == 0, WindowsUnread: seed%9 == 0, MarksRefused: seed%4 == 0, NoPurge: seed%8 == 0,
		Guesses: seed%7 < 2, Observed: seed%11 < 6, CallTime: time.Duration(seed%2) * 20 * time.Millisecond})}
	if seed%5 == 0 {
		h.FenceLies(h.Hosts[len(h.Hosts)-1])
	}
	var plugins []*Plugin
	for _, i := range random.Perm(len(Kinds))[:1+random.IntN(3)] {
		plugins = append(plugins, &Plugin{Kind: Kinds[i], NoListing: oneIn(3) && Kinds[i] != Scaleway,
			DetachTime: pick(random, 0, 0, 2*time.Second, 5*time.Second), Lag: pick(random, 0, 0, 0, 3*time.Second),
			AttachTime: time.Duration(seed%13/9) * time.Second, AttachFails: seed%17 < 4})
		if p := plugins[len(plugins)-1]; p.Kind == Scaleway {
			p.Lag = 0 // its detach waits until it is done
		}
		h.tell("%+v", *plugins[len(plugins)-1])
	}
	h.tell("%+v", h.Options)
	for i := range pick(random, 2, 4, 8, 30) {
		job := h.Run(Job{Name: fmt.Sprint("j", i), Plugin: pick(random, plugins...), On: h.Hosts[random.IntN(1+random.IntN(len(h.Hosts)))],
			Namespace: pick(random, "", "", "team"), Pinned: oneIn(4), Strict: oneIn(3), Poststop: oneIn(5), StopTime: pick(random, 0, 0, 0, 150*time.Second)})
		if oneIn(8) && job.Plugin.Kind != Scaleway { // which has no disks for several hosts
			job.Strict = false
			h.Run(Job{Name: job.Name + "twin", Plugin: job.Plugin, On: pick(random, h.Hosts...), SharesWith: job})
		}
	}
	h.LosesReleases = oneIn(3)
	h.Pass(2 * time.Second)
	return h
}

// TestSimulation puts the real watcher and commands under seeded faults. Once those end, every job
// must come to run and we must fall silent.
func TestSimulation(t *testing.T) {
	eachSeed(t, func(seed int) string {
		h := newHistory(seed)
		defer h.Close()
		h.watcher = h.Watch()
		for i := 0; i < 14 && len(h.broken) == 0; i++ {
			h.wait(pick[time.Duration](h.random, 1, 1, 2, 6, 6, 15, 40, 130) * time.Second)
			h.disturb()
		}
		if len(h.broken) == 0 {
			h.calm()
		}
		return h.Broken()
	})
}

// wait lets time go by, and then holds every view to what was true for the last 40 s of it.
func (h *history) wait(d time.Duration) {
	const tooLong = health.TooLong + 10*time.Second
	if d < tooLong {
		h.passExplaining(d)
		return
	}
	h.passExplaining(d - tooLong)
	waiting, writing, end := h.unableToWrite(), h.writingWell(), time.Now().Add(tooLong)
	passUntil := func(done func() bool) {
		h.Until(time.Hour, func() bool {
			down, well := h.unableToWrite(), h.writingWell()
			waiting = slices.DeleteFunc(waiting, func(job string) bool { return !slices.Contains(down, job) })
			writing = slices.DeleteFunc(writing, func(job string) bool { return !slices.Contains(well, job) })
			return done()
		})
	}
	passUntil(func() bool { return !time.Now().Before(end) })
	report, status, told, counted := &api.Report{}, &api.JobsStatus{}, &api.History{}, h.watcher.Status()
	var errs [3]error
	passUntil(h.Go(func(ctx context.Context) {
		status, errs[0] = h.watcher.Caller(Rights{}).Status(ctx, api.StatusOptions{Sparing: true})
		if told, errs[1] = h.watcher.Caller(Rights{}).History(ctx, api.HistoryFilter{}); len(waiting) > 0 {
			report, errs[2] = h.Command(Rights{}).Findings(ctx)
		}
	}))
	h.Do(func() {
		if err := errors.Join(errs[:]...); err != nil {
			h.require(false, "15: a view fails: %v", err)
			return
		}
		stateOf := func(job string) api.JobState {
			i := slices.IndexFunc(status.Jobs, func(j api.JobHealth) bool { return j.JobID == job })
			return append([]api.JobHealth{{}}, status.Jobs...)[i+1].State
		}
		for _, job := range waiting {
			h.require(slices.ContainsFunc(report.Findings, func(f api.Finding) bool {
				return f.Severity != api.Advice && (f.JobID == job || slices.Contains(f.Waiting, job))
			}),
				"15: the doctor does not name %s: %+v", job, report)
			h.require(stateOf(job) == api.JobDown || stateOf(job) == api.JobMoving, "15: the status has %s as %q, and it is down", job, stateOf(job))
			h.require(counted.LongestOutage >= health.TooLong, "15: the metric has %s, and %s is down", counted.LongestOutage, job)
			h.require(isToldDown(told, job), "15: the history does not have %s as down: %+v", job, told)
		}
		for _, job := range writing {
			h.require(stateOf(job) == api.JobWriting, "15: the status has %s as %q, and it writes: %+v", job, stateOf(job), status)
			h.require(!isToldDown(told, job), "15: the history has %s as down, and it writes: %+v", job, told)
		}
	})
}

// unableToWrite leaves out a task that is shutting down, and still writes.
func (h *history) unableToWrite() []string {
	return slices.DeleteFunc(h.Down(), func(job string) bool {
		return slices.ContainsFunc(h.allocs, func(a *alloc) bool {
			return a.job.Name == job && (a.writing || a.broken && a.stopping) && a.node.heard()
		})
	})
}

func (h *history) writingWell() (names []string) {
	down := h.Down()
	for _, job := range h.Jobs {
		if !job.stopped && !slices.Contains(down, job.Name) {
			names = append(names, job.Name)
		}
	}
	return names
}

// isToldDown looks for the step that goes with the notification, in a story that is ongoing.
func isToldDown(told *api.History, job string) (down bool) {
	for _, story := range told.Stories {
		its := false
		for _, step := range story.Steps {
			if slices.Contains(step.Jobs, job) {
				its = step.Kind == "job-down"
			}
		}
		down = down || its && story.Ongoing
	}
	return down
}

// passExplaining has the doctor put the watcher's state into words while a fault is young, since most states last only a moment.
func (h *history) passExplaining(d time.Duration) {
	const step = 3 * time.Second
	young := min(d, 5*step)
	for left := young; left > 0; left -= step {
		h.Pass(min(left, step))
		view, config, now := h.watcher.Mirror.Store().View(), h.watcher.Config, time.Now()
		scene := doctor.Scene{View: view, Plan: decide.Decide(view, config, now, nil), Config: config, Now: now, Viewer: doctor.Everyone{}}
		findings := doctor.Examine(scene, doctor.Probes{}).Findings
		if i := slices.IndexFunc(findings, func(f api.Finding) bool { return f.Cure == "" }); i >= 0 {
			h.Do(func() { h.require(false, "15: a finding has no fix: %+v", findings[i]) })
		}
	}
	h.Pass(d - young)
}

func (h *history) disturb() {
	host, job := h.Hosts[h.random.IntN(1+h.random.IntN(len(h.Hosts)))], pick(h.random, h.Jobs...)
	toggle := func(name string, flag *bool) func() {
		return func() {
			h.Change(func() { *flag = !*flag; h.tell("fault: %s is %t (%s)", name, *flag, job.Plugin.Kind) })
		}
	}
	forAWhile := func(begin func(), end func()) func() {
		return func() { begin(); h.Pass(20 * time.Second); end() }
	}
	hide := func(namespace string) func() { return func() { h.Change(func() { h.HiddenNamespace = namespace }) } }
	var bag []func()
	for _, fault := range []struct {
		weight int
		cause  func()
	}{
		{6, func() { h.PowerOff(host) }},
		{6, func() { h.Partition(host) }},
		{8, func() { h.Return(host) }},
		{2, func() { h.Reinstall(host) }},
		{4, func() { h.PurgeNodes(host) }},
		{3, func() { h.Purge(job, h.random.IntN(3) == 0) }},
		{2, func() { h.Restart(job) }},
		{1, func() { h.SetStopped(job, !job.stopped) }},
		{2, func() { h.FailTask(job, h.random.IntN(2) == 0) }},
		{1, func() { h.Reregister(job) }},
		{1, h.Stir},
		{1, h.Elect},
		{1, h.Depose},
		{1, func() { h.Forget(job) }},
		{2, func() { h.KillMount(job) }},
		{1, toggle("a follower's failure", &h.FollowerFails)},
		{1, toggle("the loss of a slot's answer", &h.LosesSlotAnswer)},
		{2, func() { h.PowerOff(host); h.Elect() }},
		{2, func() { h.FailClaim(job) }},
		{3, toggle("no controller", &job.Plugin.NoController)},
		{1, toggle("refusal", &job.Plugin.Refuses)},
		{1, toggle("failing listing", &job.Plugin.ListingFails)},
		{1, forAWhile(toggle("failing reads", &h.ReadsFail), toggle("failing reads", &h.ReadsFail))},
		{1, forAWhile(hide("team"), hide(""))},
		{2, func() { h.fault("watcher crash", "", h.watcher.Kill); h.watcher = h.Watch() }},
		{1, func() {
			h.Pass(7 * time.Minute)
			h.fault("late watcher crash", "", h.watcher.Kill)
			h.watcher = h.Watch()
		}},
		{8, func() { h.operate(host, job) }},
	} {
		bag = append(bag, slices.Repeat([]func(){fault.cause}, fault.weight)...)
	}
	pick(h.random, bag...)()
}

// operate has an operator who tells the truth do one thing, through the watcher or beside it.
// The outcome is left to the oracle.
func (h *history) operate(host *Host, job *Job) {
	o := pick(h.random, h.Command(Rights{}), h.watcher.Caller(Rights{}))
	o.Namespace = job.Namespace
	action := h.random.IntN(10)
	h.Do(func() {
		h.tell("operator's action %d on %s and %s, as a command: %t", action, host.ID, job.Name, o.Loop.Config.OneOff)
	})
	node, off := host.NodeID(), !host.on
	h.Go(func(ctx context.Context) {
		switch action {
		case 0, 1, 2:
			if off {
				_, _ = o.MarkOutOfService(ctx, node)
			}
		case 3:
			_, _ = o.UndoOutOfService(ctx, node)
		case 4, 5:
			h.force(ctx, o, job.Name, api.DetachOptions{})
		case 6:
			_, _ = o.Detach(ctx, job.Name, api.DetachOptions{Wait: 10 * time.Second})
		case 7:
			_, _ = o.Fix(ctx)
		case 8:
			_, _ = o.Pause(ctx)
			time.Sleep(30 * time.Second)
			_, _ = o.Resume(ctx)
		case 9:
			_, _ = o.DeregisterPlugin(ctx, string(job.Plugin.Kind))
			_ = o.CheckDelete(ctx, job.Name)
		}
	})
}

// force goes ahead only if nothing that the dry run lists is being written to.
func (h *history) force(ctx context.Context, o *operations.Operator, volume string, options api.DetachOptions) {
	options.Force, options.DryRun, options.Wait = true, true, 2*time.Second
	plan, err := o.Detach(ctx, volume, options)
	if err != nil || plan.Status != api.StatusUnconfirmed || plan.Blind != "" {
		return
	}
	h.mu.Lock()
	writes := slices.ContainsFunc(slices.Concat(plan.Left, plan.Collateral), func(hold api.Hold) bool {
		return len(h.writersOn(h.volume(structs.Key{Namespace: hold.Namespace, ID: hold.VolumeID}).disk, structs.HostID(hold.NodeName))) > 0 || hold.NodeName == ""
	})
	h.mu.Unlock()
	if !writes || options.ExternalNodeID != "" {
		h.Forcing(10 * time.Second)
		options.DryRun, options.Accept = false, plan.Consent
		_, _ = o.Detach(ctx, volume, options)
	}
}

// calm ends the faults. Machines that are off stay so, unless a job needs them, and the operator says which.
func (h *history) calm() {
	h.Change(func() {
		h.tell("calm")
		h.inOrder, h.FollowerFails = true, false
		for _, p := range h.plugins {
			p.NoController, p.Refuses, p.ListingFails, p.Lag = false, false, false, 0
		}
	})
	for i, host := range h.Hosts {
		h.EndStrayTasks(host)
		if host.on || i == 0 || slices.ContainsFunc(h.Jobs, func(j *Job) bool { return j.On == host && (j.Pinned || j.placed == 0) }) {
			h.Return(host)
		}
	}
	quiet := 0
	for round := 0; round < 30 && quiet < 2 && len(h.broken) == 0; round++ {
		before := h.Writes
		if h.Pass(65 * time.Second); h.Writes == before && h.AllRun() {
			quiet++
			continue
		}
		quiet = 0
		h.help()
	}
	if plan, err := h.watcher.Plan(h.alive, nil); err == nil && !h.AllRun() {
		for _, c := range plan.Cases {
			h.tell("left: %s on %s: %s %s", c.Key().ID, c.Node.ID, c.Reason, c.Method)
		}
	}
	h.require(len(h.broken) > 0 || h.AllRun(), "9: after the faults, %v never ran", h.Down())
	h.require(!slices.ContainsFunc(h.nodes, func(n *node) bool { return n.ineligible }), "9: we left a node ineligible")
	h.require(len(h.broken) > 0 || quiet == 2, "10: we go on writing to a healthy cluster")
}

// help is the operator's part in the holds that no watcher can end.
func (h *history) help() {
	h.Await(func(ctx context.Context) {
		o := h.watcher.Caller(Rights{})
		_, _ = o.Resume(ctx)
		plan, err := h.watcher.Plan(ctx, nil)
		if err != nil {
			return
		}
		for _, c := range plan.Cases {
			h.mu.Lock()
			n := h.nodes[slices.IndexFunc(h.nodes, func(n *node) bool { return n.id == c.Node.ID })]
			// An earlier install can have left an unknown allocation on the host too.
			off := slices.DeleteFunc(slices.Clone(h.nodes), func(other *node) bool { return other.host != n.host || other.host.on && other.host.node == other })
			if c.Reason == decide.SharedDisk {
				h.sweep() // no order of writes is safe, so the operator takes the hit
			}
			h.mu.Unlock()
			switch o.Namespace = c.Key().Namespace; {
			case c.Reason == decide.UnknownHost:
				h.force(ctx, o, c.Key().ID, api.DetachOptions{Node: string(n.id), ExternalNodeID: string(n.host.ID)})
			case c.Reason == decide.NoEvidence && !c.Outage.Away():
				h.force(ctx, o, c.Key().ID, api.DetachOptions{Node: string(n.id)})
			case slices.Contains([]decide.Reason{decide.NoEvidence, decide.Strict, decide.AwaitsFence, decide.FenceUnproven, decide.HostInUse}, c.Reason):
				for _, n := range off {
					_, _ = o.MarkOutOfService(ctx, string(n.id))
				}
			}
		}
	})
}

// TestNeverLaterThanStock gives the same region the same fault, with and without us.
func TestNeverLaterThanStock(t *testing.T) {
	const giveUp = 12 * time.Minute
	eachSeed(t, func(seed int) string {
		// lastWrite is how long a task that had been told to stop, or lost, went on writing under its claim.
		pending := map[bool][]string{}
		outage := func(watched bool) (took, lastWrite time.Duration, h *history) {
			h = newHistory(seed)
			defer h.Close()
			if watched {
				h.Watch()
			}
			start, host, busy := time.Now(), h.Hosts[0], h.random.IntN(4) == 0
			pause := func() { h.Pass(pick[time.Duration](h.random, 1, 6, 9, 20) * time.Second) }
			for _, a := range h.allocs {
				if a.job.Strict && a.node.host == host && a.status == structs.AllocPending {
					pending[watched] = append(pending[watched], a.id)
				}
			}
			pick(h.random, h.PowerOff, h.PowerOff, h.Partition)(host)
			pause()
			pick(h.random, func(*Host) {}, func(*Host) {}, h.PurgeNodes)(host)
			pause()
			pick(h.random, h.Return, h.Return, h.Reinstall)(host)
			h.Until(giveUp, func() bool {
				if busy && time.Since(start)%(5*time.Second) == 0 {
					h.Stir()
				}
				if slices.ContainsFunc(h.allocs, func(a *alloc) bool { return a.writing && a.claim != nil && !a.wanted() }) {
					lastWrite = time.Since(start)
				}
				return h.AllRun()
			})
			return time.Since(start), lastWrite, h
		}
		stock, _, _ := outage(false)
		ours, lastWrite, h := outage(true)
		// Where calls wait in the lock, their order is luck, and one that misses a client's retry waits for the next.
		luck := time.Duration(0)
		if slices.ContainsFunc(h.plugins, func(p *Plugin) bool { return p.DetachTime+p.AttachTime+p.Lag > 0 }) {
			luck = time.Minute + 5*time.Second
		}
		// Stock can win by taking the volume of a live writer. Then our replacement comes at its next retry.
		waitedForWriter := lastWrite > stock && ours <= lastWrite+time.Minute+luck+time.Second
		// Luck also picks the strict jobs that have started by the time of the fault, and only those keep their claims.
		alike := slices.Equal(pending[false], pending[true])
		// A power-off that is under way when the machine returns leaves it off, with the jobs that are tied to it.
		fenced := !h.Hosts[0].on
		h.require(ours <= stock+luck+time.Second || waitedForWriter || !alike || fenced, "13: the jobs ran after %s, and with stock Nomad after %s", ours, stock)
		return h.Broken()
	})
}
