package decide

import (
	"slices"
	"time"

	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// When a client releases a volume, it and the leader each send a detach. The first frees the claim, and
// the second can wait in the leader's lock until after the next attach to that host.

// longestQuiet bounds the wait after a release that took long for some other reason than the storage's pace.
const longestQuiet = 20 * time.Second

// secondDetachMayWait reports whether the lock may still hold such a detach for the volume.
func (d *decider) secondDetachMayWait(volume *structs.Volume) bool {
	plugin := volume.Disk.Plugin
	if !d.storageOf(plugin).Attaches || !slices.ContainsFunc(volume.Departures, d.wasClientsRelease) {
		return false
	}
	if _, known := d.lockIsBusy[plugin]; !known {
		d.lockIsBusy[plugin] = d.mayBeBusy(plugin)
	}
	return d.lockIsBusy[plugin]
}

func (d *decider) wasClientsRelease(last structs.Departure) bool {
	return last.Phase.Begun() && !d.outages.Of(last.NodeID).Away() && d.within(LongestCall, last.At)
}

// mayBeBusy relies on each detach ending with a write: a plugin that has been quiet for longer than one takes has none waiting.
func (d *decider) mayBeBusy(plugin string) bool {
	var releases []structs.Departure
	var lastWrite, before time.Time
	for _, volume := range d.view.Volumes {
		its := slices.DeleteFunc(slices.Clone(volume.Departures), func(last structs.Departure) bool { return !d.wasClientsRelease(last) })
		if volume.Disk.Plugin == plugin && len(its) > 0 {
			releases, lastWrite = append(releases, its...), structs.Latest(lastWrite, volume.ChangedAt)
		}
	}
	var longest time.Duration
	for _, release := range slices.SortedFunc(slices.Values(releases), func(a, b structs.Departure) int { return a.At.Compare(b.At) }) {
		longest, before = max(longest, release.At.Sub(structs.Latest(release.PhaseAt, before))), release.At
	}
	return d.within(min(longest*3/2, longestQuiet), lastWrite) || slices.ContainsFunc(d.plan.Cases, func(c *Case) bool {
		return c.Disk().Plugin == plugin && subject{d, c}.begun() && c.Claim.RetryingSince().IsZero()
	})
}

// delays reports whether a job that asks for the volume is not to be hastened yet.
func (d *decider) delays(job structs.Key, volume *structs.Volume) bool {
	waits := volume != nil && d.secondDetachMayWait(volume)
	if waits {
		d.plan.Delayed = append(d.plan.Delayed, job)
	}
	return waits
}
