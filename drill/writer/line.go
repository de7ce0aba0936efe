// Package writer is a drill's task. It writes the time to its volume again and again, and says on its
// standard output what the storage has answered and what it finds there.
package writer

import "time"

const (
	// Setting names the drill, and makes this program its writer.
	Setting = "NOMAD_CSI_DRILL"
	// Dir is where the volume is mounted.
	Dir = "/volume"
	// Every is the time between writes.
	Every = 100 * time.Millisecond
	// ReadSignal has it stop writing and tell what is stored.
	ReadSignal = "SIGUSR1"
	// RemoveSignal has it take the drill's files away.
	RemoveSignal = "SIGUSR2"
)

// Kind is what a line tells of.
type Kind string

// The kinds.
const (
	// Wrote is a write that the storage has acknowledged, and Failed one that it has refused or that hangs.
	Wrote  Kind = "wrote"
	Failed Kind = "failed"
	// Refused means that the volume holds someone else's files, and that nothing is written.
	Refused Kind = "refused"
	// Found is another writer's last write, as read just after this one's first.
	Found Kind = "found"
	// Stored is a write that is on the volume. Read follows the last of those.
	Stored  Kind = "stored"
	Read    Kind = "read"
	Removed Kind = "removed"
)

// Line is one of the output, in JSON. Its time is by the clock of the writer that it is about.
type Line struct {
	Kind  Kind      `json:"kind"`
	At    time.Time `json:"at,omitzero"`
	Alloc string    `json:"alloc,omitempty"`
	Words string    `json:"words,omitempty"`
}
