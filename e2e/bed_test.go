//go:build bed

package e2e

import (
	"encoding/json"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	nomad "github.com/hashicorp/nomad/api"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/nomad-csi/nomad-csi/api"
	"github.com/nomad-csi/nomad-csi/e2e/bed"
	"github.com/nomad-csi/nomad-csi/e2e/checker"
	"github.com/nomad-csi/nomad-csi/e2e/cluster"
	"github.com/nomad-csi/nomad-csi/e2e/jobs"
	"github.com/nomad-csi/nomad-csi/e2e/sandbox"
	"github.com/nomad-csi/nomad-csi/e2e/storage"
)

var getBedTools = sync.OnceValue(func() error {
	if sandbox.Inside() {
		return nil
	}
	return bed.GetPackage("..", tools.Dir)
})

var getEBS = sync.OnceValue(func() error {
	if sandbox.Inside() {
		return nil
	}
	return bed.GetEBS(tools.Dir)
})

// ward is a bed under test.
type ward struct {
	*bed.Bed
	*require.Assertions
}

func onBed(t *testing.T, options bed.Options, body func(b ward)) {
	t.Helper()
	needs(t, "1.11.2", "settings and policies as the bed has them")
	require.NoError(t, getBedTools())
	isolated(t, func() {
		b := ward{bed.Start(t, tools, options), require.New(t)}
		body(b)
		for _, m := range b.Machines {
			if m.On() {
				b.Equal("0", m.Strays(), "something on %s tried an address outside the bed", m.Name)
			}
		}
	})
}

func (b ward) follower() *bed.Machine { return b.Others(b.Leader())[0] }

func (b ward) awaitMove(kind bed.Kind, from *bed.Machine) (first checker.Line) {
	b.Await(string(kind)+" to write elsewhere", func() (moved bool) {
		first, moved = b.Moved(kind, from)
		return moved
	})
	return first
}

func (b ward) awaitLog(m *bed.Machine, words string) {
	b.Await(words+" on "+m.Name, func() bool { return strings.Contains(m.Log(), words) })
}

// awaitFence waits until the watchers have stored that the fence calls every machine on.
func (b ward) awaitFence() {
	b.Await("the fence to be believed", func() bool {
		believed := 0
		query := &nomad.QueryOptions{Namespace: "nomad-csi"}
		listed, _, _ := b.API.Variables().PrefixList("node/", query)
		for _, stub := range listed {
			if stored, _, err := b.API.Variables().Read(stub.Path, query); err == nil && strings.Contains(stored.Items["record"], "said_on") {
				believed++
			}
		}
		return believed == len(b.Machines)
	})
}

// forecast gives the seconds for each kind of storage.
func (b ward) forecast(victim *bed.Machine, cutOff bool) map[bed.Kind]float64 {
	result := b.Others(victim)[0].Operate(b.Looker, "nomad-csi csi protection -json -node "+victim.Name)
	var protection api.Protection
	b.NoError(json.Unmarshal([]byte(result.Stdout), &protection), result.Output())
	seconds := map[bed.Kind]float64{}
	for _, v := range protection.Volumes {
		seconds[bed.Kind(v.VolumeID)] = float64(map[bool]api.Forecast{false: v.PowerCut, true: v.Partition}[cutOff].Seconds)
	}
	return seconds
}

// Nomad alone would wait five minutes here, which is longer than the test does.
func TestBedLeaderLosesPowerUnderAJobOnEBS(t *testing.T) {
	require.NoError(t, getEBS())
	onBed(t, bed.Options{Fenced: true}, func(b ward) {
		b.RunPlugins(bed.EBS)
		leader := b.Leader()
		b.RunJobs(leader, jobs.Writer{}, bed.EBS)
		b.awaitFence()
		time.Sleep(time.Second)
		leader.PowerOff()
		first := b.awaitMove(bed.EBS, leader)
		b.awaitLog(b.Leader(), "purged a node that is off")

		taker := b.Named(first.Node)
		journals := b.Journals(bed.EBS)
		data, _ := filepath.Glob(taker.Path("/opt/nomad/client/csi/node/ebs/per-alloc/" + first.Alloc + "/*/*/data"))
		b.Len(data, 1)
		onDisk, err := checker.ReadLines(data[0])
		b.NoError(err)
		b.Empty(checker.History{Journals: journals, Disks: map[string][]checker.Line{string(bed.EBS): onDisk},
			Outages: []checker.Outage{{Node: leader.Name}}}.Check())
		b.Equal(leader.Name, onDisk[0].Node, "the disk has not moved")
	})
}

func TestBedPurgedNodeComesBackAsItWas(t *testing.T) {
	onBed(t, bed.Options{Fenced: true}, func(b ward) {
		b.RunPlugins(bed.Share, bed.Disk)
		victim, leader := b.follower(), b.Leader()
		b.RunJobs(victim, jobs.Writer{}, bed.Share, bed.Disk)
		b.awaitFence()
		_, err := b.API.Nodes().ToggleEligibility(b.Node(victim).ID, false, nil)
		b.NoError(err)
		victim.PowerOff()
		b.awaitMove(bed.Share, victim)
		b.awaitMove(bed.Disk, victim)
		b.Nil(b.Node(victim))
		b.awaitLog(leader, "rejecting this machine's calls")

		victim.PowerOn()
		b.AwaitWell()
		b.Await("the node to be ineligible again", func() bool { return b.Node(victim).SchedulingEligibility == nomad.NodeSchedulingIneligible })
		b.Empty(leader.Do("nft list tables"), "a live server is rejected")
		b.Empty(b.Damage())
	})
}

func TestBedGuardedLeaderIsCutOff(t *testing.T) {
	onBed(t, bed.Options{Guarded: true}, func(b ward) {
		b.RunPlugins(bed.Share, bed.Disk)
		leader := b.Leader()
		b.RunJobs(leader, jobs.Writer{}, bed.Share, bed.Disk)
		leader.CutOff()
		b.awaitMove(bed.Share, leader)
		b.awaitMove(bed.Disk, leader)
		leader.Heal()
		b.AwaitWell()
		b.Empty(b.Damage())
	})
}

// The replacement's retry goes to the dead server and fails, and with that write Nomad frees the old writer's claim.
func TestBedWriterThatIsCutOffIsPoweredOffBeforeItsSuccessorStarts(t *testing.T) {
	onBed(t, bed.Options{Fenced: true}, func(b ward) {
		b.RunPlugins(bed.Share)
		victim := b.follower()
		b.RunJobs(victim, jobs.Writer{RescheduleDelay: 5 * time.Second}, bed.Share)
		b.awaitFence()
		victim.CutOff()
		b.awaitMove(bed.Share, victim)
		b.False(victim.On())
		b.Empty(b.Damage())
	})
}

func TestBedDockerJobOutlivesItsMountAndItsMachine(t *testing.T) {
	onBed(t, bed.Options{Guarded: true}, func(b ward) {
		b.RunPlugins(bed.Disk)
		victim, leader := b.follower(), b.Leader()
		b.RunJobs(victim, jobs.Writer{}, bed.Disk)
		b.awaitLog(victim, "observes this node")
		b.Inject(storage.List, storage.Fault{Code: codes.Unavailable}) // which would show it too, and often first
		b.NoError(b.Storage.Detach(string(bed.Disk), b.Hosts(string(bed.Disk))[0]))
		b.awaitLog(leader, "a task's mount is dead")
		b.Inject(storage.List, storage.Fault{})
		first := b.awaitMove(bed.Disk, victim)
		b.awaitLog(leader, "gave a node its eligibility back")

		// Nomad marks a leader's node down late, so the job must be on a follower.
		if first.Node == leader.Name {
			_, err := b.API.Nodes().ToggleEligibility(b.Node(leader).ID, false, nil)
			b.NoError(err)
			says(t, 0, leader.Operate(b.Operator, "nomad-csi alloc stop -detach "+first.Alloc))
			b.Await("the job to leave the leader", func() bool { return len(b.Journals(bed.Disk)) == 3 })
		}
		holder := b.AwaitAlloc(string(bed.Disk), nomad.AllocClientStatusRunning).NodeName
		victim = b.Named(holder)
		writers := len(b.Journals(bed.Disk))
		victim.PowerOff()
		b.Await("the job to move", func() bool { return len(b.Journals(bed.Disk)) > writers })
		victim.PowerOn()
		b.AwaitWell()
		says(t, 0, leader.Operate(b.Operator, "nomad-csi node drain -enable -yes "+b.Node(victim).ID))
		b.awaitLog(leader, "ended an allocation that was told to stop")
		b.Await("every ghost to end", func() bool {
			return len(b.Allocs(string(bed.Disk), nomad.AllocClientStatusPending))+len(b.Allocs(string(bed.Disk), nomad.AllocClientStatusRunning)) == 1
		})
		b.False(slices.ContainsFunc(b.Damage(), func(v checker.Violation) bool { return v.Harm != checker.PulledDisk }))
	})
}

func says(t require.TestingT, code int, result cluster.Result, words ...string) {
	require.Equal(t, code, result.Code, result.Output())
	for _, wanted := range words {
		require.Contains(t, strings.Join(strings.Fields(result.Output()), " "), wanted)
	}
}

func TestBedOperatorWithACliCertificate(t *testing.T) {
	onBed(t, bed.Options{}, func(b ward) {
		b.RunPlugins(bed.Disk)
		leader := b.Leader()
		victim, here := b.Others(leader)[0], b.Others(leader)[1]
		b.RunJobs(victim, jobs.Writer{Strict: true}, bed.Disk)

		for _, command := range []string{"csi status", "csi doctor", "csi history", "volume status disk", "plugin status disk"} {
			says(t, 0, here.Operate(b.Looker, "nomad-csi "+command), "may not read")
		}
		says(t, 2, here.Operate(b.Looker, "nomad-csi csi protection"), "disk")
		says(t, 1, here.Operate(b.Looker, "nomad-csi csi pause"), "the token needs")
		says(t, 1, here.Operate("", "nomad-csi csi doctor"), "you gave no token")
		says(t, 1, here.Operate("", "nomad-csi csi watch"), bed.ConfigPath, "permission denied")
		here.Put("/home/operator/new.hcl", 0o644, "id = \"new\"\ntype = \"csi\"\nplugin_id = \"disk\"\nname = \"new\"\n"+
			"capability {\naccess_mode = \"single-node-writer\"\nattachment_mode = \"file-system\"\n}\n")
		says(t, 0, here.Operate(b.Operator, "nomad-csi volume create /home/operator/new.hcl"))
		says(t, 0, here.Operate(b.Operator, "nomad-csi volume delete new"))
		validated := here.Try("nomad-csi csi config validate")
		says(t, 0, validated, "is valid")
		b.Empty(validated.Stderr)

		// A bad config is refused, and a good one takes this machine's watcher out of the operator's sight.
		here.Put(bed.ConfigPath, 0o640, "api { listen = 7")
		b.NotZero(here.Try("systemctl reload nomad").Code)
		b.awaitLog(here, "keeping the old config")
		says(t, 0, here.Operate(b.Looker, "nomad-csi csi doctor"))
		listen := func(m *bed.Machine, address string) {
			m.Put(bed.ConfigPath, 0o640, b.Config()+`api { listen = "`+address+`" }`)
			m.Do("systemctl reload nomad")
			b.awaitLog(m, "serving the API: address="+address)
		}
		listen(here, "127.0.0.1:4700")
		says(t, 1, here.Operate(b.Looker, "nomad-csi csi doctor"), "no watcher was found", "sudo -E", "0.0.0.0:4649")
		says(t, 0, here.Try("nomad-csi csi doctor -config /dev/null", bed.OperatorEnv(b.Looker)...))
		listen(leader, leader.Address+":4649")

		victim.PowerOff()
		says(t, 0, here.Operate(b.Operator, "nomad-csi node out-of-service -yes "+victim.Name))
		b.awaitMove(bed.Disk, victim)
		b.Empty(b.Damage())

		victim.PowerOn()
		b.Await("the watcher to start again", func() bool { return strings.Count(victim.Log(), "watching the region") == 2 })
		b.NotContains(victim.Log()[strings.LastIndex(victim.Log(), "nomad-csi: starting"):], "token needs", "a restart reads as a missing right")
	})
}
