package guard_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

var (
	histories = flag.Int("sim.histories", 40, "how many histories of each kind to simulate")
	firstSeed = flag.Int("sim.seed", 0, "the seed of the first history")
)

func pick[T any](w *world, among ...T) T { return among[w.random.IntN(len(among))] }

// eachHistory runs the real guard on a machine with two writers, causes the faults, and then requires that it recovers.
func eachHistory(t *testing.T, faults func(*world)) {
	t.Parallel()
	for seed := *firstSeed; seed < *firstSeed+*histories && !t.Failed(); seed++ {
		synctest.Test(t, func(t *testing.T) {
			w := &world{random: rand.New(rand.NewPCG(uint64(seed), 0)), status: structs.NodeDown, delay: 20 * time.Millisecond, slowMounts: time.Second, wanted: 2}
			w.rate, w.claimsHidden, w.failoverTTL = 0.93+0.14*w.random.Float64(), pick(w, true, false), pick(w, window, 5*time.Minute)
			for i := range pick(w, 1, 3, 3) {
				w.servers = append(w.servers, &server{name: fmt.Sprint("server-", i)})
			}
			w.locked(func() {
				w.tell("%d servers, clock rate %.2f", len(w.servers), w.rate)
				w.elect(0)
				w.boot()
			})
			w.pass(30 * time.Second)
			faults(w)
			w.calm()
			w.locked(w.killGuard)
			w.running.Wait()
			if w.broken != "" {
				t.Errorf("with -sim.seed=%d -sim.histories=1:\n%s", seed, w.broken)
			}
		})
	}
}

func (w *world) calm() {
	w.locked(func() { w.onTimeout = nil })
	w.pass(10 * time.Second) // for a flap to end
	w.locked(func() {
		w.tell("calm")
		w.delay, w.lossOneIn, w.slowMounts, w.storageHangs, w.stragglers, w.agentUp = 20*time.Millisecond, 0, time.Second, false, false, !w.off
		w.agentStuck, w.wanted = false, 2
		for _, s := range w.servers {
			s.down, s.losesRequests, s.losesReplies, s.knows = false, false, false, w.leader
		}
	})
	recovered := false
	for try := 0; try < 30 && !recovered; try++ {
		w.pass(10 * time.Second)
		w.locked(func() {
			recovered = !w.covered && !w.barred && (w.duty.Binds() || w.isServer) && slices.ContainsFunc(w.allocs, func(a *alloc) bool { return a.running }) &&
				!slices.ContainsFunc(w.allocs, func(a *alloc) bool { return a.running && (a.frozen || a.sealed || a.outlives) })
		})
	}
	w.locked(func() { w.require(recovered, "no task writes, or one is left paused, once the faults have ended") })
}

func (w *world) cause(name string, fault func()) {
	w.locked(func() {
		w.tell("fault: %s", name)
		fault()
	})
}

func (w *world) stopServer(s *server, lasts time.Duration) {
	if s.down, s.knows = true, nil; s == w.leader {
		w.elect(w.upTo(time.Second))
	}
	w.after(lasts, func() { s.down, s.knows = false, w.leader })
}

func (w *world) restartGuard(takes time.Duration) {
	w.killGuard()
	w.after(takes, w.startGuard)
}

func (w *world) restartAgent(takes time.Duration) {
	w.agentUp = false
	w.after(takes, func() { w.agentUp = !w.off })
}

func (w *world) setJobs(wanted int) {
	w.wanted = wanted
	for _, a := range w.allocs {
		if wanted == 0 && w.agentUp && !w.covered && !a.frozen && !a.sealed && a.running {
			a.status, a.running, a.mounted, a.dirty = structs.AllocComplete, false, false, 0
		}
	}
}

func TestSimulationGivesNoSecondWriter(t *testing.T) {
	eachHistory(t, func(w *world) {
		w.locked(func() { w.pauseLimit, w.stragglers = pick(w, 0, 0, 30*time.Second), true })
		cut := func(servers []*server, requests, replies bool) func() {
			return func() {
				for _, s := range servers {
					s.losesRequests, s.losesReplies = requests, replies
				}
			}
		}
		type fault struct {
			name  string
			cause func()
		}
		for range 25 {
			var next fault
			var wait time.Duration
			w.locked(func() {
				next = pick(w, []fault{
					{"partition", cut(w.servers, true, true)},
					{"partition", cut(w.servers, true, true)},
					{"replies are lost", cut(w.servers, false, true)},
					{"heal", cut(w.servers, false, false)},
					{"heal", cut(w.servers, false, false)},
					{"heal", cut(w.servers, false, false)},
					{"only one server is reached", func() { cut(w.servers, true, true)(); cut(w.servers[:1], false, false)() }},
					{"the network changes", func() {
						w.delay, w.lossOneIn = pick(w, 20*time.Millisecond, time.Second, 3*time.Second), pick(w, 0, 0, 3)
					}},
					{"the leader's disk stalls", func() { w.logStalls = time.Now().Add(w.upTo(15 * time.Second)) }},
					{"partition, and the link flaps while the leader's disk holds the node's end back", func() {
						cut(w.servers, true, true)()
						w.onTimeout = func() {
							w.logStalls = time.Now().Add(3*time.Second + w.upTo(10*time.Second))
							w.after(w.upTo(time.Second), cut(w.servers, false, false))
							w.after(time.Second+w.upTo(7*time.Second), cut(w.servers, true, true))
						}
					}},
					{"the agent is stuck", func() {
						w.agentStuck = true
						w.after(w.upTo(2*time.Minute), func() { w.agentStuck = false })
					}},
					{"the jobs stop, or start again", func() { w.setJobs(2 - w.wanted) }},
					{"a task outlives its engine", func() {
						if i := slices.IndexFunc(w.allocs, func(a *alloc) bool { return a.running && !a.givenAway }); i >= 0 {
							w.allocs[i].outlives, w.allocs[i].status = true, structs.AllocFailed
						}
					}},
					{"election", func() { w.elect(w.upTo(30 * time.Second)) }},
					{"a server stops", func() { w.stopServer(pick(w, w.servers...), w.upTo(time.Minute)) }},
					{"the guard is killed", func() { w.restartGuard(w.upTo(time.Second)) }},
					{"the guard is killed for longer", func() { w.restartGuard(w.upTo(30 * time.Second)) }},
					{"the guard stalls, and is then killed", func() {
						if stall := w.upTo(9 * time.Second); w.guard != nil {
							w.guard.stalled = time.Now().Add(stall + step)
							w.after(stall, func() { w.restartGuard(w.upTo(20 * time.Second)) })
						}
					}},
					{"the agent dies", func() { w.restartAgent(w.upTo(2 * time.Minute)) }},
					{"the storage changes", func() {
						w.backlog, w.storageHangs, w.slowMounts = pick(w, 0, time.Second, 15*time.Second), w.random.IntN(4) == 0, pick(w, time.Second, 40*time.Second)
					}},
				}...)
				wait = w.upTo(pick(w, 3*time.Second, 15*time.Second, 30*time.Second))
			})
			w.cause(next.name, next.cause)
			w.pass(wait)
		}
	})
}

// Whatever a sound cluster does from day to day, no machine is reset and no task is ended, also under a heavy
// writer. Only the loss of an only server pauses a task, and not on that server's own machine.
func TestSimulationGivesNoFalseReset(t *testing.T) {
	eachHistory(t, func(w *world) {
		w.locked(func() {
			w.backlog, w.failoverTTL, w.isServer = pick(w, 0, 8*time.Second), 5*time.Minute, len(w.servers) == 1 && pick(w, true, false)
		})
		w.pass(10 * time.Second)
		for range 12 {
			var kind, pauses int
			w.locked(func() { kind, pauses = w.random.IntN(6), w.pauses })
			w.cause(fmt.Sprint("upkeep ", kind), []func(){
				func() { w.stopServer(pick(w, w.servers...), w.upTo(40*time.Second)) },
				func() { w.elect(w.upTo(40 * time.Second)) },
				func() { w.restartAgent(w.upTo(30 * time.Second)) },
				func() { w.restartGuard(w.upTo(4 * time.Second)) },
				func() { w.guard.stalled = time.Now().Add(w.upTo(4 * time.Second)) },
				func() { w.delay = w.upTo(300 * time.Millisecond) },
			}[kind])
			w.pass(55 * time.Second)
			w.locked(func() {
				w.require(w.resets == 0, "a false reset")
				w.require(w.kills == 0, "a task was ended")
				w.require(w.pauses == pauses || kind == 0 && len(w.servers) == 1 && !w.isServer, "a false pause")
			})
			if w.broken != "" {
				return
			}
		}
	})
}

func TestSimulationResetsNoMachineThatHasNoVolume(t *testing.T) {
	eachHistory(t, func(w *world) {
		w.cause("the jobs stop", func() { w.setJobs(0) })
		w.pass(2 * time.Second)
		w.locked(func() { w.setJobs(0) })
		w.pass(10 * time.Second)
		w.cause("the guard is killed", func() { w.restartGuard(time.Minute) })
		w.pass(70 * time.Second)
		w.locked(func() { w.require(w.resets == 0 && w.duty == structs.DutyIdle, "a reset, or a word that binds") })
	})
}

// A share whose server hangs is barred, and a block file system that is too slow is given up.
func TestSimulationResetsNoMachineForOneVolume(t *testing.T) {
	eachHistory(t, func(w *world) {
		w.locked(func() { w.backlog = time.Minute })
		w.pass(30 * time.Second)
		w.cause("partition", func() {
			w.storageHangs = !slices.ContainsFunc(w.allocs, func(a *alloc) bool { return a.Server == "" })
			for _, s := range w.servers {
				s.losesRequests = true
			}
		})
		w.pass(time.Minute)
		w.locked(func() { w.require(w.resets == 0, "a reset") })
	})
}
