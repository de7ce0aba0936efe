package simtest

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"testing/synctest"
	"time"

	"github.com/nomad-csi/nomad-csi/nomad/events"
	"github.com/nomad-csi/nomad-csi/nomad/evidence"
	"github.com/nomad-csi/nomad-csi/nomad/executor"
	"github.com/nomad-csi/nomad-csi/nomad/operations"
	"github.com/nomad-csi/nomad-csi/nomad/outage"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
	"github.com/nomad-csi/nomad-csi/nomad/volumewatcher"
	"github.com/nomad-csi/nomad-csi/nomad/volumewatcher/decide"
)

// processes are ours that run against the world.
type processes struct {
	alive   context.Context
	end     context.CancelFunc
	running sync.WaitGroup
}

func (p *processes) start() { p.alive, p.end = context.WithCancel(context.Background()) }

// Close ends every process.
func (p *processes) Close() {
	p.end()
	p.running.Wait()
}

// Watcher is a watcher's process.
type Watcher struct {
	*volumewatcher.Watcher
	// Kill is kill -9.
	Kill context.CancelFunc

	conn     *conn
	audience *operations.Audience
	mu       sync.Mutex
	events   []events.Event
	sawStorm atomic.Bool
}

// Watch starts a watcher. Its config is careless: it says of every plugin but the SAN that a detach fences.
func (w *World) Watch(adjust ...func(*volumewatcher.Options)) *Watcher {
	process, kill := context.WithCancel(w.alive)
	watcher := &Watcher{Kill: kill, conn: &conn{w: w, process: process, watcher: true}}
	options := volumewatcher.Options{Events: watcher.hear, Fences: map[string]evidence.Fencer{"power": watcher.conn}}
	watcher.audience = newAudience(watcher.conn)
	options.History = func(ctx context.Context) ([]structs.Entry, error) {
		entries, _, err := watcher.audience.Recorder.Read(ctx)
		return entries, err
	}
	options.Config.Plugins = map[string]decide.PluginRules{
		decide.AnyPlugin: {ReleaseAfter: map[bool]time.Duration{true: ReleaseAfter}[w.Guesses], DetachFences: new(true)}, string(SAN): {DetachFences: new(false)},
	}
	if w.NoPurge {
		options.Config.Purge = decide.PurgeNever
	}
	if w.Fenced {
		options.Config.Fences = outage.Fences{{Name: "power", Nodes: []string{"host-*"}, PowerOff: true, IncludeDisconnected: w.IncludeDisconnected}}
	}
	for _, change := range adjust {
		change(&options)
	}
	watcher.Watcher = volumewatcher.NewWatcher(watcher.conn, options)
	w.running.Go(func() { watcher.Watch(process) })
	w.running.Go(func() { watcher.audience.Recorder.Run(process, watcher.Records, events.All()) })
	synctest.Wait()
	return watcher
}

func (p *Watcher) hear(e events.Event) {
	if e.Kind == events.Storm && !p.sawStorm.Swap(true) {
		p.conn.w.judgeStorm()
	}
	p.audience.Events(e)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.events = append(p.events, e)
}

// Events lists what the watcher has reported of one kind.
func (p *Watcher) Events(kind events.Kind) []events.Event {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(p.events), func(e events.Event) bool { return e.Kind != kind })
}

// Caller is someone who goes through the watcher.
func (p *Watcher) Caller(rights Rights) *operations.Operator {
	caller := &conn{w: p.conn.w, process: p.conn.process, Rights: rights}
	return &operations.Operator{Loop: p.Loop, Own: p.conn, Caller: caller, Credential: executor.With(caller), Audience: p.audience}
}

// Command is a new process of the command line, with no watcher and no config.
func (w *World) Command(rights Rights) *operations.Operator {
	c := &conn{w: w, process: w.alive, Rights: rights}
	return &operations.Operator{Loop: volumewatcher.NewLoop(c, decide.Config{OneOff: true}, nil), Own: c, Caller: c, Credential: executor.With(c), Audience: newAudience(c)}
}

// Go starts an operator's work beside the world, and returns a way to ask whether it has ended.
func (w *World) Go(work func(context.Context)) (ended func() bool) {
	ctx, end := context.WithCancel(w.alive)
	w.running.Go(func() {
		defer end()
		work(ctx)
	})
	synctest.Wait()
	return func() bool { return ctx.Err() != nil }
}

// Await runs an operator's work to its end, while time passes.
func (w *World) Await(work func(context.Context)) {
	ended := w.Until(time.Hour, w.Go(work))
	w.Do(func() { w.require(ended, "10: a command never ends") })
}

// Forcing tells the oracle that an operator's force has effect for this long.
func (w *World) Forcing(d time.Duration) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.forcedUntil = time.Now().Add(d)
}
