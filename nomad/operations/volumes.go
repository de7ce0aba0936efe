package operations

import (
	"cmp"
	"context"
	"errors"
	"net/http"

	"github.com/nomad-csi/nomad-csi/api"
	"github.com/nomad-csi/nomad-csi/helper/text"
	"github.com/nomad-csi/nomad-csi/nomad/doctor"
	"github.com/nomad-csi/nomad-csi/nomad/mirror"
	"github.com/nomad-csi/nomad-csi/nomad/rpc"
	"github.com/nomad-csi/nomad-csi/nomad/state"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
	"github.com/nomad-csi/nomad-csi/nomad/volumewatcher/decide"
)

// Claims returns the claims of the volume with exactly this ID.
func (o *Operator) Claims(ctx context.Context, id string) (*api.VolumeClaims, error) {
	return serve(ctx, o, func(r *request) (*api.VolumeClaims, error) { return r.claims(id, false) })
}

// FindClaims is Claims for an ID or a prefix that only one volume has.
func (o *Operator) FindClaims(ctx context.Context, prefix string) (*api.VolumeClaims, error) {
	return serve(ctx, o, func(r *request) (*api.VolumeClaims, error) { return r.claims(prefix, true) })
}

func (r *request) claims(id string, byPrefix bool) (*api.VolumeClaims, error) {
	key, err := r.findVolume(id, byPrefix)
	if err != nil {
		return nil, err
	}
	plan, err := r.report(func(v *structs.Volume, _ *structs.Claim) bool { return v.Key == key })
	if errors.Is(err, rpc.ErrDenied) {
		return r.claimsAlone(key, err)
	} else if err != nil {
		return nil, err
	}
	volume, err := volumeIn(plan.View, key)
	if err != nil {
		return nil, err
	}
	return r.scene(plan).Claims(volume), nil
}

// report calls the nodes of the claims that it is about, since no fix is right for one that is cut off.
func (r *request) report(about func(*structs.Volume, *structs.Claim) bool) (*decide.Plan, error) {
	if _, err := r.Loop.Mirror.Share(r.ctx, mirror.BeforeWrite); err != nil {
		return nil, err
	}
	r.Loop.Hear(r.ctx, about)
	return r.Loop.Plan(r.ctx, nil)
}

// Blockers returns the held claims that Nomad will release at the next write to any volume.
func (o *Operator) Blockers(ctx context.Context) ([]api.Hold, error) {
	return serve(ctx, o, func(r *request) ([]api.Hold, error) {
		if err := r.admit(); err != nil {
			return nil, err
		}
		plan, err := r.report(func(*structs.Volume, *structs.Claim) bool { return false })
		if err != nil {
			return nil, err
		}
		return r.scene(plan).Holds(plan.Blockers), nil
	})
}

// claimsAlone serves a token that may read the volume but not the nodes and plugins that a verdict needs.
func (r *request) claimsAlone(key structs.Key, denied error) (*api.VolumeClaims, error) {
	volume, err := r.Caller.Volume(r.ctx, key)
	if err != nil || volume == nil {
		return nil, errors.Join(err, denied)
	}
	scene := doctor.Scene{View: state.New().View(), Plan: &decide.Plan{}, Viewer: r.viewer}
	for i := range volume.Claims {
		claim := &volume.Claims[i]
		c := &decide.Case{Volume: volume, Claim: claim, Node: &structs.Node{ID: claim.NodeID}, Outcome: decide.Held, Reason: decide.PartialView}
		if claim.LastSeen = claim.Alloc; claim.Alloc != nil {
			c.Node.Name = claim.Alloc.NodeName
		}
		if claim.AllocStatus().Active() {
			c.Outcome, c.Reason = decide.InUse, decide.Running
		}
		scene.Plan.Cases = append(scene.Plan.Cases, c)
	}
	claims := scene.Claims(volume)
	claims.Blind = denied.Error()
	return claims, nil
}

func volumeIn(view *state.View, key structs.Key) (*structs.Volume, error) {
	volume := view.Volume(key)
	if volume == nil || volume.Unreadable {
		return nil, refuse(http.StatusNotFound, "volume %q has just been deregistered, or the watcher's own token may not read it", key.ID)
	}
	return volume, nil
}

// CheckDelete refuses to let a volume be deleted while its disk is claimed. Nomad itself destroys
// the storage first, and then looks only at that one volume.
func (o *Operator) CheckDelete(ctx context.Context, id string) error {
	volume, err := o.Caller.Volume(ctx, structs.Key{Namespace: cmp.Or(o.Namespace, structs.DefaultNamespace), ID: id})
	if err != nil || volume == nil {
		return err
	}
	claims, err := o.Claims(ctx, id)
	if err != nil {
		return err
	}
	return InUse(claims.VolumeID, len(claims.Claims), len(claims.Sharing))
}

// InUse is the refusal to delete a volume with so many claims of its own, and of other volumes on
// its disk. It is nil if there are none.
func InUse(id string, own, sharing int) error {
	switch {
	case own > 0:
		return refuse(http.StatusConflict, `volume %q has %s, so nothing was deleted. Stop the jobs that use it, and release past claims with "nomad-csi volume detach"`,
			id, text.Count(own, "claim"))
	case sharing > 0:
		return refuse(http.StatusConflict, `volume %q is the same disk as another volume, which has %s, so nothing was deleted. To remove only this name, use "volume deregister"`,
			id, text.Count(sharing, "claim"))
	}
	return nil
}
