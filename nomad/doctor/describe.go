package doctor

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/nomad-csi/nomad-csi/api"
	"github.com/nomad-csi/nomad-csi/helper/text"
	"github.com/nomad-csi/nomad-csi/nomad/state"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
	"github.com/nomad-csi/nomad-csi/nomad/volumewatcher/decide"
)

// Viewer says what the reader of a reply may see.
type Viewer interface {
	Volumes(namespace string) bool
	Jobs(namespace string) bool
	Nodes() bool
	Plugins() bool
	Records() bool
}

// Everyone may see everything, as the holder of a snapshot can.
type Everyone struct{}

// Volumes implements Viewer.
func (Everyone) Volumes(string) bool { return true }

// Jobs implements Viewer.
func (Everyone) Jobs(string) bool { return true }

// Nodes implements Viewer.
func (Everyone) Nodes() bool { return true }

// Plugins implements Viewer.
func (Everyone) Plugins() bool { return true }

// Records implements Viewer.
func (Everyone) Records() bool { return true }

// Scene is a view and its plan, as one viewer may see them.
type Scene struct {
	View   *state.View
	Plan   *decide.Plan
	Config decide.Config
	Now    time.Time
	Viewer Viewer
}

// Unseen says why the view may lack some claims, or returns "". It names no namespace of a watcher's.
func (s Scene) Unseen() string {
	if s.View.Unseen() != "" && !s.Config.OneOff {
		return decide.PartialView.Text()
	}
	return s.View.Unseen()
}

// Holds describes cases.
func (s Scene) Holds(cases []*decide.Case) []api.Hold {
	holds := make([]api.Hold, len(cases))
	for i, c := range cases {
		holds[i] = s.Hold(c)
	}
	return holds
}

// Hold describes a case. Whoever may read a volume may see its allocations' jobs and node names,
// as in Nomad.
func (s Scene) Hold(c *decide.Case) api.Hold {
	hold := api.Hold{Verdict: api.Verdict(c.Outcome), Reason: api.Reason(c.Reason), Why: c.Explain(s.Now)}
	if !s.Viewer.Volumes(c.Key().Namespace) {
		hold.Hidden = true
		return hold
	}
	hold.Namespace, hold.VolumeID, hold.NodeID, hold.NodeName = c.Key().Namespace, c.Key().ID, string(c.Node.ID), c.Node.Name
	hold.Evidence, hold.Forceable, hold.State = api.Evidence(c.Evidence), c.Forceable(), "owed"
	hold.Cure, hold.Command = s.fix(c)
	if c.StrictEnded() {
		hold.Why += "; strict mode has ended, by an update or a stop of the job or by lost_after, so Nomad may free the claim at any write"
	}
	if !c.Until.IsZero() {
		hold.SecondsLeft = max(1, int(math.Ceil(c.Until.Sub(s.Now).Seconds())))
	}
	if s.Viewer.Nodes() {
		hold.NodeStatus, hold.ExternalNodeID = string(c.Outage.Status()), string(c.Host)
		if c.Node.Guard.Mode != "" && c.Node.Duty.Binds() {
			hold.Guard = string(c.Node.Guard.State(s.View.Windows))
		}
	}
	if claim := c.Claim; claim != nil {
		hold.AllocID, hold.AllocStatus, hold.Mode, hold.State = claim.AllocID, string(claim.AllocStatus()), string(claim.Mode), string(claim.Phase)
		if claim.LastSeen != nil {
			hold.JobID = claim.LastSeen.Job.ID
		}
	}
	return hold
}

// Claims describes all that holds a volume.
func (s Scene) Claims(volume *structs.Volume) *api.VolumeClaims {
	reply := &api.VolumeClaims{
		Namespace: volume.Namespace, VolumeID: volume.ID, PluginID: volume.Disk.Plugin, ExternalID: volume.Disk.ExternalID,
		Claims: []api.Hold{}, Owed: []api.Hold{}, Blockers: []api.Hold{}, Blind: s.Unseen(),
	}
	listing := s.View.Listing(volume.Disk.Plugin)
	if hosts, listed := listing.Hosts[volume.Disk.ExternalID]; listed && s.Viewer.Nodes() {
		reply.Storage = &api.StorageView{ListedAt: listing.TakenAt, Hosts: []string{}}
		for _, host := range hosts {
			reply.Storage.Hosts = append(reply.Storage.Hosts, string(host))
		}
	}
	for _, other := range s.View.Volumes {
		for i := range other.Claims {
			if other.Disk == volume.Disk && other.Key != volume.Key {
				reply.Sharing = append(reply.Sharing, s.Hold(s.caseOf(other, &other.Claims[i])))
			}
		}
	}
	for i := range volume.Claims {
		c := s.caseOf(volume, &volume.Claims[i])
		reply.Claims = append(reply.Claims, s.Hold(c))
		if c.Reason == decide.Blocked {
			reply.Blockers = s.Holds(s.Plan.Blockers)
		}
	}
	for _, c := range s.Plan.Cases {
		if c.Owed != nil && c.Disk() == volume.Disk {
			own := *c
			own.Volume = volume
			reply.Owed = append(reply.Owed, s.Hold(&own))
		}
	}
	return reply
}

// ClaimsOn describes the claims of a node.
func (s Scene) ClaimsOn(node *structs.Node) []api.Hold {
	holds := []api.Hold{}
	for _, volume := range s.View.Volumes {
		for i := range volume.Claims {
			if volume.Claims[i].NodeID == node.ID {
				holds = append(holds, s.Hold(s.caseOf(volume, &volume.Claims[i])))
			}
		}
	}
	return holds
}

// caseOf finds a claim's case, or makes the one that the plan leaves out for a claim in use.
func (s Scene) caseOf(volume *structs.Volume, claim *structs.Claim) *decide.Case {
	if i := slices.IndexFunc(s.Plan.Cases, func(c *decide.Case) bool { return c.Claim == claim }); i >= 0 {
		return s.Plan.Cases[i]
	}
	return s.Plan.InUse(volume, claim)
}

// Phrase names a hold in a sentence.
func Phrase(hold api.Hold) string {
	if hold.Hidden {
		return "a claim in a namespace that this token cannot read"
	}
	node := text.Sprintf("node %q", hold.NodeName)
	if hold.NodeName == "" {
		node = "node " + structs.ShortID(hold.NodeID)
	}
	if hold.NodeStatus != "" {
		node += " (" + hold.NodeStatus + ")"
	}
	volume := volumeName(structs.Key{Namespace: hold.Namespace, ID: hold.VolumeID})
	switch {
	case hold.AllocID == "" && hold.NodeID == "":
		return text.Sprintf("the attachment of %s to host %q", volume, hold.ExternalNodeID)
	case hold.AllocID == "":
		return fmt.Sprintf("the attachment of %s to %s", volume, node)
	}
	return fmt.Sprintf("the claim on %s of allocation %s (%s) on %s", volume, structs.ShortID(hold.AllocID), hold.AllocStatus, node)
}

func volumeName(key structs.Key) string { return named("volume", key) }

func named(kind string, key structs.Key) string {
	if key.Namespace == structs.DefaultNamespace {
		return text.Sprintf("%s %q", kind, key.ID)
	}
	return text.Sprintf("%s %q in namespace %q", kind, key.ID, key.Namespace)
}

// command is a shell line. The namespace is always given, since NOMAD_NAMESPACE may name another.
func command(words, namespace string, args ...string) string {
	return commandWith(strings.Fields(words), namespace, args...)
}

func commandWith(words []string, namespace string, args ...string) string {
	line := append([]string{"nomad-csi"}, words...)
	if namespace != "" {
		line = append(line, "-namespace", namespace)
	}
	if len(args) > 0 && strings.HasPrefix(args[0], "-") {
		line = append(line, "--")
	}
	return text.Command(append(line, args...)...)
}

// Sentence starts a clause with a capital and ends it with a full stop.
func Sentence(clause string) string {
	if clause == "" {
		return ""
	}
	return strings.ToUpper(clause[:1]) + clause[1:] + "."
}
