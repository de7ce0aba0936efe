package simtest

import (
	"context"
	"testing"
	"time"

	"github.com/nomad-csi/nomad-csi/api"
	"github.com/nomad-csi/nomad-csi/nomad/events"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
	"github.com/nomad-csi/nomad-csi/nomad/volumewatcher/decide"
)

// The stories reach what random faults seldom do, and say how soon the jobs must run. That is
// always sooner than release_after or Nomad's claim GC could bring about.
const promptly = 25 * time.Second

func TestStoriesOfADeadNode(t *testing.T) {
	Tell(t, "cloud disks move at once, by Nomad's own detach", Options{}, func(s *Story) {
		s.Start(30, Job{Plugin: &Plugin{Kind: Cloud}})
		s.StartWatcher()
		s.Dies(s.Victim)
		s.AllRunWithin(3 * time.Second)
		s.Zero(s.Detaches)
		s.Len(s.Watcher.Events(events.Released), 30)
	})
	Tell(t, "a share moves once its fence has powered it off", Options{Fenced: true}, func(s *Story) {
		s.Start(1, Job{Plugin: &Plugin{Kind: Share}})
		s.StartWatcher()
		s.IsCutOff(s.Victim)
		s.AllRunWithin(70 * time.Second)
	})
	Tell(t, "a guard moves shares and strict jobs at once, even in a storm", Options{Guarded: true}, func(s *Story) {
		s.Start(2, Job{Plugin: &Plugin{Kind: Share}})
		s.Start(2, Job{Plugin: &Plugin{Kind: Ceph}, Strict: true, On: s.Hosts[2]})
		s.StartWatcher()
		s.IsCutOff(s.Victim, s.Hosts[2])
		s.AllRunWithin(3 * time.Second)
	})
	Tell(t, "a guard gets its window if someone else sets its node down", Options{Guarded: true}, func(s *Story) {
		s.Start(1, Job{Plugin: &Plugin{Kind: Share}})
		s.StartWatcher()
		s.SetDown(s.Victim)
		s.Pass(time.Second)
		held := s.Watcher.Events(events.Holding)
		s.Equal(decide.GuardWindow, held[len(held)-1].Case.Reason, "nobody is to be called for it")
		s.AllRunWithin(promptly)
	})
	Tell(t, "a strict job outlasts a partition", Options{Fenced: true}, func(s *Story) {
		job := s.Start(1, Job{Plugin: &Plugin{Kind: Cloud}, Strict: true})
		s.StartWatcher()
		s.IsCutOff(s.Victim)
		s.Pass(2 * claimGC)
		s.True(job.AttachedTo(s.Victim))
	})
	Tell(t, "and no timer takes its share", Options{Guesses: true}, func(s *Story) {
		job := s.Start(1, Job{Plugin: &Plugin{Kind: Share}, Strict: true})
		s.StartWatcher()
		s.IsCutOff(s.Victim)
		s.Pass(ReleaseAfter + time.Second)
		s.Equal(1, job.Claims())
	})
	Tell(t, "no detach fences on Ceph, LINSTOR or a share", Options{}, func(s *Story) {
		for _, kind := range []Kind{Ceph, Linstor, Share, SAN} {
			s.StartWatcher()
			job := s.Start(1, Job{Plugin: &Plugin{Kind: kind}})
			s.IsCutOff(s.Victim)
			s.Pass(10 * time.Second)
			s.Equal(1, job.Claims())
			s.Return(s.Victim)
			s.SetStopped(job, true)
			s.Pass(40 * time.Second)
			s.Watcher.Kill()
		}
	})
	Tell(t, "strict and ordinary jobs share slow storage", Options{Fenced: true}, func(s *Story) {
		slow := &Plugin{Kind: SAN, DetachTime: 2 * time.Second}
		s.Start(4, Job{Plugin: slow, Strict: true})
		s.Start(4, Job{Plugin: slow})
		s.StartWatcher()
		s.IsCutOff(s.Victim)
		s.PowerOff(s.Victim)
		s.AllRunWithin(40 * time.Second)
		s.Equal(4, s.Detaches)
	})
	Tell(t, "a command and a watcher share the work", Options{}, func(s *Story) {
		s.Start(6, Job{Plugin: &Plugin{Kind: SAN, DetachTime: 2 * time.Second}, Strict: true})
		s.StartWatcher()
		s.Dies(s.Victim)
		s.Equal(api.StatusDone, s.OutOfService(s.Command(Rights{}), s.Victim).Release.Status)
		s.Equal(6, s.Detaches)
	})
	Tell(t, "the controller dies too", Options{}, func(s *Story) {
		plugin := &Plugin{Kind: Cloud, NoListing: true}
		s.Start(2, Job{Plugin: plugin})
		s.StartWatcher()
		s.Change(func() { plugin.NoController = true })
		s.Dies(s.Victim)
		s.Stir()
		s.Pass(5 * time.Second)
		s.Change(func() { plugin.NoController = false })
		s.AllRunWithin(promptly)
	})
	Tell(t, "a purged node's storage answers before it is done", Options{}, func(s *Story) {
		plugin := &Plugin{Kind: Cloud, Lag: 3 * time.Second}
		s.Start(2, Job{Plugin: plugin, Strict: true})
		s.StartWatcher()
		s.Dies(s.Victim)
		s.Pass(100 * time.Second) // for the listings' budget to fill
		s.PurgeNodes(s.Victim)
		s.AllRunWithin(70 * time.Second)
		s.Equal(2, s.Detaches)
	})
	Tell(t, "nobody saw the node before it was purged", Options{}, func(s *Story) {
		s.Start(1, Job{Plugin: &Plugin{Kind: Cloud}})
		other := s.Start(1, Job{Plugin: &Plugin{Kind: SAN}, On: s.Second})
		s.Dies(s.Victim)
		s.PurgeNodes(s.Victim)
		s.StartWatcher()
		s.Zero(s.Detaches)
		s.Watcher.Kill()
		s.Dies(s.Second)
		s.Equal(api.StatusDone, s.Force(other, s.Second).Status)
	})
	Tell(t, "Scaleway gets no detach without a listing", Options{}, func(s *Story) {
		plugin := &Plugin{Kind: Scaleway}
		job := s.Start(1, Job{Plugin: plugin, Strict: true})
		s.StartWatcher()
		s.Dies(s.Victim)
		s.Change(func() { plugin.ListingFails = true })
		s.Pass(10 * time.Second)
		s.DetachByHand(job)
		s.PurgeNodes(s.Victim)
		s.Pass(10 * time.Second)
		s.Change(func() { plugin.ListingFails = false })
		s.AllRunWithin(time.Minute)
	})
}

func TestStoriesOfANodeThatReturns(t *testing.T) {
	Tell(t, "a plain reboot", Options{}, func(s *Story) {
		s.Start(1, Job{Plugin: &Plugin{Kind: SAN}})
		s.StartWatcher()
		s.Dies(s.Victim)
		s.Pass(3 * time.Second)
		s.Return(s.Victim)
		s.AllRunWithin(40 * time.Second)
	})
	for name, purged := range map[string]bool{"while detaches are slow": false, "purged while detaches are slow": true} {
		Tell(t, name, Options{}, func(s *Story) {
			s.Start(24, Job{Plugin: &Plugin{Kind: Cloud, DetachTime: 2 * time.Second}, Pinned: true})
			s.StartWatcher()
			if s.Dies(s.Victim); purged {
				s.PurgeNodes(s.Victim)
			}
			s.Pass(8 * time.Second)
			s.Return(s.Victim)
			s.AllRunWithin(100 * time.Second)
		})
	}
	Tell(t, "what it says of its old allocation frees the disk", Options{}, func(s *Story) {
		plugin := &Plugin{Kind: SAN, NoListing: true}
		job := s.Start(1, Job{Plugin: plugin})
		s.StartWatcher()
		s.Change(func() { plugin.NoController = true })
		s.Dies(s.Victim)
		s.Stir()
		s.Drain(s.Victim)
		s.Return(s.Victim)
		s.Pass(20 * time.Second)
		s.Change(func() { plugin.NoController = false })
		s.AllRunWithin(promptly)
		s.False(job.AttachedTo(s.Victim))
	})
	Tell(t, "its lost task takes long to stop", Options{}, func(s *Story) {
		s.Start(1, Job{Plugin: &Plugin{Kind: SAN}, StopTime: 150 * time.Second})
		s.StartWatcher()
		s.IsCutOff(s.Victim)
		s.Return(s.Victim)
		s.Pass(3 * time.Minute)
	})
	Tell(t, "it is reinstalled before its fence is due", Options{Fenced: true}, func(s *Story) {
		s.Start(1, Job{Plugin: &Plugin{Kind: Share}})
		s.StartWatcher()
		s.Reinstall(s.Victim)
		s.Pass(time.Minute)
		s.True(s.Victim.on)
	})
	for name, purged := range map[string]bool{"a mark is for one outage": false, "a purged node's mark is for one outage": true} {
		Tell(t, name, Options{}, func(s *Story) {
			job := s.Start(1, Job{Plugin: &Plugin{Kind: Share}, Pinned: true})
			fall := func(fault func(*Host)) {
				fault(s.Victim)
				if s.Pass(heartbeat + time.Second); purged {
					s.PurgeNodes(s.Victim)
				}
			}
			fall(s.PowerOff)
			s.OutOfService(s.Command(Rights{}), s.Victim)
			s.Return(s.Victim)
			s.AllRunWithin(promptly)
			fall(s.Partition)
			s.Equal(api.StatusHeld, s.Detach(s.Command(Rights{}), job, api.DetachOptions{}).Status)
			s.StartWatcher()
		})
	}
}

func TestStoriesOfAReadyNode(t *testing.T) {
	Tell(t, "not even force frees a running task's claim", Options{}, func(s *Story) {
		job := s.Start(1, Job{Plugin: &Plugin{Kind: Share}})
		s.Equal(api.StatusHeld, s.Force(job, s.Victim).Status)
	})
	Tell(t, "nor a poststop task's", Options{}, func(s *Story) {
		job := s.Start(1, Job{Plugin: &Plugin{Kind: Share}, Poststop: true})
		s.SetStopped(job, true)
		s.Change(func() { s.allocs[0].status = structs.AllocFailed })
		s.Equal(api.StatusHeld, s.Force(job, s.Victim).Status)
	})
	Tell(t, "nor the disk of one with no claim", Options{}, func(s *Story) {
		job := s.Start(1, Job{Plugin: &Plugin{Kind: SAN, NoListing: true}, StopTime: 150 * time.Second})
		s.SetStopped(job, true)
		s.Reregister(job)
		s.Equal(api.StatusHeld, s.Force(job, s.Victim).Status)
	})
	Tell(t, "the client's own release is lost", Options{}, func(s *Story) {
		job := s.Start(1, Job{Plugin: &Plugin{Kind: SAN}})
		s.StartWatcher()
		s.LosesReleases = true
		s.Restart(job)
		s.AllRunWithin(70 * time.Second)
	})
	Tell(t, "a job is stopped, purged and submitted again", Options{}, func(s *Story) {
		job := s.Start(1, Job{Plugin: &Plugin{Kind: SAN}})
		s.StartWatcher()
		s.LosesReleases = true
		s.SetStopped(job, true)
		s.Pass(2 * time.Second)
		s.Purge(job, false)
		s.SetStopped(job, false)
		s.AllRunWithin(60 * time.Second)
		s.Len(s.Watcher.Events(events.Evaluated), 1)
	})
	for name, fault := range map[string]func(*Story, *Job){
		"the client misses a purge":        func(s *Story, job *Job) { s.Purge(job, true) },
		"the client loses track of a task": func(s *Story, job *Job) { s.FailTask(job, true) },
	} {
		Tell(t, name, Options{Guesses: true}, func(s *Story) {
			job := s.Start(1, Job{Plugin: &Plugin{Kind: Cloud}})
			s.StartWatcher()
			fault(s, job)
			s.Pass(2 * ReleaseAfter)
			s.True(job.AttachedTo(s.Victim))
		})
	}
	for name, fault := range map[string]func(*Story, *Job){
		"a poststop task outlives its failed allocation": func(s *Story, job *Job) { s.FailTask(job, false) },
		"a poststop task outlives its lost allocation":   func(s *Story, _ *Job) { s.IsCutOff(s.Victim); s.Return(s.Victim) },
	} {
		Tell(t, name, Options{}, func(s *Story) {
			job := s.Start(1, Job{Plugin: &Plugin{Kind: SAN}, Poststop: true, StopTime: 40 * time.Second})
			s.StartWatcher()
			fault(s, job)
			s.Pass(3 * time.Minute)
		})
	}
	Tell(t, "another volume on the host has the same disk", Options{}, func(s *Story) {
		plugin := &Plugin{Kind: SAN}
		job := s.Start(1, Job{Plugin: plugin})
		s.Start(1, Job{Plugin: plugin, SharesWith: job})
		unrelated := s.Start(1, Job{Plugin: plugin})
		s.StartWatcher()
		s.LosesReleases = true
		s.SetStopped(job, true)
		s.SetStopped(unrelated, true)
		s.Pass(time.Minute)
		s.Zero(job.Claims())
		s.True(job.AttachedTo(s.Victim))
	})
	Tell(t, "a forced deregistration leaves a task with no claim", Options{}, func(s *Story) {
		job := s.Start(1, Job{Plugin: &Plugin{Kind: SAN, NoListing: true}, StopTime: 150 * time.Second})
		s.StartWatcher()
		s.Drain(s.Victim)
		s.Reregister(job)
		s.AllRunWithin(4 * time.Minute)
	})
	Tell(t, "force skips an unmount that hangs", Options{}, func(s *Story) {
		job := s.Start(1, Job{Plugin: &Plugin{Kind: SAN, UnmountHangs: true}})
		s.SetStopped(job, true)
		s.Pass(30 * time.Second)
		s.Equal(api.StatusDone, s.Force(job, s.Victim).Status)
		s.False(job.AttachedTo(s.Victim))
	})
}

func TestStoriesOfADiskWithNoClaim(t *testing.T) {
	Tell(t, "it was attached by hand, and stays until a job wants it", Options{}, func(s *Story) {
		job := s.Start(1, Job{Plugin: &Plugin{Kind: Cloud}, On: s.Second})
		s.SetStopped(job, true)
		s.Pass(30 * time.Second)
		s.AttachByHand(job, s.Victim)
		s.StartWatcher()
		s.Dies(s.Victim)
		s.Pass(claimGC)
		s.SetStopped(job, false)
		s.AllRunWithin(promptly)
	})
	Tell(t, "its job could be placed on that very host", Options{}, func(s *Story) {
		job := s.Start(1, Job{Plugin: &Plugin{Kind: Cloud}, On: s.Second, Pinned: true})
		s.StartWatcher()
		s.Dies(s.Second)
		s.AttachByHand(job, s.Victim)
		s.Pass(claimGC)
	})
	Tell(t, "it is a replica", Options{Guesses: true}, func(s *Story) {
		job := s.Start(1, Job{Plugin: &Plugin{Kind: Linstor}, Pinned: true})
		s.StartWatcher()
		s.Dies(s.Victim)
		s.Pass(claimGC)
		s.Zero(job.Claims())
	})
	Tell(t, "the operator's word outlasts the claim", Options{}, func(s *Story) {
		plugin := &Plugin{Kind: SAN, NoListing: true}
		job := s.Start(1, Job{Plugin: plugin})
		s.StartWatcher()
		s.Change(func() { plugin.NoController = true })
		s.Dies(s.Victim)
		s.Len(s.Force(job, s.Victim).Released, 1)
		s.Change(func() { plugin.NoController = false })
		s.AllRunWithin(promptly)
	})
	Tell(t, "its volume is no longer registered", Options{}, func(s *Story) {
		job := s.Start(1, Job{Plugin: &Plugin{Kind: SAN}})
		s.StartWatcher()
		s.Dies(s.Victim)
		s.SetStopped(job, true)
		s.Deregister(job)
		s.Pass(time.Second)
		s.Equal(api.StatusHeld, s.OutOfService(s.Command(Rights{}), s.Victim).Release.Status)
		s.Equal(1, s.Records(structs.OwedPrefix))
	})
}

func TestStoriesOfTheWholeRegion(t *testing.T) {
	// heldBeside has a cut-off node write to a share, while the claim of a dead one could go.
	heldBeside := func(s *Story, namespace string) {
		s.Start(1, Job{Plugin: &Plugin{Kind: Share}, On: s.Second, Namespace: namespace})
		s.Start(1, Job{Plugin: &Plugin{Kind: Cloud}})
		s.HiddenNamespace = "team"
		s.StartWatcher()
		s.IsCutOff(s.Second)
		s.Dies(s.Victim)
		s.Pass(time.Minute)
	}
	Tell(t, "a held claim holds all", Options{Hosts: 7}, func(s *Story) { heldBeside(s, "") })
	Tell(t, "a claim that the token cannot see holds all", Options{Hosts: 7}, func(s *Story) { heldBeside(s, "team") })
	Tell(t, "a task that is still stopping holds all, where Nomad would free it", Options{}, func(s *Story) {
		stopping := s.Start(1, Job{Plugin: &Plugin{Kind: Share}, On: s.Second})
		s.Start(1, Job{Plugin: &Plugin{Kind: Cloud}})
		s.StartWatcher()
		s.SetStopped(stopping, true)
		s.Dies(s.Victim)
		s.AllRunWithin(40 * time.Second)
	})
	Tell(t, "a held claim keeps a blocked job from being woken", Options{}, func(s *Story) {
		plugin := &Plugin{Kind: Share}
		blocked := s.Start(1, Job{Plugin: plugin, On: s.Second})
		s.Start(1, Job{Plugin: plugin})
		s.Purge(blocked, false)
		s.Pass(30 * time.Second)
		s.IsCutOff(s.Victim)
		s.StartWatcher()
		s.Pass(time.Minute)
		s.Empty(s.Watcher.Events(events.Evaluated))
		s.Return(s.Victim)
		s.AllRunWithin(70 * time.Second)
	})
	Tell(t, "a pause", Options{}, func(s *Story) {
		s.Start(1, Job{Plugin: &Plugin{Kind: Cloud}})
		s.StartWatcher()
		_, err := s.Command(Rights{}).Pause(context.Background())
		s.NoError(err)
		s.Dies(s.Victim)
		_, err = s.Command(Rights{}).Resume(context.Background())
		s.NoError(err)
		s.AllRunWithin(promptly)
	})
	Tell(t, "a storm holds all, and ends", Options{Fenced: true}, func(s *Story) {
		plugin := &Plugin{Kind: Cloud}
		s.Start(1, Job{Plugin: plugin})
		s.Start(1, Job{Plugin: plugin, On: s.Second})
		s.StartWatcher()
		s.IsCutOff(s.Victim, s.Second)
		s.Pass(6 * time.Minute)
		s.AllRunWithin(time.Minute)
		s.Start(1, Job{Plugin: plugin, On: s.Hosts[2]})
		s.Pass(5 * time.Minute)
		s.Dies(s.Hosts[2])
		s.AllRunWithin(promptly)
	})
	Tell(t, "scaling in is no storm", Options{Hosts: 5}, func(s *Story) {
		plugin := &Plugin{Kind: Cloud}
		s.Start(1, Job{Plugin: plugin})
		s.StartWatcher()
		s.Drain(s.Hosts[2])
		for _, spare := range s.Hosts[2:] {
			s.Dies(spare)
		}
		s.Dies(s.Victim)
		s.AllRunWithin(3 * time.Second)
	})
	Tell(t, "a healthy region gets no writes", Options{}, func(s *Story) {
		s.Start(3, Job{Plugin: &Plugin{Kind: Cloud}})
		s.StartWatcher()
		s.Pass(time.Hour)
		s.Equal(len(s.Hosts)+1, s.Writes)
		s.Less(s.Listings, 70)
	})
}
