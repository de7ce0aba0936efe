//go:build linux

package setup

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/hcl/v2/hclwrite"
	"github.com/zclconf/go-cty/cty"

	"github.com/nomad-csi/nomad-csi/deploy"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

const settingsPath = settingsDir + "/setup.hcl"

// handMadeSettings are the shipped files that an operator has copied into Nomad's config, and has not changed.
func (p *planner) handMadeSettings() (files []File) {
	paths, _ := p.m.configPaths()
	for _, dir := range paths {
		if info, err := os.Stat(p.d.root + dir); err != nil || !info.IsDir() {
			continue
		}
		for _, shipped := range deploy.Names("nomad.d/*") {
			path := filepath.Join(dir, filepath.Base(shipped))
			if file := p.d.remove(path); file.Old != nil && sameSettings(file.Old.Text, deploy.Text(shipped)) {
				files = append(files, file)
			}
		}
	}
	return files
}

// planSettings writes those of Nomad's settings that the user has not.
func (p *planner) planSettings() (restarts bool) {
	handMade, file := p.handMadeSettings(), hclwrite.NewEmptyFile()
	unset := func(key string) bool {
		source, _ := filepath.Abs(p.m.agent.Source(key)) // we are in the agent's directory
		return p.m.agent.Source(key) == "" || slices.ContainsFunc(handMade, func(f File) bool { return f.Path == source })
	}
	var what, why []string
	if atLeast(p.m.release, "1.10.0") && unset("rpc.keep_alive_interval") && unset("rpc.connection_write_timeout") {
		rpc := file.Body().AppendNewBlock("rpc", nil).Body()
		rpc.SetAttributeValue("keep_alive_interval", cty.StringVal("2s"))
		rpc.SetAttributeValue("connection_write_timeout", cty.StringVal("3s"))
		what, why = append(what, "a keep-alive of 2 s"), append(why, "A connection to a dead server is given up after 5 s, and not 40 s.")
	}
	if ttl := p.failoverTTL(unset("server.failover_heartbeat_ttl")); ttl > 0 {
		file.Body().AppendNewBlock("server", nil).Body().SetAttributeValue("failover_heartbeat_ttl", cty.StringVal(fmt.Sprintf("%.0fs", math.Ceil(ttl.Seconds()))))
		what, why = append(what, fmt.Sprintf("a failover_heartbeat_ttl of %.0f s", math.Ceil(ttl.Seconds()))), append(why, "A node that dies with the leader is found after that time, and not 5 minutes.")
	}
	if p.m.agent.IsClient() {
		volume := file.Body().AppendNewBlock("client", nil).Body().AppendNewBlock("host_volume", []string{structs.ProgramVolume}).Body()
		volume.SetAttributeValue("path", cty.StringVal(p.m.self))
		volume.SetAttributeValue("read_only", cty.True)
		what, why = append(what, "this program as a read-only host volume"), append(why, "A drill runs its writer from that volume.")
	}
	step := Step{What: "Give Nomad a config directory of ours.", Files: append([]File{p.d.put(settingsPath, ownFile+string(file.Bytes()), public, 0)}, handMade...)}
	if len(what) > 0 {
		step.What, step.Why, step.Price = "Add to Nomad's config: "+strings.Join(what, ", ")+".", strings.Join(why, " "), "Whatever your own config sets stays as it is."
	}
	return p.add(false, step)
}

// failoverTTL is zero where Nomad's own stays. It matters only if a node can die as the leader.
func (p *planner) failoverTTL(unset bool) time.Duration {
	sharesMachine := p.m.agent.IsClient() || slices.ContainsFunc(p.c.view.SortedNodes(), func(n *structs.Node) bool {
		return slices.ContainsFunc(p.c.quorum, func(v structs.Voter) bool { return v.Name == n.Name })
	})
	if !unset || len(p.c.quorum) < 3 || !sharesMachine {
		return 0
	}
	ttl := structs.GuardedFailoverTTL
	if len(p.c.unguarded()) > 0 || p.m.agent.IsClient() && !p.guarded {
		if ttl = structs.SafeFailoverTTL; p.guarded || !p.m.agent.IsClient() && p.wantsGuards() {
			p.stage = structs.SetupAwaitsGuards
		}
	}
	// A shorter time would mark a node down before its guard expects it.
	own := p.m.agent.Heartbeats()
	own.FailoverHeartbeatTTL = 0
	least := own.Window()
	for _, node := range p.c.view.Nodes {
		least = max(least, node.Guard.Window)
	}
	if least >= ttl {
		p.stage = structs.SetupDone
	}
	if ttl = max(ttl, least); ttl >= own.FailoverTTL() {
		return 0
	}
	return ttl
}
