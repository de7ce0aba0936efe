//go:build linux

package setup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/nomad-csi/nomad-csi/command/agent"
	"github.com/nomad-csi/nomad-csi/command/agent/config"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// apply may be cancelled while it waits. From the first change on, it goes on until Nomad runs.
func (r *run) apply(ctx context.Context) error {
	if r.plan.restarts {
		if err := r.m.checkConfig(); err != nil {
			return err
		}
	}
	release, err := r.takeTurn(ctx)
	if err != nil {
		return err
	}
	defer release()
	if r.plan.restarts {
		if err := r.awaitSpare(ctx); err != nil {
			return err
		}
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	ctx = context.WithoutCancel(ctx)
	before := cmp.Or(r.m.journal, &journal{Unit: r.m.service.name, GuardOn: r.m.guardOn})
	if restarted, err := r.change(ctx, before); err != nil {
		r.console.Progress("That has failed. Putting everything back.")
		if backErr := r.putBack(ctx, before, restarted); backErr != nil {
			return fmt.Errorf("%w. To put everything back has failed too, and the next run tries that again: %w", err, backErr)
		}
		return fmt.Errorf("%w. Everything is as it was", err)
	}
	return r.settle(ctx)
}

func (r *run) change(ctx context.Context, before *journal) (restarted bool, err error) {
	files := r.plan.files()
	if err := patiently(ctx, func() error { return r.grant(ctx, files) }); err != nil {
		return false, fmt.Errorf("making the watcher's policies and token: %w", err)
	}
	if len(files) == 0 && !r.plan.restarts {
		return false, nil
	}
	if err := before.note(files); err != nil {
		return false, err
	}
	if r.plan.stopsGuard {
		if err := stopGuard(); err != nil {
			return false, err
		}
	}
	for _, file := range files {
		if err := write(file.Path, file.New); err != nil {
			return false, err
		}
	}
	if err := cmp.Or(systemctl("daemon-reload"), r.checkOwnConfig(ctx)); err != nil {
		return false, err
	}
	if r.plan.startsGuard {
		r.console.Progress("Starting the guard.")
		if err := systemctl("enable", "--now", guardUnit); err != nil {
			return false, fmt.Errorf(`the guard did not start (%w): "nomad-csi csi guard -dry-run" says why`, err)
		}
	}
	if !r.plan.restarts {
		return false, cmp.Or(systemctl("reload", r.m.service.name), closeJournal())
	}
	r.console.Progress("Restarting Nomad.")
	if err := r.restart(ctx, r.plan.wraps, r.plan.guarded); err != nil {
		return true, fmt.Errorf("the restart of Nomad has failed: %w", err)
	}
	r.console.Progress("Nomad is back.")
	return true, closeJournal()
}

// grant puts the new token's secret in its file.
func (r *run) grant(ctx context.Context, files []File) error {
	if !r.plan.writesPolicies && !r.plan.makesToken {
		return nil
	}
	if err := r.c.applyPolicies(ctx); err != nil || !r.plan.makesToken {
		return err
	}
	secret, err := r.c.makeToken(ctx)
	for _, file := range files {
		if file.Path == tokenPath {
			file.New.Text = secret + "\n"
		}
	}
	return err
}

// checkOwnConfig does what "csi config validate" would.
func (r *run) checkOwnConfig(ctx context.Context) error {
	if !r.plan.wraps {
		return nil
	}
	written, err := config.LoadFound("")
	if err != nil {
		return err
	}
	doubts, err := agent.CheckFiles(written)
	for _, doubt := range doubts {
		r.plan.leave("Check the config: %s.", doubt)
	}
	return errors.Join(err, written.CheckFences(ctx))
}

// stopGuard also takes the link to its label out of Nomad's config, where no drop-in may be left to do that.
func stopGuard() error {
	if err := systemctl("disable", "--now", guardUnit); err != nil {
		return err
	}
	for _, dir := range []string{settingsDir, config.DefaultAgentConfig} {
		if err := os.Remove(filepath.Join(dir, markLink)); err != nil && !os.IsNotExist(err) {
			return err
		}
	}
	return nil
}

// restore puts the files and the guard back. Nomad has yet to be restarted.
func (j *journal) restore() (err error) {
	if guard, _ := showService(guardUnit); !j.GuardOn && (guard.enabled || guard.active) { // one that cannot be shown is not there
		err = stopGuard()
	}
	if err = errors.Join(err, j.restoreFiles(), systemctl("daemon-reload")); j.GuardOn {
		err = errors.Join(err, systemctl("enable", "--now", guardUnit))
	}
	return err
}

func (r *run) putBack(ctx context.Context, before *journal, restarted bool) error {
	err := before.restore()
	if restarted || r.m.journal != nil && r.plan.restarts {
		err = errors.Join(err, r.restart(ctx, false, false))
	}
	if err == nil && r.plan.makesToken {
		err = patiently(ctx, func() error { return r.c.deleteTokens(ctx, false) })
	}
	if err != nil {
		return err
	}
	return closeJournal()
}

// settle is what is left once Nomad runs as planned.
func (r *run) settle(ctx context.Context) error {
	if err := r.c.setStage(ctx, r.plan.stage); err != nil {
		return err
	}
	if r.m.finishing && !Finishes() && r.plan.stage != structs.SetupAwaitsGuards {
		_ = systemctl("stop", finisherUnit) // it may just have ended
	}
	if r.plan.startsFinisher {
		_, err := command("systemd-run", "--quiet", "--collect", "--unit", finisherUnit, "--description", "nomad-csi setup: waits until every client has a guard",
			"--setenv", finishSetting+"=1", r.m.self, "csi", "setup", "-unit", r.m.service.name)
		return err
	}
	if !r.Undo {
		return nil
	}
	return patiently(ctx, func() error {
		left, err := r.c.leaveCluster(ctx)
		r.plan.left = append(r.plan.left, left...)
		return err
	})
}
