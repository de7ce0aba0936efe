// Package agent wires the watcher to its API, alone or beside a stock agent.
package agent

import (
	"context"

	"github.com/nomad-csi/nomad-csi/command/agent/config"
	"github.com/nomad-csi/nomad-csi/nomad/evidence"
	"github.com/nomad-csi/nomad-csi/nomad/executor"
	"github.com/nomad-csi/nomad-csi/nomad/operations"
	"github.com/nomad-csi/nomad-csi/nomad/rpc"
	"github.com/nomad-csi/nomad-csi/nomad/volumewatcher"
)

// OneOff returns an operator with a loop of its own, for a command that no watcher serves.
func OneOff(nomad *rpc.Client, c *config.Config) *operations.Operator {
	rules := c.Rules
	rules.OneOff = true
	return operatorOf(nomad, volumewatcher.NewLoop(nomad, rules, fencers(c)), nomad)
}

func operatorOf(own *rpc.Client, loop *volumewatcher.Loop, caller *rpc.Client) *operations.Operator {
	return &operations.Operator{Loop: loop, Own: own, Caller: caller, Credential: executor.With(caller)}
}

// callersOf makes the operators who call a watcher.
func callersOf(nomad *rpc.Client, loop *volumewatcher.Loop) func(ctx context.Context, token, region string) (*operations.Operator, error) {
	return func(ctx context.Context, token, region string) (*operations.Operator, error) {
		caller := nomad.As(token)
		own, err := nomad.RegionName(ctx)
		if region != "" && region != own {
			// Nothing here has watched that region, or knows its rules.
			return OneOff(caller.In(region), &config.Config{}), err
		}
		return operatorOf(nomad, loop, caller), err
	}
}

func fencers(c *config.Config) map[string]evidence.Fencer {
	all := map[string]evidence.Fencer{}
	for name, agent := range c.Fences {
		all[name] = agent
	}
	return all
}
