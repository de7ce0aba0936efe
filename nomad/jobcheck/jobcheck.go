// Package jobcheck finds what keeps a job from working with its volumes, before it is run and while it runs. It does no I/O.
package jobcheck

import (
	"slices"
	"strings"
	"time"

	"github.com/nomad-csi/nomad-csi/helper/text"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
	"github.com/nomad-csi/nomad-csi/nomad/volumewatcher/decide"
)

// Kind is a kind of problem.
type Kind string

// The kinds.
const (
	Canary       Kind = "canary"
	Count        Kind = "count"
	ModeLacking  Kind = "mode-lacking"
	ModeRuledOut Kind = "mode-ruled-out"
	NoVolume     Kind = "no-volume"
	NoPlugin     Kind = "no-plugin"
	LongShutdown Kind = "long-shutdown"
)

// Problem is one thing that is wrong with a group.
type Problem struct {
	Kind   Kind
	Group  string
	Volume structs.Key
	// Why and Cure are sentences.
	Why, Cure string
}

// Facts are what is known of the region. What they lack is not checked.
type Facts struct {
	// Volume gives nil and true for one that is known not to exist.
	Volume      func(structs.Key) (volume *structs.Volume, known bool)
	LacksPlugin func(id string) bool
	// FreesStoppingClaims is for servers that are known to be older than 1.11.
	FreesStoppingClaims bool
}

// usualShutdown is what four tasks have by default.
const usualShutdown = 20 * time.Second

// CanaryFix is what lets a group with an exclusive volume be updated.
const CanaryFix = "Set canary = 0 in the job's update block."

// Check gives each kind of problem once for each group.
func Check(job *structs.Job, facts Facts) (problems []Problem) {
	for _, group := range job.Groups {
		add := func(kind Kind, volume structs.Key, fix, format string, args ...any) {
			if !slices.ContainsFunc(problems, func(p Problem) bool { return p.Kind == kind && p.Group == group.Name }) {
				problems = append(problems, Problem{kind, group.Name, volume, text.Sprintf("Group %q ", group.Name) + text.Sprintf(format, args...) + ".", fix})
			}
		}
		if group.Count == 0 && !job.OnEveryNode {
			continue
		}
		for _, need := range slices.Concat(decide.NeedsOf(job.Key, []structs.Group{group})...) {
			key, request := need.Volume, need.Request
			if request.Exclusive() && group.Canaries > 0 && job.Service {
				add(Canary, key, CanaryFix, "has canaries, and volume %q is %s: a canary can never start beside the old allocation", key.ID, request.AccessMode)
			}
			if request.Exclusive() && group.Count > 1 && !request.PerAlloc {
				add(Count, key, "Set count = 1, or set per_alloc = true and register a volume for each allocation.",
					"has a count of %d, and volume %q is %s: only one allocation can start", group.Count, key.ID, request.AccessMode)
			}
			if facts.FreesStoppingClaims && !request.ReadOnly && group.StopTime > usualShutdown {
				add(LongShutdown, key, "Shorten shutdown_delay and kill_timeout, or upgrade the servers to Nomad 1.11.",
					"may take %s to stop, and this release of Nomad may unmount volume %q meanwhile", group.StopTime, key.ID)
			}
			volume, known := facts.Volume(key)
			switch {
			case !known:
			case volume == nil:
				add(NoVolume, key, "Register it, or correct the source.", "asks for volume %q, which is not registered in namespace %q", key.ID, key.Namespace)
			case facts.LacksPlugin(volume.Disk.Plugin):
				add(NoPlugin, key, "Run the plugin's jobs.", "asks for volume %q, whose plugin %q does not run", key.ID, volume.Disk.Plugin)
			case !offers(volume, request):
				add(ModeLacking, key, "Ask for one of those, or register the volume with that capability.",
					"asks for volume %q as %s and %s, and it is registered only for %s", key.ID, request.AccessMode, request.AttachmentMode, capabilities(volume))
			default:
				if claim := rulingOut(volume, job.Key, request); claim != nil {
					add(ModeRuledOut, key, "The first claim sets the mode for as long as there is any. End those claims first, or give the job its own volume.",
						"asks for volume %q as %s, which the claim of allocation %s as %s rules out", key.ID, request.AccessMode, structs.ShortID(claim.AllocID), claim.AccessMode)
				}
			}
		}
	}
	return problems
}

func offers(volume *structs.Volume, request structs.VolumeRequest) bool {
	wanted := structs.Capability{AccessMode: request.AccessMode, AttachmentMode: request.AttachmentMode}
	return len(volume.Capabilities) == 0 || wanted.AccessMode == "" || wanted.AttachmentMode == "" || slices.Contains(volume.Capabilities, wanted)
}

func capabilities(volume *structs.Volume) string {
	var all []string
	for _, c := range volume.Capabilities {
		all = append(all, string(c.AccessMode)+" and "+string(c.AttachmentMode))
	}
	return strings.Join(all, ", or ")
}

// rulingOut passes over the job's own claims, which an update ends, unless they keep the scheduler from placing it.
func rulingOut(volume *structs.Volume, job structs.Key, request structs.VolumeRequest) *structs.Claim {
	for i := range volume.Claims {
		claim := &volume.Claims[i]
		if !claim.Wanted() {
			continue
		}
		readOnly := claim.AccessMode == structs.SingleNodeReader || claim.AccessMode == structs.MultiNodeReader
		taken := claim.AccessMode.SingleNode() || !request.ReadOnly && claim.Mode == structs.ClaimWrite && claim.AccessMode.SingleWriter()
		if readOnly && !request.ReadOnly || taken && claim.Alloc.Job != job {
			return claim
		}
	}
	return nil
}
