// Package mounts finds CSI volumes in a machine's mount tables.
package mounts

import (
	"regexp"
	"strings"

	lru "github.com/hashicorp/golang-lru"
	"github.com/moby/sys/mountinfo"
)

// The directories of a node plugin, in which Nomad has it mount volumes.
const (
	PublishedDir = "per-alloc"
	StagedDir    = "staging"
)

// GateSource names the mounts with which a guard keeps new tasks from those directories.
const GateSource = "nomad-csi-guard"

// IsGate knows such a mount.
func IsGate(info *mountinfo.Info) bool { return info.Source == GateSource }

// csiPath matches under any data directory, so that a wrong setting cannot hide a mount. Some plugins
// stage in a directory below the one that they are given.
var csiPath = regexp.MustCompile(`(?s)^(?P<plugin>.*/csi/(?:node|monolith)/.+?)/(?:` + PublishedDir + `/(?P<alloc>[0-9a-f-]{36})|` + StagedDir +
	`)/(?P<volume>.+)/(?P<usage>(?P<access>r[wo])-(?P<attachment>file-system|block-device)-[a-z-]+)(?:/.*)?$`)

// places keeps what the pattern has found, since the same paths are read at each change of any mount.
var places, _ = lru.New(4096) // the size is valid

// Place is what a mount's path says.
type Place struct {
	// Alloc is empty where the volume is staged.
	PluginDir, Alloc, Usage string
	// Volume starts with its namespace, in the staging paths of later releases.
	Volume        string
	Writes, IsRaw bool
}

// PlaceOf gives false for a path that is no volume's.
func PlaceOf(path string) (Place, bool) {
	if !strings.Contains(path, "/csi/") { // most are not, and this is far quicker
		return Place{}, false
	}
	if known, ok := places.Get(path); ok {
		return known.(Place), true
	}
	path = strings.Clone(path) // it is part of a longer line
	match := csiPath.FindStringSubmatch(path)
	if match == nil {
		return Place{}, false
	}
	part := func(name string) string { return match[csiPath.SubexpIndex(name)] }
	place := Place{
		PluginDir: part("plugin"), Alloc: part("alloc"), Usage: part("usage"), Volume: part("volume"),
		Writes: part("access") == "rw", IsRaw: part("attachment") == "block-device",
	}
	places.Add(path, place)
	return place, true
}

// Stages reports whether this is where the published volume is staged.
func (p Place) Stages(published Place) bool {
	return p.Alloc == "" && published.Alloc != "" && p.PluginDir == published.PluginDir && p.Usage == published.Usage &&
		(p.Volume == published.Volume || strings.HasSuffix(p.Volume, "/"+published.Volume))
}
