package e2e

import (
	"regexp"
	"slices"
	"testing"
	"time"

	"github.com/nomad-csi/nomad-csi/e2e/cluster"
	"github.com/nomad-csi/nomad-csi/e2e/storage"
)

// longestFailover is where a trial gives up, and reports that time instead.
const longestFailover = 10 * time.Minute

func (c *lab) timeToWrite(node string, from time.Time) time.Duration {
	took := longestFailover
	cluster.Within(longestFailover, func() bool {
		line, ok := c.FirstWrite("db", node, from)
		if ok {
			took = line.Time.Sub(from)
		}
		return ok
	})
	return took
}

func failover(name string, runs int, watched, busy bool) trial {
	return trial{name: name, runs: runs, options: twoWorkers, idle: !watched && !busy, measure: func(c *lab) {
		c.start(db)
		if watched {
			c.Watch(detachFences)
		}
		if busy {
			c.keepBusy()
		}
		c.PowerOff(victim)
		down := c.AwaitSilent(c.NodeID(victim))
		reportTime("node down to first write elsewhere", c.timeToWrite(survivor, down))
		if detaches := c.Calls(storage.Detach, "db"); len(detaches) > 0 {
			reportTime("node down to detach", detaches[0].Start.Sub(down))
			report("detach calls", float64(len(detaches)))
		}
		c.Empty(c.Damage())
	}}
}

var quietOurs = failover("quiet, nomad-csi", 5, true, false)

// BenchmarkFailover puts stock Nomad beside nomad-csi, with Nomad's default GC timers.
func BenchmarkFailover(b *testing.B) {
	measure(b, 3, failover("quiet, stock", 3, false, false), quietOurs,
		failover("busy, stock", 3, false, true), failover("busy, nomad-csi", 3, true, true))
}

// BenchmarkOurFailover is the part of BenchmarkFailover that is quick to run on each release.
func BenchmarkOurFailover(b *testing.B) { measure(b, 3, quietOurs, forcedDetach) }

var forcedDetach = trial{name: "volume detach -force -yes", runs: 3, options: twoWorkers, measure: func(c *lab) {
	c.start(db)
	c.killVictim("db")
	start := time.Now()
	c.succeeds(c.Ours("volume", "detach", "-force", "-yes", "db", victim))
	reportTime("run time", time.Since(start))
	c.AwaitWriter("db", survivor)
}}

var offAt = regexp.MustCompile(`(\S+) \[INFO\]  nomad-csi: the machine is off`)

func BenchmarkRepairs(b *testing.B) {
	measure(b, 3,
		trial{name: "strict job, fenced", runs: 3, options: twoWorkers, idle: true, measure: func(c *lab) {
			c.start(strictDB, storage.Share.Flag())
			watcher := c.Watch(cluster.Fence("include_disconnected = true"))
			c.Partition(victim)
			c.AwaitLog(watcher, "the machine is off")
			off, err := time.Parse("2006-01-02T15:04:05.000Z0700", offAt.FindStringSubmatch(watcher.Log())[1])
			c.NoError(err)
			c.AwaitLog(watcher, "released a claim")
			reportTime("power-off to claim freed", time.Since(off))
			reportTime("power-off to first write elsewhere", c.timeToWrite(survivor, off))
		}},
		trial{name: "blocked by a collected allocation", runs: 3, options: twoWorkers, measure: func(c *lab) {
			c.start(db)
			c.Watch("")
			c.collectWhileStorageRefuses()
			c.recoverOnceClientsAreQuiet()
			reportTime("storage recovers to first write", c.timeToWrite(victim, time.Now()))
		}},
		trial{name: "release_after = 10s", runs: 3, options: twoWorkers, measure: func(c *lab) {
			c.start(db)
			c.Watch(`plugin "*" { release_after = "10s" }`)
			c.PowerOff(victim)
			down := c.AwaitSilent(c.NodeID(victim))
			c.Await("the detach", func() bool { return len(c.Calls(storage.Detach, "db")) > 0 })
			reportTime("node down to detach", c.Calls(storage.Detach, "db")[0].Start.Sub(down))
		}})
}

func BenchmarkPassThrough(b *testing.B) {
	measure(b, 3, trial{name: "nomad version", runs: 1, measure: func(c *lab) {
		const runs = 101
		times := map[string][]time.Duration{}
		for range runs {
			for _, program := range []string{cluster.Nomad, cluster.Product} {
				start := time.Now()
				c.Zero(cluster.Command{Argv: []string{program, "version"}}.Run().Code)
				times[program] = append(times[program], time.Since(start))
			}
		}
		median := func(program string) time.Duration { return slices.Sorted(slices.Values(times[program]))[runs/2] }
		reportTime("stock", median(cluster.Nomad))
		reportTime("added by nomad-csi", median(cluster.Product)-median(cluster.Nomad))
	}})
}
