package volumespec

import "slices"

func (f *File) readTopology(item field) {
	for _, block := range f.blocks(item) {
		if f.Spec.Topology != nil {
			f.warn(block.line, "this second topology_request block replaces the first, as in Nomad: join the two")
		}
		f.Spec.Topology = &Topology{}
		if f.isJSON && holdsOnlyObjects(block) {
			f.warn(block.line, "stock Nomad would drop a topology_request of plain nested objects, and we send it: write required and preferred as lists, in [ ]")
		}
		fields, _ := f.strictFields("topology_request", block, "required", "preferred")
		for _, wish := range fields {
			f.readWish(wish)
		}
	}
}

func holdsOnlyObjects(block *value) bool {
	return len(block.fields) > 0 && !slices.ContainsFunc(block.fields, func(item field) bool { return item.value.kind != object })
}

// readWish reads required or preferred.
func (f *File) readWish(wish field) {
	into := &f.Spec.Topology.Required
	if wish.name() == "preferred" {
		into = &f.Spec.Topology.Preferred
	}
	for _, block := range f.blocks(wish) {
		if len(*into) > 0 {
			f.warn(block.line, "stock Nomad would keep only the first %s block, and we send this one too: put all its topologies in the first", wish.name())
		}
		topologies, _ := f.strictFields(wish.name(), block, "topology")
		for _, topology := range topologies {
			for _, one := range f.blocks(topology) {
				*into = append(*into, f.readSegments(one)...)
			}
		}
	}
}

// readSegments makes a topology of each segments block, as Nomad does.
func (f *File) readSegments(topology *value) (all []map[string]string) {
	fields, whole := f.strictFields("topology", topology, "segments")
	for _, item := range fields {
		for _, block := range f.blocks(item) {
			var segments map[string]string
			if f.readMap("segments", block, &segments); len(segments) > 0 {
				all = append(all, segments)
			}
		}
	}
	if whole && len(all) == 0 {
		f.warn(topology.line, `this topology has no segments, and so no effect: write topology { segments { key = "value" } }`)
	}
	return all
}
