package simtest

import (
	"context"
	"testing"
	"time"

	"github.com/nomad-csi/nomad-csi/api"
	"github.com/nomad-csi/nomad-csi/nomad/events"
)

// leaderDiesWith leaves the machine's node ready for five minutes.
func (s *Story) leaderDiesWith(host *Host) {
	s.PowerOff(host)
	s.Elect()
}

func TestStoriesOfADeadLeader(t *testing.T) {
	Tell(t, "a fence moves its machine's jobs in seconds", Options{Fenced: true}, func(s *Story) {
		s.Start(2, Job{Plugin: &Plugin{Kind: SAN}})
		s.Start(2, Job{Plugin: &Plugin{Kind: Share}, Strict: true})
		s.StartWatcher()
		s.leaderDiesWith(s.Victim)
		s.AllRunWithin(3 * time.Second)
		s.Len(s.Watcher.Events(events.MarkedDown), 1)
		s.Equal(1, s.SchedulersFreed)
	})
	Tell(t, "slow storage does not put the mark off for long", Options{Fenced: true}, func(s *Story) {
		s.Start(20, Job{Plugin: &Plugin{Kind: SAN, DetachTime: 5 * time.Second}})
		s.StartWatcher()
		s.leaderDiesWith(s.Victim)
		s.Pass(20 * time.Second)
		s.Len(s.Watcher.Events(events.MarkedDown), 1)
		detaches := s.Detaches
		s.AllRunWithin(5 * time.Minute)
		s.Equal(detaches, s.Detaches, "Nomad detaches the rest")
	})
	Tell(t, "the release comes first also where the power fails late", Options{Fenced: true}, func(s *Story) {
		s.Start(1, Job{Plugin: &Plugin{Kind: SAN}})
		s.StartWatcher()
		s.Partition(s.Victim)
		s.Elect()
		s.Pass(time.Minute)
		s.PowerOff(s.Victim)
		s.AllRunWithin(promptly)
		s.Equal(1, s.Detaches)
	})
	Tell(t, "a disk is owed before its node is marked down with no controller", Options{Fenced: true}, func(s *Story) {
		job := s.Start(1, Job{Plugin: &Plugin{Kind: SAN, NoListing: true}})
		s.StartWatcher()
		s.Change(func() { job.Plugin.NoController = true })
		s.leaderDiesWith(s.Victim)
		s.Pass(5 * time.Second)
		s.Stir()
		s.Change(func() { job.Plugin.NoController = false })
		s.AllRunWithin(promptly)
	})
	Tell(t, "a refused mark is said, where nothing may be purged", Options{Fenced: true, MarksRefused: true, NoPurge: true}, func(s *Story) {
		job := s.Start(1, Job{Plugin: &Plugin{Kind: SAN}})
		s.StartWatcher()
		s.leaderDiesWith(s.Victim)
		s.Pass(4 * time.Minute)
		s.Zero(job.Claims())
		s.False(s.AllRun())
		s.InDelta(4, len(s.Watcher.Events(events.MoveRefused)), 1)
		s.Less(s.FenceAsks, 20)
	})
	Tell(t, "a purge stands in for the mark", Options{Fenced: true, MarksRefused: true}, func(s *Story) {
		s.Start(2, Job{Plugin: &Plugin{Kind: SAN}, Strict: true})
		s.StartWatcher()
		s.leaderDiesWith(s.Victim)
		s.AllRunWithin(3 * time.Second)
	})
	Tell(t, "a guarded node gets an ordinary timer, once", Options{Guarded: true}, func(s *Story) {
		s.Start(1, Job{Plugin: &Plugin{Kind: Share}})
		s.StartWatcher()
		s.leaderDiesWith(s.Victim)
		s.AllRunWithin(promptly)
		s.Len(s.Watcher.Events(events.RestartedTimer), 1)
	})
	Tell(t, "an operator's word does it, but not for a node that answers", Options{}, func(s *Story) {
		s.Start(3, Job{Plugin: &Plugin{Kind: SAN, DetachTime: time.Second}})
		s.Await(func(ctx context.Context) {
			_, err := s.Command(Rights{}).MarkOutOfService(ctx, s.Victim.NodeID())
			s.ErrorContains(err, "answers")
		})
		s.leaderDiesWith(s.Victim)
		marked := s.OutOfService(s.Command(Rights{}), s.Victim)
		s.True(marked.Marked)
		s.Len(marked.Release.Released, 3)
		s.AllRunWithin(3 * time.Second)
		s.Equal(1, s.SchedulersFreed)
	})
	Tell(t, "a forced detach shows the node's other claims, and takes them along", Options{}, func(s *Story) {
		job := s.Start(3, Job{Plugin: &Plugin{Kind: SAN, DetachTime: 2 * time.Second}})
		s.leaderDiesWith(s.Victim)
		plan := s.Detach(s.Command(Rights{}), job, api.DetachOptions{Node: s.Victim.NodeID(), Force: true, DryRun: true})
		s.Len(plan.Collateral, 2)
		s.Zero(s.Writes)
		s.Detach(s.Command(Rights{}), job, api.DetachOptions{Node: s.Victim.NodeID(), Force: true, Accept: plan.Consent, Wait: time.Second})
		s.AllRunWithin(3 * time.Second)
	})
	Tell(t, "a held claim elsewhere keeps the node from being marked down", Options{Fenced: true}, func(s *Story) {
		s.Start(1, Job{Plugin: &Plugin{Kind: Share}})
		slow := s.Start(1, Job{Plugin: &Plugin{Kind: Ceph}, On: s.Second, StopTime: time.Minute, Pinned: true})
		s.StartWatcher()
		s.leaderDiesWith(s.Victim)
		s.Purge(slow, false)
		s.Pass(30 * time.Second)
		s.Empty(s.Watcher.Events(events.MarkedDown))
		s.AllRunWithin(time.Minute)
	})
}

func TestStoriesOfFences(t *testing.T) {
	Tell(t, "one that has never said on is not believed", Options{Fenced: true}, func(s *Story) {
		job := s.Start(1, Job{Plugin: &Plugin{Kind: Share}})
		s.FenceLies(s.Victim)
		s.StartWatcher()
		s.IsCutOff(s.Victim)
		s.Pass(2 * time.Minute)
		s.Equal(1, job.Claims())
		s.NotEmpty(s.Watcher.Events(events.FenceDoubted))
	})
	Tell(t, "one that calls off a node that answers loses its credit", Options{Fenced: true}, func(s *Story) {
		job := s.Start(1, Job{Plugin: &Plugin{Kind: Share}})
		s.StartWatcher()
		s.Watcher.Kill()
		s.FenceLies(s.Victim)
		s.StartWatcher()
		s.Pass(10 * time.Second)
		s.IsCutOff(s.Victim)
		s.Pass(2 * time.Minute)
		s.Equal(1, job.Claims())
	})
	Tell(t, "a watcher that starts in an outage goes by the last one's word", Options{Fenced: true}, func(s *Story) {
		s.Start(1, Job{Plugin: &Plugin{Kind: Share}})
		s.StartWatcher()
		s.Watcher.Kill()
		s.Dies(s.Victim)
		s.StartWatcher()
		s.AllRunWithin(promptly)
	})
	Tell(t, "the release comes before the retry at 30 s", Options{Fenced: true}, func(s *Story) {
		s.Start(1, Job{Plugin: &Plugin{Kind: SAN, DetachTime: 5 * time.Second}})
		s.StartWatcher()
		s.IsCutOff(s.Victim)
		s.AllRunWithin(31 * time.Second)
	})
	Tell(t, "a machine is powered off if its claim outlasts the detach", Options{Fenced: true}, func(s *Story) {
		s.Start(1, Job{Plugin: &Plugin{Kind: Cloud, DetachTime: time.Minute}})
		s.StartWatcher()
		s.IsCutOff(s.Victim)
		s.Len(s.Watcher.Events(events.Releasing), 1)
		s.Pass(25 * time.Second)
		s.Len(s.Watcher.Events(events.PoweringOff), 1)
	})
	Tell(t, "a long outage spares a cloud's quota", Options{Fenced: true}, func(s *Story) {
		s.Start(1, Job{Plugin: &Plugin{Kind: Cloud}, Strict: true})
		s.StartWatcher()
		s.IsCutOff(s.Victim)
		s.Pass(time.Hour)
		s.Less(s.FenceAsks, 200)
	})
}

func TestStoriesOfSeeingItThrough(t *testing.T) {
	Tell(t, "a replacement that fails on its claim skips its delay", Options{Fenced: true}, func(s *Story) {
		job := s.Start(1, Job{Plugin: &Plugin{Kind: Share}})
		s.StartWatcher()
		s.IsCutOff(s.Victim)
		s.FailClaim(job)
		s.PowerOff(s.Victim)
		s.AllRunWithin(15 * time.Second)
	})
	Tell(t, "a task that fails keeps its delay", Options{}, func(s *Story) {
		job := s.Start(1, Job{Plugin: &Plugin{Kind: Cloud}})
		s.StartWatcher()
		s.Dies(s.Victim)
		s.AllRunWithin(promptly)
		s.FailTask(job, false)
		s.Pass(promptly)
		s.False(s.AllRun())
	})
	Tell(t, "an unknown allocation gets a second try", Options{Fenced: true, OneTry: true}, func(s *Story) {
		job := s.Start(1, Job{Plugin: &Plugin{Kind: Share}, Strict: true})
		s.StartWatcher()
		s.IsCutOff(s.Victim)
		s.FailClaim(job)
		s.PowerOff(s.Victim)
		s.AllRunWithin(15 * time.Second)
	})
	for name, options := range map[string]Options{"mark": {Fenced: true}, "purge": {Fenced: true, MarksRefused: true}} {
		Tell(t, "only an operator replaces what is not to be, by a "+name, options, func(s *Story) {
			s.Start(1, Job{Plugin: &Plugin{Kind: Share}, Strict: true, NoReplace: true})
			s.StartWatcher()
			s.Dies(s.Victim)
			s.Pass(time.Minute)
			s.False(s.AllRun())
			s.OutOfService(s.Watcher.Caller(Rights{}), s.Victim)
			s.AllRunWithin(5 * time.Second)
		})
	}
}
