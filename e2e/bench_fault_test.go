package e2e

import (
	"cmp"
	"math/rand/v2"
	"regexp"
	"slices"
	"testing"
	"time"

	"github.com/nomad-csi/nomad-csi/e2e/checker"
	"github.com/nomad-csi/nomad-csi/e2e/cluster"
	"github.com/nomad-csi/nomad-csi/e2e/storage"
)

// loss is a way to lose a job, with Nomad's default timers and the dead machine's packets dropped.
type loss struct {
	name           string
	servers        int
	guarded, share bool
	// config is the watcher's, beside each server, and agents is added to Nomad's.
	config, agents string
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

// drainVictim returns the time of the job's last write there.
func drainVictim(c *lab, program string) time.Time {
	c.succeeds(c.Run(cluster.Command{Argv: append([]string{program}, c.drainLine()...)}))
	lines := slices.DeleteFunc(c.Lines("db"), func(line checker.Line) bool { return line.Node != victim })
	return lines[len(lines)-1].Time
}

const quickKeepAlive = "rpc {\nkeep_alive_interval = \"2s\"\nconnection_write_timeout = \"3s\"\n}"

var losses = []loss{
	{name: "client", config: askOnly, cause: vanish},
	{name: "leader-share", servers: 3, share: true, config: askOnly, cause: vanishAsLeader},
	{name: "leader-disk", servers: 3, config: askOnly, cause: vanishAsLeader},
	{name: "keep-alive-disk", servers: 3, config: askOnly, agents: quickKeepAlive, cause: vanishAsLeader},
	{name: "guarded-leader", servers: 3, guarded: true, share: true, cause: vanishAsLeader},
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
	{name: "drain", controllerOn: victim, cause: drainVictim},
	{name: "slow-drain", controllerOn: victim, cause: func(c *lab, program string) time.Time {
		c.slowPlugin()
		return drainVictim(c, program)
	}},
}

var releasingAt = regexp.MustCompile(`(\S+) \[INFO\]  nomad-csi: releasing a claim`)

func (f loss) trial(side, program string, runs int) trial {
	options := cluster.Options{Servers: f.servers, Workers: 2, Heartbeats: defaultHeartbeats, ExtraConfig: f.agents}
	if program == cluster.Product {
		options.Guarded, options.DropIn = f.guarded, f.config+"\n"
	}
	return trial{name: f.name + ", " + side, runs: runs, options: options, idle: program == cluster.Nomad, measure: func(c *lab) {
		var profile []string
		if f.share {
			profile = append(profile, storage.Share.Flag())
		}
		c.RunPlugin(cmp.Or(f.controllerOn, survivor), profile...)
		job := db
		job.RescheduleDelay = 30 * time.Second
		c.run(job)
		time.Sleep(2*time.Second + rand.N(10*time.Second)) // so that the fault falls anywhere between two heartbeats
		at := f.cause(c, program)
		reportTime("to writing", c.timeToWrite(survivor, at))
		// Up to here the time is the election's and ours. The rest is Nomad's waiting for the dead server.
		if release := releasingAt.FindStringSubmatch(c.Server(c.Leader()).Log()); f.servers > 1 && f.config != "" && release != nil {
			sent, err := time.Parse("2006-01-02T15:04:05.000Z0700", release[1])
			c.NoError(err)
			reportTime("to our first release call", sent.Sub(at))
		}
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
		if f.agents == "" && f.name != "leader-share" { // the guarded one has a share too
			trials = append(trials, f.trial("stock", cluster.Nomad, 2))
		}
	}
	measure(b, 1, trials...)
}
