// Package lease holds the guard's rules, as a state machine with no clock and no I/O. It is told
// what happened and when, and says whether to feed the watchdog, send a heartbeat, or act on tasks.
package lease

import (
	"fmt"
	"time"

	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// Instant is the time since boot, suspend included. Zero is never.
type Instant time.Duration

// Sub is the time from an earlier instant to this one.
func (t Instant) Sub(earlier Instant) time.Duration { return time.Duration(t - earlier) }

func (t Instant) within(span time.Duration, of Instant) bool { return of != 0 && t.Sub(of) < span }

// Terms are what a guard has promised, and the means that it has.
type Terms struct {
	structs.Guard
	// ShortestTimeout is the least that the watchdog takes.
	ShortestTimeout time.Duration
	// PauseLimit is how long a pause may last before it is given up. Zero is for ever.
	PauseLimit time.Duration
	// LockLimit is how long a paused task may keep a lock on a share. Zero is for ever.
	LockLimit time.Duration
}

// The shortest windows that leave time to pause and flush, and for a watchdog's two timeouts.
const (
	ShortestWindow      = 5 * time.Second
	ShortestArmedWindow = 15 * time.Second
)

// longestDrop is how long the guard tries to drop a volume before it resets the machine.
const longestDrop = 3 * time.Minute

// longestStart is how long a task is taken to need at most from its mount to its start.
const longestStart = 10 * time.Minute

// Check refuses terms that cannot be kept.
func (t Terms) Check() error {
	least := ShortestWindow
	if t.canReset() {
		least = ShortestArmedWindow
	}
	if t.Window < least {
		return fmt.Errorf("the servers can mark a node down %s after its last heartbeat, and the guard needs %s to stop it safely: "+
			"raise heartbeat_grace (and failover_heartbeat_ttl, if it is that low) on every server", t.Window, least)
	}
	return nil
}

func (t Terms) canReset() bool { return t.Mode == structs.GuardWatchdog }

// Beat is the time between heartbeats.
func (t Terms) Beat() time.Duration { return t.Window / 10 }

// Length is how long after a heartbeat the tasks are paused.
func (t Terms) Length() time.Duration { return 6 * t.Beat() }

// writeBackAt is how long after a heartbeat the next one counts as missed.
func (t Terms) writeBackAt() time.Duration { return 3 * t.Beat() / 2 }

// giveUpAt is how long after a heartbeat a volume that is not proven is cut off. A beat is then left until the reset.
func (t Terms) giveUpAt() time.Duration {
	if !t.canReset() {
		return t.ResetBy() - t.Beat()
	}
	return t.ResetBy() - t.ShortestTimeout - t.Beat()
}

// ResetBy is how long after a heartbeat the machine is reset, unless the pause is proven. The rest of
// the window is for clocks that run at different rates.
func (t Terms) ResetBy() time.Duration { return 9 * t.Beat() }

// TimeoutNeeded is the longest timeout that lets the watchdog be fed until the lease ends.
func (t Terms) TimeoutNeeded() time.Duration { return timeoutWithin(t.ResetBy() - t.Length()) }

// timeoutWithin leaves room for two timeouts, since the close of a killed feeder counts as a feed.
func timeoutWithin(left time.Duration) time.Duration { return (left / 2).Truncate(time.Second) }

// agentGrace is how long the lease is kept for an agent that does not answer, as in an upgrade.
func (t Terms) agentGrace() time.Duration { return 2 * t.Window }

// stopTime is how long tasks get to end at a shutdown. It is within agentGrace, since the agent has stopped first.
func (t Terms) stopTime() time.Duration { return 3 * t.Window / 2 }

// settleRounds is how many writes, a beat apart, follow a "down" in the leader's log until its allocations
// are lost: the evaluation's and the plan's.
const settleRounds = 2
