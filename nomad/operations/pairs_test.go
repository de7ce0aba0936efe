package operations_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/nomad-csi/nomad-csi/api"
	"github.com/nomad-csi/nomad-csi/nomad/operations"
	sim "github.com/nomad-csi/nomad-csi/nomad/simtest"
)

// wouldGo lists the volumes that a dry run says would be released.
func wouldGo(release *api.Release) (volumes []string) {
	for _, hold := range release.Left {
		if hold.Verdict == api.VerdictReleasable || hold.Verdict == api.VerdictReleasing {
			volumes = append(volumes, hold.VolumeID)
		}
	}
	return volumes
}

func went(release *api.Release) (volumes []string) {
	for _, hold := range release.Released {
		volumes = append(volumes, hold.VolumeID)
	}
	return volumes
}

func TestADryRunPredictsTheRealRun(t *testing.T) {
	actions := map[string]func(context.Context, *operations.Operator, *sim.Story) (*api.Release, error){
		"detach": func(ctx context.Context, o *operations.Operator, s *sim.Story) (*api.Release, error) {
			return o.Detach(ctx, "j0", api.DetachOptions{Node: s.Victim.NodeID(), Wait: 10 * time.Second})
		},
		"force": func(ctx context.Context, o *operations.Operator, s *sim.Story) (*api.Release, error) {
			s.Forcing(15 * time.Second)
			return o.Detach(ctx, "j0", api.DetachOptions{Node: s.Victim.NodeID(), Force: true, Wait: 10 * time.Second})
		},
		"out-of-service": func(ctx context.Context, o *operations.Operator, s *sim.Story) (*api.Release, error) {
			marked, err := o.MarkOutOfService(ctx, s.Victim.NodeID())
			if err != nil {
				return nil, err
			}
			return marked.Release, nil
		},
	}
	for name, action := range actions {
		for _, kind := range []sim.Kind{sim.Cloud, sim.SAN, sim.Share} {
			for bits := range 4 {
				strict, noticed := bits&1 != 0, bits&2 != 0
				sim.Tell(t, fmt.Sprintf("%s %s strict=%t noticed=%t", name, kind, strict, noticed), sim.Options{}, func(s *sim.Story) {
					s.Start(1, sim.Job{Plugin: &sim.Plugin{Kind: kind}, Strict: strict})
					if s.PowerOff(s.Victim); noticed {
						s.Pass(7 * time.Second)
					} else {
						s.Elect()
					}
					o := s.Command(sim.Rights{})
					run := func(ctx context.Context) (*api.Release, error) { return action(ctx, o, s) }
					o.DryRun = true
					writes, foretold := s.Writes, sim.Ask(s, run)
					s.Equal(writes, s.Writes)
					o = s.Command(sim.Rights{})
					s.Equal(wouldGo(foretold), went(sim.Ask(s, run)), "%+v", foretold.Left)
				})
			}
		}
	}
}

func TestAnActionDoesOnlyWhatItsPreviewShowed(t *testing.T) {
	sim.Tell(t, "out-of-service", sim.Options{}, func(s *sim.Story) {
		s.Start(2, sim.Job{Plugin: &sim.Plugin{Kind: sim.Share}, Strict: true})
		s.Dies(s.Victim)
		o, node := s.Command(sim.Rights{}), s.Victim.NodeID()
		consent := sim.Ask(s, func(ctx context.Context) (*api.OutOfService, error) { return o.PlanOutOfService(ctx, node) }).Release.Consent
		confirm := func(consent []string) *api.OutOfService {
			return sim.Ask(s, func(ctx context.Context) (*api.OutOfService, error) { return o.ConfirmOutOfService(ctx, node, consent) })
		}
		s.Equal(api.StatusUnconfirmed, confirm(consent[:1]).Release.Status)
		s.Zero(s.Writes)
		s.Equal(api.StatusDone, confirm(consent).Release.Status)
	})
	sim.Tell(t, "fix", sim.Options{Guarded: true}, func(s *sim.Story) {
		s.Start(2, sim.Job{Plugin: &sim.Plugin{Kind: sim.Share}})
		s.Dies(s.Victim)
		dry := s.Command(sim.Rights{})
		dry.DryRun = true
		plan := sim.Ask(s, dry.Fix)
		s.True(plan.Fixable)
		confirm := func(consent []string) *api.Report {
			return sim.Ask(s, func(ctx context.Context) (*api.Report, error) {
				return s.Command(sim.Rights{}).ConfirmFix(ctx, consent)
			})
		}
		s.Contains(confirm(plan.Consent[:1]).NotFixed[0], "more would be done")
		s.Zero(s.Writes)
		sim.Ask(s, s.Command(sim.Rights{}).Pause)
		s.Contains(sim.Ask(s, dry.Fix).NotFixed[0], "paused")
		sim.Ask(s, s.Command(sim.Rights{}).Resume)
		s.Len(confirm(plan.Consent).Fixed, len(plan.WouldFix))
	})
}

func TestAnActionThatFailsIsRemembered(t *testing.T) {
	sim.Tell(t, "force", sim.Options{}, func(s *sim.Story) {
		job := s.Start(1, sim.Job{Plugin: &sim.Plugin{Kind: sim.SAN, Refuses: true}, Strict: true})
		s.Dies(s.Victim)
		failure := s.Force(job, s.Victim).Failure
		s.NotEmpty(failure)
		told := fmt.Sprint(sim.Ask(s, func(ctx context.Context) (*api.History, error) {
			return s.Command(sim.Rights{}).History(ctx, api.HistoryFilter{})
		}))
		s.Contains(told, "tried in vain to force the release")
		s.Contains(told, failure)
	})
}
