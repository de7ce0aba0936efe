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
	"os/signal"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/nomad-csi/nomad-csi/api"
	"github.com/nomad-csi/nomad-csi/command/agent/config"
	routes "github.com/nomad-csi/nomad-csi/command/agent/http"
	"github.com/nomad-csi/nomad-csi/helper/backoff"
	"github.com/nomad-csi/nomad-csi/nomad/events"
	"github.com/nomad-csi/nomad-csi/nomad/notify"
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
	Log    hclog.Logger
}

func (w Watch) prepare() (*rpc.Client, *routes.Door, error) {
	nomad, err := rpc.New(w.Connection)
	if err != nil {
		return nil, nil, err
	}
	if w.Beside == nil && pointsAt(nomad.URL().Host, w.Config.API.Listen) {
		return nil, nil, fmt.Errorf("the address of Nomad is %s, where the watcher itself listens: set NOMAD_ADDR, or address in the config, to Nomad's own", nomad.URL().Host)
	}
	entrance, err := routes.NewDoor(nomad, w.Config.API, w.Connection)
	return nomad, entrance, err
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

// Run runs until the context ends, or an interrupt or SIGTERM arrives.
func (w Watch) Run(ctx context.Context) error {
	ctx, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
	defer stop()
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)

	nomad, entrance, err := w.prepare()
	if err != nil {
		return err
	}
	if err := w.Config.CheckFences(ctx); err != nil && w.Beside == nil {
		return err
	} else if err != nil {
		// Beside a server, the watcher's other work must go on.
		w.Log.Error("refusing a fence: its nodes' claims wait for an operator", "error", err)
	}
	var listener net.Listener
	if w.Beside == nil {
		if listener, err = entrance.Listen(w.Config.API.Listen); err != nil {
			return err
		}
	}
	metrics := routes.NewMetrics()
	told := events.All(metrics.Count, events.Log(w.Log))
	// The desk needs the watcher's loop, so the watcher finds its sink only when it starts.
	sink := told
	options := volumewatcher.Options{Config: w.Config.Rules, Fences: fencers(w.Config), Events: func(e events.Event) { sink(e) }, DryRun: w.DryRun}
	if w.Beside != nil {
		options.Leads = nomad.Leads
	}
	watcher := volumewatcher.NewWatcher(nomad, options)
	page := cmp.Or(w.Config.API.URL, entrance.URL(w.Config.API.Listen)) + ui.Path
	desk := newDesk(nomad, watcher.Loop, w.Config.Notify, page, told)
	if !w.DryRun {
		sink = desk.audience.Events
	}
	assess := func(ctx context.Context) (*api.Protection, error) { return desk.operator(nomad).Protection(ctx, "") }
	mux := routes.Routes{
		Operator: desk.caller, Metrics: metrics.Handler(watcher.Status, assess), Proxy: routes.NewProxy(nomad, w.Config.API.MaxProxied),
		Health: func() api.Health {
			status := watcher.Status()
			return api.Health{Product: api.Product, Version: version.Version, Acting: status.Leading && !w.DryRun, Paused: status.Paused, DryRuns: true, Stale: status.Stale, LastSync: status.LastSync}
		},
	}.Handler()
	// There is no overall timeout: blocking queries, logs and exec sessions pass through.
	server := &http.Server{
		Handler: mux, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 2 * time.Minute, MaxHeaderBytes: 256 << 10,
		ErrorLog: w.Log.StandardLogger(&hclog.StandardLoggerOptions{ForceLevel: hclog.Debug}),
	}
	defer server.Close()
	ctx, fail := context.WithCancelCause(ctx)
	go func() {
		if listener == nil {
			listener = w.listenBeside(ctx, nomad, entrance)
		}
		if listener != nil {
			w.Log.Info("serving the API", "address", listener.Addr(), "tls", entrance.UsesTLS(), "version", version.Version, "page", page)
			fail(server.Serve(listener))
		}
	}()
	go w.reload(ctx, hangups, func() error { return errors.Join(nomad.Reload(), entrance.Reload()) })
	go w.followServer(ctx, func() bool { return nomad.HTTPAnswers(ctx) && !watcher.Status().Stale }, fail)

	var beside sync.WaitGroup
	defer beside.Wait()
	beside.Go(func() { desk.audience.Notifier.Run(ctx) })
	beside.Go(func() { desk.audience.Recorder.Run(ctx, watcher.Acts, told) })
	beside.Go(func() { w.attend(ctx, watcher) })
	watcher.Watch(ctx)
	if err := context.Cause(ctx); errors.As(err, new(*net.OpError)) {
		return err
	}
	return nil
}

// attend keeps the records that are for the doctor.
func (w Watch) attend(ctx context.Context, watcher *volumewatcher.Watcher) {
	for !watcher.Acts() && ctx.Err() == nil {
		backoff.Sleep(ctx, 100*time.Millisecond)
	}
	for _, failure := range watcher.Mirror.Store().View().Memory.NotifyFailures {
		if !slices.ContainsFunc(w.Config.Notify, func(e notify.Endpoint) bool { return e.Name == failure.Name }) {
			_ = watcher.Executor.NoteEndpoint(ctx, failure.Name, "") // the next start tries again
		}
	}
	host, _ := os.Hostname() // it is only for people to read
	watcher.Executor.Attend(ctx, structs.Presence{Host: host, PluginBlocks: slices.Sorted(maps.Keys(w.Config.Rules.Plugins))}, watcher.Acts)
}
