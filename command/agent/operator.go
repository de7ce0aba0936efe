// Package agent wires the watcher to its API, alone or beside a stock agent.
package agent

import (
	"context"

	"github.com/nomad-csi/nomad-csi/command/agent/config"
	"github.com/nomad-csi/nomad-csi/nomad/events"
	"github.com/nomad-csi/nomad-csi/nomad/evidence"
	"github.com/nomad-csi/nomad-csi/nomad/executor"
	"github.com/nomad-csi/nomad-csi/nomad/history"
	"github.com/nomad-csi/nomad-csi/nomad/notify"
	"github.com/nomad-csi/nomad-csi/nomad/operations"
	"github.com/nomad-csi/nomad-csi/nomad/rpc"
	"github.com/nomad-csi/nomad-csi/nomad/volumewatcher"
)

// backend is a loop with its audience, for any number of callers.
type backend struct {
	nomad    *rpc.Client
	loop     *volumewatcher.Loop
	audience *operations.Audience
}

func newBackend(nomad *rpc.Client, loop *volumewatcher.Loop, endpoints []notify.Endpoint, page string, others events.Sink) backend {
	recorder := history.New(nomad, loop.Executor)
	notifier := notify.New(endpoints, page, func(ctx context.Context, name string, fault error) {
		why := ""
		if fault != nil {
			why = fault.Error()
			others.Fail(events.OpNotify, fault, events.Event{Why: "endpoint " + name})
		}
		if err := loop.Executor.NoteEndpoint(ctx, name, why); err != nil {
			others.Fail(events.OpRecord, err, events.Event{})
		}
	})
	return backend{nomad, loop, &operations.Audience{Events: events.All(others, recorder.Hear, notifier.Hear), Recorder: recorder, Notifier: notifier}}
}

func (d backend) operator(caller *rpc.Client) *operations.Operator {
	return &operations.Operator{Loop: d.loop, Own: d.nomad, Caller: caller, Servers: d.nomad, Credential: executor.With(caller), Audience: d.audience}
}

// OneOff returns an operator with a loop of its own, for a command that no watcher serves.
func OneOff(nomad *rpc.Client, c *config.Config) *operations.Operator {
	rules := c.Rules
	rules.OneOff = true
	return newBackend(nomad, volumewatcher.NewLoop(nomad, rules, fencers(c)), c.Notify, "", events.All()).operator(nomad)
}

// caller makes an operator who calls a watcher.
func (d backend) caller(ctx context.Context, token, region string) (*operations.Operator, error) {
	caller := d.nomad.As(token)
	own, err := d.nomad.RegionName(ctx)
	if region != "" && region != own {
		// Nothing here has watched that region, or knows its rules.
		return OneOff(caller.In(region), &config.Config{}), err
	}
	return d.operator(caller), err
}

func fencers(c *config.Config) map[string]evidence.Fencer {
	all := map[string]evidence.Fencer{}
	for name, agent := range c.Fences {
		all[name] = agent
	}
	return all
}
