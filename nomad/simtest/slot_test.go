package simtest

import (
	"fmt"
	"testing"
	"time"

	"github.com/nomad-csi/nomad-csi/nomad/structs"
	"github.com/nomad-csi/nomad-csi/nomad/volumewatcher/decide"
)

// Each story has two slow detaches to send, and loses sight of the first. The oracle forbids a second in flight.
func TestStoriesOfOneDetachInFlight(t *testing.T) {
	const takes = 20 * time.Second
	options := Options{Fenced: true, CallTime: 20 * time.Millisecond}
	for _, noListing := range []bool{false, true} {
		begin := func(s *Story, before func()) *Job {
			job := s.Start(2, Job{Plugin: &Plugin{Kind: SAN, DetachTime: takes, NoListing: noListing}, Strict: true})
			s.StartWatcher()
			s.Change(before)
			s.PowerOff(s.Victim)
			s.Pass(5 * time.Second)
			return job
		}
		tell := func(name string, plot func(*Story)) {
			Tell(t, fmt.Sprintf("%s, listing=%t", name, !noListing), options, plot)
		}
		// Where only Nomad's own timeout shows the end, the slot has to lapse.
		soon := 2*takes + 15*time.Second
		atLast := map[bool]time.Duration{true: decide.LongestCall + soon, false: soon}[noListing]

		for name, lose := range map[string]func(*Story) *bool{
			"a follower answers EOF": func(s *Story) *bool { return &s.FollowerFails },
			"our connection breaks":  func(s *Story) *bool { return &s.LosesAnswers },
		} {
			tell(name, func(s *Story) {
				begin(s, func() { *lose(s) = true })
				s.Change(func() { *lose(s) = false })
				s.AllRunWithin(soon)
			})
		}
		tell("the watcher is killed", func(s *Story) {
			begin(s, func() {})
			s.restartAfter(0)
			s.AllRunWithin(soon)
			s.Pass(time.Minute)
			s.NotContains(s.variables[structs.DetachSlot{Plugin: string(SAN)}.Path()].Items.Record, "host")
		})
		tell("a failed allocation writes to the volume meanwhile", func(s *Story) {
			s.Start(1, Job{Plugin: &Plugin{Kind: SAN, DetachTime: takes, NoListing: noListing}, Strict: true})
			s.IsCutOff(s.Victim)
			s.StartWatcher()
			s.PowerOff(s.Victim)
			s.True(s.Until(time.Minute, func() bool { return s.Detaches > 0 }))
			s.Pass(time.Second)
			s.restartAfter(0)
			s.FailClaim(s.Jobs[0])
			s.AllRunWithin(atLast)
		})
		tell("the old leader keeps its queue", func(s *Story) {
			begin(s, func() {})
			s.Depose()
			s.AllRunWithin(soon)
		})
		tell("the leader dies", func(s *Story) {
			begin(s, func() {})
			s.Elect()
			s.AllRunWithin(atLast)
		})
		tell("the answer to the slot's write is lost", func(s *Story) {
			begin(s, func() { s.LosesSlotAnswer = true })
			s.Equal(1, s.Detaches)
			s.AllRunWithin(soon)
		})
		tell("the watcher dies before it sends", func(s *Story) {
			begin(s, func() { s.DiesSending = s.Watcher.Kill })
			s.Change(func() { s.DiesSending = nil })
			s.StartWatcher()
			s.AllRunWithin(30*time.Second + soon)
		})
	}
}
