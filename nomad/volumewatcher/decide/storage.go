package decide

import (
	"cmp"
	"slices"
	"time"

	"github.com/nomad-csi/nomad-csi/nomad/state"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// Storage is how a plugin's disks behave, and the rules for them.
type Storage struct {
	// Attaches is set if the plugin has an attach step, or may have one.
	Attaches bool
	// CanDetach means that Nomad would pass a detach on to a controller now.
	CanDetach bool
	// DetachFences is the setting. It counts only if Attaches.
	DetachFences bool
	ReleaseAfter time.Duration

	provider string
	// sure means that Attaches was seen or remembered, not assumed.
	sure bool
}

// Fences reports whether a detach stops a silent node from writing.
func (s Storage) Fences() bool { return s.DetachFences && s.Attaches && s.sure }

// RefusesDetachFences reports whether the setting is on for a plugin that has no attach step.
func (s Storage) RefusesDetachFences() bool { return s.DetachFences && !s.Attaches && s.sure }

// StorageOf describes a plugin, also one that Nomad no longer has.
func StorageOf(view *state.View, config Config, id string) Storage {
	plugin := cmp.Or(view.Plugins[id], &structs.Plugin{ControllerRequired: true})
	record, remembered := view.Memory.Plugins[id]
	s := Storage{provider: cmp.Or(plugin.Provider, record.Provider)}
	s.DetachFences, s.ReleaseAfter = config.rulesFor(id, s.provider)
	if config.Inherit && remembered {
		s.DetachFences, s.ReleaseAfter = record.DetachFences, record.ReleaseAfter
	}

	attaches := func(c structs.Instance) bool { return c.Attaches }
	switch {
	case slices.ContainsFunc(plugin.Controllers, attaches):
		s.Attaches, s.sure = true, true
	case view.CountHealthy(plugin.Controllers) > 0:
		s.sure = true
	case remembered:
		s.Attaches, s.sure = record.Attaches, true
	default:
		// With no controller, a cloud disk looks like a file share. Only a plugin that shows no
		// sign of ever having one is taken for that.
		s.Attaches = plugin.ControllerRequired || plugin.Counts.ControllersExpected > 0 || len(plugin.Controllers) > 0 ||
			slices.Contains(hypervisorProviders, s.provider)
	}
	// Nomad asks any one of the listed controllers whether there is a detach step, and an
	// unhealthy one can be listed with no capabilities.
	s.CanDetach = view.CountHealthy(plugin.Controllers) > 0 &&
		!slices.ContainsFunc(plugin.Controllers, func(c structs.Instance) bool { return !attaches(c) })
	return s
}

func (d *decider) storageOf(plugin string) Storage {
	s, ok := d.storage[plugin]
	if !ok {
		s = StorageOf(d.view, d.config, plugin)
		d.storage[plugin] = s
	}
	return s
}

// nomadCanDetach reports whether Nomad, left to itself, knows which host to detach.
func nomadCanDetach(node *structs.Node, plugin string) bool {
	return node.Status != structs.NodeGone && node.Hosts[plugin] != ""
}

type pluginHost struct {
	plugin string
	host   structs.HostID
}

// nodesOn lists the nodes that are, or were, installed on a host, by when they fell silent.
func (d *decider) nodesOn(plugin string, host structs.HostID) []*structs.Node {
	if d.installed == nil {
		d.installed = map[pluginHost][]*structs.Node{}
		for _, node := range d.view.Nodes {
			for plugin, host := range d.hostsOf(node) {
				d.installed[pluginHost{plugin, host}] = append(d.installed[pluginHost{plugin, host}], node)
			}
		}
	}
	return slices.SortedFunc(slices.Values(d.installed[pluginHost{plugin, host}]), byFall)
}

func byFall(a, b *structs.Node) int {
	return cmp.Or(a.Seen.FellSilent.Compare(b.Seen.FellSilent), cmp.Compare(a.ID, b.ID))
}

// liveNodesOn lists the nodes on a host that are not silent.
func (d *decider) liveNodesOn(plugin string, host structs.HostID) []*structs.Node {
	return slices.DeleteFunc(d.nodesOn(plugin, host), (*structs.Node).Silent)
}
