package history

import (
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/nomad-csi/nomad-csi/api"
	"github.com/nomad-csi/nomad-csi/helper/text"
	"github.com/nomad-csi/nomad-csi/nomad/doctor"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// Filter narrows the stories. A nil set takes all.
type Filter struct {
	// Volume has IDs, and Node has names and IDs.
	Volume, Node map[string]bool
	Since        time.Duration
}

func (f Filter) takesVolume(id string) bool { return f.Volume == nil || f.Volume[id] }

func (f Filter) takesNode(entry structs.Entry) bool {
	return f.Node == nil || f.Node[entry.NodeName] || f.Node[string(entry.NodeID)]
}

// Names are the volumes and nodes that a viewer may know of.
type Names struct {
	Volumes []string
	Nodes   []*structs.Node
}

// Resolve reads a filter as a person means it, among these names and those in the entries. The note is for a word that fits none.
func Resolve(asked api.HistoryFilter, entries []structs.Entry, present Names, viewer doctor.Viewer) (filter Filter, note string) {
	volumes, names, ids := map[string]bool{}, map[string]bool{}, map[string]bool{}
	for _, id := range present.Volumes {
		volumes[AsStored(structs.Key{ID: id}).ID] = true
	}
	for _, node := range present.Nodes {
		names[node.Name], ids[string(node.ID)] = true, true
	}
	for _, entry := range entries {
		if maySee(viewer, entry) {
			names[entry.NodeName], ids[string(entry.NodeID)] = true, true
			for _, id := range entry.Volumes {
				volumes[id] = true
			}
		}
	}
	filter = Filter{Volume: matching(AsStored(structs.Key{ID: asked.Volume}).ID, volumes), Node: matching(asked.Node, names), Since: asked.Since}
	if filter.Node != nil && len(filter.Node) == 0 {
		filter.Node = matching(asked.Node, ids)
	}
	switch {
	case filter.Node != nil && len(filter.Node) == 0:
		note = unknown("node", asked.Node, names)
	case filter.Volume != nil && len(filter.Volume) == 0:
		note = unknown("volume", asked.Volume, volumes)
	}
	return filter, note
}

// matching takes the closest fit that there is. It is nil for a word that asks for nothing.
func matching(word string, among map[string]bool) map[string]bool {
	loose := strings.ToLower(strings.TrimSpace(word))
	if word == "" || loose == "" && !among[word] {
		return nil
	}
	found := map[string]bool{}
	for _, fits := range []func(string) bool{
		func(name string) bool { return name == word },
		func(name string) bool { return strings.ToLower(name) == loose },
		func(name string) bool { return strings.HasPrefix(strings.ToLower(name), loose) },
	} {
		for name := range among {
			if fits(name) {
				found[name] = true
			}
		}
		if len(found) > 0 {
			break
		}
	}
	return found
}

func unknown(kind, word string, among map[string]bool) string {
	note := text.Sprintf("no %s %q is known, now or in the history", kind, word)
	delete(among, "")
	if nearest := text.ByLikeness(word, slices.Collect(maps.Keys(among))); len(nearest) > 0 {
		note += ". The nearest are " + text.List(nearest[:min(len(nearest), 3)])
	}
	return note
}
