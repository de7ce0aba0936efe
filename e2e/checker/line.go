// Package checker judges what the test workload wrote: it finds two writers on one disk, lost
// lines, and disks pulled from a task on a healthy node.
package checker

import (
	"bytes"
	"fmt"
	"os"
	"time"
)

// Line is one write. The workload appends it to the disk, then to a journal of its own that no
// detach can reach, with Failed set if the disk refused it.
type Line struct {
	Alloc, Node, Disk string
	Seq               int
	Time              time.Time
	Failed            bool
}

const lineFormat = "%q %q %q %d %d %t\n"

// Text is the line as it is stored.
func (l Line) Text() string {
	return fmt.Sprintf(lineFormat, l.Alloc, l.Node, l.Disk, l.Seq, l.Time.UnixNano(), l.Failed)
}

// ParseLine is the reverse of Text.
func ParseLine(text string) (line Line, err error) {
	var nanos int64
	_, err = fmt.Sscanf(text, lineFormat, &line.Alloc, &line.Node, &line.Disk, &line.Seq, &nanos, &line.Failed)
	line.Time = time.Unix(0, nanos)
	return line, err
}

// ReadLines reads a disk or a journal, leaving out a last line that is still being written.
func ReadLines(path string) ([]Line, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var lines []Line
	for row := range bytes.Lines(text) {
		if !bytes.HasSuffix(row, []byte("\n")) {
			break
		}
		line, err := ParseLine(string(row))
		if err != nil {
			return nil, fmt.Errorf("%s: damaged line %q: %w", path, row, err)
		}
		lines = append(lines, line)
	}
	return lines, nil
}
