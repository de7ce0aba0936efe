//go:build linux

package service

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/nomad-csi/nomad-csi/client/guard"
	"github.com/nomad-csi/nomad-csi/client/guard/lease"
	"github.com/nomad-csi/nomad-csi/client/guard/watchdog"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// termsFor goes by the operator's word, else by the servers', else by the last that they gave. No
// server that could be read may have a shorter window.
func termsFor(settings Settings, servers structs.Windows, remembered time.Duration) lease.Terms {
	window := cmp.Or(remembered, settings.AgentWindow, structs.Heartbeats{}.Window())
	if servers.Known() {
		window = servers.Shortest
	}
	window = cmp.Or(settings.Window, window)
	window = min(window, cmp.Or(servers.Shortest, window), cmp.Or(settings.AgentWindow, window))
	terms := lease.Terms{Guard: structs.Guard{Mode: structs.GuardWatchdog, Window: window}, PauseLimit: settings.PauseLimit}
	if settings.Watchdog == NoWatchdog {
		terms.Mode, terms.ShortestTimeout = structs.GuardUnarmed, time.Second
	}
	return terms
}

// begin does all that is slow or can fail before it takes over, since a predecessor guards until then.
func begin(settings Settings, servers nomad, lingers bool, log hclog.Logger) (*files, guard.Saved, error) {
	f, err := openFiles(settings, log)
	if err != nil {
		return nil, guard.Saved{}, err
	}
	var windows structs.Windows
	// After a crash the watchdog is running, and nothing feeds it.
	if early, _ := f.load(); !lingers && (!early.State.Armed || f.holder() != 0) {
		windows = servers.windows()
	}
	terms := termsFor(settings, windows, f.memo.ServersWindow)
	if err := f.lock(); err != nil {
		return nil, guard.Saved{}, err
	}
	if windows.Known() {
		f.memo.ServersWindow = windows.Shortest
	}
	saved, err := f.load()
	switch {
	case err != nil:
	case saved.State.Armed:
		saved = carryOn(saved, terms, lingers, log)
	default:
		saved, err = startAnew(settings, terms, f)
	}
	return f, saved, err
}

// carryOn keeps every promise of a mark that the servers may have.
func carryOn(saved guard.Saved, wanted lease.Terms, lingers bool, log hclog.Logger) guard.Saved {
	if lingers {
		return saved
	}
	saved.State.Withdrawn, saved.Terms.PauseLimit = 0, wanted.PauseLimit
	shorter := saved.Terms
	if shorter.Window = min(shorter.Window, wanted.Window); shorter.Check() == nil && shorter.TimeoutNeeded() >= min(shorter.ShortestTimeout, saved.Terms.TimeoutNeeded()) {
		saved.Terms = shorter
	}
	if saved.Terms.Guard != wanted.Guard {
		log.Warn("keeping to the mark that is up: to change it, take the guard off and put it on again, or reboot", "mark", saved.Terms.Guard, "wanted", wanted.Guard)
	}
	return saved
}

func startAnew(settings Settings, terms lease.Terms, f *files) (saved guard.Saved, err error) {
	if err := errors.Join(f.RemoveMark(), terms.Check()); err != nil {
		return saved, err
	}
	var device *watchdog.Device
	if terms.Mode == structs.GuardWatchdog {
		if device, err = findWatchdog(settings.Watchdog, f); err != nil {
			return saved, err
		}
		if terms.ShortestTimeout, err = device.Try(terms.TimeoutNeeded()); err != nil {
			return saved, err
		}
		saved.Device = device.Path
	}
	if message := f.memo.lastWords(f.boot, device != nil && device.CausedBoot()); message != "" {
		f.log.Warn(message)
		saved.Notices = []guard.Notice{{At: time.Now(), Message: message}}
	}
	saved.Terms, f.resets = terms, device != nil
	return saved, nil
}

func findWatchdog(setting string, f *files) (*watchdog.Device, error) {
	if err := watchdog.CheckOwnMachine(); err != nil {
		return nil, err
	}
	if !f.endWithBoot() {
		return nil, fmt.Errorf("the mark %s would outlast a boot, and the guard may not: set mark to a file under /run", f.mark)
	}
	device, err := watchdog.Find(setting)
	if !errors.Is(err, watchdog.ErrNeedsSoftdog) {
		return device, err
	}
	if err := watchdog.LoadSoftdog(); err != nil {
		return nil, err
	}
	return watchdog.Find(setting)
}
