package lease

// Kind is the kind of storage behind a mount.
type Kind string

// The kinds.
const (
	// Share is a kernel's network mount, or a directory of the machine's own.
	Share Kind = "share"
	// Block is a file system on a device. Its unmount writes the journal.
	Block Kind = "block"
	// FUSE has a daemon, which may hold writes that no flush reaches.
	FUSE Kind = "fuse"
	// Cluster is a file system that several machines have mounted. To freeze it would stop them all.
	Cluster Kind = "cluster"
	// Device is a raw device.
	Device Kind = "device"
)

// DeviceID is a file system's device number, as the mount table has it.
type DeviceID string

// Holding is a CSI volume that is mounted for writing.
type Holding struct {
	Path string
	// Alloc is empty for a volume that is only staged.
	Alloc  string
	Volume string
	Kind   Kind
	// Root is the part of the file system that it shows.
	Device DeviceID
	Root   string
	// Server is the address and port of a share, if all its writes go there.
	Server string
}

// Verdict is what the servers say of a holding's claim.
type Verdict int

// The verdicts.
const (
	// Unsettled is for an allocation that Nomad has yet to hear from again.
	Unsettled Verdict = iota
	Claimed
	// Doubtful is for a claim that cannot be read, and that may have gone if the node has been silent.
	Doubtful
	Lost
)

// Node is the servers' record of this node.
type Node struct {
	Ready, Marked bool
	// Stamp changes whenever the node falls silent or returns.
	Stamp int64
}

// Audit is the leader's word on the node, and then on each holding by its path and each awaited allocation by its ID.
type Audit struct {
	Sent     Instant
	Node     Node
	Verdicts map[string]Verdict
}

// Survey is what a step found, by the holdings' paths.
type Survey struct {
	// Occupied has a process. Stirring had one that was not frozen, and so may have written. Loose still has.
	Occupied, Stirring, Loose []string
	// Sealed means that the file system is frozen, so that no process can write to it.
	Sealed bool
	// Barred means that a thaw could not take the bar away.
	Barred bool
	// Spared means that nothing was killed, since the machine is shutting down.
	Spared bool
	// NeedsReset says what only a reset can end.
	NeedsReset string
}
