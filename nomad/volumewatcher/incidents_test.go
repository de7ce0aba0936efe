package volumewatcher_test

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/nomad-csi/nomad-csi/api"
	"github.com/nomad-csi/nomad-csi/nomad/events"
	"github.com/nomad-csi/nomad-csi/nomad/health"
	sim "github.com/nomad-csi/nomad-csi/nomad/simtest"
)

func TestFailovers(t *testing.T) {
	told := func(s *sim.Story, want map[events.Kind]int) {
		for kind, times := range want {
			s.Len(s.Watcher.Events(kind), times, kind)
		}
	}
	sim.Tell(t, "200 volumes are told of once", sim.Options{Fenced: true}, func(s *sim.Story) {
		s.Start(200, sim.Job{Plugin: &sim.Plugin{Kind: sim.Share}})
		s.StartWatcher()
		s.Dies(s.Victim)
		s.AllRunWithin(time.Minute)
		s.Return(s.Victim)
		s.Pass(10 * time.Second)
		told(s, map[events.Kind]int{events.NodeSilent: 1, events.Recovered: 1, events.NodeBack: 1, events.NeedsPerson: 0})
		s.Len(s.Watcher.Events(events.NodeSilent)[0].Volumes, 200)
	})
	sim.Tell(t, "Nomad's own release shows", sim.Options{}, func(s *sim.Story) {
		s.Start(1, sim.Job{Plugin: &sim.Plugin{Kind: sim.Share}})
		s.StartWatcher()
		s.Dies(s.Victim)
		s.Stir()
		s.AllRunWithin(time.Minute)
		s.Pass(time.Second)
		told(s, map[events.Kind]int{events.WentUnaided: 1, events.Released: 0, events.Recovered: 1})
	})
	sim.Tell(t, "a person is called once", sim.Options{}, func(s *sim.Story) {
		s.Start(3, sim.Job{Plugin: &sim.Plugin{Kind: sim.Share}, Strict: true})
		s.StartWatcher()
		s.Dies(s.Victim)
		s.Pass(10 * time.Minute)
		told(s, map[events.Kind]int{events.NeedsPerson: 1, events.JobDown: 1, events.Recovered: 0})
	})
	sim.Tell(t, "a restart is no outage", sim.Options{}, func(s *sim.Story) {
		job := s.Start(1, sim.Job{Plugin: &sim.Plugin{Kind: sim.SAN}})
		s.StartWatcher()
		s.Restart(job)
		s.Pass(10 * time.Minute)
		told(s, map[events.Kind]int{events.NodeSilent: 0, events.NeedsPerson: 0, events.JobDown: 0})
	})
}

func stories(s *sim.Story, filter api.HistoryFilter) []api.Story {
	s.Pass(5 * time.Second)
	return sim.Ask(s, func(ctx context.Context) (*api.History, error) { return s.Command(sim.Rights{}).History(ctx, filter) }).Stories
}

func kindsOf(story api.Story) (kinds []api.StepKind) {
	for _, step := range story.Steps {
		kinds = append(kinds, step.Kind)
	}
	return kinds
}

func TestTheHistoryOfAnOutage(t *testing.T) {
	share := func() sim.Job { return sim.Job{Plugin: &sim.Plugin{Kind: sim.Share}} }
	strict := func() sim.Job { return sim.Job{Plugin: &sim.Plugin{Kind: sim.Share}, Strict: true} }
	for name, options := range map[string]sim.Options{"fence": {Fenced: true}, "guard": {Guarded: true}} {
		sim.Tell(t, "it is timed from the fault, with a "+name, options, func(s *sim.Story) {
			s.Start(1, share())
			s.StartWatcher()
			s.Pass(10*time.Second + 750*time.Millisecond)
			fault := time.Now()
			s.PowerOff(s.Victim)
			s.True(s.Until(time.Minute, s.AllRun))
			took := time.Since(fault)
			s.InDelta(took.Seconds(), stories(s, api.HistoryFilter{})[0].OutageSeconds, 1.5)
		})
	}
	sim.Tell(t, "a node that Nomad has yet to miss is an ongoing failover", sim.Options{}, func(s *sim.Story) {
		s.Start(2, share())
		s.StartWatcher()
		s.PowerOff(s.Victim)
		s.Elect()
		s.Pass(time.Minute)
		story := stories(s, api.HistoryFilter{})[0]
		s.True(story.Failover && story.Ongoing, story)
		s.InDelta(65, story.AgeSeconds, 2)
		s.Len(s.Watcher.Events(events.JobDown), 1)
		s.Equal(2, s.Watcher.Status().Jobs[health.Down])
		s.InDelta(65, s.Watcher.Status().LongestOutage.Seconds(), 2)
		protection := sim.Ask(s, func(ctx context.Context) (*api.Protection, error) {
			return s.Command(sim.Rights{}).Protection(ctx, s.Victim.NodeID())
		})
		s.True(len(protection.Volumes) == 2 && protection.Volumes[0].Stuck && !protection.Protected(), protection)

		s.Watcher.Kill()
		s.StartWatcher()
		s.Pass(time.Minute)
		s.Empty(s.Watcher.Events(events.JobDown), "a new watcher tells nothing again")
		after := stories(s, api.HistoryFilter{})
		s.Len(after, 1)
		s.Equal(story.Steps, after[0].Steps)
	})
	sim.Tell(t, "a watcher that was away closes it when the job did start, and sees the node back", sim.Options{}, func(s *sim.Story) {
		s.Start(1, strict())
		s.StartWatcher()
		fault := time.Now()
		s.Dies(s.Victim)
		s.Pass(10 * time.Second)
		s.Watcher.Kill()
		s.OutOfService(s.Command(sim.Rights{}), s.Victim)
		s.True(s.Until(2*time.Minute, s.AllRun))
		took := time.Since(fault)
		s.Return(s.Victim)
		s.Pass(5 * time.Minute)
		s.StartWatcher()
		all := stories(s, api.HistoryFilter{})
		s.Len(all, 1)
		s.InDelta(took.Seconds(), all[0].OutageSeconds, 2)
		s.Contains(kindsOf(all[0]), api.StepKind("node-back"))
	})
	sim.Tell(t, "a stopped job ends its part, and each volume has its own time", sim.Options{}, func(s *sim.Story) {
		first, second := s.Start(1, strict()), s.Start(1, sim.Job{Plugin: &sim.Plugin{Kind: sim.SAN}, Strict: true, Pinned: true})
		s.StartWatcher()
		s.Dies(s.Victim)
		s.OutOfService(s.Watcher.Caller(sim.Rights{}), s.Victim)
		s.Pass(3 * time.Minute)
		s.True(stories(s, api.HistoryFilter{})[0].Ongoing)
		own := stories(s, api.HistoryFilter{Volume: first.Name})[0]
		s.True(!own.Ongoing && own.OutageSeconds > 0 && own.OutageSeconds < 30, own)
		s.NotContains(kindsOf(own), api.StepKind("released-by-others"), "one release is told once")
		s.SetStopped(second, true)
		s.Pass(35 * time.Second)
		all := stories(s, api.HistoryFilter{})
		s.Len(all, 1)
		s.False(all[0].Ongoing)
		s.Contains(kindsOf(all[0]), api.StepKind("job-stopped"))
	})
	sim.Tell(t, "a cause that is no node's has a story too", sim.Options{}, func(s *sim.Story) {
		job := s.Start(1, sim.Job{Plugin: &sim.Plugin{Kind: sim.SAN}})
		s.StartWatcher()
		s.Change(func() { job.Plugin.NoController = true })
		s.FailTask(job, false)
		s.Pass(time.Minute)
		s.Len(s.Watcher.Events(events.JobDown), 1)
		s.Change(func() { job.Plugin.NoController = false })
		s.AllRunWithin(3 * time.Minute)
		all := slices.DeleteFunc(stories(s, api.HistoryFilter{}), func(story api.Story) bool { return !story.Outage })
		s.Equal([]api.StepKind{"job-down", "runs-again"}, kindsOf(all[0]))
		s.Greater(all[0].OutageSeconds, 30.0)
	})
	sim.Tell(t, "a watcher that cannot see says so, once", sim.Options{}, func(s *sim.Story) {
		s.Start(1, share())
		s.StartWatcher()
		s.Do(func() { s.ReadsFail = true })
		s.Pass(35 * time.Second)
		s.Len(s.Watcher.Events(events.Blind), 1)
		s.Equal(map[health.State]int{health.Unknown: 1}, s.Watcher.Status().Jobs)
		status := sim.Ask(s, func(ctx context.Context) (*api.JobsStatus, error) {
			return s.Watcher.Caller(sim.Rights{}).Status(ctx, api.StatusOptions{Sparing: true})
		})
		s.False(status.Well())
		s.Pass(5 * time.Minute)
		s.Do(func() { s.ReadsFail = false })
		s.Pass(20 * time.Second)
		all := stories(s, api.HistoryFilter{})
		s.Equal([]api.StepKind{"watcher-blind", "watcher-sees"}, append(kindsOf(all[0]), kindsOf(all[1])...))
		s.Len(s.Watcher.Events(events.Blind), 1)
	})
}
