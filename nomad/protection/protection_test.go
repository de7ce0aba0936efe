package protection

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/nomad-csi/nomad-csi/api"
	"github.com/nomad-csi/nomad-csi/nomad/outage"
	"github.com/nomad-csi/nomad-csi/nomad/state"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
	"github.com/nomad-csi/nomad-csi/nomad/volumewatcher/decide"
)

var (
	now   = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	armed = structs.Guard{Mode: structs.GuardWatchdog, Window: 20 * time.Second}
)

// lab is three nodes, with a job on n0.
type lab struct {
	Facts
	region       structs.Region
	guard        structs.Guard
	group        structs.Group
	access       structs.AccessMode
	controllerOn structs.NodeID
	topologies   []structs.Topology
	alsoShare    bool
	servers      []string
	// others changes the nodes that have no job.
	others func(*structs.Node)
}

func (l *lab) cloud() {
	l.controllerOn, l.Config.Plugins = "n1", map[string]decide.PluginRules{"p": {DetachFences: new(true)}}
}

func (l *lab) fence() {
	l.Config.Fences = outage.Fences{{Name: "f", Nodes: []string{"*"}, PowerOff: true}}
}

func (l *lab) view(volumes int) *state.View {
	store := state.New()
	store.Update(now.Add(-time.Hour), func(txn *state.Txn) {
		txn.SetRegion(l.region)
		windows := structs.Windows{Shortest: 20 * time.Second}
		for _, name := range append(l.servers, "server") {
			windows.Servers = append(windows.Servers, structs.Server{Name: name})
		}
		txn.SetWindows(windows)
		plugin := &structs.Plugin{ID: "p"}
		if l.controllerOn != "" {
			plugin.ControllerRequired, plugin.Controllers = true, []structs.Instance{{NodeID: l.controllerOn, Healthy: true, Attaches: true}}
		}
		for i := range 3 {
			id := structs.NodeID(fmt.Sprint("n", i))
			node := &structs.Node{ID: id, Name: string(id), Status: structs.NodeReady, Guard: l.guard, Duty: structs.DutyGuards, Hosts: map[string]structs.HostID{"p": structs.HostID(id)}}
			if i > 0 && l.others != nil {
				l.others(node)
			}
			txn.PutNode(node)
			txn.NotePower(node, structs.Machine{Fence: "f", Plug: node.Name}, false, false)
			plugin.Nodes = append(plugin.Nodes, structs.Instance{NodeID: id, Healthy: true, Topology: structs.Topology{"zone": string(id)}})
		}
		txn.PutPlugin(plugin)
		txn.PutPlugin(&structs.Plugin{ID: "share", Nodes: plugin.Nodes})
		put := func(id, plugin string) {
			key, group := structs.Key{Namespace: "default", ID: id}, l.group
			group.Volumes = []structs.VolumeRequest{{Source: id, AccessMode: l.access}}
			txn.PutVolume(&structs.Volume{Key: key, Disk: structs.Disk{Plugin: plugin, ExternalID: id}, Topologies: l.topologies, Claims: []structs.Claim{{
				AllocID: id, NodeID: "n0", Mode: structs.ClaimWrite, AccessMode: l.access, Phase: structs.PhaseTaken,
				Alloc: &structs.Alloc{ID: id, Job: key, NodeID: "n0", Status: structs.AllocRunning, Group: group},
			}}})
		}
		for i := range volumes {
			put(fmt.Sprint("v", i), "p")
		}
		if l.alsoShare {
			put("other", "share")
		}
	})
	return store.View()
}

func newLab() *lab {
	return &lab{Facts: Facts{Now: now, Watched: true, MayMark: true, MayChange: true}, region: structs.Region{Leader: "a", LeaderName: "server", Servers: 3}, access: structs.SingleNodeWriter}
}

func brief(f api.Forecast) string {
	return fmt.Sprintf("%s %d %s%s", f.Outcome, f.Seconds, f.Evidence, f.Reason)
}

func TestForecasts(t *testing.T) {
	pinned := structs.Placement{Constraints: []structs.Constraint{{Trait: structs.TraitName, Operator: "=", Value: "n0"}}}
	for name, c := range map[string]struct {
		set                         func(*lab)
		powerCut, partition, change string
	}{
		"a bare share":         {func(*lab) {}, "moves 322 ", "two-writers 322 ", "guard"},
		"a guess that is set":  {func(l *lab) { l.Config.Plugins = map[string]decide.PluginRules{"p": {ReleaseAfter: time.Minute}} }, "moves 82 release_after", "two-writers 82 ", "guard"},
		"a guarded share":      {func(l *lab) { l.guard = armed }, "moves 25 guard", "moves 25 guard", "fence"},
		"a fence alone":        {(*lab).fence, "moves 2 power", "two-writers 40 ", "guard"},
		"a guard and a fence":  {func(l *lab) { l.guard = armed; l.fence() }, "moves 2 power", "moves 25 guard", ""},
		"a purge for the mark": {func(l *lab) { l.guard, l.MayMark = armed, false; l.fence() }, "moves 2 power", "moves 25 guard", ""},
		"neither is allowed":   {func(l *lab) { l.guard, l.MayMark, l.MayChange = armed, false, false; l.fence() }, "moves 25 power", "moves 25 guard", "failover.hcl"},
		"a purge is forbidden": {func(l *lab) { l.guard, l.MayMark, l.Config.Purge = armed, false, decide.PurgeNever; l.fence() }, "moves 25 power", "moves 25 guard", "purge_off_nodes"},
		"a sleeper is left":    {func(l *lab) { l.fence(); l.Config.LetSleep = true }, "moves 2 power", "two-writers 50 ", "guard"},
		"a window too long":    {func(l *lab) { l.guard = structs.Guard{Mode: armed.Mode, Window: time.Minute} }, "moves 327 ", "two-writers 327 ", "guard"},
		"a strict job":         {func(l *lab) { l.group.Strict = true }, "waits 0 strict", "waits 0 strict", "guard"},
		"strict, with a fence": {func(l *lab) { l.group.Strict = true; l.fence() }, "moves 2 power", "waits 0 strict", "guard"},
		"a cloud disk":         {(*lab).cloud, "moves 20 detach_fences", "moves 20 detach_fences", "fence"},
		"its controller dies":  {func(l *lab) { l.cloud(); l.controllerOn = "n0" }, "moves 39 detach_fences", "moves 39 detach_fences", "two controllers"},
		"a share blocks it":    {func(l *lab) { l.cloud(); l.alsoShare = true }, "moves 322 ", "moves 322 ", "fence"},
		"the leader dies":      {func(l *lab) { l.cloud(); l.region.LeaderName = "n0" }, "moves 303 detach_fences", "moves 303 detach_fences", "guard"},
		"a guarded leader":     {func(l *lab) { l.guard, l.region.LeaderName = armed, "n0" }, "moves 28 guard", "moves 28 guard", "fence"},
		"an only server":       {func(l *lab) { l.region.LeaderName, l.region.Servers = "n0", 1 }, "waits 0 ", "waits 0 ", "three servers"},
		"a pinned job":         {func(l *lab) { l.group.Placement = pinned }, "waits 0 ", "waits 0 ", "second node"},
		"a zone of one node":   {func(l *lab) { l.topologies = []structs.Topology{{"zone": "n0"}} }, "waits 0 ", "waits 0 ", "second node"},
		"no replacement":       {func(l *lab) { l.group.NoReplace = true }, "waits 0 ", "waits 0 ", "replace = false"},
		"no watcher":           {func(l *lab) { l.cloud(); l.Watched = false }, "moves 322 ", "moves 322 ", "Run the watcher"},
		"many writers":         {func(l *lab) { l.access = structs.MultiNodeMultiWriter }, "moves 20 ", "moves 20 ", "fence"},
	} {
		t.Run(name, func(t *testing.T) {
			l := newLab()
			c.set(l)
			var got api.VolumeProtection
			for _, v := range Assess(l.view(1), l.Facts, "") {
				if v.VolumeID == "v0" {
					got = v
				}
			}
			require.Equal(t, []string{c.powerCut, c.partition}, []string{brief(got.PowerCut), brief(got.Partition)})
			require.Contains(t, got.Change, c.change)
			require.Equal(t, c.change == "", got.Change == "", got.Change)
		})
	}
}

func TestEveryServerIsImaginedAsTheLeader(t *testing.T) {
	l := newLab()
	l.cloud()
	require.True(t, Assess(l.view(1), l.Facts, "")[0].Protected())
	l.servers = []string{"n0"}
	got := Assess(l.view(1), l.Facts, "")[0]
	require.Equal(t, []string{"moves 20 detach_fences", "moves 303 detach_fences"}, []string{brief(got.PowerCut), brief(got.AsLeader.PowerCut)})
	require.True(t, got.Slow() && !got.Protected())
	require.Contains(t, got.Change, "guard")
}

func TestAWaitThatNomadCanCutShortIsOnlyABound(t *testing.T) {
	l := newLab()
	require.True(t, Assess(l.view(1), l.Facts, "")[0].PowerCut.AtMost)
	l.guard = armed
	require.False(t, Assess(l.view(1), l.Facts, "")[0].PowerCut.AtMost)
}

func TestTheStormThatTheNextFailureWouldBeginIsForeseen(t *testing.T) {
	l := newLab()
	l.cloud()
	l.controllerOn, l.Now = "n2", now.Add(-59*time.Minute)
	l.others = func(n *structs.Node) {
		if n.ID == "n1" {
			n.Status, n.Outage, n.StatusTime = structs.NodeDown, 1, now.Add(-time.Hour)
		}
	}
	require.Greater(t, Assess(l.view(1), l.Facts, "")[0].PowerCut.Seconds, 300)
}

func TestWhatTheSchedulerWeighs(t *testing.T) {
	roomy := structs.Offer{Total: structs.Resources{CPU: 1000, MemoryMB: 1000}, Drivers: []string{"docker"}, Traits: map[structs.Trait]string{"${meta.disk}": "ssd", "${attr.nomad.version}": "1.9.7"},
		Allocs: []structs.Lodger{{Job: structs.Key{Namespace: "default", ID: "v0"}, Demand: structs.Demand{Resources: structs.Resources{MemoryMB: 400}, Ports: []int{80}}}}}
	constrained := func(trait structs.Trait, operator, value string) structs.Demand {
		return structs.Demand{Constraints: []structs.Constraint{{Trait: trait, Operator: operator, Value: value}}}
	}
	for _, c := range []struct {
		demand structs.Demand
		says   string
	}{
		{structs.Demand{Resources: structs.Resources{MemoryMB: 600}, Drivers: []string{"docker"}, Ports: []int{81}}, ""},
		{structs.Demand{Resources: structs.Resources{MemoryMB: 601}}, "n1 has not enough memory"},
		{structs.Demand{Resources: structs.Resources{CPU: 2000}}, "not enough CPU"},
		{structs.Demand{Ports: []int{80}}, "port 80"},
		{structs.Demand{Drivers: []string{"java"}}, `driver "java"`},
		{structs.Demand{HostVolumes: []string{"certs"}}, `host volume "certs"`},
		{structs.Demand{Apart: true}, "distinct_hosts"},
		{constrained("${meta.disk}", "=", "ssd"), ""},
		{constrained("${meta.disk}", "set_contains_any", "hdd, nvme"), "${meta.disk}"},
		{constrained("${meta.gpu}", "is_set", ""), "${meta.gpu}"},
		{constrained("${meta.gpu}", "!=", "none"), ""},
		{constrained("${attr.nomad.version}", "semver", ">= 1.10"), "nomad.version"},
		{constrained("${meta.disk}", ">=", "ssd"), ""},
	} {
		l := newLab()
		l.guard, l.group.Placement.Demand = armed, c.demand
		l.Offer = func(structs.NodeID, []structs.Trait) *structs.Offer { return &roomy }
		got := Assess(l.view(1), l.Facts, "")[0]
		require.Equal(t, c.says == "", got.Protected(), "%+v: %+v", c, got)
		require.Contains(t, got.PowerCut.Why, c.says)
	}

	l := newLab()
	l.guard, l.group.Placement.Demand.MemoryMB = armed, 600
	l.Offer = func(structs.NodeID, []structs.Trait) *structs.Offer { return &roomy }
	all := Assess(l.view(3), l.Facts, "")
	require.Equal(t, []bool{false, true, true}, []bool{all[0].Protected(), all[1].Protected(), all[2].Protected()}, "two nodes have room for one each")
	l.others = func(n *structs.Node) { n.Ineligible = true }
	got := Assess(l.view(1), l.Facts, "")[0]
	require.Contains(t, got.PowerCut.Why+got.Change, "n1 is ineligible")
	require.Contains(t, got.Change, "eligible again")
}

func TestOneNodeOnly(t *testing.T) {
	l := newLab()
	require.Len(t, Assess(l.view(2), l.Facts, "n0"), 2)
	require.Empty(t, Assess(l.view(2), l.Facts, "n1"))
}

func BenchmarkAssess(b *testing.B) {
	l := newLab()
	view := l.view(10000)
	for b.Loop() {
		Assess(view, l.Facts, "")
	}
}
