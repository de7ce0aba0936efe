package guard

import (
	"context"
	"errors"
	"syscall"

	"github.com/nomad-csi/nomad-csi/client/guard/lease"
)

// probeAgent asks whether the agent answers, and whether it can still do what its own heartbeats take.
func (g *Guard) probeAgent(ctx context.Context, now lease.Instant) {
	pause := g.machine.Beat()
	if !g.machine.HasAgent(now) {
		pause = g.tick()
	}
	g.call(ctx, errand{what: "probe"}, pause, func(bounded context.Context, sent lease.Instant) func(lease.Instant) {
		isServer, err := g.Nomad.AgentAnswers(bounded)
		return func(lease.Instant) {
			agent := lease.AgentHangs
			if err == nil {
				agent, g.agentIsServer = lease.AgentAnswers, isServer
			} else if errors.Is(err, syscall.ECONNREFUSED) {
				agent = lease.AgentAbsent
			}
			g.complain("the agent does not answer", err)
			if g.machine.Probed(agent, sent); g.machine.Withdrawn != 0 && !g.asking {
				g.askShutdown(ctx, func() {})
			}
		}
	})
	// While no server answers the guard either, this would only fill the agent's log.
	if g.heardAt == 0 || now.Sub(g.heardAt) > 2*g.machine.Beat() {
		return
	}
	if now.Sub(g.machine.AgentWorked) < g.machine.Window {
		pause = 2 * g.machine.Beat()
	}
	g.call(ctx, errand{what: "probe through"}, pause, func(ctx context.Context, sent lease.Instant) func(lease.Instant) {
		err := g.Nomad.AgentReaches(ctx)
		return func(lease.Instant) {
			if err == nil {
				g.machine.Worked(sent)
			}
		}
	})
}
