//go:build linux

package watchdog

import (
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
	// Soft is the kernel's own timer, also beside a device.
	Soft = "softdog"
)

const classDir = "/sys/class/watchdog"

// ErrNeedsSoftdog means that the watchdog will be there once LoadSoftdog has run.
var ErrNeedsSoftdog = errors.New("the kernel module softdog is not loaded")

// Find gives the device for a setting, without opening it.
func Find(setting string) (*Device, error) {
	device := &Device{Path: setting}
	if setting == Soft {
		entries, _ := os.ReadDir(classDir) // with none, the module is needed
		for _, entry := range entries {
			if candidate := (&Device{Path: "/dev/" + entry.Name()}); candidate.attribute("identity") == "Software Watchdog" {
				device = candidate
			}
		}
	}
	info, err := os.Stat(device.Path)
	switch {
	case device.Path == Soft || err != nil && setting == Default:
		return nil, ErrNeedsSoftdog
	case err != nil || info.Mode()&os.ModeCharDevice == 0:
		return nil, fmt.Errorf(`there is no watchdog device %s: set watchdog to one that exists, %q or "none"`, setting, Soft)
	case device.attribute("nowayout") == "1":
		return nil, fmt.Errorf("%s can never be stopped (nowayout), so taking the guard off would reset the machine: set watchdog = %q", device.Path, Soft)
	}
	return device, nil
}

// LoadSoftdog arms nothing.
func LoadSoftdog() error {
	if out, err := exec.Command("modprobe", Soft, "nowayout=0").CombinedOutput(); err != nil {
		return fmt.Errorf(`this machine has no watchdog, and softdog cannot be loaded (%w: %s): install the kernel's modules, or set watchdog = "none"`,
			err, strings.TrimSpace(string(out)))
	}
	return nil
}

// attribute is empty on a kernel that does not tell.
func (d *Device) attribute(name string) string {
	path, _ := filepath.EvalSymlinks(d.Path)
	if path == Default {
		path += "0"
	}
	value, _ := os.ReadFile(filepath.Join(classDir, filepath.Base(path), name))
	return strings.TrimSpace(string(value))
}

// CausedBoot reports whether the device says that it reset the machine. Many cannot say.
func (d *Device) CausedBoot() bool {
	status, _ := strconv.Atoi(d.attribute("bootstatus"))
	return status&unix.WDIOF_CARDRESET != 0
}
