package volumewatcher_test

import (
	"testing"
	"time"

	"github.com/nomad-csi/nomad-csi/nomad/events"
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
		told(s, map[events.Kind]int{events.OthersReleased: 1, events.Released: 0, events.Recovered: 1})
	})
	sim.Tell(t, "a person is called once", sim.Options{}, func(s *sim.Story) {
		s.Start(3, sim.Job{Plugin: &sim.Plugin{Kind: sim.Share}, Strict: true})
		s.StartWatcher()
		s.Dies(s.Victim)
		s.Pass(10 * time.Minute)
		told(s, map[events.Kind]int{events.NeedsPerson: 1, events.Recovered: 0})
	})
	sim.Tell(t, "a restart is no outage", sim.Options{}, func(s *sim.Story) {
		job := s.Start(1, sim.Job{Plugin: &sim.Plugin{Kind: sim.SAN}})
		s.StartWatcher()
		s.Restart(job)
		s.Pass(10 * time.Minute)
		told(s, map[events.Kind]int{events.NodeSilent: 0, events.NeedsPerson: 0, events.OthersReleased: 0})
	})
}
