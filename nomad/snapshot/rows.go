package snapshot

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"

	"github.com/hashicorp/go-msgpack/v2/codec"

	"github.com/nomad-csi/nomad-csi/nomad/structs"
	"github.com/nomad-csi/nomad-csi/nomad/wire"
)

// rowType is the byte before each row. The numbers are the same in every release.
type rowType byte

const (
	rowNode   rowType = 0
	rowJob    rowType = 1
	rowEval   rowType = 3
	rowAlloc  rowType = 4
	rowPlugin rowType = 17
	rowVolume rowType = 18
)

var handle = wire.NewHandle()

func readRows(r io.Reader) (*State, error) {
	frames := &framer{in: bufio.NewReaderSize(r, 256<<10)}
	if header, err := frames.next(); err != nil || !bytes.Equal(header, []byte{0x80}) {
		return nil, ErrNotSnapshot
	}
	state := newState()
	for n := 1; ; n++ {
		kind, err := frames.in.ReadByte()
		if errors.Is(err, io.EOF) {
			return state, nil
		}
		var row []byte
		if err == nil {
			row, err = frames.next()
		}
		if err == nil {
			err = state.add(rowType(kind), row)
		}
		if err != nil {
			// The cause is not repeated, since it can quote the row, and rows hold secrets.
			return nil, damaged(fmt.Sprintf("row %d cannot be read", n))
		}
	}
}

func decode[Row any](row []byte, keep func(*Row)) error {
	var decoded Row
	if err := codec.NewDecoderBytes(row, handle).Decode(&decoded); err != nil {
		return err
	}
	keep(&decoded)
	return nil
}

// add keeps only what has to do with CSI, so that memory does not grow with the snapshot.
func (s *State) add(kind rowType, row []byte) error {
	switch kind {
	case rowNode:
		return decode(row, func(node *wire.Node) { s.nodes[node.ID] = node.Domain() })
	case rowPlugin:
		return decode(row, func(plugin *wire.Plugin) { s.plugins[plugin.ID] = plugin.Domain() })
	case rowVolume:
		return decode(row, func(volume *wire.Volume) { s.volumes[volume.Stub().Key] = volume.Domain() })
	case rowJob:
		return decode(row, s.addJob)
	case rowAlloc:
		return decode(row, s.addAlloc)
	case rowEval:
		return decode(row, func(eval *wire.Eval) {
			if eval.Status == wire.EvalBlocked {
				s.blocked = append(s.blocked, eval)
			}
		})
	}
	return nil
}

func usesCSI(group structs.Group) bool { return len(group.Volumes)+len(group.Plugins) > 0 }

func (s *State) addJob(row *wire.Job) {
	job := row.Domain()
	var groups []structs.Group
	for _, group := range job.Groups {
		if usesCSI(group) {
			groups = append(groups, group)
		}
	}
	job.Groups, s.jobs[job.Key] = groups, job
}

func (s *State) addAlloc(row *wire.Alloc) {
	alloc := row.Domain()
	// An allocation that has ended matters only if it holds a claim, and one that asked for a volume may.
	if len(alloc.Group.Volumes) > 0 || len(alloc.Group.Plugins) > 0 && !alloc.Status.Ended() {
		s.allocs[alloc.ID], s.stubs = alloc, append(s.stubs, row.AllocStub.Domain())
		s.stubs[len(s.stubs)-1].JobVersion = row.Job.Version
	}
}
