package doctor

import (
	"fmt"
	"slices"
	"time"

	"github.com/nomad-csi/nomad-csi/api"
	"github.com/nomad-csi/nomad-csi/helper/text"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

const (
	// safeFailoverTTL outlasts the 40 s for which a healthy client can hang on a dead leader.
	safeFailoverTTL = time.Minute
	quickKeepAlive  = 5 * time.Second
)

// examineServers gives advice where a server's machine also writes to a volume, and so can die as the leader.
func (e *examination) examineServers(probes Probes) {
	servers := e.View.Windows.Servers
	exposed := slices.DeleteFunc(e.writingNodes(), func(node *structs.Node) bool {
		return !slices.ContainsFunc(servers, func(s structs.Server) bool { return s.Name == node.Name })
	})
	if len(servers) < 2 || len(exposed) == 0 {
		return
	}
	advise := func(applies func(structs.Server) bool, what, why, cure string) {
		var names []string
		for _, server := range servers {
			if applies(server) {
				names = append(names, server.Name)
			}
		}
		if len(names) > 0 {
			e.add(api.Finding{Kind: api.KindFailover, Severity: api.Advice, What: fmt.Sprintf("%s: %s.", what, text.List(names)), Why: why, Cure: cure})
		}
	}
	if why := e.whyNotHurried(exposed, probes); why != "" {
		advise(func(s structs.Server) bool { return s.FailoverTTL() > safeFailoverTTL },
			"If the leader's machine dies, its jobs wait for failover_heartbeat_ttl, which is long on these servers", why,
			`Set failover_heartbeat_ttl = "60s" in the server block of each.`)
	}
	advise(func(s structs.Server) bool { return s.FailoverTTL() < safeFailoverTTL },
		"A healthy node can lose its allocations in an election, since failover_heartbeat_ttl is short on these servers",
		"A client can hang on a dead leader for 40 s.", `Set failover_heartbeat_ttl = "60s" in the server block of each.`)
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
		fence, _ := e.Config.FenceFor(node.Name)
		fenced := fence != nil || e.View.Memory.Nodes[node.ID].Fenced
		switch {
		case !fenced && node.Guard.Mode == "":
			return fmt.Sprintf("Node %q has no fence and no guard, with which the watcher could cut that short.", node.Label())
		case probes.MarkRefused != nil && (!fenced || !e.Config.PurgeOffNodes):
			return fmt.Sprintf("Nomad would not let this token mark a node down (%v). For a node with a fence, purge_off_nodes gets round that.", probes.MarkRefused)
		}
	}
	return ""
}
