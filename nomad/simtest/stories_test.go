package simtest

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/nomad-csi/nomad-csi/api"
	"github.com/nomad-csi/nomad-csi/nomad/events"
	"github.com/nomad-csi/nomad-csi/nomad/operations"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// The stories reach what random faults seldom do, and say how soon the jobs must run. That is
// always sooner than release_after or Nomad's claim GC could bring about.
const promptly = 25 * time.Second

type story struct {
	*World
	*require.Assertions
	watcher        *Watcher
	victim, second *Host
}

// tell runs a story on the old and the new Nomad.
func tell(t *testing.T, name string, options Options, plot func(s *story)) {
	for _, options.Old = range []bool{false, true} {
		t.Run(fmt.Sprintf("%s/old=%t", name, options.Old), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := &story{World: New(options), Assertions: require.New(t)}
				defer s.Close()
				s.victim, s.second = s.Hosts[0], s.Hosts[1]
				plot(s)
				s.Empty(s.Broken())
			})
		})
	}
}

// jobs runs copies of a job, on the victim unless it says otherwise.
func (s *story) jobs(n int, job Job) (last *Job) {
	if job.On == nil {
		job.On = s.victim
	}
	for range n {
		job.Name = fmt.Sprint("j", len(s.Jobs))
		last = s.Run(job)
	}
	s.Pass(time.Second)
	return last
}

func (s *story) watch() {
	s.watcher = s.Watch()
	s.Pass(time.Second)
}

func (s *story) dies(host *Host) {
	s.PowerOff(host)
	s.Pass(heartbeat + time.Second)
}

func (s *story) isCutOff(hosts ...*Host) {
	for _, host := range hosts {
		s.Partition(host)
	}
	s.Pass(heartbeat + time.Second)
}

func (s *story) allRunWithin(d time.Duration) {
	s.Pass(time.Second)
	s.True(s.Until(d, s.AllRun), "%v do not run\n%s", s.Down(), s.Story())
}

func (s *story) outOfService(o *operations.Operator, host *Host) (reply *api.OutOfService) {
	var err error
	s.Await(func(ctx context.Context) { reply, err = o.MarkOutOfService(ctx, host.NodeID()) })
	s.NoError(err)
	return reply
}

func (s *story) detach(o *operations.Operator, job *Job, options api.DetachOptions) (reply *api.Release) {
	var err error
	s.Await(func(ctx context.Context) { reply, err = o.Detach(ctx, job.Name, options) })
	s.NoError(err)
	return reply
}

func (s *story) force(job *Job, host *Host) *api.Release {
	s.Forcing(15 * time.Second)
	return s.detach(s.Command(Rights{}), job, api.DetachOptions{Node: host.NodeID(), Force: true, Wait: 10 * time.Second})
}

func TestStoriesOfADeadNode(t *testing.T) {
	tell(t, "cloud disks move at once, by Nomad's own detach", Options{}, func(s *story) {
		s.jobs(30, Job{Plugin: &Plugin{Kind: Cloud}})
		s.watch()
		s.dies(s.victim)
		s.allRunWithin(3 * time.Second)
		s.Zero(s.Detaches)
		s.Len(s.watcher.Events(events.Released), 30)
	})
	tell(t, "a share moves once its fence has powered it off", Options{Fenced: true}, func(s *story) {
		s.jobs(1, Job{Plugin: &Plugin{Kind: Share}})
		s.watch()
		s.isCutOff(s.victim)
		s.allRunWithin(70 * time.Second)
	})
	tell(t, "a strict job outlasts a partition", Options{Fenced: true}, func(s *story) {
		job := s.jobs(1, Job{Plugin: &Plugin{Kind: Cloud}, Strict: true})
		s.watch()
		s.isCutOff(s.victim)
		s.Pass(2 * claimGC)
		s.True(job.AttachedTo(s.victim))
	})
	tell(t, "no detach fences on Ceph, LINSTOR or a share", Options{}, func(s *story) {
		for _, kind := range []Kind{Ceph, Linstor, Share, SAN} {
			s.watch()
			job := s.jobs(1, Job{Plugin: &Plugin{Kind: kind}})
			s.isCutOff(s.victim)
			s.Pass(10 * time.Second)
			s.Equal(1, job.Claims())
			s.Return(s.victim)
			s.SetStopped(job, true)
			s.Pass(40 * time.Second)
			s.watcher.Kill()
		}
	})
	tell(t, "strict and ordinary jobs share slow storage", Options{Fenced: true}, func(s *story) {
		slow := &Plugin{Kind: SAN, DetachTime: 2 * time.Second}
		s.jobs(4, Job{Plugin: slow, Strict: true})
		s.jobs(4, Job{Plugin: slow})
		s.watch()
		s.dies(s.victim)
		s.allRunWithin(40 * time.Second)
		s.Equal(4, s.Detaches)
	})
	tell(t, "a command and a watcher share the work", Options{}, func(s *story) {
		s.jobs(6, Job{Plugin: &Plugin{Kind: SAN, DetachTime: 2 * time.Second}, Strict: true})
		s.watch()
		s.dies(s.victim)
		s.Equal(api.StatusDone, s.outOfService(s.Command(Rights{}), s.victim).Release.Status)
		s.Equal(6, s.Detaches)
	})
	tell(t, "a watcher dies with a detach in flight", Options{Fenced: true}, func(s *story) {
		s.jobs(2, Job{Plugin: &Plugin{Kind: SAN, DetachTime: 20 * time.Second}, Strict: true})
		s.watch()
		s.dies(s.victim)
		s.watcher.Kill()
		s.watch()
		s.Pass(5 * time.Second)
		s.Elect()
		s.allRunWithin(70 * time.Second)
	})
	tell(t, "the controller dies too", Options{}, func(s *story) {
		plugin := &Plugin{Kind: Cloud, NoListing: true}
		s.jobs(2, Job{Plugin: plugin})
		s.watch()
		s.Change(func() { plugin.NoController = true })
		s.dies(s.victim)
		s.Stir()
		s.Pass(5 * time.Second)
		s.Change(func() { plugin.NoController = false })
		s.allRunWithin(promptly)
	})
	tell(t, "a purged node's storage answers before it is done", Options{}, func(s *story) {
		plugin := &Plugin{Kind: Cloud, Lag: 3 * time.Second}
		s.jobs(2, Job{Plugin: plugin, Strict: true})
		s.watch()
		s.dies(s.victim)
		s.Pass(time.Minute) // for the listings' budget to fill
		s.PurgeNodes(s.victim)
		s.allRunWithin(70 * time.Second)
		s.Equal(2, s.Detaches)
	})
	tell(t, "nobody saw the node before it was purged", Options{}, func(s *story) {
		s.jobs(1, Job{Plugin: &Plugin{Kind: Cloud}})
		other := s.jobs(1, Job{Plugin: &Plugin{Kind: SAN}, On: s.second})
		s.dies(s.victim)
		s.PurgeNodes(s.victim)
		s.watch()
		s.Zero(s.Detaches)
		s.watcher.Kill()
		s.dies(s.second)
		s.Equal(api.StatusDone, s.force(other, s.second).Status)
	})
	tell(t, "Scaleway gets no detach without a listing", Options{}, func(s *story) {
		plugin := &Plugin{Kind: Scaleway}
		job := s.jobs(1, Job{Plugin: plugin, Strict: true})
		s.watch()
		s.dies(s.victim)
		s.Change(func() { plugin.ListingFails = true })
		s.Pass(10 * time.Second)
		s.DetachByHand(job)
		s.PurgeNodes(s.victim)
		s.Pass(10 * time.Second)
		s.Change(func() { plugin.ListingFails = false })
		s.allRunWithin(time.Minute)
	})
}

func TestStoriesOfANodeThatReturns(t *testing.T) {
	tell(t, "a plain reboot", Options{}, func(s *story) {
		s.jobs(1, Job{Plugin: &Plugin{Kind: SAN}})
		s.watch()
		s.dies(s.victim)
		s.Pass(3 * time.Second)
		s.Return(s.victim)
		s.allRunWithin(40 * time.Second)
	})
	for name, purged := range map[string]bool{"while detaches are slow": false, "purged while detaches are slow": true} {
		tell(t, name, Options{}, func(s *story) {
			s.jobs(24, Job{Plugin: &Plugin{Kind: Cloud, DetachTime: 2 * time.Second}, Pinned: true})
			s.watch()
			if s.dies(s.victim); purged {
				s.PurgeNodes(s.victim)
			}
			s.Pass(8 * time.Second)
			s.Return(s.victim)
			s.allRunWithin(100 * time.Second)
		})
	}
	tell(t, "what it says of its old allocation frees the disk", Options{}, func(s *story) {
		plugin := &Plugin{Kind: SAN, NoListing: true}
		job := s.jobs(1, Job{Plugin: plugin})
		s.watch()
		s.Change(func() { plugin.NoController = true })
		s.dies(s.victim)
		s.Stir()
		s.Drain(s.victim)
		s.Return(s.victim)
		s.Pass(20 * time.Second)
		s.Change(func() { plugin.NoController = false })
		s.allRunWithin(promptly)
		s.False(job.AttachedTo(s.victim))
	})
	tell(t, "its lost task takes long to stop", Options{}, func(s *story) {
		s.jobs(1, Job{Plugin: &Plugin{Kind: SAN}, StopTime: 150 * time.Second})
		s.watch()
		s.isCutOff(s.victim)
		s.Return(s.victim)
		s.Pass(3 * time.Minute)
	})
	tell(t, "it is reinstalled before its fence is due", Options{Fenced: true}, func(s *story) {
		s.jobs(1, Job{Plugin: &Plugin{Kind: Share}})
		s.watch()
		s.Reinstall(s.victim)
		s.Pass(time.Minute)
		s.True(s.victim.on)
	})
	for name, purged := range map[string]bool{"a mark is for one outage": false, "a purged node's mark is for one outage": true} {
		tell(t, name, Options{}, func(s *story) {
			job := s.jobs(1, Job{Plugin: &Plugin{Kind: Share}, Pinned: true})
			fall := func(fault func(*Host)) {
				fault(s.victim)
				if s.Pass(heartbeat + time.Second); purged {
					s.PurgeNodes(s.victim)
				}
			}
			fall(s.PowerOff)
			s.outOfService(s.Command(Rights{}), s.victim)
			s.Return(s.victim)
			s.allRunWithin(promptly)
			fall(s.Partition)
			s.Equal(api.StatusHeld, s.detach(s.Command(Rights{}), job, api.DetachOptions{}).Status)
			s.watch()
		})
	}
}

func TestStoriesOfAReadyNode(t *testing.T) {
	tell(t, "not even force frees a running task's claim", Options{}, func(s *story) {
		job := s.jobs(1, Job{Plugin: &Plugin{Kind: Share}})
		s.Equal(api.StatusHeld, s.force(job, s.victim).Status)
	})
	tell(t, "the client's own release is lost", Options{}, func(s *story) {
		job := s.jobs(1, Job{Plugin: &Plugin{Kind: SAN}})
		s.watch()
		s.LosesReleases = true
		s.Restart(job)
		s.allRunWithin(70 * time.Second)
	})
	tell(t, "a job is stopped, purged and submitted again", Options{}, func(s *story) {
		job := s.jobs(1, Job{Plugin: &Plugin{Kind: SAN}})
		s.watch()
		s.LosesReleases = true
		s.SetStopped(job, true)
		s.Pass(2 * time.Second)
		s.Purge(job, false)
		s.SetStopped(job, false)
		s.allRunWithin(60 * time.Second)
		s.Len(s.watcher.Events(events.Evaluated), 1)
	})
	for name, fault := range map[string]func(*story, *Job){
		"the client misses a purge":        func(s *story, job *Job) { s.Purge(job, true) },
		"the client loses track of a task": func(s *story, job *Job) { s.FailTask(job, true) },
	} {
		tell(t, name, Options{}, func(s *story) {
			job := s.jobs(1, Job{Plugin: &Plugin{Kind: Cloud}})
			s.watch()
			fault(s, job)
			s.Pass(ReleaseAfter - time.Second)
			s.True(job.AttachedTo(s.victim))
		})
	}
	for name, fault := range map[string]func(*story, *Job){
		"a poststop task outlives its failed allocation": func(s *story, job *Job) { s.FailTask(job, false) },
		"a poststop task outlives its lost allocation":   func(s *story, _ *Job) { s.isCutOff(s.victim); s.Return(s.victim) },
	} {
		tell(t, name, Options{}, func(s *story) {
			job := s.jobs(1, Job{Plugin: &Plugin{Kind: SAN}, Poststop: true, StopTime: 40 * time.Second})
			s.watch()
			fault(s, job)
			s.Pass(3 * time.Minute)
		})
	}
	tell(t, "another volume on the host has the same disk", Options{}, func(s *story) {
		plugin := &Plugin{Kind: SAN}
		job := s.jobs(1, Job{Plugin: plugin})
		s.jobs(1, Job{Plugin: plugin, SharesWith: job})
		s.watch()
		s.LosesReleases = true
		s.SetStopped(job, true)
		s.Pass(time.Minute)
		s.Zero(job.Claims())
		s.True(job.AttachedTo(s.victim))
	})
	tell(t, "a forced deregistration leaves a task with no claim", Options{}, func(s *story) {
		job := s.jobs(1, Job{Plugin: &Plugin{Kind: SAN, NoListing: true}, StopTime: 150 * time.Second})
		s.watch()
		s.Drain(s.victim)
		s.Reregister(job)
		s.allRunWithin(4 * time.Minute)
	})
	tell(t, "force skips an unmount that hangs", Options{}, func(s *story) {
		job := s.jobs(1, Job{Plugin: &Plugin{Kind: SAN, UnmountHangs: true}})
		s.SetStopped(job, true)
		s.Pass(30 * time.Second)
		s.Equal(api.StatusDone, s.force(job, s.victim).Status)
		s.False(job.AttachedTo(s.victim))
	})
}

func TestStoriesOfADiskWithNoClaim(t *testing.T) {
	tell(t, "it was attached by hand, and stays until a job wants it", Options{}, func(s *story) {
		job := s.jobs(1, Job{Plugin: &Plugin{Kind: Cloud}, On: s.second})
		s.SetStopped(job, true)
		s.Pass(30 * time.Second)
		s.AttachByHand(job, s.victim)
		s.watch()
		s.dies(s.victim)
		s.Pass(claimGC)
		s.SetStopped(job, false)
		s.allRunWithin(promptly)
	})
	tell(t, "its job could be placed on that very host", Options{}, func(s *story) {
		job := s.jobs(1, Job{Plugin: &Plugin{Kind: Cloud}, On: s.second, Pinned: true})
		s.watch()
		s.dies(s.second)
		s.AttachByHand(job, s.victim)
		s.Pass(claimGC)
	})
	tell(t, "it is a replica", Options{}, func(s *story) {
		job := s.jobs(1, Job{Plugin: &Plugin{Kind: Linstor}, Pinned: true})
		s.watch()
		s.dies(s.victim)
		s.Pass(claimGC)
		s.Zero(job.Claims())
	})
	tell(t, "the operator's word outlasts the claim", Options{}, func(s *story) {
		plugin := &Plugin{Kind: SAN, NoListing: true}
		job := s.jobs(1, Job{Plugin: plugin})
		s.watch()
		s.Change(func() { plugin.NoController = true })
		s.dies(s.victim)
		s.Len(s.force(job, s.victim).Released, 1)
		s.Change(func() { plugin.NoController = false })
		s.allRunWithin(promptly)
	})
	tell(t, "its volume is no longer registered", Options{}, func(s *story) {
		job := s.jobs(1, Job{Plugin: &Plugin{Kind: SAN}})
		s.watch()
		s.dies(s.victim)
		s.SetStopped(job, true)
		s.Deregister(job)
		s.Pass(time.Second)
		s.Equal(api.StatusHeld, s.outOfService(s.Command(Rights{}), s.victim).Release.Status)
		s.Equal(1, s.Records(structs.OwedPrefix))
	})
}

func TestStoriesOfTheWholeRegion(t *testing.T) {
	// heldBeside has a cut-off node write to a share, while the claim of a dead one could go.
	heldBeside := func(s *story, namespace string) {
		s.jobs(1, Job{Plugin: &Plugin{Kind: Share}, On: s.second, Namespace: namespace})
		s.jobs(1, Job{Plugin: &Plugin{Kind: Cloud}})
		s.watch()
		s.Change(func() { s.HiddenNamespace = "team" })
		s.isCutOff(s.second)
		s.dies(s.victim)
		s.Pass(time.Minute)
	}
	tell(t, "a held claim holds all", Options{Hosts: 7}, func(s *story) { heldBeside(s, "") })
	tell(t, "a claim that the token cannot see holds all", Options{Hosts: 7}, func(s *story) { heldBeside(s, "team") })
	tell(t, "a task that is still stopping holds all, where Nomad would free it", Options{}, func(s *story) {
		stopping := s.jobs(1, Job{Plugin: &Plugin{Kind: Share}, On: s.second})
		s.jobs(1, Job{Plugin: &Plugin{Kind: Cloud}})
		s.watch()
		s.SetStopped(stopping, true)
		s.dies(s.victim)
		s.allRunWithin(40 * time.Second)
	})
	tell(t, "a held claim keeps a blocked job from being woken", Options{}, func(s *story) {
		plugin := &Plugin{Kind: Share}
		blocked := s.jobs(1, Job{Plugin: plugin, On: s.second})
		s.jobs(1, Job{Plugin: plugin})
		s.Purge(blocked, false)
		s.Pass(30 * time.Second)
		s.isCutOff(s.victim)
		s.watch()
		s.Pass(time.Minute)
		s.Empty(s.watcher.Events(events.Evaluated))
		s.Return(s.victim)
		s.allRunWithin(70 * time.Second)
	})
	tell(t, "a pause", Options{}, func(s *story) {
		s.jobs(1, Job{Plugin: &Plugin{Kind: Cloud}})
		s.watch()
		_, err := s.Command(Rights{}).Pause(context.Background())
		s.NoError(err)
		s.dies(s.victim)
		_, err = s.Command(Rights{}).Resume(context.Background())
		s.NoError(err)
		s.allRunWithin(promptly)
	})
	tell(t, "a storm holds all, and ends", Options{Fenced: true}, func(s *story) {
		plugin := &Plugin{Kind: Cloud}
		s.jobs(1, Job{Plugin: plugin})
		s.jobs(1, Job{Plugin: plugin, On: s.second})
		s.watch()
		s.isCutOff(s.victim, s.second)
		s.Pass(6 * time.Minute)
		s.allRunWithin(time.Minute)
		s.jobs(1, Job{Plugin: plugin, On: s.Hosts[2]})
		s.Pass(5 * time.Minute)
		s.dies(s.Hosts[2])
		s.allRunWithin(promptly)
	})
	tell(t, "scaling in is no storm", Options{Hosts: 5}, func(s *story) {
		plugin := &Plugin{Kind: Cloud}
		s.jobs(1, Job{Plugin: plugin})
		s.watch()
		s.Drain(s.Hosts[2])
		for _, spare := range s.Hosts[2:] {
			s.dies(spare)
		}
		s.dies(s.victim)
		s.allRunWithin(3 * time.Second)
	})
	tell(t, "a healthy region gets no writes", Options{}, func(s *story) {
		s.jobs(3, Job{Plugin: &Plugin{Kind: Cloud}})
		s.watch()
		s.Pass(time.Hour)
		s.Equal(len(s.Hosts)+1, s.Writes)
		s.Less(s.Listings, 70)
	})
}
