package decide

import (
	"cmp"
	"slices"
	"time"

	"github.com/nomad-csi/nomad-csi/nomad/state"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// habits are what a driver does that its capabilities do not show.
type habits struct {
	// hypervisor attaches disks from outside the machine, so its detach cuts the machine off.
	hypervisor bool
	// emptyAttach has an attach step that does nothing outside Kubernetes.
	emptyAttach bool
	// replicates fences only with a quorum, and lists a disk's replicas as its hosts.
	replicates bool
	// detachesAnyHost takes the disk from whichever host has it.
	detachesAnyHost bool
}

var providers = map[string]habits{
	"ebs.csi.aws.com":           {hypervisor: true},
	"csi.hetzner.cloud":         {hypervisor: true},
	"dobs.csi.digitalocean.com": {hypervisor: true},
	"pd.csi.storage.gke.io":     {hypervisor: true},
	"disk.csi.azure.com":        {hypervisor: true},
	"cinder.csi.openstack.org":  {hypervisor: true},
	"linodebs.csi.linode.com":   {hypervisor: true},
	"rbd.csi.ceph.com":          {emptyAttach: true},
	"cephfs.csi.ceph.com":       {emptyAttach: true},
	"seaweedfs-csi-driver":      {emptyAttach: true},
	"linstor.csi.linbit.com":    {replicates: true},
	"csi.scaleway.com":          {detachesAnyHost: true},
}

// Storage is how a plugin's disks behave, and the rules for them.
type Storage struct {
	// Attaches is set if the plugin has an attach step, or may have one.
	Attaches bool
	// Sure means that Attaches was seen or remembered, not assumed.
	Sure bool
	// Exclusive means that its attach step is known, and is not one that does nothing.
	Exclusive bool
	// CanDetach means that Nomad would pass a detach on to a controller now.
	CanDetach bool
	// CanList means that a controller can say now which hosts have a disk.
	CanList         bool
	DetachesAnyHost bool
	// DetachFences is the setting. Refusal says why it is ignored, if it is.
	DetachFences bool
	Refusal      string
	ReleaseAfter time.Duration

	provider string
}

// Fences reports whether a detach stops a silent node from writing.
func (s Storage) Fences() bool { return s.DetachFences && s.Sure && s.Refusal == "" }

// StorageOf describes a plugin, also one that Nomad no longer has.
func StorageOf(view *state.View, config Config, id string) Storage {
	plugin := cmp.Or(view.Plugins[id], &structs.Plugin{ControllerRequired: true})
	record, remembered := view.Memory.Plugins[id]
	s := Storage{provider: cmp.Or(plugin.Provider, record.Provider), Sure: true}
	driver, healthy := providers[s.provider], view.CountHealthy(plugin.Controllers) > 0

	attaches := func(c structs.Instance) bool { return c.Attaches }
	switch {
	case slices.ContainsFunc(plugin.Controllers, attaches):
		s.Attaches = true
	case healthy:
	case remembered:
		s.Attaches = record.Attaches
	default:
		// With no controller, a cloud disk looks like a file share. Only a plugin that shows no
		// sign of ever having one is taken for that.
		hadController := plugin.ControllerRequired || plugin.Counts.ControllersExpected > 0 || len(plugin.Controllers) > 0
		s.Attaches, s.Sure = hadController || driver.hypervisor, false
	}
	// Nomad asks any one of the listed controllers whether there is a detach step, and an
	// unhealthy one can be listed with no capabilities.
	s.CanDetach = healthy && !slices.ContainsFunc(plugin.Controllers, func(c structs.Instance) bool { return !attaches(c) })
	s.CanList = s.CanDetach && !driver.replicates && slices.ContainsFunc(plugin.Controllers, func(c structs.Instance) bool { return c.ListsHosts })
	s.DetachesAnyHost, s.Exclusive = driver.detachesAnyHost, s.Attaches && s.Sure && !driver.emptyAttach && !driver.replicates

	own, all, fallback := config.Plugins[id], config.Plugins[AnyPlugin], fallbackRules(view, config, id, driver)
	s.DetachFences = *cmp.Or(own.DetachFences, all.DetachFences, fallback.DetachFences)
	s.ReleaseAfter = cmp.Or(own.ReleaseAfter, all.ReleaseAfter, fallback.ReleaseAfter)
	switch {
	case !s.DetachFences || !s.Sure:
	case !s.Attaches:
		s.Refusal = "the plugin has no attach step, so a detach cuts nothing off"
	case driver.emptyAttach:
		s.Refusal = "this driver's detach does nothing, so it cuts nothing off"
	case driver.replicates && own.DetachFences == nil && all.DetachFences != nil:
		s.Refusal = `this driver's detach does not stop a writer, so a "*" block is not believed for it`
	}
	return s
}

// fallbackRules fill in what the config does not set. A command goes by the rules that the watcher
// has stored, and by the strictest if it cannot read them.
func fallbackRules(view *state.View, config Config, id string, driver habits) PluginRules {
	record, remembered := view.Memory.Plugins[id]
	switch {
	case config.OneOff && view.Memory.Doubts(structs.PluginRecord{Plugin: id}):
		return PluginRules{DetachFences: new(false), ReleaseAfter: structs.Never}
	case config.OneOff && remembered:
		return PluginRules{DetachFences: &record.DetachFences, ReleaseAfter: record.ReleaseAfter}
	}
	return PluginRules{DetachFences: &driver.hypervisor, ReleaseAfter: structs.Never}
}

// Storage is StorageOf with what the plan knows of the machines: Nomad may pass a call to a
// controller on one that is off, for as long as it counts that node as ready.
func (p *Plan) Storage(plugin string) Storage {
	s := StorageOf(p.View, p.config, plugin)
	if slices.ContainsFunc(p.controllers(plugin), p.isOff) {
		s.CanDetach, s.CanList = false, false
	}
	return s
}

func (p *Plan) controllers(plugin string) []structs.Instance {
	return cmp.Or(p.View.Plugins[plugin], &structs.Plugin{}).Controllers
}

func (p *Plan) isOff(controller structs.Instance) bool {
	return p.Outages.Of(controller.NodeID).Unnoticed()
}

func (d *decider) storageOf(plugin string) Storage {
	s, ok := d.storages[plugin]
	if !ok {
		s = d.plan.Storage(plugin)
		d.storages[plugin] = s
	}
	return s
}
