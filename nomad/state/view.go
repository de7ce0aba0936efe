package state

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/hashicorp/go-memdb"

	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// View is the store at one moment. It never changes.
type View struct {
	Region structs.Region
	// Windows is read only for a watcher, a purge or the doctor, and while some node has a guard.
	Windows structs.Windows
	// Volumes is in a fixed order.
	Volumes []*structs.Volume
	// Nodes has every node that a claim or record names, also those that are gone.
	Nodes   map[structs.NodeID]*structs.Node
	Plugins map[string]*structs.Plugin
	Memory  Memory
	Blocked []*structs.BlockedJob
	// Stalled are the ghosts, those that have failed on a volume and have no successor, and those that wait to start again.
	Stalled    []*structs.Alloc
	Listings   []*structs.Listing
	NodeAllocs map[structs.NodeID]NodeAllocs
	// UnsteadyAt is when the leader last changed, or the servers last failed to answer.
	UnsteadyAt time.Time
	// ElectedAt is when the leader was last seen to change.
	ElectedAt time.Time
	// JobsReadAt is zero if the jobs were never read.
	JobsReadAt time.Time

	txn *memdb.Txn
}

// View returns the present state.
func (s *Store) View() *View {
	txn := s.db.Txn(false)
	known, _ := facts.get(txn, "")
	return &View{
		Region: known.region, Windows: known.windows, Volumes: volumes.all(txn), Memory: newMemory(records.all(txn), known.memoryFault),
		Nodes:      keyed(nodes.all(txn), func(n *structs.Node) structs.NodeID { return n.ID }),
		Plugins:    keyed(plugins.all(txn), func(p *structs.Plugin) string { return p.ID }),
		NodeAllocs: keyed(nodeAllocs.all(txn), func(n NodeAllocs) structs.NodeID { return n.Node }),
		UnsteadyAt: known.unsteadyAt, ElectedAt: known.electedAt, JobsReadAt: known.jobsReadAt,
		Blocked: blocked.all(txn), Stalled: stalled.all(txn), Listings: listings.all(txn), txn: txn,
	}
}

func keyed[K comparable, V any](values []V, key func(V) K) map[K]V {
	m := make(map[K]V, len(values))
	for _, value := range values {
		m[key(value)] = value
	}
	return m
}

// Volume returns a volume, or nil.
func (v *View) Volume(key structs.Key) *structs.Volume {
	volume, _ := volumes.get(v.txn, keyID(key))
	return volume
}

// HasVolumes reports whether any volume is registered with the plugin.
func (v *View) HasVolumes(plugin string) bool {
	return must(v.txn.First(volumes.name, byPlugin, indexKey(plugin))) != nil
}

// Node returns a node. One that was never read is not taken for gone: it has no status at all.
func (v *View) Node(id structs.NodeID) *structs.Node {
	if node := v.Nodes[id]; node != nil {
		return node
	}
	return &structs.Node{ID: id}
}

// SortedNodes lists the nodes by name, then ID.
func (v *View) SortedNodes() []*structs.Node {
	return slices.SortedFunc(maps.Values(v.Nodes), func(a, b *structs.Node) int { return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.ID, b.ID)) })
}

// SortedPlugins lists the plugins by ID.
func (v *View) SortedPlugins() []*structs.Plugin { return plugins.all(v.txn) }

// Host is a node's storage-side ID for a plugin, from Nomad or from memory. It is empty if unknown.
func (v *View) Host(node *structs.Node, plugin string) structs.HostID {
	return cmp.Or(node.Hosts[plugin], v.Memory.Nodes[node.ID].Hosts[plugin])
}

// Hosts joins the node's storage-side IDs with those remembered for it.
func (v *View) Hosts(node *structs.Node) map[string]structs.HostID {
	hosts := map[string]structs.HostID{}
	maps.Copy(hosts, v.Memory.Nodes[node.ID].Hosts)
	for plugin, host := range node.Hosts {
		if host != "" {
			hosts[plugin] = host
		}
	}
	return hosts
}

// Unseen says why the view may lack some claims, or returns "".
func (v *View) Unseen() string {
	if v.Region.Unseen == "" && slices.ContainsFunc(v.Volumes, func(v *structs.Volume) bool { return v.Unreadable }) {
		return "the token may list a volume that it may not read"
	}
	return v.Region.Unseen
}

// PastClaim is a claim whose allocation has ended, or whose node is down or gone.
type PastClaim struct {
	Volume *structs.Volume
	Claim  *structs.Claim
}

// PastClaims lists the region's past claims.
func (v *View) PastClaims() []PastClaim {
	var past []PastClaim
	for _, volume := range v.Volumes {
		for i := range volume.Claims {
			if claim := &volume.Claims[i]; claim.Past(v.Node(claim.NodeID)) {
				past = append(past, PastClaim{volume, claim})
			}
		}
	}
	return past
}
