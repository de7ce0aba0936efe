package doctor

import (
	"fmt"
	"slices"
	"time"

	"github.com/nomad-csi/nomad-csi/api"
	"github.com/nomad-csi/nomad-csi/helper/text"
	"github.com/nomad-csi/nomad-csi/nomad/outage"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
	"github.com/nomad-csi/nomad-csi/nomad/volumewatcher/decide"
)

const quickKeepAlive = 5 * time.Second

// examineServers gives advice where a server's machine also writes to a volume, and so can die as the leader.
func (e *examination) examineServers(probes Probes) {
	servers := e.View.Windows.Servers
	exposed := slices.DeleteFunc(e.writingNodes(), func(node *structs.Node) bool { return !e.View.Windows.HasServerOn(node) })
	if len(servers) < 2 || len(exposed) == 0 {
		return
	}
	advise := func(applies func(structs.Server) bool, what, why, fix string) {
		var names []string
		for _, server := range servers {
			if applies(server) {
				names = append(names, server.Name)
			}
		}
		if len(names) > 0 {
			e.add(api.Finding{Kind: api.KindFailover, Severity: api.Advice, What: fmt.Sprintf("%s: %s.", what, text.List(names)), Why: why, Cure: fix})
		}
	}
	safe := structs.SafeFailoverTTL
	if !slices.ContainsFunc(e.View.SortedNodes(), func(n *structs.Node) bool { return !n.Silent() && n.Guard.Mode == "" }) {
		safe = structs.GuardedFailoverTTL
	}
	fix := fmt.Sprintf(`Set failover_heartbeat_ttl = "%.0fs" in the server block of each.`, safe.Seconds())
	if why := e.whyNotHurried(exposed, probes); why != "" {
		advise(func(s structs.Server) bool { return s.FailoverTTL() > safe },
			"If the leader's machine dies, its jobs wait for failover_heartbeat_ttl, which is long on these servers", why, fix)
	}
	advise(func(s structs.Server) bool { return s.FailoverTTL() < safe },
		"A healthy node can lose its allocations in an election, since failover_heartbeat_ttl is short on these servers",
		"A client with no guard can hang on a dead leader for 40 s.", fix)
	advise(func(s structs.Server) bool { return s.KeepAlive > quickKeepAlive },
		"A failover can take 40 s longer when a server loses power, since these check their connections seldom",
		"Clients and servers wait on a connection to a dead server until its keep-alive fails.",
		`Add rpc { keep_alive_interval = "2s" connection_write_timeout = "3s" }, one setting to a line, to every agent's config.`)
}

func (e *examination) writingNodes() (nodes []*structs.Node) {
	for _, volume := range e.View.Volumes {
		for _, claim := range volume.Claims {
			if node := e.View.Node(claim.NodeID); claim.Mode == structs.ClaimWrite && !slices.Contains(nodes, node) {
				nodes = append(nodes, node)
			}
		}
	}
	return nodes
}

// whyNotHurried is empty if the watcher would cut that wait short for each of the nodes.
func (e *examination) whyNotHurried(nodes []*structs.Node, probes Probes) string {
	for _, node := range nodes {
		fenced, bar := e.Plan.Outages.Of(node.ID).Fence != outage.NoFence, decide.BarToPurge(e.View, e.Config, node)
		switch {
		case !fenced && node.Guard.Mode == "":
			return text.Sprintf("Node %q has no fence and no guard, with which the watcher could cut that short.", node.Label())
		case probes.MarkRefused == nil:
		case !fenced:
			return text.Sprintf("Nomad would not let this token restart the timer of node %q, which has no fence (%v).", node.Label(), probes.MarkRefused)
		case probes.PurgeRefused != nil:
			return fmt.Sprintf("Nomad would not let this token mark a node down, or purge it (%v).", probes.PurgeRefused)
		case bar != "":
			return text.Sprintf("Nomad would not let this token mark node %q down, and it is not purged in its place, since %s.", node.Label(), bar)
		}
	}
	return ""
}
