package doctor

import (
	"crypto/sha256"
	"fmt"
	"slices"

	"github.com/nomad-csi/nomad-csi/api"
	"github.com/nomad-csi/nomad-csi/helper/text"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// examineSharedDisks finds one disk under several names. Nomad counts the claims of each by itself.
func (e *examination) examineSharedDisks() {
	type disk struct {
		structs.Disk
		context [sha256.Size]byte
	}
	sharing := map[disk][]*structs.Volume{}
	attaches := map[string]bool{}
	for id := range e.View.Plugins {
		storage := e.Plan.Storage(id)
		attaches[id] = storage.Attaches && storage.Sure
	}
	for _, volume := range e.View.Volumes {
		its := disk{Disk: volume.Disk}
		if !attaches[volume.Disk.Plugin] { // shares often differ by their context alone
			its.context = volume.ContextSum
		}
		if e.Viewer.Volumes(volume.Namespace) {
			sharing[its] = append(sharing[its], volume)
		}
	}
	for _, volumes := range sharing {
		if len(volumes) > 1 {
			e.addSharedDisk(volumes)
		}
	}
}

func (e *examination) addSharedDisk(volumes []*structs.Volume) {
	var names []string
	var first *structs.Claim
	spare := volumes[len(volumes)-1]
	for _, volume := range volumes {
		if names = append(names, volume.Namespace+"/"+volume.ID); len(volume.Claims) == 0 {
			spare = volume
		}
		if claim := e.soleWriter(volume); claim != nil && first != nil {
			job := claim.Alloc.Job // a stopped allocation's replacement would get this claim too
			e.addTwoWriters(volume, job, claim.AllocID, first.AllocID,
				"The disk is registered twice. Stop that job now, check the data, and deregister one of the volumes.", command("job stop -yes", job.Namespace, job.ID))
		} else if claim != nil {
			first = claim
		}
	}
	finding := api.Finding{
		Kind: api.KindSharedDisk, Severity: api.Advice, Namespace: spare.Namespace, VolumeID: spare.ID, PluginID: spare.Disk.Plugin,
		What: fmt.Sprintf("The volumes %s are one disk.", text.List(names)),
		Why:  text.Sprintf("The storage knows each as %q, and Nomad would let each have a writer.", spare.Disk.ExternalID),
		Cure: `Deregister all but one, and make a new disk for a job that needs its own. "volume delete" would destroy the data of all.`,
	}
	if slices.ContainsFunc(volumes, func(v *structs.Volume) bool { return v.ForOneWriter }) {
		finding.Severity = api.Warning
	}
	if len(spare.Claims) == 0 {
		finding.Command = command("volume deregister", spare.Namespace, spare.ID)
	}
	e.add(finding)
}
