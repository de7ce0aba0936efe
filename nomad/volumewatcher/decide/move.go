package decide

import (
	"cmp"
	"slices"

	"github.com/nomad-csi/nomad-csi/nomad/outage"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// MoveKind is a change to a node or an allocation that gets a job placed again.
type MoveKind string

// The kinds of move, in the order in which they are made.
const (
	RestoreEligibility MoveKind = "restore-eligibility"
	AskObserver        MoveKind = "ask-observer"
	CloseNode          MoveKind = "close-node"
	ReplaceBroken      MoveKind = "replace-broken"
	EndGhost           MoveKind = "end-ghost"
	Revive             MoveKind = "revive"
	Reschedule         MoveKind = "reschedule"
	ReplaceSleeper     MoveKind = "replace-sleeper"
	StopAlloc          MoveKind = "stop-allocation"
	RetireAlloc        MoveKind = "retire-allocation"
	StopController     MoveKind = "stop-controller"
	RestartTimer       MoveKind = "restart-timer"
	MarkDown           MoveKind = "mark-down"
)

var moveOrder = []MoveKind{
	RestoreEligibility, AskObserver, CloseNode, ReplaceBroken, EndGhost, Revive, Reschedule, ReplaceSleeper, StopAlloc, RetireAlloc,
	StopController, RestartTimer, MarkDown,
}

// Move is one such change.
type Move struct {
	Kind MoveKind
	// Node is the one that failed. Alloc is its allocation that is to be replaced, if the move is about one.
	Node  *structs.Node
	Alloc *structs.Alloc
	// Evidence is why the node's tasks are believed to have stopped, if the move needs that.
	Evidence structs.Evidence
	// NoPurge says why no purge may stand in for a mark that Nomad refuses. It is empty if one may.
	NoPurge PurgeBar
	// Owe must be saved before such a purge, after which Nomad would free claims with no detach.
	Owe []structs.OwedDetach
	// Volume and Why say what a broken allocation has lost.
	Volume structs.Key
	Why    string
	// Sleeper is the replacement to stop.
	Sleeper Sleeper
	// Eligibility is what the node gets back.
	Eligibility structs.Eligibility
}

// MoveID tells moves apart from one plan to the next.
type MoveID struct {
	Kind  MoveKind
	Node  structs.NodeID
	Alloc string
}

// ID identifies the move.
func (m Move) ID() MoveID {
	if m.Alloc == nil {
		return MoveID{Kind: m.Kind, Node: m.Node.ID}
	}
	return MoveID{m.Kind, m.Node.ID, m.Alloc.ID}
}

// planMoves is behind the gate, since each move ends in a replacement's claim. The rest only undoes
// our own doing, or asks fences and observers.
func (d *decider) planMoves() {
	detachedFrom := d.detachedLately()
	var followed []outage.Outage
	for id := range d.view.Nodes {
		o := d.outages.Of(id)
		if d.hurryNomad(o); !o.Unnoticed() && (d.failedLately(o) || detachedFrom[id]) {
			followed = append(followed, o)
			d.noteUnproven(o)
		}
	}
	for _, o := range followed {
		d.followUp(o)
	}
	if d.order == nil {
		d.unstall()
	}
	if d.order == nil && !d.config.OneOff {
		d.replaceBroken()
		d.closeForDetaches()
	}
	if d.plan.Gate != "" {
		d.plan.Moves = nil
	}
	if d.order != nil || Halted(d.view) == "" {
		d.askObservers()
	}
	if d.order == nil && Halted(d.view) == "" {
		d.restoreEligibilities()
	}
	slices.SortFunc(d.plan.Moves, func(a, b Move) int {
		return cmp.Or(slices.Index(moveOrder, a.Kind)-slices.Index(moveOrder, b.Kind), cmp.Compare(a.Node.ID, b.Node.ID), cmp.Compare(a.ID().Alloc, b.ID().Alloc))
	})
}

func (d *decider) markDown(o outage.Outage, evidence structs.Evidence) {
	d.plan.Moves = append(d.plan.Moves, Move{Kind: MarkDown, Node: o.Node, Evidence: evidence, NoPurge: d.purgeBar(o.Node, evidence)})
}

// staysPut is for replace = false and prevent_reschedule_on_lost, which only an operator overrides.
func staysPut(alloc *structs.Alloc, evidence structs.Evidence) bool {
	return alloc.Group.NoReplace && evidence != structs.EvidenceOperator
}

func (p *Plan) markOf(node *structs.Node) *Move {
	if i := slices.IndexFunc(p.Moves, func(m Move) bool { return m.Kind == MarkDown && m.Node == node }); i >= 0 {
		return &p.Moves[i]
	}
	return nil
}
