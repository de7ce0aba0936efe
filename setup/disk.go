//go:build linux

package setup

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/google/renameio/v2"
)

const (
	ownDir      = "/etc/nomad-csi"
	configPath  = ownDir + "/config.hcl"
	setupDir    = ownDir + "/setup.d"
	tokenPath   = setupDir + "/token"
	fencePath   = setupDir + "/fence.hcl"
	guardPath   = setupDir + "/guard.hcl"
	settingsDir = ownDir + "/nomad.d"
	// journalPath is there from the first change until Nomad is known to run with it.
	journalPath = "/var/lib/nomad-csi/setup-journal.json"
	lockPath    = "/run/nomad-csi-setup.lock"

	public, private fs.FileMode = 0o644, 0o600
)

// disk reads the machine's files, and keeps the first failure.
type disk struct {
	// root is empty but in tests.
	root string
	err  error
}

func (d *disk) read(path string) *Content {
	text, err := os.ReadFile(d.root + path)
	info, statErr := os.Stat(d.root + path)
	if err = errors.Join(err, statErr); err != nil {
		if !errors.Is(err, fs.ErrNotExist) {
			d.err = errors.Join(d.err, err)
		}
		return nil
	}
	return &Content{Text: string(text), Mode: info.Mode().Perm(), Owner: int(info.Sys().(*syscall.Stat_t).Uid)}
}

func (d *disk) put(path, text string, mode fs.FileMode, owner int) File {
	return File{Path: path, Old: d.read(path), New: &Content{text, mode, owner}}
}

func (d *disk) remove(path string) File { return File{Path: path, Old: d.read(path)} }

// write never leaves half a file. A directory that it has emptied goes too.
func write(path string, content *Content) error {
	if content == nil {
		if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		if dir := filepath.Dir(path); filepath.Base(filepath.Dir(dir)) == "nomad-csi" || filepath.Base(dir) == "nomad-csi" || filepath.Dir(dir) == unitDir {
			_ = os.Remove(dir) // one that is not empty stays
		}
		return nil
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	file, err := renameio.NewPendingFile(path, renameio.WithStaticPermissions(content.Mode), renameio.WithTempDir(filepath.Dir(path)))
	if err != nil {
		return err
	}
	defer file.Cleanup() //nolint:errcheck // it does nothing once the file is in place
	if _, err := file.WriteString(content.Text); err != nil {
		return err
	}
	if err := file.Chown(content.Owner, -1); err != nil {
		return err
	}
	return file.CloseAtomicallyReplace()
}

// journal is the machine as it was when Nomad last ran well.
type journal struct {
	Unit    string
	GuardOn bool
	Files   []File
}

// readJournal is nil unless a run was cut short.
func readJournal() (*journal, error) {
	text, err := os.ReadFile(journalPath)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	var j journal
	if err = errors.Join(err, json.Unmarshal(text, &j)); err != nil {
		return nil, fmt.Errorf("the journal of an earlier run cannot be read (%w): see that Nomad runs, and remove %s", err, journalPath)
	}
	return &j, nil
}

// note keeps the oldest content of each file.
func (j *journal) note(files []File) error {
	for _, file := range files {
		if !slices.ContainsFunc(j.Files, func(known File) bool { return known.Path == file.Path }) {
			j.Files = append(j.Files, File{Path: file.Path, Old: file.Old})
		}
	}
	text, err := json.Marshal(j)
	if err != nil {
		return err
	}
	return write(journalPath, &Content{Text: string(text), Mode: private})
}

func (j *journal) restoreFiles() (err error) {
	for _, file := range slices.Backward(j.Files) {
		err = errors.Join(err, write(file.Path, file.Old))
	}
	return err
}

func closeJournal() error { return write(journalPath, nil) }

// lockMachine waits for another run on this machine.
func lockMachine(waiting func()) (*os.File, error) {
	file, err := os.OpenFile(lockPath, os.O_CREATE|os.O_RDWR, private)
	if err == nil && syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB) != nil {
		waiting()
		err = syscall.Flock(int(file.Fd()), syscall.LOCK_EX)
	}
	return file, err
}
