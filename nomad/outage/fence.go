package outage

import (
	"cmp"
	"path"
	"slices"

	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// Fence says which machines a fence agent answers for.
type Fence struct {
	Name string
	// Nodes are patterns for node names, as path.Match takes them.
	Nodes []string
	// Plugs maps a node's name to the agent's name for it, where they differ.
	Plugs map[string]string
	// PowerOff is false for a fence that is only asked.
	PowerOff            bool
	IncludeDisconnected bool
	// Digest changes with the settings that say which device the agent speaks to.
	Digest string
}

// Signature is stored once the fence has called the machine on.
func (f *Fence) Signature(machine structs.Machine) string { return machine.Plug + "@" + f.Digest }

// Reach is empty for a fence that is only asked, and for none.
func (f *Fence) Reach() structs.FenceReach {
	switch {
	case f == nil || !f.PowerOff:
		return ""
	case f.IncludeDisconnected:
		return structs.PowersOffSilent
	}
	return structs.PowersOffDown
}

// Fences are in the order of the config.
type Fences []Fence

// For returns the first fence that covers a node name, or nil.
func (all Fences) For(name string) (*Fence, structs.Machine) {
	for i, fence := range all {
		plug, plugged := fence.Plugs[name]
		if plugged || name != "" && slices.ContainsFunc(fence.Nodes, func(pattern string) bool {
			matched, _ := path.Match(pattern, name) // patterns are checked when the config is read
			return matched
		}) {
			return &all[i], structs.Machine{Fence: fence.Name, Plug: cmp.Or(plug, name)}
		}
	}
	return nil, structs.Machine{}
}
