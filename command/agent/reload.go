package agent

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/hashicorp/go-hclog"
)

// reloadEvery picks up a new token and certificates with no signal. A config may be half edited, so that takes one.
const reloadEvery = 5 * time.Second

// reloads are the requests to load the config again. Changed reports whether that is another, and good.
type reloads struct {
	hangups <-chan os.Signal
	changed func(context.Context) bool
}

// Run runs what load returns until the context ends, or an interrupt or SIGTERM arrives. On SIGHUP it
// loads again, and starts over if the config has changed and is good.
func Run(ctx context.Context, load func() (Watch, error)) error {
	ctx, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
	defer stop()
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	defer signal.Stop(hangups)
	return runReloading(ctx, hangups, load)
}

func runReloading(ctx context.Context, hangups <-chan os.Signal, load func() (Watch, error)) error {
	w, err := load()
	if err != nil {
		return err
	}
	keepOld := func(why error) {
		w.Log.Error("keeping the old config, since the new one is bad", "error", hclog.Quote(why.Error()))
	}
	for before := (*Watch)(nil); ; {
		var next *Watch
		err := w.run(ctx, reloads{hangups, func(ctx context.Context) bool {
			loaded, err := load()
			if err == nil && loaded.Config.Digest == w.Config.Digest {
				return false
			} else if err == nil {
				err = loaded.Check(ctx)
			}
			if err != nil {
				keepOld(err)
				return false
			}
			next = &loaded
			return true
		}})
		switch {
		case ctx.Err() == nil && next != nil:
			w.Log.Info("loading the changed config")
			before, w = new(w), *next
		case err != nil && before != nil: // as when its port is taken
			keepOld(err)
			before, w = nil, *before
		default:
			return err
		}
	}
}

// Check finds what would keep the watcher from starting, or leave it without a fence.
func (w Watch) Check(ctx context.Context) error {
	if _, _, err := w.prepare(); err != nil || w.ClientOnly {
		return err
	}
	return w.Config.CheckFences(ctx)
}

// reload keeps the credentials current, and returns when the config has changed.
func (w Watch) reload(ctx context.Context, reloads reloads, loadCredentials func() error) {
	for said := ""; ; {
		asked := false
		select {
		case <-ctx.Done():
			return
		case <-reloads.hangups:
			if asked = true; reloads.changed(ctx) {
				return
			}
		case <-time.After(reloadEvery):
		}
		err := loadCredentials()
		if err != nil && (asked || err.Error() != said) {
			w.Log.Error("keeping the old token and certificates", "error", err)
		} else if asked {
			w.Log.Info("reloaded the token and certificates")
		}
		said = fmt.Sprint(err)
	}
}
