//go:build linux

// Package watchdog drives a Linux watchdog device.
package watchdog

import (
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// Device is a watchdog. Only a feed opens it: closing it counts as one more, so a guard that opened
// it at each start could keep a machine alive by crashing.
type Device struct {
	Path    string
	file    *os.File
	timeout time.Duration
}

// firstPIDNamespace is the kernel's fixed name for the namespace of the machine itself.
const firstPIDNamespace = "pid:[4026531836]"

// CheckOwnMachine refuses in a container, where a reset would hit a machine whose tasks we cannot see.
func CheckOwnMachine() error {
	if namespace, _ := os.Readlink("/proc/self/ns/pid"); namespace != firstPIDNamespace {
		return errors.New(`this is a container, so a watchdog would reset the machine around it: run the guard on that machine, or set watchdog = "none"`)
	}
	return nil
}

func (d *Device) open() (err error) {
	if d.file != nil {
		return nil
	}
	if err := CheckOwnMachine(); err != nil {
		return err
	}
	if d.file, err = os.OpenFile(d.Path, os.O_WRONLY, 0); errors.Is(err, unix.EBUSY) {
		return fmt.Errorf(`%s is taken, perhaps by systemd's RuntimeWatchdogSec or a hypervisor's service: turn that off, or set watchdog = %q to use a second one`, d.Path, Soft)
	}
	return err
}

func (d *Device) setTimeout(timeout time.Duration) error {
	d.timeout = 0
	if err := unix.IoctlSetPointerInt(int(d.file.Fd()), unix.WDIOC_SETTIMEOUT, int(timeout/time.Second)); err != nil {
		return err
	}
	seconds, err := unix.IoctlGetInt(int(d.file.Fd()), unix.WDIOC_GETTIMEOUT)
	if got := time.Duration(seconds) * time.Second; err == nil && got > timeout {
		err = fmt.Errorf("it makes that %s", got)
	}
	if err == nil {
		d.timeout = timeout
	}
	return err
}

// longestTimeout is the most that a Raspberry Pi takes.
const longestTimeout = 15 * time.Second

// Feed has the machine reset after the timeout, or sooner.
func (d *Device) Feed(timeout time.Duration) error {
	if err := d.open(); err != nil {
		return err
	}
	if timeout = min(timeout, longestTimeout); timeout != d.timeout {
		if err := d.setTimeout(timeout); err != nil {
			return fmt.Errorf("setting the timeout of %s to %s: %w", d.Path, timeout, err)
		}
	}
	return unix.IoctlWatchdogKeepalive(int(d.file.Fd()))
}

// Disarm stops the watchdog, also one that an earlier guard left running.
func (d *Device) Disarm() error {
	if err := d.open(); err != nil {
		return err
	}
	_, err := d.file.WriteString("V")
	err = errors.Join(err, d.file.Close())
	d.file, d.timeout = nil, 0
	return err
}

// Try finds the shortest timeout that the device takes, which must be at most the one needed. It leaves it disarmed.
func (d *Device) Try(needed time.Duration) (shortest time.Duration, err error) {
	if err := d.open(); err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, d.Disarm()) }()
	info, err := unix.IoctlGetWatchdogInfo(int(d.file.Fd()))
	if err != nil {
		return 0, fmt.Errorf("%s is no watchdog (%w): name one, such as %s", d.Path, err, Default)
	}
	if info.Options&unix.WDIOF_MAGICCLOSE == 0 {
		return 0, fmt.Errorf("%s stops when the guard is killed: set watchdog = %q", d.Path, Soft)
	}
	// One second would leave a busy machine too little time between feeds.
	for shortest = 2 * time.Second; shortest <= needed; shortest += time.Second {
		if err = d.setTimeout(shortest); err == nil {
			return shortest, nil
		}
	}
	return 0, fmt.Errorf("%s takes no timeout of %s (%w): set watchdog = %q", d.Path, needed, err, Soft)
}
