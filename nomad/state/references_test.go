package state

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

func jobOf(plugin string, count int) *structs.Job {
	return &structs.Job{Groups: []structs.Group{{Count: count, Plugins: []structs.PluginTask{{Plugin: plugin, Controller: true}}}}}
}

func TestEachReferenceIsClassed(t *testing.T) {
	stopped, placeholder := jobOf("san", 1), jobOf("san", 0)
	stopped.Stopped, placeholder.Placeholder = true, true
	store := New()
	store.Update(at(1), func(txn *Txn) {
		plugin := &structs.Plugin{ID: "san", Counts: structs.Counts{ControllersHealthy: 3}, Jobs: []structs.Key{{ID: "unread"}}}
		for id, job := range map[string]*structs.Job{"purged": nil, "renamed": jobOf("nas", 1), "waiting": jobOf("san", 2), "stopped": stopped, "placeholder": placeholder} {
			plugin.Jobs = append(plugin.Jobs, structs.Key{ID: id})
			txn.PutJob(&JobState{Key: structs.Key{ID: id}, Job: job})
		}
		for id, node := range map[structs.NodeID]structs.Node{
			"ready": {Status: structs.NodeReady, Reports: []string{"san"}}, "down": {Status: structs.NodeDown, Reports: []string{"san"}},
			"moved on": {Status: structs.NodeReady},
		} {
			node.ID = id
			txn.PutNode(&node)
			plugin.Controllers = append(plugin.Controllers, structs.Instance{NodeID: id, Healthy: id != "moved on"})
		}
		txn.PutPlugin(plugin)
		txn.PutVolume(volumeWith(structs.Key{Namespace: "team", ID: "db"}))
	})
	usage := store.View().Usage("san")
	standings := map[string]Standing{}
	for _, ref := range usage.References {
		standings[ref.Key.ID] = ref.Standing
	}
	require.Equal(t, map[string]Standing{
		"db": Registered, "waiting": Declares, "stopped": StoppedJob, "unread": UnreadJob, "ready": Fingerprinted,
		"purged": PurgedJob, "renamed": DeclaresNoMore, "placeholder": PlaceholderJob, "down": DownNode, "moved on": ReportsNoMore,
	}, standings)
	require.Len(t, usage.Live(), 5)
	require.Equal(t, structs.Counts{ControllersHealthy: 1, ControllersExpected: 2}, usage.Counts)
}

// plain is the region as bare lists, to recount from.
type plain struct {
	volumes, jobs map[string]string
	allocs        map[string]plainAlloc
	nodes         map[string]plainNode
	// cached are Nomad's references, which here only ever grow.
	cached map[string][]structs.Key
}

type plainAlloc struct{ job, plugin string }

type plainNode struct {
	plugin string
	down   bool
}

func (p plain) recount(plugin string) (live []string) {
	note := func(kind ReferenceKind, id string, refers bool) {
		if refers {
			live = append(live, fmt.Sprint(kind, " ", id))
		}
	}
	for id, its := range p.volumes {
		note(RefVolume, id, its == plugin)
	}
	for id, its := range p.jobs {
		note(RefJob, id, its == plugin)
	}
	for id, alloc := range p.allocs {
		note(RefAlloc, id, alloc.plugin == plugin)
	}
	for id, node := range p.nodes {
		note(RefNode, id, node.plugin == plugin && !node.down)
	}
	return live
}

func (p plain) putJob(txn *Txn, id string) {
	job := &JobState{Key: structs.Key{ID: id}}
	if plugin, ok := p.jobs[id]; ok {
		job.Job = jobOf(plugin, 1)
		p.cached[plugin] = append(p.cached[plugin], job.Key)
		txn.PutPlugin(&structs.Plugin{ID: plugin, Jobs: slices.Clone(p.cached[plugin])})
	}
	for _, allocID := range slices.Sorted(maps.Keys(p.allocs)) {
		if alloc := p.allocs[allocID]; alloc.job == id {
			job.Allocs = append(job.Allocs, PluginAlloc{ID: allocID, Tasks: []structs.PluginTask{{Plugin: alloc.plugin}}})
		}
	}
	txn.PutJob(job)
}

func TestReferencesMatchAPlainRecount(t *testing.T) {
	pluginIDs := []string{"san", "san2", `${env["x"]}`}
	rapid.Check(t, func(t *rapid.T) {
		store := New()
		p := plain{map[string]string{}, map[string]string{}, map[string]plainAlloc{}, map[string]plainNode{}, map[string][]structs.Key{}}
		step := func(change func(txn *Txn, id, plugin string)) func(*rapid.T) {
			return func(t *rapid.T) {
				id, plugin := rapid.SampledFrom([]string{"a", "b", "c"}).Draw(t, "id"), rapid.SampledFrom(pluginIDs).Draw(t, "plugin")
				store.Update(at(1), func(txn *Txn) { change(txn, id, plugin) })
			}
		}
		putNode := func(down bool) func(*Txn, string, string) {
			return func(txn *Txn, id, plugin string) {
				p.nodes[id] = plainNode{plugin, down}
				status := map[bool]structs.NodeStatus{false: structs.NodeReady, true: structs.NodeDown}[down]
				txn.PutNode(&structs.Node{ID: structs.NodeID(id), Status: status, Reports: []string{plugin}, Hosts: map[string]structs.HostID{"san": "left over"}})
			}
		}
		t.Repeat(map[string]func(*rapid.T){
			"update job": step(func(txn *Txn, id, plugin string) { p.jobs[id] = plugin; p.putJob(txn, id) }),
			"purge job":  step(func(txn *Txn, id, _ string) { delete(p.jobs, id); p.putJob(txn, id) }),
			"place": step(func(txn *Txn, id, _ string) {
				if plugin, ok := p.jobs[id]; ok {
					p.allocs[id+plugin] = plainAlloc{id, plugin}
				}
				p.putJob(txn, id)
			}),
			"end allocation": step(func(txn *Txn, id, plugin string) { delete(p.allocs, id+plugin); p.putJob(txn, id) }),
			"fingerprint":    step(putNode(false)),
			"lose node":      step(putNode(true)),
			"purge node":     step(func(txn *Txn, id, _ string) { delete(p.nodes, id); txn.NodeGone(structs.NodeID(id), "") }),
			"register": step(func(txn *Txn, id, plugin string) {
				p.volumes[id] = plugin
				txn.PutVolume(&structs.Volume{Key: structs.Key{Namespace: id, ID: id}, Disk: structs.Disk{Plugin: plugin}})
			}),
			"deregister": step(func(txn *Txn, id, _ string) {
				delete(p.volumes, id)
				txn.DeleteVolume(structs.Key{Namespace: id, ID: id})
			}),
			"": func(t *rapid.T) {
				for _, plugin := range pluginIDs {
					usage := store.View().Usage(plugin)
					var live []string
					for _, ref := range usage.Live() {
						live = append(live, fmt.Sprint(ref.Kind, " ", ref.Key.ID))
					}
					require.ElementsMatch(t, p.recount(plugin), live)
					require.Equal(t, len(live) == 0, usage.Stale())
				}
			},
		})
	})
}
