package simtest

import (
	"fmt"
	"testing"
	"time"

	"github.com/nomad-csi/nomad-csi/api"
	"github.com/nomad-csi/nomad-csi/nomad/events"
)

// leaveDisk has a job's disk stay on the victim with no claim, and the job then want it elsewhere.
func (s *Story) leaveDisk(plugin *Plugin, watched bool) *Job {
	job := s.Start(1, Job{Plugin: plugin, Pinned: true})
	if watched {
		s.StartWatcher()
	}
	s.Change(func() { plugin.NoController = true })
	s.SetStopped(job, true)
	s.Pass(30 * time.Second)
	s.Change(func() { plugin.NoController, job.On = false, s.Second })
	return job
}

func TestStoriesOfProof(t *testing.T) {
	for name, plugin := range map[string]Plugin{
		"listed": {}, "not listed": {NoListing: true}, "listed, and the attach fails": {AttachFails: true}, "not listed, and the attach fails": {NoListing: true, AttachFails: true},
	} {
		Tell(t, "a disk on a live node, "+name, Options{Observed: true}, func(s *Story) {
			plugin := plugin
			plugin.Kind, plugin.DetachTime = SAN, 2*time.Second
			job := s.leaveDisk(&plugin, false)
			s.StartWatcher()
			s.SetStopped(job, false)
			s.AllRunWithin(30 * time.Second)
			s.Pass(10 * time.Second)
			s.True(s.Victim.Eligible())
		})
	}
	Tell(t, "with no observer it is named, and force detaches it", Options{Guesses: true}, func(s *Story) {
		job := s.leaveDisk(&Plugin{Kind: SAN, NoListing: true}, false)
		s.StartWatcher()
		s.SetStopped(job, false)
		s.Pass(10 * time.Minute)
		s.Zero(s.Detaches)
		s.Contains(Ask(s, s.Command(Rights{}).Findings).Findings[0].Command, "volume detach -force")
		s.Equal(api.StatusDone, s.Force(job, s.Victim).Status)
		s.AllRunWithin(time.Minute)
	})
	Tell(t, "that its allocation had ended outlasts that one's record", Options{}, func(s *Story) {
		plugin := &Plugin{Kind: SAN, NoListing: true}
		job := s.leaveDisk(plugin, true)
		s.Purge(job, false)
		s.restartAfter(time.Hour)
		s.SetStopped(job, false)
		s.AllRunWithin(promptly)
	})
	Tell(t, "a task had ended before its machine died", Options{}, func(s *Story) {
		job := s.Start(1, Job{Plugin: &Plugin{Kind: SAN}})
		s.LosesReleases = true
		s.SetStopped(job, true)
		s.Pass(30 * time.Second)
		s.Dies(s.Victim)
		s.StartWatcher()
		s.Zero(job.Claims())
	})
	Tell(t, "a reinstalled machine speaks for its old node", Options{Observed: true}, func(s *Story) {
		s.Start(1, Job{Plugin: &Plugin{Kind: SAN}})
		s.StartWatcher()
		s.Reinstall(s.Victim)
		s.AllRunWithin(40 * time.Second)
	})
	for name, fault := range map[string]func(*Story, *Job){
		"forgotten":     func(s *Story, job *Job) { s.Change(func() { job.On = s.Second }); s.Forget(job) },
		"lost track of": func(s *Story, job *Job) { s.FailTask(job, true) },
	} {
		for _, observed := range []bool{false, true} {
			Tell(t, fmt.Sprintf("a task that is %s, observed=%t", name, observed), Options{Guesses: true, Observed: observed}, func(s *Story) {
				job := s.Start(1, Job{Plugin: &Plugin{Kind: Cloud}, Pinned: true})
				s.StartWatcher()
				fault(s, job)
				s.Pass(ReleaseAfter + 15*time.Second) // and before the observer is next asked, after which the questions are minutes apart
				s.True(job.AttachedTo(s.Victim))
				s.False(Ask(s, s.Command(Rights{}).Findings).Healthy())
				if s.EndStrayTasks(s.Victim); observed {
					s.True(s.Until(time.Minute, func() bool { return len(s.Watcher.Events(events.Released)) > 0 }), s.Log())
				}
			})
		}
	}
	Tell(t, "no force takes the disk from a task that an observer sees", Options{Observed: true}, func(s *Story) {
		job := s.Start(1, Job{Plugin: &Plugin{Kind: Cloud}})
		s.Purge(job, true)
		s.Pass(30 * time.Second)
		s.Equal(api.StatusHeld, s.Force(job, s.Victim).Status)
	})
	Tell(t, "a node that is cut off has not heard the stop", Options{}, func(s *Story) {
		job := s.Start(1, Job{Plugin: &Plugin{Kind: Cloud}})
		s.Old = false // before 1.11 the next write frees the claim, whatever we do
		s.StartWatcher()
		s.Partition(s.Victim)
		s.Elect()
		s.SetStopped(job, true)
		s.Pass(time.Second)
		s.Purge(job, false)
		s.Pass(2 * time.Minute)
		s.Return(s.Victim)
		s.Pass(time.Minute)
	})
	Tell(t, "a timer that is set frees a silent node's claim, and not too soon", Options{Guesses: true}, func(s *Story) {
		s.Start(1, Job{Plugin: &Plugin{Kind: Share}})
		s.StartWatcher()
		s.IsCutOff(s.Victim)
		s.AllRunWithin(ReleaseAfter + 5*time.Second)
	})
}

func TestStoriesOfLostStorage(t *testing.T) {
	pull := func(s *Story, job *Job) { s.DetachByHand(job); s.KillMount(job) }
	Tell(t, "a task whose disk is not listed is replaced, on the same host, behind both detaches", Options{RunsOn: true, SecondDetaches: true}, func(s *Story) {
		s.Start(6, Job{Plugin: &Plugin{Kind: Cloud, DetachTime: time.Second}, Pinned: true})
		s.StartWatcher()
		for _, job := range s.Jobs {
			pull(s, job)
		}
		s.True(s.Until(10*time.Second, func() bool { return !s.Victim.Eligible() }))
		s.True(s.Until(25*time.Second, s.Victim.Eligible))
		s.Empty(s.plugins[0].calls())
		s.AllRunWithin(time.Second)
		s.Pass(time.Minute)
		s.Len(s.Watcher.Events(events.ReplacedBroken), 6)
	})
	Tell(t, "a woken job meets no second detach", Options{SecondDetaches: true}, func(s *Story) {
		s.Start(8, Job{Plugin: &Plugin{Kind: Cloud, DetachTime: time.Second}, Pinned: true})
		s.StartWatcher()
		for _, job := range s.Jobs {
			s.Purge(job, false)
		}
		s.AllRunWithin(time.Minute)
		s.Pass(time.Minute)
	})
	Tell(t, "a dead mount is replaced, but not for ever", Options{Observed: true}, func(s *Story) {
		job := s.Start(1, Job{Plugin: &Plugin{Kind: Share}})
		s.StartWatcher()
		for range 3 {
			s.KillMount(job)
			s.AllRunWithin(10 * time.Second)
			s.Pass(10 * time.Second)
		}
		s.KillMount(job)
		s.Pass(10 * time.Minute)
		s.False(s.AllRun())
		s.Len(s.Watcher.Events(events.JobDown), 1)
	})
	Tell(t, "not while a forgotten task has the volume", Options{Observed: true}, func(s *Story) {
		job := s.Start(1, Job{Plugin: &Plugin{Kind: Share}})
		s.StartWatcher()
		s.Forget(job)
		s.Pass(30 * time.Second)
		s.KillMount(job)
		s.Pass(30 * time.Second)
	})
	Tell(t, "a strict job's only node reboots", Options{}, func(s *Story) {
		s.Start(1, Job{Plugin: &Plugin{Kind: SAN}, Strict: true, Pinned: true, FailsOnBoot: true})
		s.StartWatcher()
		s.Dies(s.Victim)
		s.Return(s.Victim)
		s.AllRunWithin(promptly)
	})
	Tell(t, "a fenced node's return leaves the replacement alone", Options{Fenced: true, IncludeDisconnected: true}, func(s *Story) {
		s.Start(1, Job{Plugin: &Plugin{Kind: SAN}, Strict: true, KeepsOriginal: true})
		s.StartWatcher()
		s.IsCutOff(s.Victim)
		s.PowerOff(s.Victim)
		s.AllRunWithin(10 * time.Second)
		s.Pass(time.Second)
		s.Return(s.Victim)
		s.Pass(time.Minute)
		s.True(s.AllRun(), s.Log())
	})
	Tell(t, "a replaced sleeper leaves no ghost", Options{Ghosts: true}, func(s *Story) {
		job := s.Start(1, Job{Plugin: &Plugin{Kind: Cloud, DetachTime: 75 * time.Second}})
		s.StartWatcher()
		s.Dies(s.Victim)
		s.AllRunWithin(80 * time.Second)
		s.Pass(10 * time.Second)
		s.Len(s.Watcher.Events(events.EndedGhost), 1)
		s.Equal(1, job.Claims())
	})
}
