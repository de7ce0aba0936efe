package storage

import (
	"encoding/json"
	"os"
)

// Remote is real storage that stands behind a disk, as mount(2) takes it.
type Remote struct{ Source, Type, Options string }

// CreateRemote makes a disk whose data is elsewhere.
func (a Array) CreateRemote(disk string, remote Remote) error {
	if err := a.Create(disk); err != nil {
		return err
	}
	text, _ := json.Marshal(remote) // three strings cannot fail
	return os.WriteFile(a.diskPath(disk, "remote.json"), text, 0o644)
}

// Remote says whether a disk's data is elsewhere.
func (a Array) Remote(disk string) (remote Remote, ok bool) {
	text, err := os.ReadFile(a.diskPath(disk, "remote.json"))
	return remote, err == nil && json.Unmarshal(text, &remote) == nil
}
