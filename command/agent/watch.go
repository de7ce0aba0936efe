package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/http"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/nomad-csi/nomad-csi/api"
	"github.com/nomad-csi/nomad-csi/client/observer"
	"github.com/nomad-csi/nomad-csi/command/agent/config"
	routes "github.com/nomad-csi/nomad-csi/command/agent/http"
	"github.com/nomad-csi/nomad-csi/helper/backoff"
	"github.com/nomad-csi/nomad-csi/nomad/events"
	"github.com/nomad-csi/nomad-csi/nomad/notify"
	"github.com/nomad-csi/nomad-csi/nomad/operations"
	"github.com/nomad-csi/nomad-csi/nomad/rpc"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
	"github.com/nomad-csi/nomad-csi/nomad/volumewatcher"
	"github.com/nomad-csi/nomad-csi/ui"
	"github.com/nomad-csi/nomad-csi/version"
)

// Watch is a watcher with its API.
type Watch struct {
	Config *config.Config
	// Connection is complete: the file, the flags and the environment are merged in it.
	Connection rpc.Config
	DryRun     bool
	// Beside is set for a watcher beside a server, which acts only while that leads. It reads the way to the server again.
	Beside func() (rpc.Config, error)
	// ClientOnly means that the agent is no server, so it gets no watcher.
	ClientOnly bool
	// Observer is set beside a client.
	Observer *observer.Settings
	Log      hclog.Logger
}

func (w Watch) prepare() (*rpc.Client, *routes.Endpoint, error) {
	w.Connection.Watcher = true
	if w.ClientOnly {
		w.Connection.TokenFile = "" // the same config may serve the servers
	}
	nomad, err := rpc.New(w.Connection)
	if err != nil || w.ClientOnly {
		return nomad, nil, err
	}
	if w.Beside == nil && pointsAt(nomad.URL().Host, w.Config.API.Listen) {
		return nil, nil, fmt.Errorf("the address of Nomad is %s, where the watcher itself listens: set NOMAD_ADDR, or address in the config, to Nomad's own", nomad.URL().Host)
	}
	endpoint, err := routes.NewEndpoint(nomad, w.Config.API, w.Connection)
	return nomad, endpoint, err
}

func pointsAt(target, listen string) bool {
	local := func(host string) bool {
		ip := net.ParseIP(host)
		return host == "" || host == "localhost" || ip.IsLoopback() || ip.IsUnspecified()
	}
	targetHost, targetPort, _ := net.SplitHostPort(target) // with no port it is not ours
	listenHost, listenPort, _ := net.SplitHostPort(listen)
	return targetPort == listenPort && (targetHost == listenHost || local(targetHost) && local(listenHost))
}

// run returns when the context ends, or a changed config is to be loaded.
func (w Watch) run(ctx context.Context, reloads reloads) error {
	nomad, endpoint, err := w.prepare()
	if err != nil {
		return err
	}
	w.Log.Info("starting", "config", hclog.Quote(w.Config.Source()))
	ctx, fail := context.WithCancelCause(ctx)
	var beside sync.WaitGroup
	defer beside.Wait()
	defer fail(nil)
	beside.Go(func() { w.rejectDeadServers(ctx, nomad) })
	if w.Observer != nil {
		beside.Go(func() { observer.Beside(ctx, *w.Observer, w.Log) })
	}
	if w.ClientOnly {
		go w.followServer(ctx, func() bool { return nomad.HTTPAnswers(ctx) }, fail)
		w.reload(ctx, reloads, nomad.Reload)
		return nil
	}
	if err := w.Config.CheckFences(ctx); err != nil && w.Beside == nil {
		return err
	} else if err != nil {
		// Beside a server, the watcher's other work must go on.
		w.Log.Error("refusing a fence: its nodes' claims wait for an operator", "error", err)
	}
	var listener net.Listener
	if w.Beside == nil {
		if listener, err = endpoint.Listen(w.Config.API.Listen); err != nil {
			return err
		}
	}
	metrics := routes.NewMetrics()
	told := events.All(metrics.Count, events.Log(w.Log))
	// The backend needs the watcher's loop, so the watcher finds its sink only when it starts.
	sink := told
	options := volumewatcher.Options{Config: w.Config.Rules, Fences: fencers(w.Config), Events: func(e events.Event) { sink(e) }, DryRun: w.DryRun}
	if w.Beside != nil {
		options.Leads = nomad.Leads
	}
	var backend backend
	options.History = func(ctx context.Context) ([]structs.Entry, error) {
		entries, _, err := backend.audience.Recorder.Read(ctx)
		return entries, err
	}
	watcher := volumewatcher.NewWatcher(nomad, options)
	page := cmp.Or(w.Config.API.URL, endpoint.URL(w.Config.API.Listen)) + ui.Path
	backend = newBackend(nomad, watcher.Loop, w.Config.Notify, page, told)
	if !w.DryRun {
		sink = backend.audience.Events
	}
	assess := func(ctx context.Context) (*api.Protection, error) { return backend.operator(nomad).Protection(ctx, "") }
	mux := routes.Routes{
		Operator: backend.caller, Metrics: metrics.Handler(watcher.Status, assess), Proxy: routes.NewProxy(nomad, w.Config.API.MaxProxied),
		Health: func() api.Health {
			status := watcher.Status()
			return api.Health{Product: api.Product, Version: version.Version, Acting: status.Leading && !w.DryRun, Paused: status.Paused, DryRuns: true,
				Stale: status.Stale, Blind: !status.BlindSince.IsZero(), LastSync: status.LastSync}
		},
	}.Handler()
	// There is no overall timeout: blocking queries, logs and exec sessions pass through.
	server := &http.Server{
		Handler: mux, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 2 * time.Minute, MaxHeaderBytes: 256 << 10,
		ErrorLog: w.Log.StandardLogger(&hclog.StandardLoggerOptions{ForceLevel: hclog.Debug}),
	}
	defer server.Close()
	go func() {
		if listener == nil {
			listener = w.listenBeside(ctx, nomad, endpoint)
		}
		if listener != nil {
			w.Log.Info("serving the API", "address", listener.Addr(), "tls", endpoint.UsesTLS(), "version", version.Version, "page", page)
			fail(server.Serve(listener))
		}
	}()
	beside.Go(func() {
		w.reload(ctx, reloads, func() error { return errors.Join(nomad.Reload(), endpoint.Reload()) })
		// A detach that is cut short holds up its plugin's next one.
		for watcher.Executor.Detaching() && ctx.Err() == nil {
			backoff.Sleep(ctx, 50*time.Millisecond)
		}
		fail(nil)
	})
	go w.followServer(ctx, func() bool { return nomad.HTTPAnswers(ctx) && !watcher.Status().Stale }, fail)

	beside.Go(func() { backend.audience.Notifier.Run(ctx) })
	beside.Go(func() { backend.audience.Recorder.Run(ctx, watcher.Records, told) })
	beside.Go(func() { w.attend(ctx, watcher, backend.operator(nomad)) })
	watcher.Watch(ctx)
	if err := context.Cause(ctx); errors.As(err, new(*net.OpError)) {
		return err
	}
	return nil
}

// attend keeps the records that are for the doctor.
func (w Watch) attend(ctx context.Context, watcher *volumewatcher.Watcher, itself *operations.Operator) {
	for !watcher.Acts() && ctx.Err() == nil {
		backoff.Sleep(ctx, 100*time.Millisecond)
	}
	for _, failure := range watcher.Mirror.Store().View().Memory.NotifyFailures {
		if !slices.ContainsFunc(w.Config.Notify, func(e notify.Endpoint) bool { return e.Name == failure.Name }) {
			_ = watcher.Executor.NoteEndpoint(ctx, failure.Name, "") // the next start tries again
		}
	}
	host, _ := os.Hostname() // it is only for people to read
	presence := structs.Presence{Host: host, PluginBlocks: slices.Sorted(maps.Keys(w.Config.Rules.Plugins))}
	if powers, err := itself.Powers(ctx); err == nil {
		presence.Powers = &powers
	}
	watcher.Executor.Attend(ctx, presence, watcher.Acts)
}
