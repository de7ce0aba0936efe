//go:build guest

package e2e

import (
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/nomad-csi/nomad-csi/e2e/cluster"
	"github.com/nomad-csi/nomad-csi/e2e/guest"
)

// The sandbox gets no flags, so these come from the environment.
var (
	soakEvents = numberIn("EVENTS", 3)
	soakGuests = numberIn("GUESTS", 1)
)

func numberIn(setting string, otherwise int) int {
	if number, err := strconv.Atoi(os.Getenv(setting)); err == nil {
		return number
	}
	return otherwise
}

// soakEvent returns its name, with what chance has chosen for it.
type soakEvent func(r *rig, random *rand.Rand) string

// soak deals each guest its share of events from a shuffled deck, so that every kind comes up.
func soak(t *testing.T, kinds []soakEvent, run func(r *rig, event func() string) string) {
	t.Parallel()
	for i := range soakGuests {
		t.Run(fmt.Sprint(i), func(t *testing.T) {
			inGuest(t, guest.Options{Docker: true, Servers: 1 + i%2*2}, func(r *rig) {
				r.setUp()
				r.runOn(false, allDisks...)
				r.Watch("")
				random := rand.New(rand.NewPCG(uint64(numberIn("SEED", 0)), uint64(i)))
				progress, err := os.Create(cluster.LogDir + "/soak.log")
				r.NoError(err)
				var deck []int
				for n := i; n < soakEvents; n += soakGuests {
					if len(deck) == 0 {
						deck = random.Perm(len(kinds))
					}
					outcome := run(r, func() string {
						name := kinds[deck[0]](r, random)
						t.Log(time.Now().Format(time.TimeOnly), "event:", name)
						return name
					})
					fmt.Fprintf(io.MultiWriter(os.Stdout, progress), "%s%s %s: %s\n", reportMark, time.Now().Format(time.TimeOnly), t.Name(), outcome)
					deck = deck[1:]
				}
			})
		})
	}
}

func seconds(random *rand.Rand, least, most int) time.Duration {
	return time.Duration(1000*least+random.IntN(1000*(most-least))) * time.Millisecond
}

// cutWhile is a partition that outlasts the leader's timer. The other fault comes at any time during the lease.
func cutWhile(name string, fault func(r *rig) (end func())) soakEvent {
	return func(r *rig, random *rand.Rand) string {
		r.Link.Set([]cluster.Link{cluster.Silent, cluster.Refusing, cluster.LosesRequests}[random.IntN(3)])
		wait := seconds(random, 0, 11)
		time.Sleep(wait)
		end := fault(r)
		r.AwaitSilent(r.nodeID)
		end()
		return fmt.Sprintf("%s (after %s)", name, wait)
	}
}

func inShell(line string) func(*rig) func() {
	return func(r *rig) func() {
		r.Try(line)
		return func() { r.Try("killall -CONT nomad-csi") }
	}
}

func stalls(disk string) func(*rig) func() {
	return func(r *rig) func() {
		r.files[disk].SignalAll(syscall.SIGSTOP)
		// What the server has received by then is no write of the guest's any more, so it gets the time to store that.
		end := time.AfterFunc(17*time.Second-r.Link.Since(), func() { r.files[disk].SignalAll(syscall.SIGCONT) })
		return func() { end.Reset(0) }
	}
}

func heavy(event soakEvent, among ...string) soakEvent {
	return func(r *rig, random *rand.Rand) string {
		disk := among[random.IntN(len(among))]
		r.weigh(disk)
		defer r.Try("rm -f /data/nomad/alloc/*/alloc/heavy")
		return event(r, random) + ", under a heavy writer on " + disk
	}
}

var partition = cutWhile("partition", inShell("true"))

var guestFaults = []soakEvent{
	partition,
	heavy(partition, allDisks...),
	cutWhile("partition, and the guard is killed", inShell("killall -9 nomad-csi")),
	cutWhile("partition, and the guard stalls", inShell("killall -STOP nomad-csi")),
	cutWhile("partition, and the agent is killed", inShell("killall -9 nomad; systemctl --no-block restart nomad")),
	cutWhile("partition, and SMB stalls", stalls("smb")),
	cutWhile("partition, and NFS stalls", stalls("nfs")),
	heavy(cutWhile("partition, and the disk is slow", func(r *rig) func() {
		r.SlowExt4(3)
		return func() { r.SlowExt4(1) }
	}), "ext4"),
	func(r *rig, random *rand.Rand) string {
		for range 3 {
			r.Link.Set(cluster.Silent)
			time.Sleep(seconds(random, 8, 24))
			r.Link.Set(cluster.Up)
			time.Sleep(seconds(random, 0, 2))
		}
		return "a flapping link"
	},
}

// No write may reach any storage from the moment at which the leader has the node down, until the node gets
// its volumes anew. That is stricter than no overlap, since a replacement elsewhere would start later.
func TestGuardSoakOfFaults(t *testing.T) {
	soak(t, guestFaults, func(r *rig, event func() string) string {
		r.setEligible(false)
		resets, running := len(r.Fired()), r.running()
		atDown, over := make(chan string, 1), make(chan struct{})
		go func() {
			defer close(atDown)
			for query := (&nomad.QueryOptions{WaitTime: time.Second}); ; {
				node, meta, err := r.API.Nodes().Info(r.nodeID, query)
				if err == nil && node.Status == nomad.NodeStatusDown {
					atDown <- r.state()
					return
				} else if err == nil {
					query.WaitIndex = meta.LastIndex
				}
				select {
				case <-over:
					return
				default:
				}
			}
		}()
		name := event()
		time.Sleep(3 * time.Second)
		r.Link.Set(cluster.Up)
		r.awaitGuest(func(*nomad.Node) bool { return true })
		close(over)
		outcome := "the claims held"
		// Where nothing has freed the claims, Nomad takes the allocations for running again some seconds after the node's return.
		state, held := <-atDown, false
		r.Await("the claims to hold or the mounts to go", func() bool {
			held = state == "" || maps.Equal(running, r.running())
			return held || r.isUnmounted()
		})
		if !held {
			r.Equal(state, r.state(), "a write after the node was down, in: %s", name)
			outcome = "no write after the node was down"
		}
		if len(r.Fired()) > resets {
			outcome += ", by a reset"
		}
		r.setEligible(true)
		r.recover()
		return name + ": " + outcome
	})
}

// recover evaluates the jobs, since with only one node each can have been tried before the plugin was back.
func (r *rig) recover() {
	for _, disk := range allDisks {
		r.Await(disk+" to run again", func() bool {
			if len(r.Allocs(disk, "running")) > 0 {
				return true
			}
			time.Sleep(2 * time.Second)
			_, _, _ = r.API.Jobs().ForceEvaluate(disk, nil) // it is tried again
			return false
		})
	}
	r.awaitWrites(allDisks...)
}

func upkeep(name, line string) soakEvent {
	return func(r *rig, _ *rand.Rand) string {
		r.sh(line)
		return name
	}
}

func (r *rig) eachServer(do func(int)) {
	for i := range max(1, r.options.Servers) {
		do(i)
	}
}

func rebootServers(r *rig, random *rand.Rand) string {
	r.eachServer(r.KillServer)
	away := seconds(random, 14, 50)
	time.Sleep(away)
	r.eachServer(r.StartServer)
	r.Leader()
	return fmt.Sprintf("a reboot of every server (%s)", away)
}

// shutdown is the one event after which the tasks have started again, as they would have without a guard.
const shutdown = "a shutdown of the cluster"

var harmlessEvents = []soakEvent{
	upkeep("a restart of Nomad", "systemctl restart nomad"),
	upkeep("an upgrade of Nomad", "systemctl stop nomad && sleep 16 && systemctl start nomad"),
	upkeep("an upgrade of the guard", "cp /usr/bin/nomad-csi /usr/bin/new && mv /usr/bin/new /usr/bin/nomad-csi && systemctl restart nomad-csi-guard"),
	upkeep("a crash of the guard", "killall -9 nomad-csi"),
	func(r *rig, random *rand.Rand) string {
		r.sh(fmt.Sprintf(`echo 'ports { http = %d }' >/etc/nomad.d/port.hcl && systemctl restart nomad`, 5000+random.IntN(1000)))
		return "a new HTTP port"
	},
	func(r *rig, _ *rand.Rand) string {
		leader := r.Leader()
		r.KillServer(leader)
		if r.options.Servers > 1 {
			r.Leader()
		}
		r.StartServer(leader)
		return "an election"
	},
	heavy(rebootServers, "ext4", "ext4", "nfs", "smb"),
	func(r *rig, random *rand.Rand) string {
		restart := time.AfterFunc(13*time.Second, func() { r.Try("systemctl restart nomad") })
		defer restart.Stop()
		return rebootServers(r, random) + ", and a restart of Nomad in the pause"
	},
	func(r *rig, random *rand.Rand) string {
		offs, lead := r.PowerOffs(), seconds(random, 0, 20)
		steps := []func(){func() { r.eachServer(r.KillServer) }, func() { r.Try("systemctl poweroff") }}
		first := random.IntN(2)
		steps[first]()
		time.Sleep(lead / time.Duration(1+first*4)) // a node that is off for a window loses its allocations, also with no guard
		steps[1-first]()
		r.Await("the power to go", func() bool { return r.PowerOffs() > offs })
		r.PowerOn()
		r.eachServer(r.StartServer)
		return fmt.Sprintf("%s (%s first)", shutdown, []string{"servers", "client"}[first])
	},
}

func TestGuardSoakOfHarmlessEvents(t *testing.T) {
	soak(t, harmlessEvents, func(r *rig, event func() string) string {
		before := r.running()
		name := event()
		r.Leader()
		time.Sleep(15 * time.Second) // for a pause to begin, if the event has led to one
		r.awaitWrites(allDisks...)
		r.AwaitPlugin(cluster.Plugin, 1, 1)
		r.Await("the allocations' status", func() bool { return len(r.running()) == len(before) })
		r.Empty(r.Fired(), name)
		if after := r.running(); strings.HasPrefix(name, shutdown) {
			r.Equal(slices.Sorted(maps.Keys(before)), slices.Sorted(maps.Keys(after)), name)
			time.Sleep(quiet)
		} else {
			r.Equal(before, after, name)
		}
		return name + ": no harm"
	})
}
