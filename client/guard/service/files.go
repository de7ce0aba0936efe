//go:build linux

package service

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/google/renameio/v2"
	"github.com/hashicorp/go-hclog"
	"golang.org/x/sys/unix"

	"github.com/nomad-csi/nomad-csi/client/guard"
	"github.com/nomad-csi/nomad-csi/client/guard/lease"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// yieldSignal asks a guard that is standing down to end at once, and leave its watchdog running.
const yieldSignal = syscall.SIGUSR1

// files are the mark and, beside it, the guard's state and lock. Their names do not end as an
// agent's config does, so the agent may be given the whole directory.
type files struct {
	mark, boot string
	lockFile   *os.File
	log        hclog.Logger
	trial      trialRecord
	*memoFile
}

// stateFile is read by the next release after an upgrade, so its fields keep their names.
type stateFile struct {
	Boot string
	guard.Saved
}

func bootID() (string, error) {
	boot, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return strings.TrimSpace(string(boot)), err
}

func openFiles(settings Settings, log hclog.Logger) (*files, error) {
	boot, err := bootID()
	if err != nil {
		return nil, err
	}
	f := &files{mark: settings.Mark, boot: boot, log: log, trial: readTrial(settings.StateDir)}
	f.memoFile = openMemo(settings.StateDir, f.boot, log)
	if err := os.MkdirAll(filepath.Dir(f.mark), 0o755); err != nil {
		return nil, err
	}
	f.lockFile, err = os.OpenFile(f.mark+".lock", os.O_CREATE|os.O_RDWR, 0o600)
	return f, err
}

func (f *files) statePath() string { return f.mark + ".state" }

func (f *files) endWithBoot() bool {
	var mounted unix.Statfs_t
	return unix.Statfs(filepath.Dir(f.mark), &mounted) == nil && mounted.Type == unix.TMPFS_MAGIC
}

// holder is the process of the guard that runs, or 0.
func (f *files) holder() int {
	lock := unix.Flock_t{Type: unix.F_WRLCK}
	if unix.FcntlFlock(f.lockFile.Fd(), unix.F_GETLK, &lock) != nil || lock.Type == unix.F_UNLCK {
		return 0
	}
	return int(lock.Pid)
}

// lock takes over from a guard that is standing down. Any other stays.
func (f *files) lock() error {
	const patience = 5 * time.Second
	for start := time.Now(); unix.FcntlFlock(f.lockFile.Fd(), unix.F_SETLK, &unix.Flock_t{Type: unix.F_WRLCK}) != nil; time.Sleep(20 * time.Millisecond) {
		pid := f.holder()
		if time.Since(start) > patience {
			return fmt.Errorf("another guard runs here, as process %d: restart that one instead", pid)
		}
		if pid > 0 {
			_ = syscall.Kill(pid, yieldSignal) // it may just have ended
		}
	}
	return nil
}

func (f *files) load() (guard.Saved, error) {
	var state stateFile
	content, err := os.ReadFile(f.statePath())
	if os.IsNotExist(err) {
		return guard.Saved{}, nil
	} else if err == nil {
		err = json.Unmarshal(content, &state)
	}
	if err != nil {
		return guard.Saved{}, fmt.Errorf("the last guard's state in %s cannot be read (%w): reboot, or stop this node's tasks and remove the file", f.statePath(), err)
	}
	if state.Boot != f.boot {
		return guard.Saved{}, nil
	}
	f.resets = state.Device != ""
	return state.Saved, nil
}

// Save implements guard.Files.
func (f *files) Save(saved guard.Saved) error {
	content, err := json.Marshal(stateFile{f.boot, saved})
	if err != nil {
		return err
	}
	return replace(f.statePath(), content)
}

// SetMark implements guard.Files.
func (f *files) SetMark(terms lease.Terms) error {
	return replace(f.mark, fmt.Appendf(nil, markFormat, structs.GuardMetaKey, terms.Guard, structs.GuardVolumePrefix+terms.String()))
}

const markFormat = `# Written by the nomad-csi guard, for as long as it holds.
client {
  meta {
    %q = %q
  }
  # A token can set any meta, but not this.
  host_volume %q {
    path      = "/dev/null"
    read_only = true
  }
}
`

// RemoveMark implements guard.Files.
func (f *files) RemoveMark() error { return remove(f.mark) }

// Clear implements guard.Files.
func (f *files) Clear() error {
	f.disarmed()
	return remove(f.statePath())
}

func remove(path string) error {
	if err := os.Remove(path); !errors.Is(err, os.ErrNotExist) {
		return err
	}
	return nil
}

// replace never leaves half a file, whenever the process or the machine ends.
func replace(path string, content []byte) error {
	return renameio.WriteFile(path, content, 0o644, renameio.WithTempDir(filepath.Dir(path)))
}
