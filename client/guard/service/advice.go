//go:build linux

package service

import (
	"errors"
	"os/exec"

	"github.com/nomad-csi/nomad-csi/client/guard/watchdog"
)

// AdviseWatchdog gives the setting with which a first guard would start here, or "" for the default, and says
// what that rests on. It opens and loads nothing.
func AdviseWatchdog(stateDir string) (setting, why string) {
	if watchdog.CheckOwnMachine() != nil {
		return NoWatchdog, "this is a container, which has no watchdog of its own"
	}
	machine := watchdog.Machine{}
	choice, err := machine.Choose(watchdog.Default, readTrial(stateDir).result())
	device := choice.Spare
	if errors.Is(err, watchdog.ErrNeedsSoftdog) {
		device, err = choice.Device, exec.Command("modprobe", "-n", watchdog.Soft).Run()
		if err != nil && device != "" && !machine.IsRunning(device) {
			return "", "the kernel has no softdog, so it rests on " + device + ` alone: prove that with "nomad-csi csi guard -test-reset"`
		}
	}
	switch {
	case err != nil || machine.IsRunning(machine.Softdog()):
		return NoWatchdog, "the kernel has no softdog that is free and can be stopped again"
	case machine.IsRunning(device):
		return watchdog.Soft, "it rests on softdog, since another program feeds " + device
	case device != "":
		return "", "it rests on softdog and " + device
	case choice.Remark != "":
		return "", "it rests on softdog, and " + choice.Remark
	}
	return "", "it rests on softdog"
}
