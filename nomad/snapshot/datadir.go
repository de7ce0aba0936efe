package snapshot

import (
	"bytes"
	"encoding/json"
	"errors"
	"hash/crc64"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/hashicorp/raft"
)

// storedMeta is the meta.json of hashicorp/raft's file store. That store is not used to read it,
// because opening one writes a test file, and this may be the disk of a server in trouble.
type storedMeta struct {
	raft.SnapshotMeta
	CRC []byte
}

var errNoSnapshotYet = errors.New(`this server has not taken a snapshot yet: make one with "nomad operator snapshot save"`)

func readDataDir(root string) (*State, error) {
	dir, meta, err := newest(root)
	if err != nil {
		return nil, err
	}
	f, err := os.Open(filepath.Join(dir, stateFile))
	if err != nil {
		return nil, err
	}
	defer f.Close()
	hash := crc64.New(crc64.MakeTable(crc64.ECMA))
	content := io.TeeReader(f, hash)
	state, rowsErr := readRows(content)
	if _, err := io.Copy(io.Discard, content); err != nil {
		return nil, err
	}
	if !bytes.Equal(hash.Sum(nil), meta.CRC) {
		return nil, damaged(stateFile + " does not match its checksum")
	}
	if rowsErr != nil {
		return nil, rowsErr
	}
	return state, state.stamp(meta.SnapshotMeta)
}

// newest finds the latest snapshot, from the data directory or any directory on the way to it.
func newest(root string) (dir string, meta storedMeta, err error) {
	if meta, err := readMeta(root); err == nil {
		return root, meta, nil
	}
	for _, below := range []string{"server/raft/snapshots", "raft/snapshots", "snapshots", "."} {
		store := filepath.Join(root, below)
		entries, err := os.ReadDir(store)
		if errors.Is(err, os.ErrPermission) {
			return "", meta, err
		} else if err != nil || below == "." && filepath.Base(store) != "snapshots" {
			continue
		}
		for _, entry := range entries {
			if !entry.IsDir() || strings.HasSuffix(entry.Name(), ".tmp") {
				continue
			}
			found, err := readMeta(filepath.Join(store, entry.Name()))
			if err != nil {
				return "", meta, err
			}
			if dir == "" || found.Term > meta.Term || found.Term == meta.Term && found.Index >= meta.Index {
				dir, meta = filepath.Join(store, entry.Name()), found
			}
		}
		if dir == "" {
			return "", meta, errNoSnapshotYet
		}
		return dir, meta, nil
	}
	return "", meta, ErrNotSnapshot
}

func readMeta(dir string) (storedMeta, error) {
	var meta storedMeta
	f, err := os.Open(filepath.Join(dir, metaFile))
	if err != nil {
		return meta, err
	}
	defer f.Close()
	if json.NewDecoder(io.LimitReader(f, maxSmallFile)).Decode(&meta) != nil {
		return meta, damaged(metaFile + " is not JSON")
	}
	return meta, nil
}
