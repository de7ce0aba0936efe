package agent

import (
	"context"
	"fmt"
	"net"
	"os"
	"reflect"
	"time"

	routes "github.com/nomad-csi/nomad-csi/command/agent/http"
	"github.com/nomad-csi/nomad-csi/helper/backoff"
	"github.com/nomad-csi/nomad-csi/nomad/rpc"
)

const (
	// reloadEvery picks up new credentials where no SIGHUP arrives: beside an agent, systemd sends it to the agent alone.
	reloadEvery      = 5 * time.Second
	listenAgainAfter = 15 * time.Second
)

func (w Watch) reload(ctx context.Context, hangups <-chan os.Signal, load func() error) {
	for said := ""; ; {
		asked := false
		select {
		case <-ctx.Done():
			return
		case <-hangups:
			asked = true
		case <-time.After(reloadEvery):
		}
		err := load()
		if err != nil && (asked || err.Error() != said) {
			w.Log.Error("keeping the old token and certificates", "error", err)
		} else if asked {
			w.Log.Info("reloaded the token and certificates")
		}
		said = fmt.Sprint(err)
	}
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
func (w Watch) listenBeside(ctx context.Context, nomad *rpc.Client, entrance *routes.Door) net.Listener {
	for ; ctx.Err() == nil; backoff.Sleep(ctx, time.Second/4) {
		// The HTTP port is the last that the agent opens.
		if nomad.HTTPIsOpen(ctx) {
			break
		}
	}
	for ; ctx.Err() == nil; backoff.Sleep(ctx, listenAgainAfter) {
		listener, err := entrance.Listen(w.Config.API.Listen)
		if err == nil {
			return listener
		}
		w.Log.Error("watching with NO API, page or metrics, and trying again", "error", err)
	}
	return nil
}
