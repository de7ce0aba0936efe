package simtest

import (
	"testing"
	"time"

	"github.com/nomad-csi/nomad-csi/nomad/events"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
	"github.com/nomad-csi/nomad-csi/nomad/volumewatcher"
	"github.com/nomad-csi/nomad-csi/nomad/volumewatcher/decide"
)

// restartAfter has no watcher run, and nothing happen, for that long.
func (s *Story) restartAfter(d time.Duration) {
	s.Watcher.Kill()
	time.Sleep(d)
	s.StartWatcher()
}

func TestStoriesOfRestarts(t *testing.T) {
	Tell(t, "nodes that were purged an hour apart are no storm", Options{Hosts: 5}, func(s *Story) {
		cloud := &Plugin{Kind: Cloud, NoListing: true}
		s.Start(1, Job{Plugin: cloud, On: s.Hosts[2]})
		s.StartWatcher()
		for _, host := range s.Hosts[:2] {
			job := s.Start(1, Job{Plugin: cloud, On: host})
			s.Change(func() { cloud.NoController = true })
			s.Dies(host)
			s.PurgeNodes(host)
			s.SetStopped(job, true)
			s.Stir()
			s.Pass(5 * time.Second)
			s.Change(func() { cloud.NoController = false })
			s.restartAfter(time.Hour)
		}
		s.Equal(2, s.Records(structs.OwedPrefix))
		s.Pass(30 * time.Second)
		s.PowerOff(s.Hosts[2])
		s.AllRunWithin(10 * time.Second)
		s.Empty(s.Watcher.Events(events.Storm))
	})
	Tell(t, "a node's record expires though no watcher lasts a week", Options{}, func(s *Story) {
		s.Start(1, Job{Plugin: &Plugin{Kind: Share}, On: s.Second})
		s.StartWatcher()
		s.Dies(s.Victim)
		s.PurgeNodes(s.Victim)
		s.restartAfter(6 * 24 * time.Hour)
		s.Equal(len(s.Hosts), s.Records(structs.NodePrefix))
		s.restartAfter(25 * time.Hour)
		s.Equal(len(s.Hosts)-1, s.Records(structs.NodePrefix))
	})
	Tell(t, "a purged node comes back as ineligible as it was", Options{Fenced: true, MarksRefused: true}, func(s *Story) {
		s.Start(1, Job{Plugin: &Plugin{Kind: SAN}})
		s.StartWatcher()
		s.MakeIneligible(s.Victim)
		s.PowerOff(s.Victim)
		s.AllRunWithin(3 * time.Second)
		s.Len(s.Watcher.Events(events.PurgedNode), 1)
		s.restartAfter(time.Hour)
		s.Return(s.Victim)
		s.Pass(time.Second)
		s.False(s.Victim.Eligible())
		s.Zero(s.Records(structs.EligibilityPrefix))
	})
}

func TestStoriesOfSleepers(t *testing.T) {
	// At 70 s the replacement has just asked, and does so next at 122 s.
	asleep := func(s *Story) {
		s.Start(3, Job{Plugin: &Plugin{Kind: SAN}, Strict: true})
		s.Dies(s.Victim)
		s.Pass(70 * time.Second)
	}
	Tell(t, "a late word is followed by no wait", Options{OneTry: true}, func(s *Story) {
		asleep(s)
		s.Len(s.OutOfService(s.Command(Rights{}), s.Victim).Release.Released, 3)
		s.AllRunWithin(2 * time.Second)
		s.Zero(s.Records(structs.EligibilityPrefix))
	})
	Tell(t, "one that Nomad would not replace is left to wake", Options{OneTry: true, MarksRefused: true}, func(s *Story) {
		asleep(s)
		s.Watcher = s.Watch(func(o *volumewatcher.Options) { o.Config.Purge = decide.PurgeNever })
		s.OutOfService(s.Watcher.Caller(Rights{}), s.Victim)
		s.AllRunWithin(time.Minute)
	})
	Tell(t, "a slow detach is followed by no wait", Options{}, func(s *Story) {
		s.Start(1, Job{Plugin: &Plugin{Kind: Cloud, DetachTime: 75 * time.Second}})
		s.StartWatcher()
		s.Dies(s.Victim)
		s.AllRunWithin(80 * time.Second)
	})
	Tell(t, "one that may not be replaced has its time told", Options{}, func(s *Story) {
		asleep(s)
		s.Watcher = s.Watch(func(o *volumewatcher.Options) { o.Config.LetSleep = true })
		s.Contains(s.OutOfService(s.Watcher.Caller(Rights{}), s.Victim).Release.NotDone[0], "asks for it again in about 5")
		s.NotEmpty(s.Watcher.Events(events.Sleeps))
		s.Pass(45 * time.Second)
		s.False(s.AllRun())
		s.AllRunWithin(10 * time.Second)
	})
	Tell(t, "a watcher that dies meanwhile leaves no node ineligible", Options{}, func(s *Story) {
		s.Start(1, Job{Plugin: &Plugin{Kind: Cloud, DetachTime: 75 * time.Second}})
		s.StartWatcher()
		s.Change(func() { s.DiesExcluding = s.Watcher.Kill })
		s.Dies(s.Victim)
		s.True(s.Until(2*time.Minute, func() bool { return !s.Second.Eligible() }))
		s.StartWatcher()
		s.Change(func() { s.DiesExcluding = nil })
		s.AllRunWithin(15 * time.Second)
		s.True(s.Second.Eligible())
	})
}

// A replacement that fails on a dead server writes to its volume, and so has Nomad free the old writer's claim.
func TestStoriesOfAClaimThatNomadFrees(t *testing.T) {
	overtaken := func(s *Story) {
		job := s.Start(1, Job{Plugin: &Plugin{Kind: Share}})
		s.StartWatcher()
		s.IsCutOff(s.Victim)
		s.FailClaim(job)
		s.Stir()
	}
	Tell(t, "its successor is not hurried", Options{}, func(s *Story) {
		overtaken(s)
		s.Pass(25 * time.Second)
		s.Empty(s.Watcher.Events(events.Rescheduled))
	})
	Tell(t, "a fence stops the writer at once", Options{Fenced: true}, func(s *Story) {
		overtaken(s)
		s.AllRunWithin(5 * time.Second)
		s.Len(s.Watcher.Events(events.PoweringOff), 1)
	})
}
