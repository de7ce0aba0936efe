package volumewatcher

import (
	"context"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/stretchr/testify/require"

	"github.com/nomad-csi/nomad-csi/nomad/structs"
	"github.com/nomad-csi/nomad-csi/nomad/volumewatcher/decide"
)

// Wait never wakes early, like the changes that Nomad's blocking queries miss.
func (w *world) Wait(ctx context.Context, _ structs.Table, index uint64, timeout time.Duration) (uint64, error) {
	if index > 0 {
		select {
		case <-time.After(timeout):
		case <-ctx.Done():
		}
	}
	return simRead(w, func() uint64 { return w.index })
}

// bench runs whole watchers against the model, on a cloud disk whose job runs on a node that can die.
type bench struct {
	*world
	t   *testing.T
	log lockedLog
}

type lockedLog struct {
	sync.Mutex
	strings.Builder
}

func onBench(t *testing.T, test func(*bench)) {
	synctest.Test(t, func(t *testing.T) {
		b := &bench{world: newWorld(rand.New(rand.NewPCG(0, 0))), t: t}
		*b.plugins[0] = simPlugin{id: b.plugins[0].id, attaches: true, cutsOff: true, controller: true}
		b.jobs, b.fenced = b.jobs[:1], false
		b.jobs[0].strict = false
		b.advance()
		test(b)
		require.Empty(t, b.broken)
	})
}

func (b *bench) watch(options Options) {
	options.Config = decide.Config{Plugins: map[string]decide.PluginRules{decide.AnyPlugin: {DetachFences: new(true)}}}
	options.Log, options.Meter = hclog.New(&hclog.LoggerOptions{Output: &b.log.Builder, Mutex: &b.log}), noMeter{}
	var running sync.WaitGroup
	running.Go(func() { NewWatcher(simCluster{world: b.world}, options).Run(b.t.Context()) })
	b.t.Cleanup(running.Wait)
}

func (b *bench) change(change func()) {
	synctest.Wait()
	b.mu.Lock()
	defer b.mu.Unlock()
	change()
}

func (b *bench) pass(d time.Duration) {
	for end := time.Now().Add(d); time.Now().Before(end); time.Sleep(time.Second) {
		b.change(b.advance)
	}
	synctest.Wait()
}

func (b *bench) killWriter() { b.change(func() { b.powerOff(b.allocs[0].node.host) }) }

func (b *bench) logged(words string) int {
	b.log.Lock()
	defer b.log.Unlock()
	return strings.Count(b.log.String(), words)
}

func TestSweepFindsWhatNoWaitReports(t *testing.T) {
	onBench(t, func(b *bench) {
		b.watch(Options{})
		b.killWriter()
		b.pass(2 * time.Minute)
		require.Empty(t, b.stuck())
		require.Equal(t, 1, b.logged("releasing a claim"))
		require.Equal(t, 1, b.logged("released a claim"))
	})
}

func TestInvariant2NothingIsWrittenWhileReadsFail(t *testing.T) {
	onBench(t, func(b *bench) {
		b.watch(Options{})
		b.change(func() { b.readsFail = true })
		b.killWriter()
		b.pass(4 * time.Minute)
		require.NotEmpty(t, b.stuck())
		require.Equal(t, 1, b.logged("sync failed"))
		b.change(func() { b.readsFail = false })
		b.pass(time.Minute)
		require.Empty(t, b.stuck())
	})
}

// The model's cluster has no way to delete, purge or collect: any such call would panic.
func TestInvariant8ARepairOnlyReleasesAndEvaluates(t *testing.T) {
	onBench(t, func(b *bench) {
		b.watch(Options{})
		b.killWriter()
		b.change(func() { b.allocs[0].purged = true })
		b.pass(3 * time.Minute)
		require.Empty(t, b.stuck())
		require.Equal(t, 1, b.logged("evaluated a job"))
	})
}

func TestInvariant9ASecondWatcherAddsNoDetach(t *testing.T) {
	onBench(t, func(b *bench) {
		b.watch(Options{})
		b.watch(Options{})
		b.killWriter()
		b.pass(2 * time.Minute)
		require.Empty(t, b.stuck())
		require.Equal(t, 1, strings.Count(strings.Join(b.story, "\n"), "is detached"))
	})
}

func TestInvariant10RetriesBackOff(t *testing.T) {
	onBench(t, func(b *bench) {
		b.plugins[0].refusing = true
		b.watch(Options{})
		b.killWriter()
		b.pass(30 * time.Minute)
		require.InDelta(t, 35, b.logged("releasing a claim"), 3)
	})
}

func TestOnlyTheLeadersWatcherActs(t *testing.T) {
	onBench(t, func(b *bench) {
		b.watch(Options{Leads: func(context.Context) (bool, error) { return false, nil }})
		b.watch(Options{DryRun: true})
		b.killWriter()
		b.pass(10 * time.Minute)
		require.Zero(t, b.ourWrites)
		require.Equal(t, 1, b.logged("would release a claim"))
	})
}
