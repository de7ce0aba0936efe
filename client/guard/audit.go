package guard

import (
	"context"

	"github.com/nomad-csi/nomad-csi/client/guard/lease"
	"github.com/nomad-csi/nomad-csi/nomad/rpc"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

func (g *Guard) audit(ctx context.Context, server string) {
	holdings := g.machine.Holdings
	g.call(ctx, errand{what: "audit"}, g.tick(), func(ctx context.Context, sent lease.Instant) func(lease.Instant) {
		audit, err := g.readClaims(ctx, server, holdings)
		audit.Sent = sent
		return func(now lease.Instant) {
			if !g.complain("cannot read the claims", err) {
				g.machine.Audited(audit, now)
			}
		}
	})
}

func (g *Guard) readClaims(ctx context.Context, server string, holdings []lease.Holding) (lease.Audit, error) {
	node, err := g.Nomad.Node(ctx, server, 0, 0)
	if err != nil {
		return lease.Audit{}, err
	}
	audit := lease.Audit{Node: asLease(node), Verdicts: map[string]lease.Verdict{}}
	for _, h := range holdings {
		var standing rpc.Standing
		if h.Alloc != "" {
			if standing, err = g.Nomad.Standing(ctx, server, h.Alloc, h.Volume); err != nil {
				return audit, err
			}
		}
		audit.Verdicts[h.Path] = judge(standing, node)
	}
	return audit, nil
}

// judge can do without the claim. Only that of an allocation that has ended, was told to stop or has
// been unknown is ever given away.
func judge(standing rpc.Standing, node *structs.Node) lease.Verdict {
	alloc, claim := standing.Alloc, standing.Claim
	switch {
	case alloc == nil || alloc.NodeID != node.ID || alloc.Status.Ended():
		return lease.Lost
	case !standing.Hidden && (claim == nil || claim.Phase != structs.PhaseTaken):
		return lease.Lost
	case standing.Hidden && (standing.WasUnknown || alloc.Stopping):
		return lease.Doubtful
	case alloc.Status.Active() && node.Status == structs.NodeReady:
		return lease.Claimed
	}
	return lease.Unsettled
}
