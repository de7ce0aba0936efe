package decide

import (
	"slices"
	"time"

	"github.com/nomad-csi/nomad-csi/nomad/outage"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// A client asks for a claim ever more seldom, and hears neither that the volume is free nor that it
// is to stop. Its successor would wait for it to end. Only an allocation that is placed after a
// placement has failed has no predecessor, so the sleeper is stopped while no node can take the job.

const (
	// WorthReplacing is the longest sleep that is sat out, since each replacement leaves a ghost.
	WorthReplacing = 7 * time.Second
	// MostExcluded is how many nodes may be made ineligible for that.
	MostExcluded = 16
	// clientLag is how far behind its turns a client may be. One that has had a turn at a free volume gets twice that.
	clientLag = 2 * time.Second
	// predecessorRetry is the least that a client sleeps when it could not read an allocation's predecessor.
	predecessorRetry = 30 * time.Second
)

// NextClaim is the age at which an allocation of this age next asks: 0, 2, 6, 14, 30 and 62 s, and then each minute.
func NextClaim(age time.Duration) (next time.Duration) {
	for pause := 2 * time.Second; next < age; pause = min(2*pause, time.Minute) {
		next += pause
	}
	return next
}

// Sleeper is a replacement whose volumes are free, and that will not ask for them until WakesAt.
type Sleeper struct {
	Alloc   structs.AllocStub
	WakesAt time.Time
	// Node is the one that failed, and Takers are those that could run the job.
	Node   *structs.Node
	Takers []*structs.Node
}

// wakeSleeper reports whether it would, once the old allocation is out of the way.
func (d *decider) wakeSleeper(o outage.Outage, old *structs.Alloc, successor structs.AllocStub) bool {
	claims := func(key structs.Key) bool { return d.view.Volume(key).Claim(successor.ID) != nil }
	wakesAt := successor.CreateTime.Add(d.nextTurn(o, old, successor))
	if wakesAt.Sub(d.now) <= WorthReplacing || slices.ContainsFunc(old.Volumes(), claims) || d.outages.Of(successor.NodeID).Phase != outage.Heard {
		return false
	}
	sleeper := Sleeper{Alloc: successor, WakesAt: wakesAt, Node: o.Node, Takers: d.takers(old)}
	d.plan.Sleepers = append(d.plan.Sleepers, sleeper)
	// Nomad does not place a batch or system job's stopped allocation again in every release.
	replaceable := !old.Batch && !old.System && len(sleeper.Takers) > 0 && len(sleeper.Takers) <= MostExcluded && !d.config.LetSleep
	underWay := slices.ContainsFunc(d.view.Memory.Eligibilities, func(e structs.Eligibility) bool { return e.Eligible })
	// The sleeper is Nomad's one try for an unknown allocation.
	lastTry := staysUnknown(old) && o.Node.Status == structs.NodeDisconnected
	if replaceable && !underWay && !lastTry {
		d.plan.Moves = append(d.plan.Moves, Move{Kind: ReplaceSleeper, Node: o.Node, Alloc: old, Sleeper: sleeper})
	}
	return replaceable
}

// nextTurn is the age at which the successor asks for the volumes that the old allocation had.
func (d *decider) nextTurn(o outage.Outage, old *structs.Alloc, successor structs.AllocStub) time.Duration {
	var freedAt time.Time
	for _, key := range old.Volumes() {
		freedAt = structs.Latest(freedAt, d.view.Volume(key).ChangedAt)
	}
	age, keptOut := d.now.Sub(successor.CreateTime), freedAt.Sub(successor.CreateTime)
	next := NextClaim(max(keptOut-clientLag, age-2*clientLag))
	// Each claim that is refused moves a client on to the next server, so its question about a predecessor can go to a dead one.
	if missedTurn := keptOut > 0 && age >= NextClaim(keptOut)+clientLag; missedTurn && d.view.Windows.HasServerOn(o.Node) {
		return max(next, predecessorRetry)
	}
	return next
}

// takers may be too many, but never too few.
func (d *decider) takers(alloc *structs.Alloc) []*structs.Node {
	plugin := d.view.Volume(alloc.Volumes()[0]).Disk.Plugin
	return slices.DeleteFunc(d.view.SortedNodes(), func(node *structs.Node) bool {
		return node.Silent() || node.Ineligible || node.Hosts[plugin] == "" || !alloc.Group.Placement.Allows(node)
	})
}
