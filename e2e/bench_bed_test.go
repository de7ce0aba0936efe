//go:build bed

package e2e

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"
	"github.com/stretchr/testify/require"

	"github.com/nomad-csi/nomad-csi/api"
	"github.com/nomad-csi/nomad-csi/e2e/bed"
	"github.com/nomad-csi/nomad-csi/e2e/cluster"
	"github.com/nomad-csi/nomad-csi/e2e/jobs"
)

const (
	bedRuns = 10
	// bedPatience is what a job that has not moved by then counts as.
	bedPatience = 2 * time.Minute
)

// bedTrial gives each run a new bed. Those of one wave share two cores, so none measures while another starts.
func bedTrial(b *testing.B, name string, runs int, options bed.Options, prepare func(ward) (measure func(turn func()))) trial {
	require.NoError(b, getBedTools())
	return trial{name: name, runs: runs, own: func() {
		lock := func(name string, how int) *os.File {
			file, err := os.Create(tools.Dir + "/" + name)
			require.NoError(b, err)
			require.NoError(b, syscall.Flock(int(file.Fd()), how))
			b.Cleanup(func() { file.Close() })
			return file
		}
		starting := lock("starting.lock", syscall.LOCK_SH)
		measure := prepare(ward{bed.Start(b, tools, options), require.New(b)})
		starting.Close()
		lock("starting.lock", syscall.LOCK_EX).Close()
		measure(func() { lock("turn.lock", syscall.LOCK_EX) })
	}}
}

// bedFault is a way to lose a machine that has a job on each kind of storage.
type bedFault struct {
	name           string
	leader, cutOff bool
	kinds          []bed.Kind
}

var (
	shareAndDisk = []bed.Kind{bed.Share, bed.Disk}
	bedFaults    = []bedFault{
		{name: "follower-power", kinds: shareAndDisk}, {name: "leader-power", leader: true, kinds: shareAndDisk},
		{name: "follower-cut", cutOff: true, kinds: shareAndDisk}, {name: "leader-cut", leader: true, cutOff: true, kinds: shareAndDisk},
	}
)

func (f bedFault) prepare(b ward, job jobs.Writer) *bed.Machine {
	b.RunPlugins(f.kinds...)
	victim := f.pick(b)
	b.RunJobs(victim, job, f.kinds...)
	return victim
}

func (f bedFault) pick(b ward) *bed.Machine {
	if f.leader {
		return b.Leader()
	}
	return b.Others(b.Leader())[rand.N(2)]
}

func (f bedFault) stage(b ward, victim *bed.Machine, stock bool) {
	b.Equal(f.leader, b.Leader() == victim, "the leader has changed")
	at := time.Now()
	map[bool]func(){false: victim.PowerOff, true: victim.CutOff}[f.cutOff]()
	f.report(b, victim, at, stock)
}

func (f bedFault) trial(b *testing.B, options bed.Options) trial {
	return bedTrial(b, f.name, bedRuns, options, func(b ward) func(func()) {
		victim := f.prepare(b, jobs.Writer{})
		if options.Fenced {
			b.awaitFence()
		}
		return func(turn func()) {
			// The fault falls anywhere between two heartbeats. The slow ones can overlap, since they mostly wait.
			if time.Sleep(rand.N(10 * time.Second)); options.Fenced {
				turn()
				time.Sleep(time.Second + rand.N(time.Second))
			}
			f.stage(b, victim, options.Stock)
		}
	})
}

func (f bedFault) report(b ward, victim *bed.Machine, since time.Time, stock bool) {
	cluster.Within(bedPatience, func() bool {
		return !slices.ContainsFunc(f.kinds, func(kind bed.Kind) bool { _, moved := b.Moved(kind, victim); return !moved })
	})
	time.Sleep(time.Second / 2)
	for _, kind := range f.kinds {
		took := bedPatience
		if first, moved := b.Moved(kind, victim); moved {
			took = first.Time.Sub(since)
		}
		if reportTime(string(kind), took); stock && b.Overlap(kind) > 0 {
			report(string(kind)+", runs with two writers", 1)
		}
		b.True(stock || b.Overlap(kind) == 0, "two writers on %s", kind)
	}
}

// BenchmarkBedForecasts holds what "csi protection" says before a fault, and "csi history" after it, to the journals.
func BenchmarkBedForecasts(b *testing.B) {
	var trials []trial
	for _, f := range bedFaults {
		for _, fenced := range []bool{false, true} {
			if fenced && f.cutOff {
				continue
			}
			name := f.name + map[bool]string{false: ", guard", true: ", fence"}[fenced]
			trials = append(trials, bedTrial(b, name, 1, bed.Options{Fenced: fenced, Guarded: !fenced}, func(b ward) func(func()) {
				victim := f.prepare(b, jobs.Writer{})
				if fenced {
					b.awaitFence()
				}
				return func(func()) { f.compare(b, victim) }
			}))
		}
	}
	measure(b, 2, trials...)
}

func (f bedFault) compare(b ward, victim *bed.Machine) {
	time.Sleep(2*time.Second + rand.N(10*time.Second))
	foretold, at := b.forecast(victim, f.cutOff), time.Now()
	map[bool]func(){false: victim.PowerOff, true: victim.CutOff}[f.cutOff]()
	var longest float64
	for _, kind := range f.kinds {
		took := b.awaitMove(kind, victim).Time.Sub(at).Seconds()
		longest = max(longest, took)
		report(string(kind)+", the move less its forecast, s", took-foretold[kind])
	}
	var history api.History
	b.Await("the story's end", func() bool {
		result := b.Others(victim)[0].Operate(b.Looker, "nomad-csi csi history -json -node "+victim.Name)
		return json.Unmarshal([]byte(result.Stdout), &history) == nil && len(history.Stories) == 1 && history.Stories[0].OutageSeconds > 0
	})
	report("the history less the journals, s", history.Stories[0].OutageSeconds-longest)
}

// Even idle beds slow Docker's start, which is much of these times, so the waves are small.
func BenchmarkBedFence(b *testing.B) {
	require.NoError(b, getEBS())
	for _, f := range append(bedFaults[:2:2], bedFault{name: "leader-ebs", leader: true, kinds: []bed.Kind{bed.EBS}}) {
		b.Run(f.name, func(b *testing.B) { measure(b, 2, f.trial(b, bed.Options{Fenced: true})) })
	}
}

func BenchmarkBedGuard(b *testing.B) {
	for _, role := range []string{"follower", "leader"} {
		b.Run(role, func(b *testing.B) {
			var trials []trial
			for _, f := range bedFaults {
				if t := f.trial(b, bed.Options{Guarded: true}); strings.HasPrefix(f.name, role) {
					t.row, t.runs = role, bedRuns/2
					trials = append(trials, t)
				}
			}
			measure(b, 2, trials...)
		})
	}
}

func BenchmarkBedStock(b *testing.B) {
	for _, f := range bedFaults {
		b.Run(f.name, func(b *testing.B) { measure(b, 5, f.trial(b, bed.Options{Stock: true})) })
	}
}

// The jobs are strict, so that Nomad does not move them before the word.
func BenchmarkBedWord(b *testing.B) {
	var trials []trial
	for _, seconds := range []time.Duration{1, 10, 25, 40, 55, 70, 85, 100, 115, 130} {
		t := bedTrial(b, fmt.Sprintf("word after %3d s", seconds), 1, bed.Options{}, func(b ward) func(func()) {
			victim := bedFaults[0].prepare(b, jobs.Writer{Strict: true})
			return func(func()) {
				victim.PowerOff()
				time.Sleep(seconds * time.Second)
				at := time.Now()
				b.Zero(b.Others(victim)[rand.N(2)].Operate(b.Operator, "nomad-csi node out-of-service -yes "+victim.Name).Code)
				bedFaults[0].report(b, victim, at, false)
			}
		})
		trials = append(trials, t)
	}
	measure(b, 5, trials...)
}

// BenchmarkBedElections cuts the leader off, and sees whether one of the two healthy nodes runs out of
// failover_heartbeat_ttl. Each has a job, which would be lost then.
func BenchmarkBedElections(b *testing.B) {
	const beds, each, failoverTTL = 5, 10, 20 * time.Second
	for name, options := range map[string]bed.Options{
		"guarded": {Guarded: true}, "unguarded": {AgentConfig: fmt.Sprintf("server { failover_heartbeat_ttl = %q }", failoverTTL)},
	} {
		b.Run(name, func(b *testing.B) {
			measure(b, beds, bedTrial(b, name, beds, options, func(b ward) func(func()) {
				b.Submit(bed.JobText(`job "everywhere" {
					type = "system"
					group "g" {
						task "t" {
							driver = "raw_exec"
							config {
								command = "/bin/sleep"
								args    = ["1d"]
							}
						}
					}
				}`))
				return func(func()) {
					for range each {
						b.elect(failoverTTL)
					}
				}
			}))
		})
	}
}

func (b ward) elect(failoverTTL time.Duration) {
	time.Sleep(rand.N(10 * time.Second))
	var running []*nomad.AllocationListStub
	b.Await("the job on every machine", func() bool {
		all, _, _ := b.API.Jobs().Allocations("everywhere", false, nil) // a server that returns can cause an election
		running = slices.DeleteFunc(all, func(a *nomad.AllocationListStub) bool { return a.DesiredStatus != "run" || a.ClientStatus != "running" })
		return len(running) == len(b.Machines)
	})
	old := b.Leader()
	old.CutOff()
	b.Leader()
	time.Sleep(failoverTTL + 3*time.Second)
	lost := 0.0
	for _, before := range running {
		var now *nomad.Allocation
		b.Await("a leader", func() bool {
			now, _, _ = b.API.Allocations().Info(before.ID, nil)
			return now != nil
		})
		if before.NodeName != old.Name && (now.DesiredStatus != "run" || now.ClientStatus != "running") {
			lost++
		}
	}
	report("allocations lost by healthy nodes, in each election", lost)
	old.Heal()
	b.AwaitWell()
}

// BenchmarkBedSetup runs setup on one plain machine after another, under running jobs, and then loses a machine.
func BenchmarkBedSetup(b *testing.B) {
	var trials []trial
	for _, f := range bedFaults {
		trials = append(trials, bedTrial(b, f.name, 2, bed.Options{Plain: true}, func(b ward) func(func()) {
			b.RunPlugins(f.kinds...)
			b.Register(cluster.Volume{ID: "during", Plugin: string(bed.Share)})
			b.Submit(jobs.Writer{Name: "during", Volume: "during", Docker: true})
			b.AwaitAlloc("during", nomad.AllocClientStatusRunning)
			return func(func()) {
				began := time.Now()
				for _, m := range b.Machines {
					b.Zero(m.Administer(setUp).Code)
				}
				b.Zero(b.Machines[0].Operate(b.Looker, "nomad-csi csi protection").Code)
				reportTime("setup", time.Since(began))
				reportTime("the longest gap in a job's writes", b.LongestGap("during"))
				victim := f.pick(b)
				b.RunJobs(victim, jobs.Writer{}, f.kinds...)
				time.Sleep(2*time.Second + rand.N(10*time.Second))
				f.stage(b, victim, false)
			}
		}))
	}
	measure(b, 2, trials...)
}
