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
	Path string
	// Rounds is how many of its timeouts it needs for a reset. Zero is one.
	Rounds  int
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

// ErrTaken is for a device that another process has open.
var ErrTaken = errors.New("is taken")

func (d *Device) open() (err error) {
	if d.file != nil {
		return nil
	}
	if err := CheckOwnMachine(); err != nil {
		return err
	}
	if d.file, err = os.OpenFile(d.Path, os.O_WRONLY, 0); errors.Is(err, unix.EBUSY) {
		return fmt.Errorf(`%s %w, perhaps by systemd's RuntimeWatchdogSec or a hypervisor's service: turn that off, or set watchdog = %q to use a second one`, d.Path, ErrTaken, Soft)
	}
	return err
}

func (d *Device) setTimeout(timeout time.Duration) error {
	d.timeout = 0
	round := time.Duration(max(1, d.Rounds)) * time.Second
	if err := unix.IoctlSetPointerInt(int(d.file.Fd()), unix.WDIOC_SETTIMEOUT, int(timeout/round)); err != nil {
		return err
	}
	seconds, err := unix.IoctlGetInt(int(d.file.Fd()), unix.WDIOC_GETTIMEOUT)
	if got := time.Duration(seconds) * round; err == nil && got > timeout {
		err = fmt.Errorf("%w: it makes that %s", unix.EINVAL, got)
	}
	if err == nil {
		d.timeout = timeout
	}
	return err
}

// LongestTimeout is the most that a Raspberry Pi takes.
const LongestTimeout = 15 * time.Second

// Feed has the machine reset after the timeout, or sooner.
func (d *Device) Feed(timeout time.Duration) error {
	if err := d.open(); err != nil {
		return err
	}
	if timeout = min(timeout, LongestTimeout); timeout != d.timeout {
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

// Pair is the watchdog that the promise rests on, and a spare if there is one.
type Pair struct {
	Device Device
	Spare  Device
	// spareLeast is the shortest timeout that the spare may still take.
	spareLeast time.Duration
}

// Feed feeds the spare as closely as that allows. It is first, so that it fires first and can say so at the next boot.
func (p *Pair) Feed(timeout time.Duration) error {
	for p.Spare.Path != "" && errors.Is(p.Spare.Feed(max(timeout, p.spareLeast)), unix.EINVAL) && p.spareLeast < LongestTimeout {
		p.spareLeast = max(timeout, p.spareLeast) + time.Second
	}
	return p.Device.Feed(timeout)
}

// Disarm stops both. A spare that something else has taken in the meantime is not ours to stop.
func (p *Pair) Disarm() error {
	if p.Spare.Path != "" {
		if err := p.Spare.Disarm(); err != nil && !errors.Is(err, ErrTaken) {
			return err
		}
	}
	return p.Device.Disarm()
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
	for shortest = time.Duration(max(1, d.Rounds)) * time.Second; shortest <= needed; shortest += time.Second {
		if err = d.setTimeout(shortest); err == nil {
			return shortest, nil
		}
	}
	return 0, fmt.Errorf("%s takes no timeout of %s (%w): set watchdog = %q", d.Path, needed, err, Soft)
}
