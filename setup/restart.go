//go:build linux

package setup

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nomad-csi/nomad-csi/command/agent/supervisor"
	"github.com/nomad-csi/nomad-csi/helper/backoff"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

const (
	poll = 500 * time.Millisecond
	// sparePatience outlasts another server's restart, and its putting back.
	sparePatience = 4 * time.Minute
	startPatience = 90 * time.Second
	// pluginPatience is a little over two of the client's checks of a plugin.
	pluginPatience = 45 * time.Second
)

// takeTurn keeps two servers from both finding the other well, and restarting together.
func (r *run) takeTurn(ctx context.Context) (release func(), err error) {
	if r.c.server() == "" {
		return func() {}, nil
	}
	if !r.c.hasVariables() {
		return func() {}, r.awaitSlot(ctx)
	}
	if err := patiently(ctx, func() error { return r.c.store.Prepare(ctx) }); err != nil {
		return nil, err
	}
	return r.c.store.TakeTurn(ctx, "setup on "+r.c.server(), func(holder string) error {
		r.waiting("Waiting for " + holder + ".")
		return nil
	})
}

// awaitSlot is for Nomad 1.3, which has nowhere to keep a turn. Each server begins only early in its own part of the clock.
func (r *run) awaitSlot(ctx context.Context) error {
	const slot = 30
	servers := slices.SortedFunc(slices.Values(r.c.quorum), func(a, b structs.Voter) int { return strings.Compare(a.Name, b.Name) })
	for ; ctx.Err() == nil; backoff.Sleep(ctx, poll) {
		if now := time.Now().Unix(); len(servers) == 1 || servers[now/slot%int64(len(servers))].Asked && now%slot < 5 && r.checkSpare(ctx) == nil {
			break
		}
		r.waiting("Waiting for this server's turn.")
	}
	return ctx.Err()
}

func (r *run) checkSpare(ctx context.Context) error {
	quorum, err := r.c.rpc.Quorum(ctx)
	if missing := quorum.Missing(); err == nil && len(quorum) < 3 && len(missing) > 0 {
		return fmt.Errorf("%s is out of touch", missing[0])
	} else if err != nil || len(quorum) < 3 { // such a cluster can never spare one, and the plan has said so
		return err
	}
	return quorum.CheckWithout(func(v structs.Voter) bool { return v.Asked })
}

func (r *run) awaitSpare(ctx context.Context) error {
	if r.c.server() == "" {
		return nil
	}
	err := backoff.Until(ctx, sparePatience, poll, func() error {
		err := r.checkSpare(ctx)
		if err != nil {
			r.waiting(fmt.Sprintf("Waiting until the cluster can spare this server: %v.", err))
		}
		return err
	})
	if err != nil {
		return fmt.Errorf("nothing was changed, since the cluster cannot spare this server: %w. Bring the others back first", err)
	}
	return nil
}

// restart returns once Nomad is back, with nomad-csi and a guard's label if those are wanted.
func (r *run) restart(ctx context.Context, wraps, guarded bool) error {
	var before uint64
	if r.c.node != nil {
		node, _ := r.c.rpc.Node(ctx, r.c.node.ID) // while Nomad is down, any later answer is news
		before = max(r.c.node.ModifyIndex, modifyIndex(node))
	}
	_ = systemctl("reset-failed", r.m.service.name) // only a unit that has failed needs it
	if err := systemctl("restart", r.m.service.name); err != nil {
		return err
	}
	var gaveUp error
	err := backoff.Until(ctx, startPatience, poll, func() error {
		s, err := showService(r.m.service.name)
		if err == nil && (s.failed || s.restarts > 0 || !s.active && s.pid == 0) {
			gaveUp = fmt.Errorf(`it has ended: see "journalctl -u %s"`, s.name)
			return nil
		}
		return errors.Join(err, r.checkBack(ctx, s, before, wraps, guarded))
	})
	if err = errors.Join(err, gaveUp); err == nil && r.c.node != nil {
		r.awaitPlugins(ctx)
	}
	return err
}

func modifyIndex(node *structs.Node) uint64 {
	if node == nil {
		return 0
	}
	return node.ModifyIndex
}

func (r *run) checkBack(ctx context.Context, s service, before uint64, wraps, guarded bool) error {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	if r.m.agent.IsServer() {
		quorum, err := r.c.rpc.Quorum(ctx)
		if err != nil {
			return err
		} else if !slices.ContainsFunc(quorum, func(v structs.Voter) bool { return v.Asked && v.InTouch }) {
			return errors.New("this server has not joined the others")
		}
	}
	if r.c.node != nil {
		node, err := r.c.rpc.Node(ctx, r.c.node.ID)
		switch err = errors.Join(err, r.c.rpc.AgentAnswers(ctx)); {
		case err != nil:
			return err
		case modifyIndex(node) <= before || node.Status != structs.NodeReady:
			return errors.New("this client has not registered again")
		case guarded && node.Guard.Mode == "":
			return errors.New(`the servers do not have this client as guarded: see "journalctl -u nomad-csi-guard"`)
		}
	}
	if helpers, _ := supervisor.Helpers(s.pid); wraps && len(helpers) < 2 && (r.m.agent.IsServer() || r.m.owner == 0) {
		return fmt.Errorf(`nomad-csi does not run beside the agent: see "journalctl -u %s"`, s.name)
	}
	return nil
}

// awaitPlugins keeps the next machine's restart from taking a plugin's last controller.
func (r *run) awaitPlugins(ctx context.Context) {
	err := backoff.Until(ctx, pluginPatience, poll, func() error {
		node, err := r.c.rpc.Node(ctx, r.c.node.ID)
		for _, plugin := range r.c.node.Reports {
			if err == nil && (node == nil || !slices.Contains(node.Reports, plugin)) {
				err = fmt.Errorf("plugin %q is not healthy on this node yet", plugin)
			}
		}
		return err
	})
	if err != nil {
		r.plan.leave(`After the restart, %v: see "nomad-csi csi doctor".`, err)
	}
}
