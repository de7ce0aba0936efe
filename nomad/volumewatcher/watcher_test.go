package volumewatcher_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/nomad-csi/nomad-csi/nomad/events"
	sim "github.com/nomad-csi/nomad-csi/nomad/simtest"
	"github.com/nomad-csi/nomad-csi/nomad/volumewatcher"
	"github.com/nomad-csi/nomad-csi/nomad/volumewatcher/decide"
)

func onCloud(s *sim.Story) *sim.Job { return s.Start(1, sim.Job{Plugin: &sim.Plugin{Kind: sim.Cloud}}) }

func TestWatcher(t *testing.T) {
	sim.Tell(t, "invariant 2: nothing is written while reads fail", sim.Options{}, func(s *sim.Story) {
		job := onCloud(s)
		s.StartWatcher()
		s.Change(func() { s.ReadsFail = true })
		s.Dies(s.Victim)
		s.Pass(3 * time.Minute)
		s.True(job.AttachedTo(s.Victim))
		s.Greater(time.Since(s.Watcher.Status().LastSync), 3*time.Minute)
		s.Change(func() { s.ReadsFail = false })
		s.AllRunWithin(20 * time.Second)
		s.Len(s.Watcher.Events(events.InSync), 1)
	})
	sim.Tell(t, "invariant 9: a second watcher adds no detach", sim.Options{Fenced: true}, func(s *sim.Story) {
		s.Start(3, sim.Job{Plugin: &sim.Plugin{Kind: sim.SAN, DetachTime: time.Second}, Strict: true})
		s.StartWatcher()
		s.StartWatcher()
		s.Dies(s.Victim)
		s.AllRunWithin(30 * time.Second)
		s.Equal(3, s.Detaches)
	})
	sim.Tell(t, "invariant 10: retries back off", sim.Options{Fenced: true}, func(s *sim.Story) {
		s.Start(1, sim.Job{Plugin: &sim.Plugin{Kind: sim.SAN, Refuses: true}, Strict: true})
		s.StartWatcher()
		s.Dies(s.Victim)
		s.Pass(30 * time.Minute)
		s.InDelta(35, s.Detaches, 5)
	})
	sim.Tell(t, "invariant 10: a conflict does not spin", sim.Options{}, func(s *sim.Story) {
		onCloud(s)
		s.Conflicts = true
		s.StartWatcher()
		s.Dies(s.Victim)
		s.PurgeNodes(s.Victim)
		s.Pass(time.Minute)
		s.Less(s.Writes, 150)
	})
	sim.Tell(t, "a standby and a dry run only watch", sim.Options{}, func(s *sim.Story) {
		onCloud(s)
		s.Watch(func(o *volumewatcher.Options) { o.Leads = func(context.Context) (bool, error) { return false, nil } })
		dry := s.Watch(func(o *volumewatcher.Options) { o.DryRun = true })
		s.Dies(s.Victim)
		s.Pass(3 * time.Minute)
		s.Zero(s.Writes)
		s.Len(dry.Events(events.WouldRelease), 1)
	})
	sim.Tell(t, "it says once that a task has lost its disk, and leaves it if told to", sim.Options{}, func(s *sim.Story) {
		job := onCloud(s)
		var log strings.Builder
		watcher := s.Watch(func(o *volumewatcher.Options) {
			o.Events = events.Log(hclog.New(&hclog.LoggerOptions{Output: &log}))
			o.Config.Plugins = map[string]decide.PluginRules{decide.AnyPlugin: {ReplaceBroken: new(false)}}
		})
		s.Pass(time.Second)
		s.DetachByHand(job)
		s.Pass(2 * time.Minute)
		s.Equal(1, strings.Count(log.String(), "has lost its disk"), log.String())
		s.Equal(1, watcher.Status().Missing)
	})
}
