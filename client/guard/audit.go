package guard

import (
	"context"

	"github.com/nomad-csi/nomad-csi/client/guard/lease"
	"github.com/nomad-csi/nomad-csi/nomad/rpc"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

var auditing = errand{what: "audit"}

// audit is in a hurry only under a lease, since only then could it end the pause.
func (g *Guard) audit(ctx context.Context, server string, now lease.Instant) {
	m := g.machine
	claims, since := map[string]lease.Holding{}, m.Pause.Stamp
	e, pause := auditing, g.tick()
	if !m.Holds(now) {
		e, pause = errand{what: "look for losses"}, m.Beat()
	}
	g.send(ctx, e, pause, m.Window/2, func() job {
		for _, h := range m.Holdings {
			claims[h.Path] = h
		}
		for _, alloc := range m.Pause.Awaited {
			claims[alloc] = lease.Holding{Alloc: alloc}
		}
		return func(ctx context.Context, sent lease.Instant) func(lease.Instant) {
			audit := lease.Audit{Sent: sent}
			err := g.readClaims(ctx, server, claims, since, &audit)
			var ids []string
			if err == nil {
				ids, _, err = g.Nomad.Allocs(ctx, server, 0, 0)
			}
			return func(now lease.Instant) {
				// An allocation that has yet to be read may be a lost one, and wait at a gate.
				if !g.complain("cannot read the claims", err) && g.listAllocs(ids) {
					m.Audited(audit, now)
				}
			}
		}
	})
}

func (g *Guard) readClaims(ctx context.Context, server string, claims map[string]lease.Holding, since int64, audit *lease.Audit) error {
	node, err := g.Nomad.Node(ctx, server, 0, 0)
	if err != nil {
		return err
	}
	audit.Node, audit.Verdicts = asLease(node), map[string]lease.Verdict{}
	for key, h := range claims {
		var standing rpc.Standing
		if h.Alloc != "" {
			if standing, err = g.Nomad.Standing(ctx, server, h.Alloc, h.Volume); err != nil {
				return err
			}
		}
		audit.Verdicts[key] = judge(standing, node, since)
	}
	return nil
}

// judge can do without the claim. Only that of an allocation that has ended, was told to stop or has
// been unknown is ever given away. since is the node's stamp from before the pause.
func judge(standing rpc.Standing, node *structs.Node, since int64) lease.Verdict {
	alloc, claim := standing.Alloc, standing.Claim
	switch {
	case alloc == nil || alloc.NodeID != node.ID || standingOf(alloc) >= over:
		return lease.Lost
	case !standing.Hidden && (claim == nil || claim.Phase != structs.PhaseTaken):
		return lease.Lost
	case standing.Hidden && (standing.UnknownAt.Unix() >= since-1 || alloc.Stopping || alloc.Status.Ended()):
		return lease.Doubtful
	case alloc.Status != structs.AllocUnknown && node.Status == structs.NodeReady:
		return lease.Claimed
	}
	return lease.Unsettled
}
