//go:build linux

package service

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/nomad-csi/nomad-csi/client/guard"
	"github.com/nomad-csi/nomad-csi/client/guard/watchdog"
)

func (f *files) device(path string) watchdog.Device {
	return watchdog.Device{Path: path, Rounds: watchdog.Machine{}.Rounds(path, f.trial.result())}
}

// tryWatchdogs leaves them disarmed.
func (f *files) tryWatchdogs(setting string, needed time.Duration) (device, spare string, shortest time.Duration, err error) {
	if err := watchdog.CheckOwnMachine(); err != nil {
		return "", "", 0, err
	}
	if !f.endWithBoot() {
		return "", "", 0, fmt.Errorf("the label's file %s would outlast a boot, and the guard may not: set mark to a file under /run", f.mark)
	}
	choice, err := chooseWatchdogs(setting, f.trial.result())
	if err != nil {
		return "", "", 0, err
	}
	if choice.Remark != "" {
		f.log.Warn(choice.Remark)
	}
	if choice.Spare != "" {
		// A spare that is slow still serves. One that is another program's is not to be passed over in silence.
		if _, err := new(f.device(choice.Spare)).Try(watchdog.LongestTimeout); errors.Is(err, watchdog.ErrTaken) {
			return "", "", 0, err
		} else if err != nil {
			f.log.Warn("only softdog is used", "error", err)
			choice.Spare = ""
		}
	}
	shortest, err = new(f.device(choice.Device)).Try(needed)
	return choice.Device, choice.Spare, shortest, err
}

func chooseWatchdogs(setting string, trial *watchdog.Trial) (watchdog.Choice, error) {
	choice, err := watchdog.Machine{}.Choose(setting, trial)
	if !errors.Is(err, watchdog.ErrNeedsSoftdog) {
		return choice, err
	}
	switch err := watchdog.LoadSoftdog(); {
	case err == nil:
		return watchdog.Machine{}.Choose(setting, trial)
	case choice.Device == "":
		return choice, fmt.Errorf(`%s, and %w: install the kernel's modules, or set watchdog = "none"`, cmp.Or(choice.Remark, "this machine has no watchdog"), err)
	case trial == nil || trial.Driver != (watchdog.Machine{}).Driver(choice.Device):
		choice.Remark = fmt.Sprintf(`%v, so the promise rests on %s alone: prove that with "nomad-csi csi guard -test-reset"`, err, choice.Device)
	}
	return choice, nil
}

// addSoftdog is for a guard that takes over from one that had none. The device that runs must still be fed.
func (f *files) addSoftdog(saved guard.Saved) guard.Saved {
	machine := watchdog.Machine{}
	if saved.Device == "" || machine.Driver(saved.Device) == watchdog.Soft {
		return saved
	}
	if choice, err := chooseWatchdogs(watchdog.Soft, nil); err == nil {
		if shortest, err := new(f.device(choice.Device)).Try(saved.Terms.TimeoutNeeded()); err == nil {
			saved.Device, saved.Spare, saved.Terms.ShortestTimeout = choice.Device, saved.Device, shortest
		}
	}
	return saved
}
