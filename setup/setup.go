//go:build linux

package setup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/nomad-csi/nomad-csi/command/agent/config"
	"github.com/nomad-csi/nomad-csi/helper/backoff"
	"github.com/nomad-csi/nomad-csi/helper/text"
	"github.com/nomad-csi/nomad-csi/nomad/mirror"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// run is one on this machine.
type run struct {
	Options
	console Console
	m       *machine
	c       *cluster
	plan    *plan
	said    string
}

// Run protects this machine, or undoes that.
func Run(ctx context.Context, options Options, console Console) (Outcome, error) {
	switch {
	case !exists("/run/systemd/system"):
		return Outcome{}, errNoSystemd
	case os.Geteuid() != 0:
		return Outcome{}, errors.New(`setup needs root: run "sudo --preserve-env=NOMAD_TOKEN nomad-csi csi setup"`)
	}
	syscall.Umask(0o022) // the agent's user must be able to enter our directories
	if err := os.Unsetenv(config.Setting); err != nil {
		return Outcome{}, err
	}
	r := &run{Options: options, console: console}
	if Finishes() {
		if err := r.awaitGuards(ctx); err != nil {
			return Outcome{}, err
		}
	}
	changed, err := r.alone(ctx)
	if err != nil {
		return Outcome{}, err
	}
	var others []string
	if !r.Undo && !Finishes() {
		if others = r.c.unguarded(); !r.DryRun {
			others = r.awaitOtherServers(ctx)
		}
	}
	partial := len(others) > 0 && r.plan.needsGuards
	if partial {
		r.plan.left = slices.Insert(r.plan.left, 0, "Run setup on "+text.List(others)+".")
	}
	return Outcome{Changed: changed, Partial: partial, Left: r.plan.left, Token: r.c.rpc.Token()}, nil
}

func (r *run) waiting(news string) {
	if news != r.said {
		r.said = news
		r.console.Progress("%s", news)
	}
}

// alone does all that no other run on this machine may do meanwhile.
func (r *run) alone(ctx context.Context) (changed bool, err error) {
	lock, err := lockMachine(func() { r.console.Progress("Waiting for another run on this machine.") })
	if err != nil {
		return false, err
	}
	defer lock.Close()
	d := &disk{}
	if err := r.survey(ctx, d); err != nil {
		return false, err
	}
	p := &planner{Options: r.Options, m: r.m, c: r.c, d: d}
	if r.plan, err = r.makePlan(ctx, p); err != nil {
		return false, err
	}
	if r.console.Show(p.found(), r.plan.steps); r.DryRun {
		return false, nil
	} else if len(r.plan.steps) == 0 {
		return false, r.settle(ctx) // a run that was cut short may have left that
	}
	if err := r.console.Confirm(); err != nil {
		return false, err
	}
	return true, r.apply(ctx)
}

func (r *run) survey(ctx context.Context, d *disk) (err error) {
	if r.m, err = surveyMachine(d, r.Unit); errors.Is(err, errNoAgent) && !r.DryRun {
		if err = r.revive(ctx, d); err == nil {
			r.m, err = surveyMachine(d, r.Unit)
		}
	}
	if err != nil {
		return err
	}
	token := sync.OnceValue(func() string {
		if r.Token != "" || r.m.config.Nomad.TokenFile+r.m.envToken != "" {
			return r.Token
		}
		return r.console.Secret("A management token, which is not stored")
	})
	if r.c, err = connect(ctx, r.m, token); err != nil {
		return err
	}
	return patiently(ctx, func() error { return r.c.survey(ctx, r.m) })
}

// revive starts a Nomad that is down and may be so because of us: after a run that was cut short, or for an undo.
func (r *run) revive(ctx context.Context, d *disk) error {
	before, err := readJournal()
	if dropIns, _ := filepath.Glob(dropInPath("*", dropInName)); before == nil && r.Undo && len(dropIns) > 0 { // the pattern is valid
		before = &journal{Unit: strings.TrimSuffix(filepath.Base(filepath.Dir(dropIns[0])), ".d")}
		for _, file := range ownFiles(d, before.Unit) {
			before.Files = append(before.Files, File{Path: file.Path})
		}
	}
	if before == nil {
		return cmp.Or(err, errNoAgent)
	}
	r.console.Show(nil, []Step{{What: "Put this machine back as it was before setup, and start Nomad.", Why: "Nomad does not run, and setup's files may be the cause."}})
	if err := r.console.Confirm(); err != nil {
		return err
	}
	err = before.restore()
	_ = systemctl("reset-failed", before.Unit) // only a unit that has failed needs it
	if err := cmp.Or(err, systemctl("restart", before.Unit), closeJournal()); err != nil {
		return err
	}
	return backoff.Until(ctx, startPatience, poll, func() error { _, err := findAgent(before.Unit); return err })
}

func (r *run) makePlan(ctx context.Context, p *planner) (*plan, error) {
	switch {
	case r.Undo:
		return p.undo()
	case Finishes():
		return p.finish()
	case r.Proxmox.Address == "":
		if r.m.agent.IsServer() {
			p.checkFences(ctx)
		}
		return p.protect(nil)
	case !r.m.agent.IsServer():
		p.leave("Only a server runs the fence, so -proxmox does nothing here.")
		return p.protect(nil)
	}
	if p.Proxmox.Password == "" {
		if p.Proxmox.Password = r.console.Secret("The password of " + p.Proxmox.User); p.Proxmox.Password == "" {
			return nil, errors.New("the Proxmox user's password is missing: give -proxmox-password-file")
		}
	}
	fence, err := p.planFence(ctx)
	if err != nil {
		return nil, fmt.Errorf("nothing was changed: %w", err)
	}
	return p.protect(fence)
}

// finish plans the one step that the operator has left to the background.
func (p *planner) finish() (*plan, error) {
	p.wraps, p.guarded, p.stage = true, p.m.guardOn, structs.SetupDone
	p.restarts = p.m.wrapped && p.planSettings()
	return &p.plan, cmp.Or(p.planRestart(), p.d.err)
}

// awaitGuards reads only the nodes that have changed.
func (r *run) awaitGuards(ctx context.Context) error {
	if err := backoff.Until(ctx, finisherPatience, time.Minute/4, func() error { return r.survey(ctx, &disk{}) }); err != nil {
		return err
	}
	nodes := mirror.New(r.c.rpc)
	return backoff.Until(ctx, finisherPatience, 2*time.Second, func() error {
		names, err := unguardedNow(ctx, nodes)
		if len(names) > 0 {
			return fmt.Errorf("%s has no guard", text.List(names))
		}
		return err
	})
}

func unguardedNow(ctx context.Context, nodes *mirror.Mirror) ([]string, error) {
	view, err := nodes.Read(ctx, mirror.Nodes)
	if err != nil {
		return nil, err
	}
	return (&cluster{view: view}).unguarded(), nil
}

// awaitOtherServers lets the last machine's report show the cluster as it is going to stay. It names the clients that have no guard.
func (r *run) awaitOtherServers(ctx context.Context) (unguarded []string) {
	if patiently(ctx, func() (err error) { unguarded, err = unguardedNow(ctx, mirror.New(r.c.rpc)); return err }) != nil || len(unguarded) > 0 {
		return unguarded
	}
	var waiting []string
	err := backoff.Until(ctx, 2*time.Minute, poll, func() error {
		names, err := r.c.serversAt(ctx, structs.SetupAwaitsGuards)
		if err != nil {
			return err
		}
		if waiting = slices.Sorted(slices.Values(names)); len(waiting) > 0 {
			r.waiting("Every client has a guard now. Waiting for the last restart of " + text.List(waiting) + ".")
			return errors.New("not yet")
		}
		return nil
	})
	if err != nil && len(waiting) > 0 {
		r.plan.leave("Run setup again on %s, to shorten failover_heartbeat_ttl there.", text.List(waiting))
	}
	return nil
}
