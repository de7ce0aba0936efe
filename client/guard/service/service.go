//go:build linux

package service

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"
	"github.com/hashicorp/go-hclog"

	"github.com/nomad-csi/nomad-csi/client/guard"
	"github.com/nomad-csi/nomad-csi/client/guard/host"
	"github.com/nomad-csi/nomad-csi/client/guard/watchdog"
	"github.com/nomad-csi/nomad-csi/client/observer"
)

// lingerSetting marks a guard that only sees the mark off the servers, after its service has stopped.
const lingerSetting = "NOMAD_CSI_GUARD_LINGERS"

// Run guards the node until it has stood down, or another guard has taken over.
func Run(settings Settings, log hclog.Logger) error {
	// From here on, no signal but a kill ends the process while the watchdog runs.
	stops, yields := make(chan os.Signal, 1), make(chan os.Signal, 1)
	signal.Notify(stops, os.Interrupt, syscall.SIGTERM)
	signal.Notify(yields, yieldSignal)
	signal.Ignore(syscall.SIGHUP, syscall.SIGPIPE)

	if err := host.CheckRights(); err != nil {
		return err
	}
	nomad, err := connect(settings, log)
	if err != nil {
		return err
	}
	machine, err := host.New(nomad.stateDir, log)
	if err != nil {
		return err
	}
	if settings.DryRun {
		return dryRun(settings, machine, nomad, stops, log)
	}
	lingers := os.Getenv(lingerSetting) != ""
	files, saved, err := begin(settings, nomad, lingers, log)
	if err != nil {
		return err
	}
	defer files.close()
	if lingers {
		saved.State.Withdrawn = max(saved.State.Withdrawn, 1)
	}
	nomad.moved = observe(log)
	nomad.moved(settings)
	makeResident(log)

	ctx, yield := context.WithCancel(context.Background())
	defer yield()
	withdraw := make(chan struct{}, 1)
	go func() {
		for stopping := lingers; ; {
			select {
			case <-stops:
				stopping = true
				withdraw <- struct{}{}
			case <-yields:
				if stopping {
					yield()
				}
			}
		}
	}()
	ready := func() { _, _ = daemon.SdNotify(false, daemon.SdNotifyReady) } // there may be no systemd
	// Nomad must not wait for ever for a first guard that finds no server.
	time.AfterFunc(saved.Terms.Window, ready)
	g := guard.Guard{
		Host: machine, Watchdog: noWatchdog{}, Files: files, Nomad: nomad, Log: log, Marked: ready, Withdraw: withdraw,
		Lingers: func() {
			if !lingers {
				go startLingerer(log)
			}
		},
	}
	if saved.Device != "" {
		g.Watchdog = &watchdog.Pair{Device: files.device(saved.Device), Spare: files.device(saved.Spare)}
	}
	if err := g.Run(ctx, saved); !errors.Is(err, context.Canceled) {
		return err
	}
	log.Info("another guard takes over")
	return nil
}

// observe returns a function that starts the observer beside the guard, in place of the last one.
func observe(log hclog.Logger) func(Settings) {
	stop := func() {}
	return func(settings Settings) {
		stop()
		var ctx context.Context
		ctx, stop = context.WithCancel(context.Background())
		go observer.Beside(ctx, observer.Settings{
			StateDir: settings.StateDir, AllocDir: settings.AllocDir, Connection: settings.Connection, LogJSON: settings.LogJSON,
		}, log)
	}
}

// startLingerer lets the service stop at once. A restart then takes over from that process, and one
// that fails leaves the node guarded. If it cannot start, this guard stays.
func startLingerer(log hclog.Logger) {
	cmd := exec.Command("/proc/self/exe", os.Args[1:]...)
	cmd.Args[0], cmd.Env = os.Args[0], append(os.Environ(), lingerSetting+"=1", "NOTIFY_SOCKET=")
	cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = os.Stdout, os.Stderr, &syscall.SysProcAttr{Setsid: true}
	if err := cmd.Run(); err != nil {
		log.Warn("cannot go on in the background, so this process stays", "error", err)
	}
}

type noWatchdog struct{}

func (noWatchdog) Feed(time.Duration) error { return nil }
func (noWatchdog) Disarm() error            { return nil }
