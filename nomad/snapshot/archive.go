package snapshot

import (
	"archive/tar"
	"compress/gzip"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/hashicorp/raft"
)

const (
	metaFile  = "meta.json"
	stateFile = "state.bin"
	sumsFile  = "SHA256SUMS"
	// maxSmallFile bounds the two files that are read whole.
	maxSmallFile = 1 << 20
)

// ReadArchive reads what "nomad operator snapshot save" wrote, and checks its sums.
func ReadArchive(r io.Reader) (*State, error) {
	unzipped, err := gzip.NewReader(r)
	if err != nil {
		return nil, ErrNotSnapshot
	}
	var (
		state   *State
		rowsErr error
		meta    raft.SnapshotMeta
		listed  []byte
		sums    = map[string]string{}
	)
	for archive := tar.NewReader(unzipped); ; {
		member, err := archive.Next()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil && len(sums) == 0 && !errors.Is(err, io.ErrUnexpectedEOF) {
			return nil, ErrNotSnapshot
		} else if err != nil {
			return nil, streamFault(err)
		}
		hash := sha256.New()
		content := io.TeeReader(archive, hash)
		switch member.Name {
		case stateFile:
			state, rowsErr = readRows(content)
		case metaFile:
			err = json.NewDecoder(io.LimitReader(content, maxSmallFile)).Decode(&meta)
		case sumsFile:
			listed, err = io.ReadAll(io.LimitReader(content, maxSmallFile))
		default:
			return nil, ErrNotSnapshot
		}
		if _, rest := io.Copy(io.Discard, content); rest != nil || err != nil {
			return nil, streamFault(errors.Join(rest, err))
		}
		sums[member.Name] = fmt.Sprintf("%x", hash.Sum(nil))
	}
	// The gzip trailer has a checksum of its own.
	if _, err := io.Copy(io.Discard, unzipped); err != nil {
		return nil, streamFault(err)
	}
	if len(sums) == 0 {
		return nil, ErrNotSnapshot
	}
	for _, name := range []string{metaFile, stateFile} {
		if sums[name] == "" || !strings.Contains(string(listed), sums[name]+"  "+name+"\n") {
			return nil, damaged(name + " is missing or does not match its checksum")
		}
	}
	if rowsErr != nil {
		return nil, rowsErr
	}
	return state, state.stamp(meta)
}

// streamFault does not repeat the cause, which can quote the content.
func streamFault(err error) error {
	if errors.Is(err, io.ErrUnexpectedEOF) {
		return damaged("it is cut short")
	}
	return damaged("it does not unpack")
}
