package structs

import (
	"cmp"
	"fmt"
	"slices"
	"time"
)

// A guard's mark is in the agent's config twice. The node meta is for people and constraints. A token can
// set that too, so what counts is the name of a static host volume: the prefix, and then the same text.
const (
	GuardMetaKey      = "nomad-csi.guard"
	GuardVolumePrefix = GuardMetaKey + " "
)

// Duty is what a guard last said that it does. The mark outlasts a guard that rests and is then killed, and this tells.
type Duty string

// The duties. A guard that has said nothing has the empty one.
const (
	DutyGuards Duty = "guards"
	DutyPaused Duty = "paused"
	// DutyIdle is for a node that has no allocation with a CSI volume.
	DutyIdle Duty = "idle"
	// DutyAlone is for the machine of a region's only server.
	DutyAlone Duty = "alone"
)

// DutyDetail is the detail of a node event that carries a duty.
const DutyDetail = "guard"

// Binds reports whether the guard keeps the mark's promise, also if it is killed.
func (d Duty) Binds() bool { return d == DutyGuards || d == DutyPaused }

// Rests reports whether the guard may have disarmed its watchdog.
func (d Duty) Rests() bool { return d == DutyIdle || d == DutyAlone }

// GuardMode says what a guard does when it cannot pause its node's writers.
type GuardMode string

// The modes. A node with no guard has the empty one.
const (
	// GuardWatchdog resets the machine.
	GuardWatchdog GuardMode = "watchdog"
	// GuardUnarmed can do no more.
	GuardUnarmed GuardMode = "none"
)

// Guard is a node's promise to stop its writes within Window of the last heartbeat that the leader took.
type Guard struct {
	Mode   GuardMode
	Window time.Duration
}

const guardFormat = "mode=%s window=%s"

// String is the value of the mark.
func (g Guard) String() string { return fmt.Sprintf(guardFormat, g.Mode, g.Window) }

// ParseGuard reads a mark. One that it does not understand promises nothing.
func ParseGuard(mark string) Guard {
	var mode GuardMode
	var text string
	_, _ = fmt.Sscanf(mark, guardFormat, &mode, &text) // what is missing fails below
	window, err := time.ParseDuration(text)
	if err != nil || window <= 0 || mode != GuardWatchdog && mode != GuardUnarmed {
		return Guard{}
	}
	return Guard{Mode: mode, Window: window}
}

// Heartbeats are a server's settings for finding dead nodes. Zero is Nomad's default.
type Heartbeats struct {
	MinHeartbeatTTL, HeartbeatGrace, FailoverHeartbeatTTL time.Duration
}

const (
	// SafeFailoverTTL outlasts the 40 s for which a healthy client can hang on a dead leader.
	SafeFailoverTTL = time.Minute
	// GuardedFailoverTTL is safe only because each guard sends its node's heartbeat to every server. Less would shorten the window.
	GuardedFailoverTTL = 20 * time.Second
)

// FailoverTTL is how long such a server gives each node once it has come to lead.
func (h Heartbeats) FailoverTTL() time.Duration { return cmp.Or(h.FailoverHeartbeatTTL, 5*time.Minute) }

// Server is what matters of one server's settings when a machine dies.
type Server struct {
	// Name is without the region.
	Name string
	Heartbeats
	// KeepAlive is how often it checks a connection. It is zero on a release where that cannot be set.
	KeepAlive time.Duration
	// StrictIntroduction means that it registers a node that it does not know only with a token for that.
	StrictIntroduction bool
}

// Window is the least time from a heartbeat to such a server marking the node down.
func (h Heartbeats) Window() time.Duration {
	return min(cmp.Or(h.MinHeartbeatTTL, 10*time.Second)+cmp.Or(h.HeartbeatGrace, 10*time.Second), h.FailoverTTL())
}

// Windows is what is known of the servers' windows. The zero value knows nothing.
type Windows struct {
	// Shortest is among those that were read, and Server is the one that has it.
	Shortest time.Duration
	Server   string
	// Unread says why some server's is not known.
	Unread string
	// Servers are those that were read.
	Servers []Server
}

// Known reports whether every server's window was read.
func (w Windows) Known() bool { return w.Shortest > 0 && w.Unread == "" }

// HasServerOn reports whether a node's agent is also a server.
func (w Windows) HasServerOn(node *Node) bool {
	return slices.ContainsFunc(w.Servers, func(s Server) bool { return s.Name == node.Name })
}

// GuardState is how far a node's guard can be relied on. The values appear in JSON and as metric labels.
type GuardState string

// The states of a guard.
const (
	GuardMissing       GuardState = "missing"
	GuardArmed         GuardState = "armed"
	GuardPausesOnly    GuardState = "unarmed"
	GuardWindowTooLong GuardState = "window-too-long"
)

// GuardStates lists them all.
var GuardStates = []GuardState{GuardMissing, GuardArmed, GuardPausesOnly, GuardWindowTooLong}

// State judges the guard by the servers' windows.
func (g Guard) State(servers Windows) GuardState {
	switch {
	case g.Mode == "":
		return GuardMissing
	case servers.Shortest > 0 && g.Window > servers.Shortest:
		return GuardWindowTooLong
	case g.Mode == GuardUnarmed:
		return GuardPausesOnly
	}
	return GuardArmed
}
