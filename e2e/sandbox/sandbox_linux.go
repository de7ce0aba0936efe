package sandbox

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// Run runs cmd in a new sandbox, and waits for it. The program must call Prepare first.
func Run(cmd *exec.Cmd) error {
	group, err := newCgroup()
	if err != nil {
		return err
	}
	defer group.remove()

	// Settings meant for a real cluster must not reach this one.
	cmd.Env = slices.DeleteFunc(cmd.Environ(), func(setting string) bool {
		return strings.HasPrefix(setting, "NOMAD_") && !strings.HasPrefix(setting, "NOMAD_VERSION=")
	})
	cmd.Env = append(cmd.Env, marker+"="+string(group))
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags: syscall.CLONE_NEWNET | syscall.CLONE_NEWNS | syscall.CLONE_NEWPID,
		Pdeathsig:  syscall.SIGKILL,
	}
	// The death signal follows the thread that forked, not the process.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := cmd.Start(); err != nil {
		return err
	}
	ended := make(chan error)
	go func() { ended <- cmd.Wait() }()
	for {
		select {
		case err := <-ended:
			return err
		case <-time.After(time.Second):
			group.thawOnceEnded(cmd.Process.Pid)
		}
	}
}

// Prepare furnishes a new sandbox from the inside.
func Prepare() error {
	if os.Getpid() != 1 {
		return errors.New("not the first process of a sandbox: unset " + marker)
	}
	if err := syscall.Mount("", "/", "", syscall.MS_REC|syscall.MS_PRIVATE, ""); err != nil {
		return fmt.Errorf("making mounts private: %w", err)
	}
	return errors.Join(
		syscall.Mount("proc", "/proc", "proc", 0, ""),
		syscall.Mount("tmpfs", "/run", "tmpfs", 0, "mode=755"),
		os.MkdirAll(Dir, 0o755),
		cgroup(os.Getenv(marker)).enter(),
		raiseLoopback(),
		hideResets(),
		hideConfigs(),
	)
}

// hideResets takes from everything inside the ways to reset this machine: its watchdogs, the module
// that would add one, and sysrq.
func hideResets() error {
	paths, _ := filepath.Glob("/dev/watchdog*") // the pattern is valid
	var faults []error
	for _, path := range append(paths, "/proc/sysrq-trigger") {
		faults = append(faults, syscall.Mount("/dev/null", path, "", syscall.MS_BIND, ""))
	}
	faults = append(faults, syscall.Mount("tmpfs", "/lib/modules", "tmpfs", syscall.MS_RDONLY, ""))
	return errors.Join(slices.DeleteFunc(faults, os.IsNotExist)...)
}

// hideConfigs keeps our commands from reading those of a Nomad that really runs on this machine.
func hideConfigs() error {
	var faults []error
	for _, dir := range []string{"/etc/nomad.d", "/etc/nomad-csi"} {
		faults = append(faults, syscall.Mount("tmpfs", dir, "tmpfs", 0, ""))
	}
	return errors.Join(slices.DeleteFunc(faults, os.IsNotExist)...)
}

// InNewNetwork calls f in a new network namespace that has only loopback. The sockets that f opens
// and the processes that it starts stay there.
func InNewNetwork(f func() error) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		home, err := os.Open("/proc/thread-self/ns/net")
		if err != nil {
			done <- err
			return
		}
		defer home.Close()
		if err = unix.Unshare(unix.CLONE_NEWNET); err == nil {
			err = raiseLoopback()
		}
		if err == nil {
			err = f()
		}
		// A thread that cannot go back stays locked, and so ends with this goroutine.
		if unix.Setns(int(home.Fd()), unix.CLONE_NEWNET) == nil {
			runtime.UnlockOSThread()
		}
		done <- err
	}()
	return <-done
}

func raiseLoopback() error {
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(socket)
	request, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	request.SetUint16(unix.IFF_UP | unix.IFF_LOOPBACK | unix.IFF_RUNNING)
	return unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, request)
}
