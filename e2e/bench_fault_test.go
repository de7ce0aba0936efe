package e2e

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/nomad-csi/nomad-csi/e2e/checker"
	"github.com/nomad-csi/nomad-csi/e2e/cluster"
	"github.com/nomad-csi/nomad-csi/e2e/storage"
)

// loss is a way to lose a job, with Nomad's default timers and the dead machine's packets dropped.
type loss struct {
	name    string
	servers int
	guarded bool
	// config is the watcher's, beside each server.
	config string
	// controllerOn is the survivor unless set.
	controllerOn string
	// cause returns when the clock starts. It is given the command line to use.
	cause func(c *lab, program string) time.Time
}

func vanish(c *lab, _ string) time.Time {
	at := time.Now()
	c.Vanish(victim)
	return at
}

func vanishAsLeader(c *lab, _ string) time.Time {
	leader, at := c.Leader(), time.Now()
	c.VanishServer(leader)
	c.Vanish(victim)
	return at
}

var losses = []loss{
	{name: "client", config: askOnly, cause: vanish},
	{name: "leader", servers: 3, config: askOnly, cause: vanishAsLeader},
	{name: "guarded-leader", servers: 3, guarded: true, cause: vanishAsLeader},
	{name: "word", cause: func(c *lab, program string) time.Time {
		c.Vanish(victim)
		at := time.Now()
		if program == cluster.Product {
			c.succeeds(c.Ours("node", "out-of-service", "-yes", victim))
		} else {
			c.Stock("volume", "detach", "db", c.NodeID(victim)) // it fails
		}
		return at
	}},
	{name: "controller", config: askOnly, controllerOn: victim, cause: vanish},
	{name: "drain", controllerOn: victim, cause: func(c *lab, program string) time.Time {
		c.slowPlugin()
		c.succeeds(c.Run(cluster.Command{Argv: append([]string{program}, c.drainLine()...)}))
		lines := slices.DeleteFunc(c.Lines("db"), func(line checker.Line) bool { return line.Node != victim })
		return lines[len(lines)-1].Time
	}},
}

func (f loss) trial(side, program string, runs int) trial {
	options := cluster.Options{Servers: f.servers, Workers: 2, Heartbeats: defaultHeartbeats}
	if program == cluster.Product {
		options.Guarded, options.DropIn = f.guarded, f.config+"\n"
	}
	return trial{name: f.name + ", " + side, runs: runs, options: options, idle: program == cluster.Nomad, measure: func(c *lab) {
		var profile []string
		if f.guarded {
			profile = append(profile, storage.Share.Flag())
		}
		c.RunPlugin(cmp.Or(f.controllerOn, survivor), profile...)
		job := db
		job.RescheduleDelay = 30 * time.Second
		c.run(job)
		time.Sleep(2*time.Second + rand.N(10*time.Second)) // so that the fault falls anywhere between two heartbeats
		reportTime("to writing", c.timeToWrite(survivor, f.cause(c, program)))
		c.Empty(c.Damage())
	}}
}

// BenchmarkFromTheFault gives the times that users see. Stock's are in a benchmark of their own, since they take minutes.
func BenchmarkFromTheFault(b *testing.B) {
	for _, f := range losses {
		b.Run(f.name, func(b *testing.B) { measure(b, 5, f.trial("nomad-csi", cluster.Product, 10)) })
	}
}

func BenchmarkStockFromTheFault(b *testing.B) {
	var trials []trial
	for _, f := range losses {
		trials = append(trials, f.trial("stock", cluster.Nomad, 2))
	}
	measure(b, 1, trials...)
}
