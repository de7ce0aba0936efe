package agent

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"slices"

	"github.com/nomad-csi/nomad-csi/api"
	"github.com/nomad-csi/nomad-csi/nomad/doctor"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
	"github.com/nomad-csi/nomad-csi/nomad/volumewatcher"
	"github.com/nomad-csi/nomad-csi/nomad/volumewatcher/decide"
)

// consent stands for the claims that a forced release would free. It is digests, since the caller
// may not be allowed to know them all.
func consent(cases []*decide.Case) []string {
	words := []string{}
	for _, c := range cases {
		if c.Claim != nil && (c.Collateral || c.Ordered) {
			sum := sha256.Sum256(fmt.Append(nil, c.ID()))
			words = append(words, fmt.Sprintf("%x", sum[:6]))
		}
	}
	return words
}

func (r *request) describeRelease(result *volumewatcher.Result, order *decide.Order, approved bool) *api.Release {
	scene := r.scene(result.Decision)
	reply := &api.Release{
		NodeID: string(order.Node), Released: scene.Holds(result.Released), Left: scene.Holds(result.Left),
		Blockers: []api.Hold{}, Consent: consent(result.Cases), Evaluated: []string{},
		Collateral: scene.Holds(slices.DeleteFunc(slices.Clone(result.Cases), func(c *decide.Case) bool { return !c.Collateral })),
	}
	if result.Failure != nil {
		reply.Failure = result.Failure.Error()
	}
	if result.View.BlindSpot() != "" {
		reply.Blind = decide.Blind.Text()
		if scene.Config.OneOff {
			reply.Blind = result.View.BlindSpot()
		}
	}
	switch {
	case len(reply.Left) == 0 && len(reply.Released) == 0:
		reply.Status, reply.Message = api.StatusDone, "There is no past claim to release, and no detach is owed."
	case len(reply.Left) == 0:
		reply.Status, reply.Message = api.StatusDone, api.ReleasedMessage
	case !approved:
		reply.Status, reply.Message = api.StatusUnconfirmed, "Nothing was written: the release has yet to be confirmed as it stands now."
	case result.Unfinished:
		going := reply.Left[slices.IndexFunc(result.Left, func(c *decide.Case) bool { return c.Method != "" })]
		reply.Status = api.StatusUnfinished
		reply.Message = doctor.Sentence(doctor.Phrase(going) + " is not released yet: " + cmp.Or(reply.Failure, "Nomad is working on it"))
	default:
		if result.Gate == decide.Blocked {
			reply.Blockers = scene.Holds(result.Blockers)
		}
		reply.Status, reply.Message = api.StatusHeld, heldMessage(reply)
	}
	return reply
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

func volumeKeys(cases []*decide.Case) []structs.Key {
	var keys []structs.Key
	for _, c := range cases {
		keys = append(keys, c.Key())
	}
	return keys
}

// wakeJobsOn evaluates the jobs that are blocked on these volumes, and returns their IDs.
func (r *request) wakeJobsOn(volumes []structs.Key) ([]string, error) {
	woken, err := r.engine.WakeJobs(r.ctx, r.caller, func(job *structs.BlockedJob) bool {
		return slices.ContainsFunc(slices.Concat(decide.Needs(job)...), func(n decide.Need) bool { return slices.Contains(volumes, n.Volume) })
	})
	ids := []string{}
	for _, job := range woken {
		ids = append(ids, job.ID)
	}
	return ids, err
}
