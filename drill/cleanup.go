package drill

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"time"

	"github.com/nomad-csi/nomad-csi/api"
	"github.com/nomad-csi/nomad-csi/drill/writer"
	"github.com/nomad-csi/nomad-csi/nomad/doctor"
	"github.com/nomad-csi/nomad-csi/nomad/rpc"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
	"github.com/nomad-csi/nomad-csi/nomad/varstore"
)

// cleanUpEarlier finishes a drill that was killed. The turn shows that it no longer runs.
func (d *Drill) cleanUpEarlier(ctx context.Context) error {
	earlier, index, err := varstore.Read[structs.DrillRun](ctx, d.store, structs.DrillRun{}.Path())
	if err != nil || index == 0 {
		return err
	}
	d.Progress("An earlier drill on node %q was cut short.", earlier.NodeName)
	d.run = earlier
	defer func() { d.logs = logs{} }()
	return d.cleanUp(ctx)
}

// CleanUp does only that, and stages nothing.
func (d *Drill) CleanUp(ctx context.Context) error {
	d.store = varstore.Store{API: d.Nomad}
	release, err := d.takeTurn(ctx)
	if err == nil {
		defer release()
		err = d.cleanUpEarlier(ctx)
	}
	return explain(err)
}

// cleanUp may be done twice. The node comes back last if it can, since one that boots brings its old allocation along.
func (d *Drill) cleanUp(ctx context.Context) error {
	d.Progress("Cleaning up.")
	restore, restored := func() error { return patiently(ctx, func() error { return d.restore(ctx) }) }, false
	err := d.removeJob(ctx, func() error {
		restored = true
		return restore()
	})
	if err == nil {
		err = d.removeVolume(ctx)
	}
	if !restored {
		err = errors.Join(err, restore())
	}
	if err == nil {
		err = patiently(ctx, func() error { return d.store.Delete(ctx, d.run) })
	}
	if err != nil {
		return fmt.Errorf(`the clean-up is not finished: %w. To finish it, run "nomad-csi csi drill -clean-up"`, err)
	}
	return nil
}

// releasePatience outlasts a cut that is still on, and a machine's boot.
const releasePatience = usualLength + 2*time.Minute

// removeJob purges only once the volume is free, since a client can miss a purge.
func (d *Drill) removeJob(ctx context.Context, restore func() error) error {
	var exists bool
	err := patiently(ctx, func() error {
		_, _, err := d.Nomad.Jobs().Info(d.jobID(), d.reading(ctx))
		if exists = err == nil; rpc.HasStatus(err, http.StatusNotFound) {
			return nil
		}
		return err
	})
	if err != nil || !exists {
		return err
	}
	if d.run.Created && !d.run.Empty {
		_ = d.awaitFirstWrite(ctx, time.Minute) // a volume that is not seen to be empty is kept
	}
	if d.follow(ctx); d.run.Empty && slices.ContainsFunc(d.writers, (*account).runs) {
		if _, err := d.order(ctx, writer.RemoveSignal, writer.Removed, 15*time.Second); err != nil && !d.run.Created {
			d.Progress("The drill's files stay on volume %q, where the next drill removes them.", d.run.Volume)
		}
	}
	deregister := func(purge bool) error {
		return patiently(ctx, func() error {
			_, _, err := d.Nomad.Jobs().Deregister(d.jobID(), purge, d.writing(ctx))
			return err
		})
	}
	if err := d.awaitNoBlocker(ctx); err != nil {
		return err
	}
	if err := deregister(false); err != nil {
		return err
	}
	if err := d.awaitFree(ctx, restore); err != nil {
		return err
	}
	return deregister(true)
}

// awaitNoBlocker holds back a write that would make Nomad release someone else's claim.
func (d *Drill) awaitNoBlocker(ctx context.Context) error {
	return patiently(ctx, func() error {
		blockers, err := ask(ctx, d, func(s Service) ([]api.Hold, error) { return s.Blockers(ctx) })
		for _, hold := range blockers {
			if hold.VolumeID != d.run.Volume || hold.Namespace != d.run.Namespace {
				return fmt.Errorf("a write now would make Nomad release %s, whose writer may not have stopped", doctor.Phrase(hold))
			}
		}
		return err
	})
}

// awaitFree brings the node back if that still holds the volume.
func (d *Drill) awaitFree(ctx context.Context, restore func() error) error {
	var left []api.Hold
	err := until(ctx, releasePatience, func() (bool, error) {
		claims, err := d.claims(ctx)
		if err != nil {
			return false, nil //nolint:nilerr // it is asked again
		}
		left = slices.DeleteFunc(claims.Claims, func(h api.Hold) bool { return h.JobID != d.jobID() && h.JobID != "" })
		if slices.ContainsFunc(left, func(h api.Hold) bool { return h.Verdict == api.VerdictReleasable }) {
			_, _ = ask(ctx, d, func(s Service) (*api.Release, error) {
				return s.Detach(ctx, d.run.Volume, api.DetachOptions{Wait: callTimeout})
			}) // or a watcher does
		}
		if restore != nil && slices.ContainsFunc(left, func(h api.Hold) bool { return h.NodeStatus != string(structs.NodeReady) }) {
			err, restore = restore(), nil
		}
		return len(left) == 0, err
	})
	if errors.Is(err, errTimeUp) {
		return fmt.Errorf("volume %q still has %s", d.run.Volume, map[bool]string{true: "a claim", false: "claims that cannot be read"}[len(left) > 0])
	}
	return err
}

// removeVolume deletes only a disk that the drill has made and found empty: a plugin may have handed over a directory of the user's.
func (d *Drill) removeVolume(ctx context.Context) error {
	if !d.run.Created {
		return nil
	}
	return patiently(ctx, func() error {
		volume, _, err := d.Nomad.CSIVolumes().Info(url.PathEscape(d.run.Volume), d.reading(ctx))
		switch {
		case rpc.HasStatus(err, http.StatusNotFound):
			return nil
		case err != nil:
			return err
		case d.run.Empty:
			return d.Command(ctx, "", "volume", "delete", "-namespace="+d.run.Namespace, d.run.Volume)
		}
		if err := d.awaitNoBlocker(ctx); err != nil {
			return err
		}
		d.Progress("The disk %q stays in the storage, since the writer has not seen it empty. Delete it there if it is.", volume.ExternalID)
		return d.Nomad.CSIVolumes().Deregister(d.run.Volume, false, d.writing(ctx))
	})
}
