package drill

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/nomad-csi/nomad-csi/api"
	"github.com/nomad-csi/nomad-csi/drill/writer"
	"github.com/nomad-csi/nomad-csi/helper/text"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
	"github.com/nomad-csi/nomad-csi/nomad/volumewatcher/decide"
)

const (
	// A cut cannot be ended early, since no order gets through. So it is as short as the forecast allows.
	shortestCut, cutMargin = 45 * time.Second, 25 * time.Second
	usualLength            = api.SlowMove + 30*time.Second
	// overlapTime is how long the new writer runs before the volume is read.
	overlapTime = 3 * time.Second
	// forceAfter is how long a lost writer's claim may be held before the drill has its disk detached, to see what that does.
	forceAfter = 20 * time.Second
)

// course is what the drill has seen from the fault on.
type course struct {
	faultAt, endsAt time.Time
	steps           []step
	// lostAt is when Nomad gave the old writer up. forced means that the drill then released its claim.
	lostAt         time.Time
	forced, isOff  bool
	historyAskedAt time.Time
}

type step struct {
	at   time.Time
	text string
}

func (d *Drill) note(c *course, at time.Time, what string) {
	if !slices.ContainsFunc(c.steps, func(s step) bool { return s.text == what }) {
		c.steps = append(c.steps, step{at, what})
		d.Progress("%s", what)
	}
}

func (d *Drill) length(forecast *api.Forecast) time.Duration {
	switch {
	case d.Length > 0:
		return d.Length
	case d.Fault == api.FaultPartition && forecast != nil && forecast.Outcome == api.OutcomeMoves:
		return min(max(time.Duration(forecast.Seconds)*time.Second+cutMargin, shortestCut), usualLength)
	}
	return usualLength
}

// stage looks once more before the fault, since the start has taken time.
func (d *Drill) stage(ctx context.Context) (*Report, error) {
	forecast, err := d.lookAgain(ctx)
	if err != nil {
		return nil, err
	}
	d.run.Staged = true
	if err := d.save(ctx); err != nil {
		return nil, err
	}
	faultCtx, endFault := context.WithCancel(ctx)
	defer endFault()
	drained, length := make(chan error, 1), d.length(forecast)
	at, what, err := d.begin(faultCtx, length, drained)
	if err != nil {
		return nil, err
	}
	c := &course{faultAt: at, endsAt: at.Add(length)}
	if d.note(c, at, what); d.Fault != api.FaultDrain {
		d.unheard = d.writers[0].ID
	}
	if err := d.watch(ctx, c, drained); err != nil {
		return nil, err
	}
	reader, err := d.readBack(ctx, c)
	if err != nil {
		return nil, fmt.Errorf("the volume could not be read afterwards: %w", err)
	}
	d.hearHistory(ctx, c)
	report := measure(d.writers, reader, c, d.attaches())
	report.PluginID, report.Fault, report.Forecast = d.plugin.ID, d.Fault, forecast
	report.Namespace, report.VolumeID, report.NodeID, report.NodeName = d.run.Namespace, d.run.Volume, d.node.ID, d.node.Name
	return report, nil
}

func (d *Drill) lookAgain(ctx context.Context) (*api.Forecast, error) {
	if _, err := d.checkRegion(ctx, d.node.ID); err != nil {
		return nil, err
	}
	protection, err := d.protection(ctx)
	if err != nil {
		return nil, err
	}
	hit, err := d.otherWork(ctx, protection)
	if err != nil {
		return nil, err
	}
	if i := slices.IndexFunc(hit, func(work string) bool { return !slices.Contains(d.hit, work) }); i >= 0 {
		return nil, fmt.Errorf("%s has come to the node meanwhile, and no fault was staged: run this again", hit[i])
	}
	for _, v := range protection.Volumes {
		if v.JobID == d.jobID() {
			return d.forecastOf(v), nil
		}
	}
	return nil, nil
}

func (d *Drill) attaches() bool {
	for _, controller := range d.plugin.Controllers {
		if controller.ControllerInfo != nil && controller.ControllerInfo.SupportsAttachDetach {
			return true
		}
	}
	return false
}

// watch returns once the job has moved and the old writer can do no more, or the time is up.
func (d *Drill) watch(ctx context.Context, c *course, drained <-chan error) error {
	err := until(ctx, time.Until(c.endsAt), func() (bool, error) {
		select {
		case err := <-drained:
			if err != nil {
				return false, err
			}
		default:
		}
		if d.Fault == api.FaultPartition && time.Since(c.faultAt) < 5*callTimeout {
			if _, _, err := d.cutReport(ctx); err != nil {
				return false, err
			}
		}
		d.follow(ctx)
		d.noteAllocs(c)
		if time.Since(c.historyAskedAt) > callTimeout {
			d.hearHistory(ctx, c)
		}
		next := d.successor()
		if next == nil {
			d.forceIfHeld(ctx, c)
			return false, nil
		}
		wrote := next.times(writer.Wrote)
		d.note(c, next.ours(wrote[0]), firstWrite(next))
		return wrote[len(wrote)-1].Sub(wrote[0]) > overlapTime && (d.Fault != api.FaultPartition || c.isOff), nil
	})
	if errors.Is(err, errTimeUp) {
		return nil
	}
	return err
}

func firstWrite(a *account) string {
	return text.Sprintf("The first new write, on node %q.", a.NodeName)
}

func (d *Drill) noteAllocs(c *course) {
	if d.writers[0].ClientStatus == nomad.AllocClientStatusLost && c.lostAt.IsZero() {
		c.lostAt = time.Now()
		d.note(c, c.lostAt, "Nomad takes the old allocation for lost.")
	}
	for _, a := range d.writers[1:] {
		d.note(c, a.placedAt, text.Sprintf("Nomad places allocation %s on node %q.", structs.ShortID(a.ID), a.NodeName))
	}
}

// toldByDrill are the history's steps that the drill sees better for itself.
var toldByDrill = []structs.EntryKind{structs.EntrySilent, structs.EntryRunsAgain, structs.EntryRecovered, structs.EntryJobDown, structs.EntryJobStopped, structs.EntryDrill}

// hearHistory adds the watcher's own steps. The measurement does without them.
func (d *Drill) hearHistory(ctx context.Context, c *course) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	history, err := ask(ctx, d, func(s Service) (*api.History, error) {
		return s.History(ctx, api.HistoryFilter{Node: d.node.ID, Since: time.Since(c.faultAt)})
	})
	if c.historyAskedAt = time.Now(); err != nil {
		return
	}
	for _, story := range history.Stories {
		for _, its := range story.Steps {
			ours := len(its.Volumes) == 0 && (its.JobID == "" || its.JobID == d.jobID()) || slices.Contains(its.Volumes, d.run.Volume)
			if kind := structs.EntryKind(its.Kind); ours && !its.At.Before(c.faultAt) && !slices.Contains(toldByDrill, kind) {
				c.isOff = c.isOff || kind == structs.EntryMachineOff
				d.note(c, its.At, "Watcher: "+its.Text)
			}
		}
	}
}

// forceIfHeld measures the detach where nothing else would. It releases no claim but its own.
func (d *Drill) forceIfHeld(ctx context.Context, c *course) {
	if d.Fault != api.FaultPartition || !d.attaches() || c.forced || c.lostAt.IsZero() || time.Since(c.lostAt) < forceAfter {
		return
	}
	_, _ = ask(ctx, d, func(s Service) (*api.Release, error) { // if it fails, the detach is not measured
		options := api.DetachOptions{Node: d.node.ID, Force: true, KnownOnly: true, DryRun: true, Wait: 5 * callTimeout}
		plan, err := s.Detach(ctx, d.run.Volume, options)
		claims, claimsErr := s.FindClaims(ctx, d.run.Volume)
		if err := errors.Join(err, claimsErr); err != nil || len(plan.Collateral) > 0 || !slices.ContainsFunc(claims.Claims, func(h api.Hold) bool {
			return h.NodeID == d.node.ID && h.Verdict == api.VerdictHeld && h.Reason == api.Reason(decide.NoEvidence)
		}) {
			return nil, err
		}
		c.forced, options.DryRun, options.Accept = true, false, append([]string{}, plan.Consent...)
		d.note(c, time.Now(), "Nothing would release the volume, so the drill forces its detach, to see what that does to the old writer.")
		return s.Detach(ctx, d.run.Volume, options)
	})
}

// readBack hears the old writer out, if its machine has run on, and then has the volume read.
func (d *Drill) readBack(ctx context.Context, c *course) (*account, error) {
	old, ended := d.writers[0], time.Now()
	if d.Fault == api.FaultPartition && !c.isOff {
		d.unheard = ""
		d.note(c, c.endsAt, "The cut ends.")
		// Where it cannot be heard, the volume still shows what it has written.
		_ = until(ctx, time.Minute, func() (bool, error) {
			d.follow(ctx)
			return old.heardAt.After(ended), nil
		})
	} else if d.successor() == nil {
		if err := d.restore(ctx); err != nil {
			return nil, err
		}
		d.unheard = ""
	}
	d.Progress("Reading the volume.")
	return d.order(ctx, writer.ReadSignal, writer.Read, plugPatience)
}
