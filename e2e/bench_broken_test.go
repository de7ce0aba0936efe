package e2e

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/nomad-csi/nomad-csi/e2e/checker"
	"github.com/nomad-csi/nomad-csi/e2e/cluster"
	"github.com/nomad-csi/nomad-csi/e2e/jobs"
	"github.com/nomad-csi/nomad-csi/e2e/storage"
)

// BenchmarkLostStorage has no stock side, since stock Nomad leaves each of these jobs down for good.
func BenchmarkLostStorage(b *testing.B) {
	const runs = 5
	pinned := jobs.Writer{Name: "db", Volume: "db", Prefer: victim, Only: victim}
	lose := func(name string, fault func(c *lab), pluginArgs ...string) trial {
		return trial{name: name, runs: runs, options: observed, measure: func(c *lab) {
			c.start(pinned, pluginArgs...)
			old := c.AwaitAlloc("db", "running")
			c.Watch("")
			c.awaitObservers()
			time.Sleep(10*time.Second + rand.N(10*time.Second))
			at := time.Now()
			fault(c)
			c.awaitReplacement("db", old)
			lines := c.Lines("db")
			reportTime("to writing", lines[slices.IndexFunc(lines, func(l checker.Line) bool { return l.Alloc != old.ID })].Time.Sub(at))
		}}
	}
	strand := func(name string, pluginArgs ...string) trial {
		return trial{name: name, runs: runs, options: observed, measure: func(c *lab) {
			c.leaveDiskOnVictim(pluginArgs...)
			c.Watch("")
			at := time.Now()
			c.Submit(jobs.Writer{Name: "db", Volume: "db", Only: survivor})
			reportTime("to writing", c.timeToWrite(survivor, at))
		}}
	}
	pull := func(c *lab) { c.NoError(c.Storage.Detach("db", cluster.Host(victim))) }
	measure(b, 10,
		lose("a dead mount", func(c *lab) { c.NoError(c.Storage.DropMounts(cluster.Host(victim))) }, storage.Fuse.Flag(), "-stage"),
		// A detach of Nomad's ends with a write to a volume.
		lose("a disk pulled by Nomad", func(c *lab) { pull(c); c.Register(cluster.Volume{ID: "other"}) }),
		lose("a disk pulled by hand", pull),
		strand("a disk left behind, listed"),
		strand("a disk left behind, not listed", "-no-list"),
	)
}
