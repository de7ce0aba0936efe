package operations

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"slices"

	"github.com/nomad-csi/nomad-csi/api"
	"github.com/nomad-csi/nomad-csi/nomad/doctor"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
	"github.com/nomad-csi/nomad-csi/nomad/volumewatcher/decide"
)

// consent stands for the claims that a forced release would free. It is digests, since the caller
// may not be allowed to know them all.
func consent(cases []*decide.Case) []string {
	words := []string{}
	for _, c := range cases {
		if c.Claim != nil && (c.Collateral || c.Ordered) {
			words = append(words, digest(fmt.Sprint(c.ID())))
		}
	}
	return words
}

func digest(words string) string {
	sum := sha256.Sum256([]byte(words))
	return fmt.Sprintf("%x", sum[:6])
}

// covers reports whether all that would be done now has been accepted. Nil accepts anything.
func covers(accepted, now []string) bool {
	return accepted == nil || !slices.ContainsFunc(now, func(word string) bool { return !slices.Contains(accepted, word) })
}

func (r *run) describe() *api.Release {
	scene := r.scene(r.plan)
	reply := &api.Release{
		NodeID: string(r.order.Node), Released: scene.Holds(r.released()), Left: scene.Holds(r.left),
		Blockers: []api.Hold{}, Consent: consent(r.plan.Cases), Evaluated: []string{}, Blind: scene.Unseen(),
		Collateral: scene.Holds(slices.DeleteFunc(slices.Clone(r.plan.Cases), func(c *decide.Case) bool { return !c.Collateral })),
	}
	reply.Done, reply.NotDone = r.describeMoves()
	for _, c := range r.left {
		if err := r.failure(c); err != nil {
			reply.Failure = err.Error()
		}
	}
	switch {
	case len(r.left) == 0:
		reply.Status, reply.NotConfirmed = api.StatusDone, r.doubt()
		reply.Message = DoneMessage(len(reply.Released) > 0, reply.NotConfirmed)
	case r.declined:
		reply.Status, reply.Message = api.StatusUnconfirmed, "Nothing was written: the release has yet to be confirmed as it stands now."
	case r.unfinished():
		going := r.left[slices.IndexFunc(r.left, r.mayGo)]
		reply.Status = api.StatusUnfinished
		reply.Message = doctor.Sentence(doctor.Phrase(scene.Hold(going)) + " is not released yet: " + cmp.Or(reply.Failure, going.Reason.Text(), "Nomad is working on it"))
	default:
		if r.plan.Gate == decide.Blocked {
			reply.Blockers = scene.Holds(r.plan.Blockers)
		}
		reply.Status, reply.Message = api.StatusHeld, heldMessage(reply)
	}
	return reply
}

// DoneMessage is the outcome of a release that has nothing left, in words.
func DoneMessage(released bool, notConfirmed string) string {
	switch {
	case notConfirmed != "" && released:
		return "Done: the claim is gone. That the disk is detached is not confirmed: " + notConfirmed + "."
	case notConfirmed != "":
		return "There is no past claim to release. That the disk is detached is not confirmed: " + notConfirmed + "."
	case released:
		return api.ReleasedMessage
	}
	return "There is no past claim to release, and no detach is owed."
}

// doubt says why a disk of the run may still be attached where it has no claim, or returns "".
func (r *run) doubt() string {
	for _, disk := range r.disks() {
		storage, listing := r.plan.Storage(disk.Plugin), r.plan.View.Listing(disk.Plugin)
		hosts, listed := listing.Hosts[disk.ExternalID]
		stray := func(host structs.HostID) bool {
			return !listing.Strays[structs.Attachment{Disk: disk, Host: host}].IsZero()
		}
		switch plugin := r.plan.View.Plugins[disk.Plugin]; {
		case !storage.Attaches && (storage.Sure || plugin != nil && len(plugin.Nodes) > 0):
		case !storage.CanDetach:
			return "the plugin has no healthy controller to ask"
		case !storage.CanList:
			return "the plugin does not list its attachments"
		case listing.Failure != nil:
			return listing.Failure.Error()
		case !listed:
			return "the storage's listing leaves the disk out"
		case slices.ContainsFunc(hosts, stray):
			return `the storage lists it on a host that has no claim, which "nomad-csi csi doctor" names`
		}
	}
	return ""
}

func heldMessage(reply *api.Release) string {
	first := reply.Left[0]
	message := doctor.Sentence(doctor.Phrase(first) + " stays: " + first.Why)
	if len(reply.Blockers) > 0 {
		message += " Blocked by " + doctor.Blockers(reply.Blockers) + "."
	}
	if first.Cure != "" {
		message += " " + first.Cure
	}
	if first.Command != "" {
		message += " Run: " + first.Command
	}
	return message
}
