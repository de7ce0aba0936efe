package decide

import (
	"cmp"
	"time"

	"github.com/nomad-csi/nomad-csi/nomad/outage"
)

// The fixed times of the rules.
const (
	// ClientGrace is the time that a client gets for its own release.
	ClientGrace = 10 * time.Second
	// StopMargin is added to an allocation's shutdown delays and kill timeouts.
	StopMargin = 30 * time.Second
	// PowerOffDelay gives a silent node time to return, and a storm time to show. It leaves 10 s for the
	// power-off and the release before the replacement's retry at 30 s, after which the next is at 62 s.
	PowerOffDelay = 20 * time.Second
	// ReleaseFirstFor is how long the releases may put off marking a node down, and with that its jobs' move.
	ReleaseFirstFor = 10 * time.Second
	// FollowUpFor is how long after a failover its jobs are seen through.
	FollowUpFor = 15 * time.Minute
	// StallAfter is how long an unmount, one of Nomad's retries or the end of a detach may take.
	StallAfter = 5 * time.Second
	// LongestCall is a little over the two minutes that Nomad gives a storage plugin.
	LongestCall = 150 * time.Second
)

// AnyPlugin is the key of the rules for plugins that have none of their own.
const AnyPlugin = "*"

// Config is the operator's rules.
type Config struct {
	Plugins map[string]PluginRules
	Fences  outage.Fences
	Purge   PurgePolicy
	// LetSleep leaves a replacement to its next try for a volume, however far off that is.
	LetSleep bool
	// OneOff is for a command, which has not been watching. It times from Nomad's timestamps, and
	// takes whatever rules this config does not set from the watcher's records.
	OneOff bool
}

// PluginRules are the settings for one plugin. Zero values are unset.
type PluginRules struct {
	DetachFences *bool
	// ReplaceBroken is on unless set.
	ReplaceBroken *bool
	// ReleaseAfter may be structs.Never.
	ReleaseAfter time.Duration
	// RemoveStaleAfter may be structs.Never.
	RemoveStaleAfter time.Duration
}

// RemoveStaleAfter is how long a plugin is stale before the watcher removes it.
func (c Config) RemoveStaleAfter(plugin string) time.Duration {
	return cmp.Or(c.Plugins[plugin].RemoveStaleAfter, c.Plugins[AnyPlugin].RemoveStaleAfter, time.Hour)
}

// ReplacesBroken reports whether an allocation that has lost its disk or mount is replaced.
func (c Config) ReplacesBroken(plugin string) bool {
	return *cmp.Or(c.Plugins[plugin].ReplaceBroken, c.Plugins[AnyPlugin].ReplaceBroken, new(true))
}
