package decide

import (
	"cmp"
	"slices"
	"time"

	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// This file is about allocations whose storage has gone from under them. Nomad takes them for healthy.

const (
	// listAgainAfter allows for storage whose listing lags behind an attach.
	listAgainAfter = 2 * time.Second
	// pluginReturns is how long a node plugin gets to come back. Without it, the dead mount stays for the next user.
	pluginReturns = 20 * time.Second
)

// Broken is a claim whose allocation cannot use its volume, and never will.
type Broken struct {
	*Case
	// Mount is the observer's words. It is empty for a disk that the storage does not list.
	Mount string
	// Elsewhere means that something with no claim has the disk, so that a replacement could be a second writer.
	Elsewhere bool
	// proven is false while the storage's word has yet to be confirmed.
	proven bool
}

// Why is the fault, as a clause.
func (b Broken) Why() string {
	if b.Mount == "" {
		return "the storage does not list its disk on that host"
	}
	return "its mount is dead: " + b.Mount
}

func (d *decider) findBroken() {
	for _, listing := range d.view.Listings {
		if !d.storageOf(listing.Plugin).Exclusive {
			continue // its detach takes nothing away
		}
		for _, id := range listing.Missing {
			if volume := d.view.Volume(id.Volume); volume != nil && volume.Claim(id.Alloc) != nil && d.runs(volume.Claim(id.Alloc)) {
				c := d.plan.InUse(volume, volume.Claim(id.Alloc))
				d.plan.Missing = append(d.plan.Missing, c)
				d.plan.Broken = append(d.plan.Broken, Broken{Case: c, Elsewhere: d.isUsedUnclaimed(volume), proven: d.believes(listing, id)})
			}
		}
	}
	for _, t := range d.plan.Troubles(structs.MountDead) {
		if t.Claim != nil && t.Claim.Wanted() {
			broken := Broken{Case: d.plan.InUse(t.Volume, t.Claim), Mount: t.Words, Elsewhere: d.isUsedUnclaimed(t.Volume), proven: true}
			d.plan.Broken = slices.Insert(d.plan.Broken, 0, broken)
		}
	}
}

// Trouble is one that an observer reports, with what the servers have of it.
type Trouble struct {
	Node *structs.Node
	// Claim is nil if the allocation has none. A mount does not say in which namespace its volume is, so there is then one for each of that ID.
	Volume       *structs.Volume
	Claim        *structs.Claim
	Alloc, Words string
}

// Troubles lists those of one kind, on the nodes that answer.
func (p *Plan) Troubles(fault structs.MountFault) (all []Trouble) {
	for id, node := range p.View.Nodes {
		if node.Report == nil || !p.Outages.Of(id).Answers() {
			continue
		}
		for _, t := range node.Report.Troubles {
			var found []Trouble
			for _, volume := range p.View.Volumes {
				if t.Fault == fault && volume.ID == t.Volume {
					found = append(found, Trouble{node, volume, volume.Claim(t.Alloc), t.Alloc, t.Words})
				}
			}
			if i := slices.IndexFunc(found, func(t Trouble) bool { return t.Claim != nil }); i >= 0 {
				found = found[i : i+1]
			}
			all = append(all, found...)
		}
	}
	slices.SortStableFunc(all, func(a, b Trouble) int { return cmp.Compare(a.Alloc, b.Alloc) })
	return all
}

func (d *decider) isUsedUnclaimed(volume *structs.Volume) bool {
	for stray := range d.view.Listing(volume.Disk.Plugin).Strays {
		if stray.Disk == volume.Disk {
			return true
		}
	}
	return d.usedByForgotten(volume)
}

func (d *decider) usedByForgotten(volume *structs.Volume) bool {
	return slices.ContainsFunc(d.forgotten(), func(t Trouble) bool { return t.Volume.Disk == volume.Disk })
}

// believes takes two listings. A plugin that has never named a host may name none at all, so its
// word counts only for a lone disk, and not again for the replacement.
func (d *decider) believes(listing *structs.Listing, id structs.ClaimID) bool {
	if again := listing.MissingSince[id].Add(listAgainAfter); listing.TakenAt.Before(again) {
		if !d.now.Before(again) {
			d.plan.List = append(d.plan.List, listing.Plugin)
		}
		return false
	}
	return listing.NamesHosts || len(listing.Missing) == 1 && !d.view.Volume(id.Volume).Claim(id.Alloc).PhaseAt.After(listing.FirstAt)
}

// replaceBroken is for a watcher, which is there to open the node again.
func (d *decider) replaceBroken() {
	stopped := map[string]bool{}
	for _, b := range d.plan.Broken {
		alloc := b.Claim.Alloc
		// Nomad does not place a batch job's stopped allocation again in every release.
		allowed := d.config.ReplacesBroken(b.Disk().Plugin) && !alloc.Batch && !alloc.Moved && !stopped[alloc.ID]
		if allowed && b.proven && !b.Elsewhere && b.Outage.Answers() && d.canStartOver(b) {
			stopped[alloc.ID], d.plan.Moves = true, append(d.plan.Moves, Move{Kind: ReplaceBroken, Node: b.Node, Alloc: alloc, Volume: b.Key(), Why: b.Why()})
		}
	}
}

// canStartOver reports whether the old mount can be undone, and a new one made. The allocation's other volumes count too.
func (d *decider) canStartOver(b Broken) bool {
	if slices.ContainsFunc(d.volumesOf(b.Claim.Alloc), func(v *structs.Volume) bool { return !d.takesClaims(v) }) {
		return false
	}
	if d.view.Plugins[b.Disk().Plugin].On(b.Node.ID).Healthy {
		return true
	}
	return !d.within(pluginReturns, b.Node.Seen.ReportedAt) && d.hasTaker(b.Claim.Alloc)
}
