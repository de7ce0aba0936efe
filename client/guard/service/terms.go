//go:build linux

package service

import (
	"cmp"
	"errors"
	"slices"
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
	terms := lease.Terms{Guard: structs.Guard{Mode: structs.GuardWatchdog, Window: window}, PauseLimit: settings.PauseLimit, LockLimit: settings.LockLimit}
	if settings.Watchdog == NoWatchdog {
		terms.Mode, terms.ShortestTimeout = structs.GuardUnarmed, time.Second
	}
	return terms
}

// begin does all that is slow or can fail before it takes over, since a predecessor guards until then.
func begin(settings Settings, servers *nomad, lingers bool, log hclog.Logger) (*files, guard.Saved, error) {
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
		saved = f.addSoftdog(carryOn(saved, terms, lingers, log))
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
	saved.State.Withdrawn, saved.Terms.PauseLimit, saved.Terms.LockLimit = 0, wanted.PauseLimit, wanted.LockLimit
	shorter := saved.Terms
	if shorter.Window = min(shorter.Window, wanted.Window); shorter.Check() == nil && shorter.TimeoutNeeded() >= min(shorter.ShortestTimeout, saved.Terms.TimeoutNeeded()) {
		saved.Terms = shorter
	}
	if saved.Terms.Guard != wanted.Guard {
		log.Warn("keeping to the label that the servers have: to change it, take the guard off and put it on again, or reboot", "label", saved.Terms.Guard, "wanted", wanted.Guard)
	}
	return saved
}

func startAnew(settings Settings, terms lease.Terms, f *files) (saved guard.Saved, err error) {
	if err := errors.Join(f.RemoveMark(), terms.Check()); err != nil {
		return saved, err
	}
	if terms.Mode == structs.GuardWatchdog {
		if saved.Device, saved.Spare, terms.ShortestTimeout, err = f.tryWatchdogs(settings.Watchdog, terms.TimeoutNeeded()); err != nil {
			return saved, err
		}
	}
	fired := slices.ContainsFunc([]string{saved.Device, saved.Spare}, watchdog.Machine{}.CausedBoot)
	for _, message := range []string{f.memo.lastWords(f.boot, fired), f.trial.news(settings.StateDir)} {
		if message != "" {
			f.log.Warn(message)
			saved.Notices = append(saved.Notices, guard.Notice{At: time.Now(), Message: message})
		}
	}
	saved.Terms, f.resets = terms, saved.Device != ""
	return saved, nil
}
