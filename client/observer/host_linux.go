package observer

import (
	"cmp"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"

	"github.com/nomad-csi/nomad-csi/client/mounts"
	"github.com/nomad-csi/nomad-csi/client/procs"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// host is the machine that this process runs on.
type host struct {
	allocDir, namespace string
	// own are the block devices that were in use outside Nomad at our start, and so are the machine's.
	own       map[device]string
	strangers map[space]int
	watched   map[mounts.Place]*watched
	// gated means that a guard has paused, so that a probe of the machine's own mounts would wait for it.
	gated bool
}

func newHost(allocDir string) (h *host, err error) {
	h = &host{allocDir: allocDir, watched: map[mounts.Place]*watched{}}
	if h.namespace, err = procs.NamespaceOf(os.Getpid()); err != nil {
		return nil, err
	}
	table, err := procs.MountsOf(os.Getpid())
	if err == nil {
		h.own, err = h.usedOutsideNomad(table)
	}
	return h, err
}

// source is what a mount shows, wherever it is mounted.
type source struct {
	device
	root string
}

const deletedMark = "//deleted"

func sourceOf(info *mountinfo.Info) source {
	return source{deviceOf(info), strings.TrimSuffix(info.Root, deletedMark)}
}

// refresh follows each allocation's mount for as long as the machine or one of its tasks has it.
func (h *host) refresh(thorough bool) (table []*mountinfo.Info, tasks map[string][]task, err error) {
	if table, err = mountinfo.GetMounts(nil); err != nil {
		return nil, nil, err
	}
	for _, w := range h.watched {
		w.published = nil
	}
	h.gated = slices.ContainsFunc(table, mounts.IsGate)
	for _, info := range table {
		if place, ok := mounts.PlaceOf(info.Mountpoint); ok && place.Alloc != "" {
			h.watched[place] = cmp.Or(h.watched[place], &watched{Place: place})
			h.watched[place].publish(info)
		}
	}
	if len(h.watched) > 0 || thorough {
		if tasks, err = h.findTasks(thorough); err != nil {
			return nil, nil, err
		}
	}
	maps.DeleteFunc(h.watched, func(place mounts.Place, w *watched) bool { return w.published == nil && tasks[place.Alloc] == nil })
	return table, tasks, nil
}

func (h *host) inOrder() []*watched {
	return slices.SortedFunc(maps.Values(h.watched), func(a, b *watched) int {
		return cmp.Or(cmp.Compare(a.Alloc, b.Alloc), cmp.Compare(a.Volume, b.Volume), cmp.Compare(a.Usage, b.Usage))
	})
}

// Look implements Machine.
func (h *host) Look() (troubles []structs.Trouble, uses []Use, err error) {
	_, tasks, err := h.refresh(false)
	if err != nil {
		return nil, nil, err
	}
	type shared struct {
		source
		volume string
	}
	dead := map[shared]verdict{}
	for _, w := range h.watched {
		if w.look(tasks[w.Alloc], h.gated); w.verdict().fault == structs.MountDead {
			dead[shared{w.seen, w.Volume}] = w.verdict()
		}
	}
	for _, w := range h.inOrder() {
		// A file system is mounted anew only once all its users have left, so they are reported together.
		if v := cmp.Or(dead[shared{w.seen, w.Volume}], w.verdict()); v.fault != "" {
			troubles = append(troubles, structs.Trouble{Alloc: w.Alloc, Volume: w.Volume, Fault: v.fault, Words: v.words})
		}
		if tasks[w.Alloc] != nil {
			uses = append(uses, Use{w.Alloc, w.Volume})
		}
	}
	return troubles, uses, nil
}
