//go:build linux

package service

import (
	"encoding/json"
	"os"
	"path/filepath"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/sys/unix"
)

// memo is the little that a guard leaves on disk for the next boot.
type memo struct {
	// ArmedIn is the boot whose watchdog was left running, and Why what a reset would have been for.
	ArmedIn, Why string
	// ServersWindow serves at a boot, when the guard starts before there is a way to the servers.
	ServersWindow time.Duration
}

// lastWords says how the boot before this one ended, if the guard had a part in that.
func (m memo) lastWords(boot string, deviceFired bool) string {
	switch {
	case m.ArmedIn == "" || m.ArmedIn == boot:
		return ""
	case m.Why != "":
		return "The nomad-csi guard reset this machine: " + m.Why
	case deviceFired:
		return "The nomad-csi guard reset this machine: the guard was killed or stalled, so its watchdog fired"
	}
	return "The nomad-csi guard may have reset this machine: it went down with the watchdog running, so the guard was killed or stalled, or the power failed"
}

// memoFile writes in the background, since the guard must not wait for a disk.
type memoFile struct {
	memo   memo
	boot   string
	resets bool
	// latest holds the one memo that is yet to be written.
	latest  chan memo
	written chan struct{}
}

func memoPath(stateDir string) string { return filepath.Join(stateDir, "nomad-csi-guard.json") }

func readMemo(stateDir string) (m memo) {
	content, _ := os.ReadFile(memoPath(stateDir)) // a memo that is missing or damaged has nothing to say
	_ = json.Unmarshal(content, &m)
	return m
}

func openMemo(stateDir, boot string, log hclog.Logger) *memoFile {
	f := &memoFile{memo: readMemo(stateDir), boot: boot, latest: make(chan memo, 1), written: make(chan struct{})}
	go func() {
		defer close(f.written)
		for m := range f.latest {
			if err := m.write(stateDir); err != nil {
				log.Warn("cannot leave a note for the next boot", "error", err)
			}
		}
	}()
	return f
}

func (m memo) write(stateDir string) error {
	content, _ := json.Marshal(m) // strings and a number cannot fail
	if err := os.MkdirAll(stateDir, 0o700); err != nil {
		return err
	}
	if err := replace(memoPath(stateDir), content); err != nil {
		return err
	}
	if m.Why != "" {
		return inDir(stateDir, unix.Syncfs) // a reset may follow, so this also saves what the machine has logged
	}
	return inDir(stateDir, unix.Fsync)
}

func inDir(path string, sync func(fd int) error) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	defer dir.Close()
	return sync(int(dir.Fd()))
}

func (f *memoFile) put(armedIn, why string) {
	f.memo.ArmedIn, f.memo.Why = armedIn, why
	select {
	case <-f.latest:
	default:
	}
	f.latest <- f.memo
}

// Note implements guard.Files.
func (f *memoFile) Note(armed bool, why string) {
	if f.resets && armed {
		f.put(f.boot, why)
	} else {
		f.disarmed()
	}
}

func (f *memoFile) disarmed() { f.put("", "") }

// close waits only a little, since a successor may be waiting for this process to end.
func (f *memoFile) close() {
	close(f.latest)
	select {
	case <-f.written:
	case <-time.After(time.Second):
	}
}
