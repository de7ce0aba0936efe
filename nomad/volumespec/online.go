package volumespec

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/nomad-csi/nomad-csi/helper/text"
	"github.com/nomad-csi/nomad-csi/nomad/rpc"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// CheckOnline compares a valid file with the cluster. The namespace is for a file that names none.
// A check that the token or the network does not allow becomes a warning; the error is for a
// cluster that does not answer at all.
func (f *File) CheckOnline(ctx context.Context, cluster *rpc.Client, namespace string) (*nomad.CSIPlugin, error) {
	api, err := cluster.API()
	if err != nil {
		return nil, err
	}
	if _, err := cluster.RegionName(ctx); err != nil {
		return nil, err
	}
	key := structs.Key{Namespace: cmp.Or(f.Spec.Namespace, namespace, structs.DefaultNamespace), ID: f.Spec.ID}
	everywhere := (&nomad.QueryOptions{Namespace: "*"}).WithContext(ctx)
	f.checkNamespace(api, everywhere, key.Namespace)
	plugin := f.checkPlugin(api, everywhere)

	volumes, _, err := api.CSIVolumes().List(everywhere)
	if err != nil {
		volumes, _, err = api.CSIVolumes().List((&nomad.QueryOptions{Namespace: key.Namespace}).WithContext(ctx))
	}
	f.skipped("the other volumes", err)
	exists := slices.ContainsFunc(volumes, func(v *nomad.CSIVolumeListStub) bool { return v.Namespace == key.Namespace && v.ID == key.ID })
	if exists {
		f.keepContext(ctx, api, key)
		stored, err := cluster.Registration(ctx, key)
		if f.skipped("what registering it again would change or erase", err); stored != nil {
			f.checkAgainst(stored)
		}
	} else if f.options.Purpose == Create && len(f.Spec.Context) > 0 {
		f.warn(f.lines["context"], "create replaces context with the plugin's: move these settings to parameters")
	}
	for _, other := range volumes {
		if other.PluginID == f.Spec.PluginID && (other.Namespace != key.Namespace || other.ID != key.ID) {
			f.checkForTwin(ctx, api, other, exists)
		}
	}
	return plugin, nil
}

func readVolume(ctx context.Context, api *nomad.Client, key structs.Key) (*nomad.CSIVolume, error) {
	stored, _, err := api.CSIVolumes().Info(url.PathEscape(key.ID), (&nomad.QueryOptions{Namespace: key.Namespace}).WithContext(ctx))
	return stored, err
}

// checkForTwin looks for a second name for a disk that has one. Sending the file of a volume that exists makes nothing worse.
func (f *File) checkForTwin(ctx context.Context, api *nomad.Client, other *nomad.CSIVolumeListStub, exists bool) {
	spec := f.Spec
	// A file that is only validated is for a create if it names no disk.
	if creates := f.options.Purpose == Create || f.options.Purpose == Validate && spec.ExternalID == ""; creates && spec.Name != "" {
		if other.Name == spec.Name || other.ExternalID == spec.Name {
			f.report(map[bool]Severity{true: Warning, false: Error}[exists], f.lines["name"],
				"volume %q in namespace %q has this name too, so the storage would give both the same disk: choose another name", other.ID, other.Namespace)
		}
		return
	}
	if cmp.Or(other.ExternalID, other.ID) != cmp.Or(spec.ExternalID, spec.ID) {
		return
	}
	f.warn(f.lines["external_id"], "volume %q in namespace %q is the same disk, and Nomad would let both have a writer: deregister one, or correct external_id",
		other.ID, other.Namespace)
	stored, err := readVolume(ctx, api, structs.Key{Namespace: other.Namespace, ID: other.ID})
	anotherShare := err == nil && len(spec.Context) > 0 && !maps.Equal(stored.Context, spec.Context)
	f.AddsWriter = f.AddsWriter || !exists && !anotherShare && slices.ContainsFunc(spec.Capabilities, structs.Capability.SingleWriter)
}

// keepContext adds what the plugin once answered to what the file says, since Nomad would put the file's in its place.
// Nothing tells the plugin's keys from an earlier file's, so a key is dropped only from a volume that shows no sign of a create.
func (f *File) keepContext(ctx context.Context, api *nomad.Client, key structs.Key) {
	stored, err := readVolume(ctx, api, key)
	if err != nil {
		f.fail(f.lines["id"], "the volume exists, and sending it again could erase its context, which cannot be read: %s. Use a token that may read it", rpc.Tidy(err.Error()))
		return
	}
	created := f.options.Purpose == Create || stored.Capacity > 0 || len(stored.Parameters) > 0
	if len(stored.Context) == 0 || len(f.Spec.Context) > 0 && !created && sharesAKey(stored.Context, f.Spec.Context) {
		return
	}
	kept := slices.DeleteFunc(slices.Sorted(maps.Keys(stored.Context)), func(name string) bool { _, has := f.Spec.Context[name]; return has })
	if len(kept) > 0 && len(f.Spec.Context) > 0 {
		f.warn(f.lines["context"], "the stored context keeps %s, which the plugin may have given: to drop those, deregister the volume and register it again", text.List(kept))
	}
	maps.Copy(stored.Context, f.Spec.Context)
	f.Spec.Context = stored.Context
}

func sharesAKey(a, b map[string]string) bool {
	return slices.ContainsFunc(slices.Collect(maps.Keys(a)), func(name string) bool { _, has := b[name]; return has })
}

func (f *File) skipped(what string, err error) bool {
	if err != nil {
		f.warn(1, "could not check %s: %s", what, rpc.Tidy(err.Error()))
	}
	return err != nil
}

func (f *File) checkNamespace(api *nomad.Client, query *nomad.QueryOptions, namespace string) {
	all, _, err := api.Namespaces().List(query)
	var names []string
	for _, one := range all {
		names = append(names, one.Name)
	}
	if !f.skipped("the namespace", err) && !slices.Contains(names, namespace) {
		f.fail(f.lines["namespace"], "namespace %q does not exist, or the token has no right in it: create it, or use one of %s",
			namespace, cmp.Or(text.List(text.ByLikeness(namespace, names)), "the token's"))
	}
}

func (f *File) checkPlugin(api *nomad.Client, query *nomad.QueryOptions) *nomad.CSIPlugin {
	id, line := f.Spec.PluginID, f.lines["plugin_id"]
	all, _, err := api.CSIPlugins().List(query)
	if f.skipped("the plugin", err) {
		return nil
	}
	var ids []string
	for _, one := range all {
		ids = append(ids, one.ID)
	}
	switch {
	case len(ids) == 0:
		f.fail(line, "there is no plugin %q, nor any other: run the plugin's job first", id)
		return nil
	case !slices.Contains(ids, id):
		f.fail(line, "there is no plugin %q: run its job, or use one of %s", id, text.List(text.ByLikeness(id, ids)))
		return nil
	}
	plugin, _, err := api.CSIPlugins().Info(url.PathEscape(id), query)
	if f.skipped("the plugin's health", err) {
		return nil
	}
	f.checkHealth(plugin, line)
	return plugin
}

func (f *File) checkHealth(plugin *nomad.CSIPlugin, line int) {
	status := text.Command("nomad-csi", "plugin", "status", plugin.ID)
	creating := f.options.Purpose == Create
	switch {
	case plugin.ControllersHealthy > 0:
	case len(plugin.Controllers) > 0:
		var reasons []string
		for _, info := range plugin.Controllers {
			reasons = append(reasons, info.HealthDescription)
		}
		f.fail(line, "plugin %q has no healthy controller (%s): see %s", plugin.ID, slices.Min(reasons), status)
	case plugin.ControllersExpected > 0:
		severity := Warning
		if creating || plugin.ControllerRequired && f.options.Purpose == Register {
			severity = Error
		}
		f.report(severity, line, "the controller of plugin %q is still starting, or waits for a node: try again when it shows in %s", plugin.ID, status)
	case creating || plugin.ControllerRequired:
		f.fail(line, "plugin %q has no controller, which this needs: run the controller's job", plugin.ID)
	}
	if plugin.NodesHealthy == 0 {
		f.warn(line, "plugin %q is healthy on no node, or is still starting, so no job can use the volume yet: see %s", plugin.ID, status)
	}
}

// checkAgainst says what registering again would change. Nomad replaces a registration whole.
func (f *File) checkAgainst(stored *rpc.Registration) {
	spec := f.Spec
	if stored.PluginID != spec.PluginID {
		f.fail(f.lines["plugin_id"], "the volume is registered with plugin %q, which Nomad cannot change: deregister it first, or choose another id", stored.PluginID)
	}
	if f.options.Purpose != Create && spec.ExternalID != "" && stored.ExternalID != spec.ExternalID {
		f.fail(f.lines["external_id"], "the volume is registered with the external ID %q, which Nomad cannot change: deregister it first, or choose another id", stored.ExternalID)
	}
	erased := slices.DeleteFunc(slices.Sorted(maps.Keys(stored.Secrets)), func(name string) bool { _, kept := spec.Secrets[name]; return kept })
	if len(erased) > 0 {
		f.warn(f.lines["secrets"], "registering again erases the stored secrets %s: add them to the secrets block", text.List(erased))
	}
	mount := cmp.Or(spec.Mount, &Mount{})
	if had := len(stored.MountOptions.MountFlags); had > len(mount.Flags) {
		f.warn(f.lines["mount_options"], "registering again erases stored mount flags (it has %d, the file %d): add them to mount_options", had, len(mount.Flags))
	}
	var changes []string
	if stored.Name != spec.Name {
		changes = append(changes, fmt.Sprintf("name (from %q)", stored.Name))
	}
	if stored.MountOptions.FSType != mount.FSType {
		changes = append(changes, fmt.Sprintf("fs_type (from %q)", stored.MountOptions.FSType))
	}
	if !slices.Equal(stored.RequestedCapabilities, spec.Capabilities) {
		changes = append(changes, "capabilities")
	}
	if !maps.Equal(stored.Parameters, spec.Parameters) {
		changes = append(changes, "parameters")
	}
	if !maps.Equal(stored.Context, spec.Context) {
		changes = append(changes, "context")
	}
	if len(changes) > 0 {
		f.warn(f.lines["id"], "the volume is already registered, and this file changes its %s: make sure that is meant", strings.Join(changes, ", "))
	}
}
