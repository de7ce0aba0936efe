package agent

import (
	"context"
	"net"
	"reflect"
	"time"

	"github.com/nomad-csi/nomad-csi/client/reject"
	routes "github.com/nomad-csi/nomad-csi/command/agent/http"
	"github.com/nomad-csi/nomad-csi/helper/backoff"
	"github.com/nomad-csi/nomad-csi/nomad/rpc"
)

const listenAgainAfter = 15 * time.Second

// rejectDeadServers is for the agent on this machine. Clients may be many, so they knock less often.
func (w Watch) rejectDeadServers(ctx context.Context, nomad *rpc.Client) {
	if w.Beside == nil || w.Config.WaitsForDeadServers {
		return
	}
	// Several agents can share a machine.
	kernel, err := reject.NewKernel("nomad-csi-" + nomad.URL().Port())
	if err != nil {
		w.Log.Warn("calls to a dead server will wait for their timeouts, since they cannot be rejected", "error", err)
		return
	}
	rejecter := &reject.Rejecter{Kernel: kernel, Servers: nomad.Peers, Every: reject.Quick, Log: w.Log}
	if w.ClientOnly {
		rejecter.Every = time.Second
	}
	rejecter.Run(ctx)
}

// followServer ends the watcher, for its supervisor to start anew, once the server has taken on other settings.
// The files alone do not show that, since they can change long before the server reloads them.
func (w Watch) followServer(ctx context.Context, stillWorks func() bool, end context.CancelCauseFunc) {
	for ; w.Beside != nil && ctx.Err() == nil; backoff.Sleep(ctx, reloadEvery) {
		if now, err := w.Beside(); err == nil && !reflect.DeepEqual(now, w.Connection) && !stillWorks() {
			w.Log.Info("starting over, since the server's addresses or TLS settings have changed")
			end(nil)
		}
	}
}

// listenBeside lets the agent open its ports first, so that we never take one of them. The watcher works without
// its API meanwhile. It returns nil if the context ends.
func (w Watch) listenBeside(ctx context.Context, nomad *rpc.Client, endpoint *routes.Endpoint) net.Listener {
	for ; ctx.Err() == nil; backoff.Sleep(ctx, time.Second/4) {
		// The HTTP port is the last that the agent opens.
		if nomad.HTTPIsOpen(ctx) {
			break
		}
	}
	for ; ctx.Err() == nil; backoff.Sleep(ctx, listenAgainAfter) {
		listener, err := endpoint.Listen(w.Config.API.Listen)
		if err == nil {
			return listener
		}
		w.Log.Error("watching with NO API, page or metrics, and trying again", "error", err)
	}
	return nil
}
