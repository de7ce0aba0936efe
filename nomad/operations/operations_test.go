package operations_test

import (
	"context"
	"net/http"
	"testing"
	"time"

	"github.com/nomad-csi/nomad-csi/api"
	"github.com/nomad-csi/nomad-csi/nomad/operations"
	"github.com/nomad-csi/nomad-csi/nomad/rpc"
	sim "github.com/nomad-csi/nomad-csi/nomad/simtest"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

var ctx = context.Background()

func admin(s *sim.Story) *operations.Operator { return s.Command(sim.Rights{}) }

func refused(s *sim.Story, status int, err error) {
	var refusal *api.Error
	s.ErrorAs(err, &refusal)
	s.Equal(status, refusal.StatusCode, refusal.Message)
}

// faults are the doctor's findings by kind, without its advice.
func faults(s *sim.Story, o *operations.Operator) map[api.Kind]api.Finding {
	found := map[api.Kind]api.Finding{}
	for _, finding := range sim.Ask(s, o.Findings).Findings {
		if finding.Severity != api.Advice {
			found[finding.Kind] = finding
		}
	}
	return found
}

func TestDetachSaysOnlyWhatItKnows(t *testing.T) {
	for name, c := range map[string]struct {
		plugin sim.Plugin
		status api.Status
		doubt  string
	}{
		"the listing confirms it":   {sim.Plugin{Kind: sim.SAN}, api.StatusDone, ""},
		"a share has no detach":     {sim.Plugin{Kind: sim.Share}, api.StatusDone, ""},
		"there is no listing":       {sim.Plugin{Kind: sim.SAN, NoListing: true, Lies: true}, api.StatusDone, "does not list"},
		"the listing fails":         {sim.Plugin{Kind: sim.SAN, ListingFails: true}, api.StatusDone, "listing"},
		"the listing gives the lie": {sim.Plugin{Kind: sim.SAN, Lies: true}, api.StatusUnfinished, ""},
		"the storage refuses":       {sim.Plugin{Kind: sim.SAN, Refuses: true}, api.StatusUnfinished, ""},
	} {
		sim.Tell(t, name, sim.Options{}, func(s *sim.Story) {
			job := s.Start(1, sim.Job{Plugin: &c.plugin})
			s.Dies(s.Victim)
			reply := s.Force(job, s.Victim)
			s.Equal(c.status, reply.Status, reply.Message)
			s.Contains(reply.NotConfirmed, c.doubt)
			s.Equal(c.doubt == "", reply.NotConfirmed == "", reply.NotConfirmed)
		})
	}
}

func TestDetach(t *testing.T) {
	sim.Tell(t, "force frees only what was shown", sim.Options{Hosts: 7}, func(s *sim.Story) {
		plugin := &sim.Plugin{Kind: sim.Share}
		job := s.Start(1, sim.Job{Plugin: plugin})
		other := s.Start(1, sim.Job{Plugin: plugin, On: s.Second})
		s.Dies(s.Victim)
		shown := s.Detach(admin(s), job, api.DetachOptions{Force: true, DryRun: true})
		s.Equal(api.StatusUnconfirmed, shown.Status)
		s.IsCutOff(s.Second)
		reply := s.Detach(admin(s), job, api.DetachOptions{Force: true, Accept: shown.Consent})
		s.Equal(api.StatusUnconfirmed, reply.Status)
		s.Equal(other.Name, reply.Collateral[0].VolumeID)
		s.Zero(s.Writes)
	})
	sim.Tell(t, "a typed host must be the node's", sim.Options{}, func(s *sim.Story) {
		job := s.Start(1, sim.Job{Plugin: &sim.Plugin{Kind: sim.SAN}})
		s.Dies(s.Victim)
		for _, node := range []string{"", s.Victim.NodeID()} {
			_, err := admin(s).Detach(ctx, job.Name, api.DetachOptions{Node: node, ExternalNodeID: string(s.Second.ID), Force: true})
			refused(s, http.StatusBadRequest, err)
		}
	})
	sim.Tell(t, "the caller's token does the writing", sim.Options{}, func(s *sim.Story) {
		job := s.Start(1, sim.Job{Plugin: &sim.Plugin{Kind: sim.SAN}})
		s.StartWatcher()
		s.Dies(s.Victim)
		_, err := s.Watcher.Caller(sim.Rights{NoReleases: true}).Detach(ctx, job.Name, api.DetachOptions{Force: true})
		s.ErrorIs(err, rpc.ErrDenied)
		s.Equal(1, job.Claims())
	})
}

func TestAnOwedDetachIsKeptForACallerWhoCannotRecordIt(t *testing.T) {
	withNoController := func(s *sim.Story) *sim.Job {
		job := s.Start(1, sim.Job{Plugin: &sim.Plugin{Kind: sim.SAN, NoListing: true}})
		s.StartWatcher()
		s.Change(func() { job.Plugin.NoController = true })
		s.Dies(s.Victim)
		s.Forcing(time.Minute)
		return job
	}
	force := api.DetachOptions{Force: true, Wait: 5 * time.Second}
	sim.Tell(t, "a watcher records it", sim.Options{}, func(s *sim.Story) {
		job := withNoController(s)
		s.Len(s.Detach(s.Watcher.Caller(sim.Rights{NoRecordWrites: true}), job, force).Released, 1)
		s.Equal(1, s.Records(structs.OwedPrefix))
	})
	sim.Tell(t, "a command leaves the claim", sim.Options{}, func(s *sim.Story) {
		job := withNoController(s)
		s.Watcher.Kill()
		var err error
		s.Await(func(ctx context.Context) {
			_, err = s.Command(sim.Rights{NoRecordWrites: true}).Detach(ctx, job.Name, force)
		})
		s.ErrorIs(err, rpc.ErrDenied)
		s.Equal(1, job.Claims())
	})
}

func TestOutOfService(t *testing.T) {
	sim.Tell(t, "200 strict volumes take no waiting", sim.Options{}, func(s *sim.Story) {
		s.Start(200, sim.Job{Plugin: &sim.Plugin{Kind: sim.SAN}, Strict: true})
		s.Pass(time.Minute)
		s.Dies(s.Victim)
		release := s.OutOfService(admin(s), s.Victim).Release
		s.Equal(api.StatusDone, release.Status)
		s.Len(release.Released, 200)
		s.Equal(200, s.Detaches)
	})
	sim.Tell(t, "a ready node is refused", sim.Options{}, func(s *sim.Story) {
		s.Start(1, sim.Job{Plugin: &sim.Plugin{Kind: sim.Share}})
		_, err := admin(s).MarkOutOfService(ctx, s.Victim.NodeID())
		refused(s, http.StatusConflict, err)
	})
	sim.Tell(t, "a dry run writes nothing", sim.Options{}, func(s *sim.Story) {
		s.Start(2, sim.Job{Plugin: &sim.Plugin{Kind: sim.Share}})
		s.Dies(s.Victim)
		plan, err := admin(s).PlanOutOfService(ctx, s.Victim.NodeID())
		s.NoError(err)
		s.Len(plan.Release.Left, 2)
		s.Zero(s.Writes)
	})
	sim.Tell(t, "undo succeeds only when the mark is gone", sim.Options{}, func(s *sim.Story) {
		s.Start(1, sim.Job{Plugin: &sim.Plugin{Kind: sim.Share}})
		s.Dies(s.Victim)
		s.OutOfService(admin(s), s.Victim)
		s.Change(func() { s.Conflicts = true })
		_, err := admin(s).UndoOutOfService(ctx, s.Victim.NodeID())
		refused(s, http.StatusConflict, err)
		s.Change(func() { s.Conflicts = false })
		s.LoseKey(structs.MarkPrefix)
		_, err = admin(s).UndoOutOfService(ctx, s.Victim.NodeID())
		s.NoError(err)
		s.Zero(s.Records(structs.MarkPrefix))
	})
	sim.Tell(t, "with no Variables only a watcher can undo or pause", sim.Options{NoVariables: true}, func(s *sim.Story) {
		s.Start(1, sim.Job{Plugin: &sim.Plugin{Kind: sim.Share}})
		s.StartWatcher()
		s.Dies(s.Victim)
		s.True(s.OutOfService(s.Watcher.Caller(sim.Rights{}), s.Victim).Volatile)
		_, err := admin(s).UndoOutOfService(ctx, s.Victim.NodeID())
		refused(s, http.StatusConflict, err)
		_, err = admin(s).Pause(ctx)
		refused(s, http.StatusConflict, err)
		_, err = s.Watcher.Caller(sim.Rights{}).UndoOutOfService(ctx, s.Victim.NodeID())
		s.NoError(err)
	})
}

func TestDoctor(t *testing.T) {
	sim.Tell(t, "a running task has lost its disk", sim.Options{}, func(s *sim.Story) {
		job := s.Start(1, sim.Job{Plugin: &sim.Plugin{Kind: sim.SAN}})
		s.Pass(time.Minute)
		s.Empty(faults(s, admin(s)))
		s.DetachByHand(job)
		s.Equal(api.Critical, faults(s, admin(s))[api.KindMissingDisk].Severity)
	})
	sim.Tell(t, "fix frees what is safe and wakes its job", sim.Options{}, func(s *sim.Story) {
		job := s.Start(1, sim.Job{Plugin: &sim.Plugin{Kind: sim.SAN}})
		s.LosesReleases = true
		s.SetStopped(job, true)
		s.Pass(2 * time.Minute)
		s.Contains(faults(s, admin(s)), api.KindStuckClaim)
		report := sim.Ask(s, admin(s).Fix)
		s.Len(report.Fixed, 1)
		s.True(report.Healthy(), report.Findings)
	})
	sim.Tell(t, "fix leaves a claim that may have a writer", sim.Options{}, func(s *sim.Story) {
		s.Start(1, sim.Job{Plugin: &sim.Plugin{Kind: sim.Share}})
		s.IsCutOff(s.Victim)
		s.Empty(sim.Ask(s, admin(s).Fix).Fixed)
		s.Contains(faults(s, admin(s)), api.KindHeldClaim)
		s.Len(sim.Ask(s, admin(s).Blockers), 1)
	})
	sim.Tell(t, "it names a missing right", sim.Options{}, func(s *sim.Story) {
		s.Start(1, sim.Job{Plugin: &sim.Plugin{Kind: sim.Share}})
		s.Contains(sim.Ask(s, s.Command(sim.Rights{NoReleases: true}).Findings).Findings[0].Kind, api.KindAccess)
	})
	sim.Tell(t, "one unreadable record stops nothing", sim.Options{}, func(s *sim.Story) {
		s.Start(1, sim.Job{Plugin: &sim.Plugin{Kind: sim.Cloud}})
		s.StartWatcher()
		s.Watcher.Kill()
		s.LoseKey("")
		s.Contains(faults(s, admin(s)), api.KindBadRecord)
		s.StartWatcher()
		s.Dies(s.Victim)
		s.AllRunWithin(3 * time.Second)
	})
}

func TestWhatIsInUseIsNotRemoved(t *testing.T) {
	sim.Tell(t, "a disk under another name", sim.Options{}, func(s *sim.Story) {
		plugin := &sim.Plugin{Kind: sim.SAN}
		idle := s.Start(1, sim.Job{Plugin: plugin})
		busy := s.Start(1, sim.Job{Plugin: plugin, SharesWith: idle, Namespace: "team"})
		s.ErrorContains(admin(s).CheckDelete(ctx, idle.Name), "has 1 claim")
		s.SetStopped(idle, true)
		s.Pass(time.Minute)
		s.ErrorContains(admin(s).CheckDelete(ctx, idle.Name), "same disk")
		s.SetStopped(busy, true)
		s.Pass(time.Minute)
		s.NoError(admin(s).CheckDelete(ctx, idle.Name))
	})
	sim.Tell(t, "a plugin", sim.Options{}, func(s *sim.Story) {
		s.Start(1, sim.Job{Plugin: &sim.Plugin{Kind: sim.SAN}})
		removal := sim.Ask(s, func(ctx context.Context) (*api.PluginRemoval, error) { return admin(s).DeregisterPlugin(ctx, "san") })
		s.False(removal.Removed)
		s.Contains(operations.KeptMessage(removal), "j0")
		_, err := admin(s).DeregisterPlugin(ctx, "sam")
		refused(s, http.StatusNotFound, err)
	})
}
