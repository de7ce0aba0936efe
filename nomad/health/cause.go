package health

import (
	"slices"
	"time"

	"github.com/nomad-csi/nomad-csi/nomad/structs"
	"github.com/nomad-csi/nomad-csi/nomad/volumewatcher/decide"
)

// CauseKind is why a group does not write.
type CauseKind string

// What hinders an allocation that Nomad takes for running.
const (
	NodeLost    CauseKind = "node-lost"
	GuardPaused CauseKind = "guard-paused"
	StorageLost CauseKind = "storage-lost"
	MountHangs  CauseKind = "mount-hangs"
)

// What keeps a volume from it.
const (
	Unseen       CauseKind = "unseen"
	NoVolume     CauseKind = "no-volume"
	NoPlugin     CauseKind = "no-plugin"
	NoController CauseKind = "no-controller"
	Claimed      CauseKind = "claimed"
	Foreign      CauseKind = "foreign"
	Rival        CauseKind = "rival"
)

// What keeps it from being placed.
const (
	NotWoken     CauseKind = "not-woken"
	NoNodePlugin CauseKind = "no-node-plugin"
	Topology     CauseKind = "topology"
	VolumeLimit  CauseKind = "volume-limit"
	Refused      CauseKind = "refused"
	Unreplaced   CauseKind = "unreplaced"
	Unplaced     CauseKind = "unplaced"
)

// What keeps an allocation from starting.
const (
	VolumeFails CauseKind = "volume-fails"
	TaskFails   CauseKind = "task-fails"
	Retrying    CauseKind = "retrying"
	Starting    CauseKind = "starting"
)

// Cause is one reason. Only the fields that apply are set.
type Cause struct {
	Kind   CauseKind
	Volume structs.Key
	Plugin string
	Node   *structs.Node
	Alloc  structs.AllocStub
	Spec   structs.Group
	// Words are Nomad's, the plugin's or the kernel's.
	Words   string
	Case    *decide.Case
	Broken  *decide.Broken
	Foreign decide.Attachment
	Rival   *structs.Claim
	// Ends is about when something that is under way will have ended it. It is zero if nothing is.
	Ends time.Time

	since time.Time
}

// UnderWay reports whether it will end by itself.
func (c Cause) UnderWay() bool { return !c.Ends.IsZero() }

// step is the estimate for one step of ours or of Nomad's that waits for no timer.
const step = 5 * time.Second

// soonIf is the end of something that is under way only on a condition.
func (a *assessment) soonIf(underWay bool) time.Time {
	if underWay {
		return a.Now.Add(step)
	}
	return time.Time{}
}

func (g *group) add(cause Cause) { g.causes = append(g.causes, cause) }

// explain goes the way that a job does: its node, its volumes, the scheduler, its start.
func (g *group) explain(needs []decide.Need) {
	g.date()
	for _, alloc := range g.allocs {
		g.examinePlaced(alloc)
	}
	for _, need := range needs {
		g.examineVolume(need)
	}
	g.examineScheduler(needs)
	for _, alloc := range g.allocs {
		g.examineStart(alloc)
	}
	if len(g.causes) == 0 {
		g.add(Cause{Kind: Unplaced, Ends: g.soonIf(g.Now.Sub(g.row.Since) < 2*step || g.willMove())})
	}
	row := &g.row
	if i := slices.IndexFunc(g.causes, func(c Cause) bool { return !c.UnderWay() }); i >= 0 {
		row.State, row.Cause = Down, g.causes[i]
	} else {
		row.State, row.Cause = Moving, slices.MaxFunc(g.causes, func(x, y Cause) int { return x.Ends.Compare(y.Ends) })
	}
	if row.Cause.Spec = g.spec; row.Cause.Volume == (structs.Key{}) && len(row.Volumes) > 0 {
		row.Cause.Volume = row.Volumes[0]
	}
	if volume := g.View.Volume(row.Cause.Volume); volume != nil {
		row.Cause.Plugin = volume.Disk.Plugin
	}
}

// willMove reports whether a watcher is about to have the job placed again.
func (g *group) willMove() bool {
	return g.watched && slices.ContainsFunc(g.Moves, func(m decide.Move) bool { return m.Alloc != nil && m.Alloc.Job == g.job.Key })
}

// hindrance is what keeps an allocation on a node that is heard from its storage, or the zero value.
func (g *group) hindrance(alloc structs.AllocStub) Cause {
	node := g.View.Node(alloc.NodeID)
	if b := g.broken[alloc.ID]; b != nil {
		since := node.Seen.ReportedAt
		if b.Mount == "" {
			since = g.View.Listing(b.Disk().Plugin).MissingSince[structs.ClaimID{Volume: b.Key(), Alloc: alloc.ID}]
		}
		return Cause{Kind: StorageLost, Volume: b.Key(), Node: node, Alloc: alloc, Broken: b, since: since, Ends: g.soonIf(g.willMove() || g.watched && (alloc.Stopping || alloc.Moved))}
	}
	if t, hangs := g.hung[alloc.ID]; hangs {
		return Cause{Kind: MountHangs, Volume: t.Volume.Key, Node: node, Alloc: alloc, Words: t.Words, since: node.Seen.ReportedAt}
	}
	if node.Duty == structs.DutyPaused && node.Guard.Mode != "" && g.spec.Writes() {
		return Cause{Kind: GuardPaused, Node: node, Alloc: alloc, since: node.Seen.ChangedAt}
	}
	return Cause{}
}

// examinePlaced looks at an allocation that Nomad takes for well.
func (g *group) examinePlaced(alloc structs.AllocStub) {
	switch o := g.Outages.Of(alloc.NodeID); {
	case !alloc.Status.Active():
	case o.Lost() && !alloc.Stopping:
		// A mark that is not made within moments has been refused, and Nomad is left to its own timer.
		hurried := o.Unnoticed() && g.watched && g.Now.Sub(o.OffSince) < 2*decide.ReleaseFirstFor
		g.add(Cause{Kind: NodeLost, Node: o.Node, Alloc: alloc, Ends: g.soonIf(o.Node.Silent() || hurried)})
	case !o.Lost() && alloc.Status == structs.AllocRunning:
		if cause := g.hindrance(alloc); cause.Kind != "" {
			g.add(cause)
		}
	}
}
