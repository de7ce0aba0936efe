package decide

import (
	"cmp"
	"path"
	"slices"
	"time"

	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// The fixed times of the rules.
const (
	// DefaultReleaseAfter is the period of Nomad's own claim GC.
	DefaultReleaseAfter = 5 * time.Minute
	// ClientGrace is the time that a client gets for its own release.
	ClientGrace = 10 * time.Second
	// StopMargin is added to an allocation's shutdown delays and kill timeouts.
	StopMargin = 30 * time.Second
	// StormWindow is how close together nodes fall silent in a storm.
	StormWindow = 5 * time.Minute
	// StormCalm is how long no node may fall silent, and the servers must be steady, for a storm to end.
	StormCalm = 5 * time.Minute
	// PowerOffDelay gives a silent node time to return, and a storm time to show. It leaves 10 s for the
	// power-off and the release before the replacement's retry at 30 s, after which the next is at 62 s.
	PowerOffDelay = 20 * time.Second
	// ReleaseFirstFor is how long the releases may put off marking a node down, and with that its jobs' move.
	ReleaseFirstFor = 10 * time.Second
	// FollowUpFor is how long after a failover its jobs are seen through.
	FollowUpFor = 15 * time.Minute
	// PowerLifetime is how long an answer of "off" counts, since a machine can be switched on again.
	PowerLifetime = 30 * time.Second
	// StallAfter is how long an unmount, one of Nomad's retries or the end of a detach may take.
	StallAfter = 5 * time.Second
	// LongestCall is a little over the two minutes that Nomad gives a storage plugin.
	LongestCall = 150 * time.Second
	// ForgetAfter is how long the record of a node or volume outlives it.
	ForgetAfter = 7 * 24 * time.Hour
)

// AnyPlugin is the key of the rules for plugins that have none of their own.
const AnyPlugin = "*"

// Config is the operator's rules.
type Config struct {
	Plugins map[string]PluginRules
	Fences  []Fence
	// PurgeOffNodes allows purging a node whose machine is off, where Nomad will not let us mark it down.
	PurgeOffNodes bool
	// OneOff is for a command, which has not been watching. It times from Nomad's timestamps, and
	// takes whatever rules this config does not set from the watcher's records.
	OneOff bool
}

// PluginRules are the settings for one plugin. Zero values are unset.
type PluginRules struct {
	DetachFences *bool
	// ReleaseAfter may be structs.Never.
	ReleaseAfter time.Duration
	// RemoveStaleAfter may be structs.Never.
	RemoveStaleAfter time.Duration
}

// RemoveStaleAfter is how long a plugin is stale before the watcher removes it.
func (c Config) RemoveStaleAfter(plugin string) time.Duration {
	return cmp.Or(c.Plugins[plugin].RemoveStaleAfter, c.Plugins[AnyPlugin].RemoveStaleAfter, time.Hour)
}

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

func (f *Fence) signature(machine Machine) string { return machine.Plug + "@" + f.Digest }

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

// Machine is what a fence agent switches.
type Machine = structs.Machine

// FenceFor returns the first fence that covers a node name, or nil.
func (c Config) FenceFor(name string) (*Fence, Machine) {
	for i, fence := range c.Fences {
		plug, plugged := fence.Plugs[name]
		if plugged || name != "" && slices.ContainsFunc(fence.Nodes, func(pattern string) bool {
			matched, _ := path.Match(pattern, name) // patterns are checked when the config is read
			return matched
		}) {
			return &c.Fences[i], Machine{Fence: fence.Name, Plug: cmp.Or(plug, name)}
		}
	}
	return nil, Machine{}
}
