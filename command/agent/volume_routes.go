package agent

import (
	"errors"
	"fmt"
	"net/http"

	"github.com/nomad-csi/nomad-csi/api"
	"github.com/nomad-csi/nomad-csi/helper/text"
	"github.com/nomad-csi/nomad-csi/nomad/doctor"
	"github.com/nomad-csi/nomad-csi/nomad/mirror"
	"github.com/nomad-csi/nomad-csi/nomad/state"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
	"github.com/nomad-csi/nomad-csi/nomad/volumewatcher/decide"
)

func claims(r *request) (*api.VolumeClaims, error) {
	key, err := r.findVolume(r.query("match") == "prefix")
	if err != nil {
		return nil, err
	}
	d, err := r.engine.Decide(r.ctx, mirror.BeforeWrite, nil)
	if statusOf(err) == http.StatusForbidden {
		return claimsAlone(r, key, err)
	} else if err != nil {
		return nil, err
	}
	volume, err := volumeIn(d.View, key)
	if err != nil {
		return nil, err
	}
	return r.scene(d).Claims(volume), nil
}

func blockers(r *request) (*[]api.Hold, error) {
	if err := r.admit(); err != nil {
		return nil, err
	}
	d, err := r.engine.Decide(r.ctx, mirror.BeforeWrite, nil)
	if err != nil {
		return nil, err
	}
	return new(r.scene(d).Holds(d.Blockers)), nil
}

// claimsAlone serves a token that may read the volume but not the nodes and plugins that a verdict needs.
func claimsAlone(r *request, key structs.Key, denied error) (*api.VolumeClaims, error) {
	volume, err := r.caller.Volume(r.ctx, key)
	if err != nil || volume == nil {
		return nil, errors.Join(err, denied)
	}
	scene := doctor.Scene{View: state.New().View(), Plan: &decide.Plan{}, Viewer: r.viewer}
	for i := range volume.Claims {
		claim := &volume.Claims[i]
		c := &decide.Case{Volume: volume, Claim: claim, Node: &structs.Node{ID: claim.NodeID}, Outcome: decide.Held, Reason: decide.Blind}
		if claim.LastSeen = claim.Alloc; claim.Alloc != nil {
			c.Node.Name = claim.Alloc.NodeName
		}
		if claim.AllocStatus().Active() {
			c.Outcome, c.Reason = decide.InUse, decide.Running
		}
		scene.Plan.Cases = append(scene.Plan.Cases, c)
	}
	return scene.Claims(volume), nil
}

func volumeIn(view *state.View, key structs.Key) (*structs.Volume, error) {
	volume := view.Volume(key)
	if volume == nil || volume.Unreadable {
		return nil, refuse(http.StatusNotFound, "volume %q has just been deregistered, or the watcher's own token may not read it", key.ID)
	}
	return volume, nil
}

// guardDelete passes a delete on to Nomad only if the volume has no claim. Nomad itself destroys
// the storage first and looks afterwards.
func (h *handler) guardDelete(w http.ResponseWriter, r *http.Request) {
	req, err := h.newRequest(r.Context(), r)
	var volume *structs.Volume
	if err == nil {
		volume, err = req.caller.Volume(req.ctx, structs.Key{Namespace: req.namespace(), ID: r.PathValue("id")})
	}
	if err == nil && volume != nil && len(volume.Claims) > 0 {
		err = refuse(http.StatusConflict, "%s", InUseMessage(volume.ID, len(volume.Claims)))
	}
	if err != nil {
		http.Error(w, err.Error(), statusOf(err))
		return
	}
	h.proxy.ServeHTTP(w, r)
}

// InUseMessage is the refusal to delete a volume that has claims.
func InUseMessage(id string, claims int) string {
	return fmt.Sprintf(`volume %q has %s, so nothing was deleted. Stop the jobs that use it, and release past claims with "nomad-csi volume detach"`,
		id, text.Count(claims, "claim"))
}
