// Package snapshot reads a Raft snapshot of Nomad's state, as a stream and without changing it.
package snapshot

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/hashicorp/raft"
)

var (
	// ErrNotSnapshot means that the path holds something else.
	ErrNotSnapshot = errors.New(`not a Nomad snapshot: give a file from "nomad operator snapshot save", or a server's data directory`)
	// ErrDamaged means that the snapshot is cut short or corrupt.
	ErrDamaged = errors.New("the snapshot is damaged")
)

func damaged(cause string) error {
	return fmt.Errorf("%w (%s): copy or save it again", ErrDamaged, cause)
}

// Open reads an archive, or the newest snapshot in a server's data directory.
func Open(path string) (*State, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return nil, err
	}
	var state *State
	if info.IsDir() {
		state, err = readDataDir(path)
	} else {
		state, err = ReadArchive(f)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return state, nil
}

// stamp takes the time from the snapshot's ID, which is term-index-milliseconds.
func (s *State) stamp(meta raft.SnapshotMeta) error {
	millis, err := strconv.ParseInt(meta.ID[strings.LastIndexByte(meta.ID, '-')+1:], 10, 64)
	if err != nil {
		return damaged("its ID has no time")
	}
	s.Index, s.TakenAt = meta.Index, time.UnixMilli(millis)
	return nil
}
