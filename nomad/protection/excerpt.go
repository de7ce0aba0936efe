package protection

import (
	"cmp"
	"slices"

	"github.com/nomad-csi/nomad-csi/nomad/outage"
	"github.com/nomad-csi/nomad-csi/nomad/state"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
	"github.com/nomad-csi/nomad-csi/nomad/volumewatcher/decide"
)

// spare is a node that stands for wherever a controller is, or would start.
const spare structs.NodeID = "spare"

// excerpt is what matters of the region when the node fails, as the situation has it.
func (a *assessment) excerpt(victim *structs.Node, uses []use, s situation) *state.Store {
	nodes := append(a.bystanders(victim), victim, &structs.Node{ID: spare, Status: structs.NodeReady})
	var volumes []*structs.Volume
	for _, u := range uses {
		alone := *u.volume
		alone.Claims = []structs.Claim{*u.claim}
		volumes = append(volumes, &alone)
	}
	for i, c := range a.plan.Blockers {
		if s.blocked && i < mostBlockers && c.Node.ID != victim.ID {
			volumes, nodes = append(volumes, c.Volume), append(nodes, c.Node)
		}
	}
	var plugins []*structs.Plugin
	for _, volume := range volumes {
		if plugin := a.view.Plugins[volume.Disk.Plugin]; plugin != nil {
			plugins = append(plugins, a.withControl(plugin, s.control[plugin.ID], victim.ID))
		}
	}
	store := a.view.Excerpt(nodes, plugins, volumes)
	store.Update(a.Now, func(txn *state.Txn) {
		txn.SetWindows(structs.Windows{Shortest: cmp.Or(a.view.Windows.Shortest, s.heartbeats.Window()), Unread: a.view.Windows.Unread,
			Servers: []structs.Server{{Heartbeats: s.heartbeats}}})
		if s.fence.believed {
			txn.NotePower(victim, machineOf(victim), false, false)
		}
	})
	return store
}

const mostBlockers = 16

// bystanders are the nodes that have just fallen silent, and enough others to tell whether one more makes a storm.
func (a *assessment) bystanders(victim *structs.Node) []*structs.Node {
	var silent, heard []*structs.Node
	for _, node := range a.nodes {
		switch {
		case node.ID == victim.ID || len(node.Hosts) == 0:
		case !node.Silent():
			heard = append(heard, node)
		case a.Now.Sub(a.plan.Outages.Of(node.ID).Since) < outage.StormWindow+outage.StormCalm:
			silent = append(silent, node)
		}
	}
	return append(silent, heard[:min(len(heard), 3*len(silent))]...)
}

func (a *assessment) withControl(plugin *structs.Plugin, c control, victim structs.NodeID) *structs.Plugin {
	imagined := *plugin
	imagined.Nodes, imagined.Controllers = nil, nil
	healthy := slices.IndexFunc(plugin.Controllers, func(i structs.Instance) bool { return a.view.CountHealthy([]structs.Instance{i}) > 0 })
	if healthy < 0 {
		return &imagined
	}
	for node, there := range map[structs.NodeID]bool{victim: c != controlStays, spare: c <= controlShared} {
		if instance := plugin.Controllers[healthy]; there {
			instance.NodeID = node
			imagined.Controllers = append(imagined.Controllers, instance)
		}
	}
	return &imagined
}

func machineOf(node *structs.Node) structs.Machine {
	return structs.Machine{Fence: "imagined", Plug: string(node.ID)}
}

// rules are those of the watcher that would decide, also where a command asks.
func (a *assessment) rules(victim *structs.Node, s situation) decide.Config {
	config := decide.Config{Plugins: map[string]decide.PluginRules{}, LetSleep: a.Config.LetSleep}
	for id := range a.view.Plugins {
		storage := decide.StorageOf(a.view, a.Config, id)
		config.Plugins[id] = decide.PluginRules{DetachFences: new(storage.Fences()), ReleaseAfter: storage.ReleaseAfter}
	}
	if machine := machineOf(victim); s.fence.present {
		config.Fences = outage.Fences{{Name: machine.Fence, Plugs: map[string]string{victim.Name: machine.Plug},
			PowerOff: s.fence.reach != "", IncludeDisconnected: s.fence.reach == structs.PowersOffSilent}}
	}
	return config
}
