package snapshot

import (
	"bufio"
	"errors"
	"io"
	"slices"
)

// Limits on one row. Nomad's largest, a job, is a few megabytes.
const (
	maxRow   = 32 << 20
	maxDepth = 200
)

var errFrame = errors.New("not a msgpack value within the limits")

// framer cuts one msgpack value from a stream. The codec trusts the lengths and nesting that it
// reads, so a damaged row could make it allocate gigabytes or overflow the stack; a row that got
// through here really has the bytes that it claims.
type framer struct {
	in  *bufio.Reader
	row []byte
}

// next returns a slice that is good until the next call.
func (f *framer) next() ([]byte, error) {
	f.row = f.row[:0]
	err := f.value(0)
	if errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	return f.row, err
}

// shape is what follows a type byte: a length of so many bytes, a fixed payload, and what each
// unit of the length stands for.
type shape struct {
	lengthBytes, fixed int
	// values is how many values each unit is; 0 means a byte.
	values int
}

var shapes = [0x20]shape{
	0x04: {1, 0, 0}, 0x05: {2, 0, 0}, 0x06: {4, 0, 0}, // bin
	0x07: {1, 1, 0}, 0x08: {2, 1, 0}, 0x09: {4, 1, 0}, // ext
	0x0a: {0, 4, 0}, 0x0b: {0, 8, 0}, // float
	0x0c: {0, 1, 0}, 0x0d: {0, 2, 0}, 0x0e: {0, 4, 0}, 0x0f: {0, 8, 0}, // uint
	0x10: {0, 1, 0}, 0x11: {0, 2, 0}, 0x12: {0, 4, 0}, 0x13: {0, 8, 0}, // int
	0x14: {0, 2, 0}, 0x15: {0, 3, 0}, 0x16: {0, 5, 0}, 0x17: {0, 9, 0}, 0x18: {0, 17, 0}, // fixext
	0x19: {1, 0, 0}, 0x1a: {2, 0, 0}, 0x1b: {4, 0, 0}, // str
	0x1c: {2, 0, 1}, 0x1d: {4, 0, 1}, // array
	0x1e: {2, 0, 2}, 0x1f: {4, 0, 2}, // map
}

func (f *framer) value(depth int) error {
	kind, err := f.in.ReadByte()
	if err != nil {
		return err
	}
	if depth > maxDepth || kind == 0xc1 || len(f.row) >= maxRow {
		return errFrame
	}
	f.row = append(f.row, kind)
	var s shape
	var length int64
	switch {
	case kind < 0x80 || kind >= 0xe0:
		return nil
	case kind < 0x90:
		s.values, length = 2, int64(kind&0x0f)
	case kind < 0xa0:
		s.values, length = 1, int64(kind&0x0f)
	case kind < 0xc0:
		length = int64(kind & 0x1f)
	default:
		s = shapes[kind-0xc0]
		if err := f.take(int64(s.lengthBytes)); err != nil {
			return err
		}
		for _, b := range f.row[len(f.row)-s.lengthBytes:] {
			length = length<<8 | int64(b)
		}
	}
	if s.values == 0 {
		return f.take(length + int64(s.fixed))
	}
	for range length * int64(s.values) {
		if err := f.value(depth + 1); err != nil {
			return err
		}
	}
	return nil
}

func (f *framer) take(n int64) error {
	start := len(f.row)
	if int64(start)+n > maxRow {
		return errFrame
	}
	f.row = slices.Grow(f.row, int(n))[:start+int(n)]
	_, err := io.ReadFull(f.in, f.row[start:])
	return err
}
