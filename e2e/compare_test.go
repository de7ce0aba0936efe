//go:build compare

package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/nomad-csi/nomad-csi/e2e/checker"
	"github.com/nomad-csi/nomad-csi/e2e/cluster"
	"github.com/nomad-csi/nomad-csi/e2e/storage"
)

const (
	// Nomad's claim GC comes every five minutes by default.
	quickClaimGC = "server {\ncsi_volume_claim_gc_interval = \"1m\"\ncsi_volume_claim_gc_threshold = \"1s\"\n}"
	// giveUpAfter allows for two GCs and the client's longest retry.
	giveUpAfter = 200 * time.Second
	// settleFor is how long the job must write in one place for a run to end.
	settleFor = 12 * time.Second
	// noise covers heartbeats, a returning client's batching, and clusters that share the cores.
	noise      = 10 * time.Second
	resultsDir = "../bin/compare"
)

// kindsOfStorage has one profile for each answer to "does a detach stop the writer, and can that be seen?".
var kindsOfStorage = []storage.Profile{storage.Share, storage.Ceph, storage.Linstor, storage.EBS, storage.Scaleway}

// side is what runs beside Nomad.
type side string

const (
	stockAlone  side = "stock"
	withWatcher side = "watcher"
	withGuard   side = "guard"
	withFence   side = "fence"
)

var sides = []side{stockAlone, withWatcher, withGuard, withFence}

// options give every side the heartbeats that a guard needs.
func (s side) options() cluster.Options {
	return guarded(func(o *cluster.Options) {
		o.ServerConfig, o.Guarded, o.Observed = quickClaimGC, s == withGuard, s == withWatcher || s == withFence
	})
}

func (s side) watch(c *lab) (watcher *cluster.Process) {
	switch s {
	case stockAlone:
		return nil
	case withFence:
		watcher = c.watchFences(cluster.Fence(""))
	default:
		watcher = c.Watch("")
	}
	c.AwaitLog(watcher, "remembered a plugin")
	return watcher
}

type fault struct {
	name         string
	controllerOn string
	cause        func(c *lab)
}

func rebootAfterDown(wait time.Duration) func(*lab) {
	return func(c *lab) {
		c.killVictim("db")
		time.Sleep(wait)
		c.PowerOn(victim)
	}
}

var faults = []fault{
	{"power-cut", survivor, func(c *lab) { c.killVictim("db") }},
	{"reboot-at-once", survivor, func(c *lab) { c.PowerOff(victim); c.PowerOn(victim) }},
	{"reboot-3s-after-down", survivor, rebootAfterDown(3 * time.Second)},
	{"reboot-16s-after-down", survivor, rebootAfterDown(16 * time.Second)},
	{"partition", survivor, func(c *lab) { c.Partition(victim); c.AwaitAlloc("db", "lost") }},
	{"partition-and-heal", survivor, func(c *lab) {
		c.Partition(victim)
		c.AwaitAlloc("db", "lost")
		time.Sleep(16 * time.Second)
		c.Heal(victim)
		c.PowerOn(victim) // if a fence has switched it off
	}},
	{"agent-restart", survivor, func(c *lab) { c.RestartAgent(victim); time.Sleep(settleFor) }},
	{"reinstall", survivor, func(c *lab) { c.Reinstall(victim) }},
	{"purge", survivor, func(c *lab) { c.killVictim("db"); c.Purge(victim) }},
	{"controller-lost", victim, func(c *lab) { c.killVictim("db") }},
}

// outcome is one run of one fault.
type outcome struct {
	// Outage is the longest time with no write. It is giveUpAfter if the job never wrote again.
	Outage             time.Duration
	TwoWriters, NoDisk bool
	// WeWrote is false if the watcher made no write that could touch a volume, which leaves a stock cluster.
	WeWrote bool
}

func (o outcome) String() string {
	text := fmt.Sprintf("%.0f", o.Outage.Seconds())
	if o.Outage >= giveUpAfter {
		text = "stuck"
	}
	return text + map[bool]string{true: " W"}[o.TwoWriters] + map[bool]string{true: " D"}[o.NoDisk]
}

func (o outcome) isSafer(other outcome) bool {
	return other.TwoWriters && !o.TwoWriters || other.NoDisk && !o.NoDisk
}

func (o outcome) isFaster(other outcome) bool {
	return o.Outage+noise < other.Outage && !other.isSafer(o)
}

var ourWrite = regexp.MustCompile(`: (releasing an? |evaluated |stopped an |replaced an |ended an |marked a |purged a |powering )`)

func resultPath(s side, f fault, profile storage.Profile) string {
	return filepath.Join(resultsDir, fmt.Sprintf("%s-%s-%s-%s.json", tools.Release, s, f.name, profile))
}

// TestCompare saves each run's outcome for TestComparisonTable, so that some can be run again alone.
func TestCompare(t *testing.T) {
	require.NoError(t, os.MkdirAll(resultsDir, 0o755))
	for _, profile := range kindsOfStorage {
		for _, f := range faults {
			for _, s := range sides {
				t.Run(string(s)+"/"+f.name+"/"+string(profile), func(t *testing.T) {
					isolated(t, func() {
						c := &lab{Cluster: cluster.Start(t, tools, s.options()), Assertions: require.New(t)}
						c.RunPlugin(f.controllerOn, profile.Flag())
						c.run(db)
						watcher := s.watch(c)
						suffered := c.suffer(f)
						suffered.WeWrote = watcher != nil && ourWrite.MatchString(watcher.Log())
						result, err := json.Marshal(suffered)
						c.NoError(err)
						c.NoError(os.WriteFile(resultPath(s, f, profile), result, 0o644))
					})
				})
			}
		}
	}
}

func (c *lab) suffer(f fault) outcome {
	// The fault comes just after a GC, so that all sides meet the same timers.
	c.awaitClaimGC()
	start := time.Now()
	f.cause(c)
	caused := time.Now()
	var result outcome
	if !cluster.Within(giveUpAfter, func() bool { time.Sleep(time.Second); return c.settledSince(caused) }) {
		result.Outage = giveUpAfter
	}
	last := start
	for _, line := range c.Lines("db") {
		if line.Time.After(last) {
			result.Outage, last = max(result.Outage, line.Time.Sub(last)), line.Time
		}
	}
	for _, violation := range c.Damage() {
		result.TwoWriters = result.TwoWriters || violation.Harm == checker.TwoWriters
		result.NoDisk = result.NoDisk || violation.Harm == checker.PulledDisk
	}
	return result
}

// awaitClaimGC goes by the clock, since a GC that finds nothing leaves no trace.
func (c *lab) awaitClaimGC() {
	for line := range strings.Lines(c.Server(0).Log()) {
		if strings.Contains(line, "cluster leadership acquired") {
			elected, err := time.Parse("2006-01-02T15:04:05.000Z0700", strings.Fields(line)[0])
			c.NoError(err)
			time.Sleep(time.Minute - (time.Since(elected)-time.Second)%time.Minute)
		}
	}
}

func (c *lab) settledSince(since time.Time) bool {
	running, lines := c.Allocs("db", "running"), c.Lines("db")
	if len(running) != 1 || running[0].DesiredStatus != "run" || time.Since(lines[len(lines)-1].Time) > time.Second {
		return false
	}
	first := slices.IndexFunc(lines, func(l checker.Line) bool { return l.Alloc == running[0].ID && l.Time.After(since) })
	return first >= 0 && time.Since(lines[first].Time) > settleFor
}

// TestComparisonTable prints the table for the docs, and fails where stock wins against a run with a guard, or in which we wrote.
func TestComparisonTable(t *testing.T) {
	load := func(s side, f fault, profile storage.Profile) (result outcome) {
		text, err := os.ReadFile(resultPath(s, f, profile))
		require.NoError(t, err)
		require.NoError(t, json.Unmarshal(text, &result))
		return result
	}
	fmt.Print("| Storage | With |")
	for _, f := range faults {
		fmt.Printf(" %s |", strings.ReplaceAll(f.name, "-", " "))
	}
	fmt.Println("\n|" + strings.Repeat("---|", len(faults)+2))
	var lost []string
	for _, profile := range kindsOfStorage {
		for _, s := range sides {
			fmt.Printf("| %s | %s |", profile, s)
			for _, f := range faults {
				stock, ours := load(stockAlone, f, profile), load(s, f, profile)
				fmt.Printf(" %s%s |", ours, map[bool]string{true: "°"}[s != stockAlone && !ours.WeWrote])
				// A task that is cut off writes on, unless a guard pauses it. That is the guard's price.
				paused := s == withGuard && strings.HasPrefix(f.name, "partition")
				if (ours.WeWrote || s == withGuard) && (stock.isSafer(ours) || stock.isFaster(ours) && !paused) {
					lost = append(lost, fmt.Sprintf("%s/%s/%s: %s against %s", s, f.name, profile, stock, ours))
				}
			}
			fmt.Println()
		}
	}
	require.Empty(t, lost, "stock wins: run these again on both sides, to tell chance from a fault of ours")
}
