package e2e

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/nomad-csi/nomad-csi/e2e/checker"
	"github.com/nomad-csi/nomad-csi/e2e/cluster"
)

// loss is a way to lose a job along with its plugin's only controller, with Nomad's default timers and the dead machine's packets dropped.
type loss struct {
	name string
	// config is the watcher's, beside the server.
	config string
	// cause returns when the clock starts. It is given the command line to use.
	cause func(c *lab, program string) time.Time
}

func vanish(c *lab, _ string) time.Time {
	at := time.Now()
	c.Vanish(victim)
	return at
}

// drainVictim returns the time of the job's last write there.
func drainVictim(c *lab, program string) time.Time {
	c.succeeds(c.Run(cluster.Command{Argv: append([]string{program}, c.drainLine()...)}))
	lines := slices.DeleteFunc(c.Lines("db"), func(line checker.Line) bool { return line.Node != victim })
	return lines[len(lines)-1].Time
}

var losses = []loss{
	{name: "controller", config: askOnly, cause: vanish},
	{name: "drain", cause: drainVictim},
	{name: "slow-drain", cause: func(c *lab, program string) time.Time {
		c.slowPlugin()
		return drainVictim(c, program)
	}},
}

func (f loss) trial(side, program string, runs int) trial {
	options := cluster.Options{Workers: 2, Heartbeats: defaultHeartbeats}
	if program == cluster.Product {
		options.DropIn = f.config + "\n"
	}
	return trial{name: f.name + ", " + side, runs: runs, options: options, idle: program == cluster.Nomad, measure: func(c *lab) {
		c.RunPlugin(victim)
		job := db
		job.RescheduleDelay = 30 * time.Second
		c.run(job)
		time.Sleep(2*time.Second + rand.N(10*time.Second)) // so that the fault falls anywhere between two heartbeats
		at := f.cause(c, program)
		reportTime("to writing", c.timeToWrite(survivor, at))
		c.Empty(c.Damage())
	}}
}

// Stock's times are in a benchmark of their own, since they take minutes.
func BenchmarkFromTheFault(b *testing.B) {
	for _, f := range losses {
		b.Run(f.name, func(b *testing.B) { measure(b, 5, f.trial("nomad-csi", cluster.Product, 10)) })
	}
}

func BenchmarkWatcherAsAJob(b *testing.B) {
	measure(b, 5, trial{name: "nomad-csi", runs: 10, options: cluster.Options{Workers: 2, Heartbeats: defaultHeartbeats}, measure: func(c *lab) {
		c.start(db)
		c.runFencingWatcherJob()
		time.Sleep(rand.N(10 * time.Second))
		at := time.Now()
		c.vanishWithFileFence()
		reportTime("to writing", c.timeToWrite(survivor, at))
	}})
}

func BenchmarkStockFromTheFault(b *testing.B) {
	var trials []trial
	for _, f := range losses {
		trials = append(trials, f.trial("stock", cluster.Nomad, 2))
	}
	measure(b, 1, trials...)
}
