package decide

import (
	"cmp"
	"slices"

	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// MoveKind is a change to a node or an allocation that gets a job placed again.
type MoveKind string

// The kinds of move, in the order in which they are made.
const (
	Reschedule   MoveKind = "reschedule"
	StopAlloc    MoveKind = "stop-allocation"
	RestartTimer MoveKind = "restart-timer"
	MarkDown     MoveKind = "mark-down"
)

var moveOrder = []MoveKind{Reschedule, StopAlloc, RestartTimer, MarkDown}

// Move is one such change.
type Move struct {
	Kind MoveKind
	// Node is the one that failed. Alloc is its allocation that is to be replaced, if the move is about one.
	Node  *structs.Node
	Alloc *structs.Alloc
	// Evidence is why the node's tasks are believed to have stopped, if the move needs that.
	Evidence structs.Evidence
	// MayPurge allows a purge in place of a mark that Nomad refuses.
	MayPurge bool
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

// planMoves is behind the gate, since each move ends in a replacement's claim.
func (d *decider) planMoves() {
	if d.plan.Gate != "" {
		return
	}
	d.hurryNomad()
	d.followUp()
	slices.SortFunc(d.plan.Moves, func(a, b Move) int {
		return cmp.Or(slices.Index(moveOrder, a.Kind)-slices.Index(moveOrder, b.Kind), cmp.Compare(a.Node.ID, b.Node.ID), cmp.Compare(a.ID().Alloc, b.ID().Alloc))
	})
}

// markDown purges no node with an allocation that is not to be replaced, since a purge overrides that wish.
func (d *decider) markDown(node *structs.Node, evidence structs.Evidence) {
	move := Move{Kind: MarkDown, Node: node, Evidence: evidence}
	if d.config.PurgeOffNodes && d.machineIsOff(node) != "" {
		allocs, read := d.allocsOn(node)
		move.MayPurge = read && !slices.ContainsFunc(allocs, func(a *structs.Alloc) bool { return !a.Status.Ended() && staysPut(a, evidence) })
	}
	d.plan.Moves = append(d.plan.Moves, move)
}

// staysPut is for replace = false and prevent_reschedule_on_lost, which only an operator overrides.
func staysPut(alloc *structs.Alloc, evidence structs.Evidence) bool {
	return alloc.Group.NoReplace && evidence != structs.EvidenceOperator
}

func (p *Plan) markOf(node *structs.Node) (Move, bool) {
	if i := slices.IndexFunc(p.Moves, func(m Move) bool { return m.Kind == MarkDown && m.Node == node }); i >= 0 {
		return p.Moves[i], true
	}
	return Move{}, false
}
