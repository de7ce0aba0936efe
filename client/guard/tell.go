package guard

import (
	"cmp"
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
	// killed has the paths whose tasks' end has been told. Their drop may take several tries.
	killed []string
	mark   *structs.Guard
	// dutyAt is when the servers last took a duty. It is stale once other events are about to push it off the node.
	dutyAt    lease.Instant
	dutyStale bool
	note      note
	// lastFault is why the last call for the lease failed.
	lastFault  error
	complaints map[string]lease.Instant
}

// note is what the next boot would be told.
type note struct {
	armed bool
	why   string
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

var dutyWords = map[structs.Duty]string{
	structs.DutyGuards: "guards this node's volumes",
	structs.DutyPaused: "has paused the tasks that write to volumes",
	structs.DutyIdle:   "rests: no allocation here has a CSI volume",
	structs.DutyAlone:  "rests: this machine is the region's only server, so no other can give its volumes away",
}

// announce sends the next notice, or else a duty that the servers lack. Every event has the present duty, and
// is also the write that the end of a pause waits for.
func (g *Guard) announce(ctx context.Context, server string, now lease.Instant) {
	duty := g.machine.Duty(now)
	notice := Notice{At: time.Now(), Message: "The nomad-csi guard " + dutyWords[duty]}
	if len(g.told.notices) > 0 {
		notice = g.told.notices[0]
	} else if duty == g.machine.Reported && !g.told.dutyStale && !g.machine.WantsWrite(now) {
		return
	}
	e := errand{what: "announce"}
	g.call(ctx, e, g.tick(), func(ctx context.Context, sent lease.Instant) func(lease.Instant) {
		err := g.Nomad.Announce(ctx, server, notice.At, notice.Message, duty)
		return func(now lease.Instant) {
			if g.complain("cannot add an event to the node", err) {
				return
			}
			if duty.Rests() && duty != g.machine.Reported {
				g.Log.Info("the guard " + dutyWords[duty])
			}
			g.told.notices = slices.DeleteFunc(slices.Clone(g.told.notices), func(n Notice) bool { return n == notice })
			g.machine.Reported, g.told.dutyAt, g.told.dutyStale, g.turns[e].next = duty, now, false, now
			if g.machine.Wrote(sent, now); g.turns[auditing] != nil {
				g.turns[auditing].next = now
			}
		}
	})
}

// checkDuty leaves room for the events of an outage, since by then the guard cannot say it again.
func (g *Guard) checkDuty(node *structs.Node, sent lease.Instant) {
	if sent <= g.told.dutyAt {
		return
	}
	if g.told.dutyStale = node.EventsSinceDuty >= mostNotices/2-1; node.Duty != g.machine.Reported {
		g.machine.Reported = ""
	}
}

// tell speaks of a pause only if there is something to pause.
func (g *Guard) tell(now lease.Instant) {
	m := g.machine
	if m.Pause != nil && len(m.Holdings) > 0 && !g.told.paused {
		g.told.paused, g.told.killed = true, nil
		g.notify("paused the tasks that write to %s: %s", volumes(m.Holdings), g.pauseCause(now))
	}
	if proven := g.told.paused && m.Proven(now); proven != g.told.proven {
		if g.told.proven = proven; proven {
			g.Log.Info("the pause is proven: nothing here can write to a volume", "paused_for", now.Sub(m.Pause.Since).Round(time.Millisecond))
		}
	}
	if m.Doom != "" && !g.told.doomed {
		g.told.doomed = true
		g.Log.Error("resetting the machine: " + m.Doom)
	}
	g.told.paused = g.told.paused && m.Pause != nil
	if next := (note{m.Armed && !m.Feeding(now).Rests, g.resetCause()}); next != g.told.note {
		g.told.note = next
		g.Files.Note(next.armed, next.why)
	}
}

func (g *Guard) pauseCause(now lease.Instant) string {
	switch m := g.machine; {
	case !m.HasAgent(now) && now.Sub(m.AgentSeen) < m.Length():
		return "the Nomad agent reaches no server"
	case !m.HasAgent(now):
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
	case g.told.paused && !g.told.proven && !g.machine.Holds(g.Host.Now()):
		return "its lease ended, and it could not freeze the tasks and flush their volumes in time"
	}
	return ""
}

func (g *Guard) tellDone(work lease.Work, found lease.Survey, err error) {
	if found.NeedsReset != "" && g.machine.Doom == "" && !g.machine.IsShuttingDown() && g.isNews(found.NeedsReset) {
		g.notify("has no watchdog, so reboot this machine: %s", found.NeedsReset)
	}
	switch work.Verb {
	case lease.Kill, lease.Unlock, lease.Evict, lease.Abandon:
		g.tellKills(work, found)
	case lease.Hold:
		g.Log.Warn("a heartbeat is missed and the storage has much to write, so some tasks are frozen early", "volumes", volumes(work.Holdings))
	case lease.Bar:
		if err == nil && len(work.Servers) > 0 && g.isNews(fmt.Sprint("barred ", work.Servers, g.machine.Pause.Since)) {
			g.notify("lets nothing reach %s until the pause ends: a volume there could not be flushed in time", text.List(work.Servers))
		}
	case lease.Thaw:
		// Those that were frozen early are thawed too, though they may have been dropped since.
		kept := slices.DeleteFunc(slices.Clone(work.Holdings), func(h lease.Holding) bool { return !slices.Contains(g.machine.Holdings, h) })
		if err == nil && len(kept) > 0 {
			g.notify("resumed the tasks that write to %s: the servers are back, and the claims held", volumes(kept))
		}
	}
}

// isNews reports whether this has yet to be said.
func (g *Guard) isNews(what string) bool {
	_, said := g.told.complaints[what]
	g.told.complaints[what] = g.Host.Now()
	return !said
}

func (g *Guard) tellKills(work lease.Work, found lease.Survey) {
	for _, h := range work.Holdings {
		if !slices.Contains(found.Occupied, h.Path) || slices.Contains(g.told.killed, h.Path) {
			continue
		}
		g.told.killed = append(g.told.killed, h.Path)
		g.notify("killed the tasks of allocation %s: volume %q %s", structs.ShortID(h.Alloc), h.Volume, cmp.Or(work.Why, "is no longer the allocation's, and a process had outlived that"))
	}
}

func (g *Guard) tellMark(mark structs.Guard) {
	if g.told.mark != nil && *g.told.mark == mark || !g.marked || g.machine.Withdrawn != 0 {
		return
	}
	if g.told.mark = &mark; mark == g.machine.Guard {
		g.Log.Info("the servers have this guard's label")
	} else {
		g.Log.Warn("the servers lack this guard's label, so the node's silence frees no volume: restart Nomad, with the label's file among its config files")
	}
}

func volumes(holdings []lease.Holding) string {
	var names []string
	for _, h := range holdings {
		names = append(names, h.Volume)
	}
	return text.List(slices.Compact(slices.Sorted(slices.Values(names))))
}
