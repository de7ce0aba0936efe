//go:build linux

package service

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"

	"github.com/moby/sys/mountinfo"

	"github.com/nomad-csi/nomad-csi/client/guard/watchdog"
	"github.com/nomad-csi/nomad-csi/client/mounts"
)

// trialRecord is a test reset as it is on disk. While it runs it says that the watchdog has fired, since nothing can be written after that.
type trialRecord struct {
	watchdog.Trial
	// Boot is the one that it ran in. Told means that a guard has put it among the node's events.
	Boot string
	Told bool
}

func trialPath(stateDir string) string { return filepath.Join(stateDir, "nomad-csi-test-reset.json") }

func readTrial(stateDir string) (r trialRecord) {
	content, _ := os.ReadFile(trialPath(stateDir)) // one that is missing or damaged proves nothing
	if json.Unmarshal(content, &r) != nil || r.Timeout <= 0 {
		return trialRecord{}
	}
	return r
}

func (r trialRecord) write(stateDir string) error {
	content, _ := json.Marshal(r) // strings and numbers cannot fail
	if err := errors.Join(os.MkdirAll(stateDir, 0o700), replace(trialPath(stateDir), content)); err != nil {
		return err
	}
	return inDir(stateDir, syscall.Fsync)
}

// result is nil if there was no test, or it was cut short in this boot.
func (r trialRecord) result() *watchdog.Trial {
	if boot, _ := bootID(); r.Boot == "" || r.Fired && r.Boot == boot {
		return nil
	}
	return &r.Trial
}

// news gives the result once.
func (r trialRecord) news(stateDir string) string {
	if r.result() == nil || r.Told {
		return ""
	}
	r.Told = true
	_ = r.write(stateDir) // it is then told again
	return "In the nomad-csi guard's test, " + r.String()
}

const (
	trialTimeout = 5 * time.Second
	// trialRounds is how many timeouts a watchdog gets before it counts as one that never fires.
	trialRounds = 4
)

// TestReset leaves the watchdog unfed. It returns only if the machine is not reset.
func TestReset(settings Settings, operator Asker) error {
	if last := readTrial(settings.StateDir).result(); last != nil {
		operator.Say("In the last test, %s.", last)
	}
	if settings.Watchdog == NoWatchdog {
		return fmt.Errorf("there is nothing to test: take watchdog = %q out of the guard block", NoWatchdog)
	}
	if err := errors.Join(watchdog.CheckOwnMachine(), checkNoVolumes()); err != nil {
		return err
	}
	path, err := watchdog.Machine{}.ToTest(settings.Watchdog)
	if err != nil {
		return err
	}
	if settings.DryRun {
		operator.Say("Would leave %s unfed, so that it resets this machine. Nothing was changed.", cmp.Or(path, watchdog.Soft))
		return nil
	}
	question := fmt.Sprintf("This RESETS THE MACHINE in %s, as a power cut would, to test %s. Go on?", trialTimeout, cmp.Or(path, watchdog.Soft))
	if err := operator.Confirm(question); err != nil {
		return err
	}
	if path == "" {
		choice, err := chooseWatchdogs(watchdog.Soft, nil)
		if path = choice.Device; err != nil {
			return err
		}
	}
	operator.Say(`Once the machine is back, the guard logs how long it took. So does "nomad-csi csi guard -dry-run".`)
	return starve(path, settings.StateDir)
}

func checkNoVolumes() error {
	volumes, err := mountinfo.GetMounts(func(info *mountinfo.Info) (skip, stop bool) {
		_, isVolume := mounts.PlaceOf(info.Mountpoint)
		return !isVolume, isVolume
	})
	if len(volumes) > 0 {
		place, _ := mounts.PlaceOf(volumes[0].Mountpoint)
		return fmt.Errorf(`volume %q is mounted here, so nothing is reset: drain this node first, with "nomad-csi node drain -self -enable"`, place.Volume)
	}
	return err
}

func starve(path, stateDir string) (err error) {
	boot, err := bootID()
	if err != nil {
		return err
	}
	stops := make(chan os.Signal, 1)
	signal.Notify(stops, os.Interrupt, syscall.SIGTERM)
	signal.Ignore(syscall.SIGHUP, syscall.SIGPIPE)
	syscall.Sync()
	device := watchdog.Device{Path: path}
	if _, err := device.Try(trialTimeout); errors.Is(err, watchdog.ErrTaken) {
		return fmt.Errorf("%w. A guard lets go of it a few seconds after the node's last volume, if it can reach the servers", err)
	} else if err != nil {
		return err
	}
	earlier := readTrial(stateDir)
	defer func() { err = errors.Join(err, device.Disarm()) }()
	if err := device.Feed(trialTimeout); err != nil {
		return err
	}
	record := trialRecord{Trial: watchdog.Trial{Driver: watchdog.Machine{}.Driver(path), Timeout: trialTimeout, Fired: true}, Boot: boot}
	for fed := time.Now(); record.Fired; {
		record.Took = time.Since(fed)
		record.Fired = record.Took < trialRounds*trialTimeout
		err := errors.Join(record.write(stateDir), checkNoVolumes())
		select {
		case <-stops:
			err = errors.New("cancelled: nothing is reset")
		case <-time.After(50 * time.Millisecond):
		}
		if err != nil {
			return errors.Join(err, earlier.write(stateDir))
		}
	}
	return fmt.Errorf("%s. A guard that starts from now on does not use it: restart the guard", record.Trial)
}
