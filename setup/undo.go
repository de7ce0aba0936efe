//go:build linux

package setup

import (
	"cmp"
	"context"
	"os"
	"path/filepath"
	"slices"

	"github.com/nomad-csi/nomad-csi/deploy"
	"github.com/nomad-csi/nomad-csi/helper/text"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// ownFiles takes away all that setup can have written, the drop-in first.
func ownFiles(d *disk, unitName string) []File {
	files := []File{d.remove(dropInPath(unitName, dropInName)), d.remove(dropInPath(unitName, "nomad-csi-guard.conf")), d.remove(filepath.Join(unitDir, guardUnit)), d.remove(settingsPath)}
	entries, _ := os.ReadDir(d.root + setupDir) // setup has not run
	for _, entry := range entries {
		files = append(files, d.remove(filepath.Join(setupDir, entry.Name())))
	}
	if own := d.remove(configPath); own.Old != nil && own.Old.Text == deploy.Text("config.hcl") && d.read(filepath.Join(packagedUnits, guardUnit)) == nil {
		files = append(files, own)
	}
	return files
}

// undo plans the way back, also from an install that was made by hand.
func (p *planner) undo() (*plan, error) {
	p.stage = structs.SetupUndone
	p.stopsGuard = p.add(p.m.guardOn, Step{
		What:  "Turn the guard off.",
		Price: "A job on this node can then get two writers. The guard goes on for a moment, until the servers know.",
	})
	removes := p.add(false, Step{
		What:  "Start plain Nomad again, without our settings.",
		Price: "Your own config of nomad-csi stays.",
		Files: slices.Concat(ownFiles(p.d, p.m.service.name), p.m.unit.handMade, p.handMadeSettings()),
	})
	p.restarts = removes || p.stopsGuard || p.m.wrapped || p.m.journal != nil
	err := p.planRestart()
	if p.c.acls && p.m.agent.IsServer() && p.c.manages {
		p.add(slices.ContainsFunc(p.c.policies, func(its policy) bool { return its.stored != nil }) && (p.restarts || p.c.stage != p.stage || p.c.ownsToken),
			Step{What: "Delete this server's token. On the last server, also delete the watchers' other tokens and their policies."})
	} else if p.c.acls && p.m.agent.IsServer() {
		p.leave("The watcher's token stays valid. To delete it, run this again with a management token.")
	}
	if p.stopsGuard && len(p.c.view.Nodes) > len(p.c.unguarded())+1 {
		p.leave("Undo the servers too, or run setup on each again: their failover_heartbeat_ttl may be too short for a client with no guard.")
	}
	return &p.plan, cmp.Or(err, p.d.err)
}

// leaveCluster runs once the machine is plain again.
func (c *cluster) leaveCluster(ctx context.Context) (left []string, err error) {
	undone, err := c.serversAt(ctx, structs.SetupUndone)
	if err != nil || c.server() == "" {
		return nil, err
	}
	var others []string
	for _, voter := range c.quorum {
		if !voter.Asked && !slices.Contains(undone, voter.Name) {
			others = append(others, voter.Name)
		}
	}
	if c.acls && c.manages {
		if err := c.deleteTokens(ctx, len(others) == 0); err != nil {
			return nil, err
		}
	}
	if len(others) > 0 {
		return []string{"To leave the whole cluster plain, undo " + text.List(others) + " too."}, nil
	}
	return []string{`The history and the other records stay in the namespace nomad-csi. "Remove it" in the manual shows how to delete them.`}, nil
}
