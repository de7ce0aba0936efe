// Package volumespec reads volume files. It says what is wrong with one, and writes what it means
// in the one form that every release of Nomad reads correctly.
package volumespec

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"

	"github.com/nomad-csi/nomad-csi/helper/text"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// Spec is a CSI volume file. It holds secrets: never print it.
type Spec struct {
	ID, Name, Namespace, PluginID   string
	ExternalID, SnapshotID, CloneID string
	// These are in bytes; 0 is unset.
	CapacityMin, CapacityMax, Capacity int64
	Capabilities                       []structs.Capability
	// Mount is nil with no mount_options block.
	Mount                        *Mount
	Secrets, Parameters, Context map[string]string
	// Topology is nil with no topology_request block.
	Topology *Topology
}

// Mount is the mount_options block.
type Mount struct {
	FSType string
	Flags  []string
}

// Topology is the topology_request block, as lists of segments.
type Topology struct {
	Required, Preferred []map[string]string
}

// Purpose is what a file is read for.
type Purpose string

// The purposes.
const (
	Validate Purpose = "validate"
	Register Purpose = "register"
	Create   Purpose = "create"
)

// Options say how to read a file.
type Options struct {
	Purpose Purpose
	// AttachmentMode, if set, keeps only the capabilities that have it.
	AttachmentMode structs.AttachmentMode
}

// Severity says whether a problem stops the command.
type Severity string

// The severities.
const (
	Error   Severity = "error"
	Warning Severity = "warning"
)

// Problem is one thing wrong with a file, and its fix. It never quotes a secret or a mount flag.
type Problem struct {
	Severity Severity
	Line     int
	Message  string
}

// File is a volume file that has been read.
type File struct {
	Spec Spec
	// Host means that it describes a host volume. Nothing else is then filled in.
	Host bool
	// AddsWriter means that it would register a disk for one writer under a second ID.
	AddsWriter bool
	problems   []Problem
	options    Options
	isJSON     bool
	// lines holds where each top-level key last stood.
	lines map[string]int
}

var hostType = regexp.MustCompile(`(?im)^[\s{,]*"?type"?\s*[=:]\s*"host"`)

// Read reads a file as it was saved.
func Read(raw []byte, options Options) *File {
	f := &File{options: options, lines: map[string]int{}}
	source, err := text.Decode(raw)
	if err != nil {
		f.fail(1, "%v", err)
		return f
	}
	root, problems := parse(source)
	if problems != nil {
		if f.Host = hostType.MatchString(source); !f.Host {
			f.problems = problems
		}
		return f
	}
	f.isJSON = looksLikeJSON(source)
	f.readVolume(root)
	return f
}

// Problems lists all that is wrong, by line.
func (f *File) Problems() []Problem {
	return slices.Compact(slices.SortedStableFunc(slices.Values(f.problems), func(a, b Problem) int { return cmp.Compare(a.Line, b.Line) }))
}

// Valid reports whether every problem is only a warning.
func (f *File) Valid() bool {
	return !slices.ContainsFunc(f.problems, func(p Problem) bool { return p.Severity == Error })
}

func (f *File) fail(line int, format string, args ...any) { f.report(Error, line, format, args...) }

func (f *File) warn(line int, format string, args ...any) { f.report(Warning, line, format, args...) }

func (f *File) report(severity Severity, line int, format string, args ...any) {
	f.problems = append(f.problems, Problem{severity, max(line, 1), fmt.Sprintf(format, args...)})
}
