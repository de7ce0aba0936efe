package guard

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/nomad-csi/nomad-csi/client/guard/lease"
	"github.com/nomad-csi/nomad-csi/helper/text"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// Notice is an event for the node, kept until the servers can be told.
type Notice struct {
	At      time.Time
	Message string
}

// mostNotices is as many events as Nomad keeps for a node.
const mostNotices = 10

// told is what has been said, so that nothing is said twice.
type told struct {
	notices        []Notice
	paused, doomed bool
	proven         bool
	// killed has the allocations of the last eviction. The search for tasks with no mount may find them still dying.
	killed []string
	mark   *structs.Guard
	// lastFault is why the last call for the lease failed.
	lastFault  error
	complaints map[string]lease.Instant
}

// complain logs an error, once a minute for each kind, and reports whether there is one.
func (g *Guard) complain(what string, err error) bool {
	if err == nil {
		return false
	}
	now := g.Host.Now()
	if last, ok := g.told.complaints[what]; !ok || now.Sub(last) > time.Minute {
		g.told.complaints[what] = now
		g.Log.Warn(what, "error", text.Printable(err.Error()))
	}
	return true
}

func (g *Guard) notify(format string, args ...any) {
	message := "The nomad-csi guard " + fmt.Sprintf(format, args...)
	g.Log.Warn(message)
	notices := slices.Concat(g.told.notices, []Notice{{At: time.Now().Round(0), Message: message}})
	g.told.notices = notices[max(0, len(notices)-mostNotices):]
}

func (g *Guard) announce(ctx context.Context, server string) {
	if len(g.told.notices) == 0 {
		return
	}
	notice := g.told.notices[0]
	g.call(ctx, errand{what: "announce"}, g.tick(), func(ctx context.Context, _ lease.Instant) func(lease.Instant) {
		err := g.Nomad.Announce(ctx, server, notice.At, notice.Message)
		return func(lease.Instant) {
			if !g.complain("cannot add an event to the node", err) {
				g.told.notices = slices.DeleteFunc(slices.Clone(g.told.notices), func(n Notice) bool { return n == notice })
			}
		}
	})
}

// tell speaks of a pause only if there is something to pause.
func (g *Guard) tell(now lease.Instant) {
	m, before := g.machine, g.resetCause()
	if m.Pause != nil && len(m.Holdings) > 0 && !g.told.paused {
		g.told.paused = true
		g.notify("paused the tasks that write to %s: %s", volumes(m.Holdings), g.pauseCause(now))
	}
	if proven := g.told.paused && m.Proven(now); proven != g.told.proven {
		if g.told.proven = proven; proven {
			g.Log.Info("the pause is proven: the tasks are frozen and their writes flushed", "paused_for", now.Sub(m.Pause.Since).Round(time.Millisecond))
		}
	}
	if m.Doom != "" && !g.told.doomed {
		g.told.doomed = true
		g.Log.Error("resetting the machine: " + m.Doom)
	}
	if g.told.paused = g.told.paused && m.Pause != nil; g.resetCause() != before {
		g.Files.Note(g.resetCause())
	}
}

func (g *Guard) pauseCause(now lease.Instant) string {
	switch {
	case !g.machine.HasAgent(now):
		return "the Nomad agent does not answer"
	case g.told.lastFault != nil:
		g.Log.Warn("the last call to a server failed", "error", text.Printable(g.told.lastFault.Error()))
	}
	return fmt.Sprintf("no server took a heartbeat for %s", g.machine.Length())
}

// resetCause is what a reset would be for. It is empty where the guard expects none.
func (g *Guard) resetCause() string {
	switch {
	case g.told.doomed:
		return g.machine.Doom
	case g.told.paused && !g.told.proven:
		return "its lease ended, and it could not freeze the tasks and flush their volumes in time"
	}
	return ""
}

func (g *Guard) tellDone(work lease.Work, found lease.Survey, err error) {
	switch {
	case err != nil:
	case work.Verb == lease.Thaw && len(work.Holdings) > 0:
		g.notify("resumed the tasks that write to %s: the servers are back, and the claims held", volumes(work.Holdings))
	case work.Verb == lease.Evict || work.Verb == lease.Kill:
		for _, h := range work.Holdings {
			if slices.Contains(found.Occupied, h.Alloc) && (work.Verb == lease.Evict || !slices.Contains(g.told.killed, h.Alloc)) {
				g.notify("killed the tasks of allocation %s: volume %q %s", structs.ShortID(h.Alloc), h.Volume, work.Why)
			}
			if work.Verb == lease.Evict && h.Kind != lease.Share {
				g.notify("cannot drop volume %q safely without a watchdog: reboot this machine", h.Volume)
			}
		}
		if work.Verb == lease.Evict {
			g.told.killed = found.Occupied
		}
	}
}

func (g *Guard) tellMark(mark structs.Guard) {
	if g.told.mark != nil && *g.told.mark == mark || !g.marked || g.machine.Withdrawn != 0 {
		return
	}
	if g.told.mark = &mark; mark == g.machine.Guard {
		g.Log.Info("the servers have this node's mark")
	} else {
		g.Log.Warn("the servers lack this guard's mark, so no volume moves on its word: restart Nomad, with the mark among its config files")
	}
}

func volumes(holdings []lease.Holding) string {
	var names []string
	for _, h := range holdings {
		names = append(names, h.Volume)
	}
	return text.List(slices.Compact(slices.Sorted(slices.Values(names))))
}
