//go:build linux

package watchdog

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Settings with a meaning of their own.
const (
	// Default is the machine's first watchdog, or softdog where it has none.
	Default = "/dev/watchdog"
	// Soft is the kernel's own timer, with no device beside it.
	Soft = "softdog"
)

// Machine is where the kernel's files are.
type Machine struct{ Root string }

// Choice is the watchdogs for a setting. Many a device never fires, or fires late, so the promise rests on
// softdog where there is one. The device is then the spare, for a kernel that is stuck.
type Choice struct {
	Device, Spare string
	// Remark says why the setting's device is not used, or softdog is not.
	Remark string
}

// ErrNeedsSoftdog means that the choice would be better once LoadSoftdog has run.
var ErrNeedsSoftdog = errors.New("the kernel module softdog is not loaded")

// Choose opens nothing. With ErrNeedsSoftdog it still gives the device, if that can serve alone.
// trial is what a test reset has shown, if there was one.
func (m Machine) Choose(setting string, trial *Trial) (choice Choice, err error) {
	device, err := m.hardware(setting)
	if err != nil {
		return choice, err
	}
	if device != "" {
		if fault := m.distrust(device, trial); fault != "" {
			device, choice.Remark = "", device+" is not used: "+fault
		}
	}
	soft := m.Softdog()
	if soft == "" {
		choice.Device = device
		return choice, ErrNeedsSoftdog
	}
	if m.attribute(soft, "nowayout") == "1" {
		return choice, errors.New("softdog can never be stopped here, so the guard could not rest or be taken off: load it with nowayout=0")
	}
	choice.Device, choice.Spare = soft, device
	return choice, nil
}

// hardware is the setting's device, or empty if that is softdog or there is none.
func (m Machine) hardware(setting string) (string, error) {
	info, err := os.Stat(m.Root + setting)
	switch {
	case setting == Soft || err != nil && setting == Default:
		return "", nil
	case err != nil || info.IsDir():
		return "", fmt.Errorf(`there is no watchdog device %s: set watchdog to one that exists, %q or "none"`, setting, Soft)
	case m.isSoftdog(setting):
		return "", nil
	}
	return setting, nil
}

// ToTest is the device that a test reset is about, or empty for softdog. One that could not be stopped again is not tested.
func (m Machine) ToTest(setting string) (string, error) {
	device, err := m.hardware(setting)
	if device == "" || m.attribute(device, "nowayout") != "0" {
		return "", err
	}
	return device, nil
}

// distrust says what is known against a device.
func (m Machine) distrust(device string, trial *Trial) string {
	tried := trial != nil && trial.Driver == m.Driver(device)
	switch {
	case m.attribute(device, "nowayout") == "":
		return "this kernel does not say whether it can be stopped again"
	case m.attribute(device, "nowayout") == "1":
		return "it can never be stopped (nowayout)"
	case tried && !trial.Fired:
		return "it did not fire in its test"
	case !tried && m.Driver(device) == tcoDriver && m.isVirtual():
		return "in a virtual machine, " + tcoDriver + " often never fires"
	}
	return ""
}

// tcoDriver is Intel's. It may fire only once its timeout has run out twice.
const tcoDriver = "iTCO_wdt"

// Rounds is how many of its timeouts a device is taken to need for a reset.
func (m Machine) Rounds(device string, trial *Trial) int {
	switch {
	case trial != nil && trial.Fired && trial.Driver == m.Driver(device):
		return trial.rounds()
	case m.Driver(device) == tcoDriver:
		return 2
	}
	return 1
}

func (m Machine) isVirtual() bool {
	info, _ := os.ReadFile(m.Root + "/proc/cpuinfo") // Intel's driver is only on processors that have the flag there
	return bytes.Contains(info, []byte(" hypervisor"))
}

// Softdog is the device of the kernel's own timer, or empty.
func (m Machine) Softdog() string {
	entries, _ := os.ReadDir(m.Root + classDir) // with none, the module is needed
	for _, entry := range entries {
		if device := "/dev/" + entry.Name(); m.isSoftdog(device) {
			return device
		}
	}
	return ""
}

const (
	classDir     = "/sys/class/watchdog"
	softIdentity = "Software Watchdog"
)

// isSoftdog also knows it on a kernel that tells nothing of its watchdogs: it is the one with no hardware behind it.
func (m Machine) isSoftdog(device string) bool {
	if identity := m.attribute(device, "identity"); identity != "" {
		return identity == softIdentity
	}
	_, hardware := os.Lstat(m.sysPath(device, "device"))
	_, registered := os.Stat(m.sysPath(device, ""))
	_, loaded := os.Stat(m.Root + "/sys/module/softdog")
	return hardware != nil && registered == nil && loaded == nil
}

// Driver names what is behind a device, the same after each boot.
func (m Machine) Driver(device string) string {
	if m.isSoftdog(device) {
		return Soft
	}
	driver, _ := os.Readlink(m.sysPath(device, "device/driver")) // not every one has a link
	return cmp.Or(m.attribute(device, "identity"), filepath.Base(driver))
}

// LoadSoftdog arms nothing.
func LoadSoftdog() error {
	if out, err := exec.Command("modprobe", Soft, "nowayout=0").CombinedOutput(); err != nil {
		return fmt.Errorf("softdog cannot be loaded (%w: %s)", err, strings.TrimSpace(string(out)))
	}
	return nil
}

func (m Machine) sysPath(device, name string) string {
	path, _ := filepath.EvalSymlinks(m.Root + device)
	if path == m.Root+Default {
		path += "0"
	}
	return filepath.Join(m.Root+classDir, filepath.Base(path), name)
}

// attribute is empty on a kernel that does not tell.
func (m Machine) attribute(device, name string) string {
	value, _ := os.ReadFile(m.sysPath(device, name))
	return strings.TrimSpace(string(value))
}

// CausedBoot reports whether the device says that it reset the machine. Many cannot say.
func (m Machine) CausedBoot(device string) bool {
	status, _ := strconv.Atoi(m.attribute(device, "bootstatus"))
	return device != "" && status&unix.WDIOF_CARDRESET != 0
}

// IsRunning reports whether some program has armed the device.
func (m Machine) IsRunning(device string) bool {
	return device != "" && m.attribute(device, "state") == "active"
}
