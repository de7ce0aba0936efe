package command

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/nomad-csi/nomad-csi/api"
	"github.com/nomad-csi/nomad-csi/command/stock"
	"github.com/nomad-csi/nomad-csi/helper/text"
	"github.com/nomad-csi/nomad-csi/nomad/doctor"
	"github.com/nomad-csi/nomad-csi/nomad/rpc"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

// drain is the steps of one drain. A stock drain ends with the allocations and not with their claims,
// so it can stop a plugin that has yet to unmount or detach. Each step here may be run again.
type drain struct {
	ui      *console
	session *session
	// line lacks the flags that each step sets. general are those that any stock command takes.
	line    stockLine
	general []string
	node    structs.NodeID
	use     *api.NodeUse
	before  rpc.DrainState
	// accepted are the blockers that the operator was shown.
	accepted []api.Hold
	// deadline is zero for none.
	deadline time.Time
	said     string
	// sawGhosts stays set, since an allocation that comes back after a boot reads as an ordinary one for a moment.
	sawGhosts bool
}

const (
	drainPoll = 250 * time.Millisecond
	// controllerStart is three times what a controller takes to count as healthy.
	controllerStart = time.Minute
	// lastUnmounts is the time that the allocations which a deadline has stopped get to unmount.
	lastUnmounts = 10 * time.Second
	// readPatience outlasts an election.
	readPatience = time.Minute
)

var errDrainCancelled = errors.New("the drain has been cancelled")

func (d *drain) run(ctx context.Context, limit time.Duration) (code int, err error) {
	if limit > 0 {
		d.deadline = time.Now().Add(limit)
	}
	if d.before, err = d.session.nomad.DrainState(ctx, d.node); err != nil {
		return 1, err
	}
	d.accepted, d.sawGhosts = d.use.Blockers, d.mayMeetGhosts()
	began, steps := time.Now(), []struct {
		what string
		do   func(context.Context) error
	}{
		{"Making the node ineligible", d.closeNode}, {"Moving its controllers", d.moveControllers},
		{"Moving its jobs", d.moveJobs}, {"Waiting until its volumes are released", d.awaitClaims},
	}
	for i, step := range steps {
		d.progress("Step %d of %d: %s.", i+1, len(steps)+1, step.what)
		if err := step.do(ctx); errors.Is(err, errDrainCancelled) {
			d.progress("The drain has been cancelled.")
			return 0, nil
		} else if err != nil {
			return 1, fmt.Errorf("the node is not drained, and its plugins still run: %w. Run the command again, or with -disable", err)
		}
	}
	if len(d.claims()) > 0 {
		d.warnOfMounts()
	} else {
		d.progress("The node holds no volume, so its plugins may stop.")
	}
	d.progress("Step %d of %[1]d: Draining the rest.", len(steps)+1)
	if d.mayMeetGhosts() {
		code, err = d.finishPastGhosts(ctx)
	} else {
		code, err = d.stockDrain()
	}
	if state, unread := d.session.nomad.DrainState(ctx, d.node); code == 0 && err == nil && unread == nil && !state.Draining && !state.CancelledAt.After(d.before.CancelledAt) {
		d.progress("Node %s is drained, after %s. To use it again, run: %s", text.Quote(d.use.NodeName), time.Since(began).Round(time.Second),
			text.Command("nomad-csi", "node", "drain", "-disable", cmp.Or(d.use.NodeName, string(d.node))))
	}
	return code, err
}

func (d *drain) mayMeetGhosts() bool { return d.sawGhosts || d.use.Ghosts+d.use.Starting > 0 }

// finishPastGhosts does what Nomad would once the other jobs have gone, if it did not wait for the ghosts too.
func (d *drain) finishPastGhosts(ctx context.Context) (int, error) {
	if err := d.drainJobs(ctx); err != nil {
		return 1, err
	}
	d.deadline = time.Now()
	code, err := d.stockDrain("-detach")
	for began := time.Now(); code == 0 && err == nil && time.Since(began) < readPatience; time.Sleep(drainPoll) {
		if state, err := d.session.nomad.DrainState(ctx, d.node); err == nil && !state.Draining {
			d.progress(`The drain has not waited for any stopped allocation that still waits for its volume. "nomad-csi csi doctor" names those.`)
			break
		}
	}
	return code, err
}

func (d *drain) progress(format string, args ...any) {
	d.ui.say("%s: %s", time.Now().Format(time.RFC3339), fmt.Sprintf(format, args...))
}

func (d *drain) overdueBy(grace time.Duration) bool {
	return !d.deadline.IsZero() && time.Since(d.deadline) > grace
}

func (d *drain) stockDrain(flags ...string) (int, error) {
	limit := "-no-deadline"
	if left := time.Until(d.deadline); d.overdueBy(-time.Second) {
		limit = "-force"
	} else if !d.deadline.IsZero() {
		limit = "-deadline=" + left.Round(time.Second).String()
	}
	line := d.line
	line.flags = slices.Concat(line.flags, flags, []string{limit, "-yes"})
	return stock.Run(line.with("node drain", string(d.node)), nil, d.ui.out, d.ui.err)
}

func (d *drain) quietly(command string, args ...string) error {
	var said strings.Builder
	code, err := stock.Run(slices.Concat(strings.Fields(command), d.general, args), nil, io.Discard, &said)
	if err == nil && code != 0 {
		err = fmt.Errorf("%s: %s", command, strings.TrimSpace(said.String()))
	}
	return err
}

func (d *drain) stop(alloc api.NodeAlloc) error {
	return d.quietly("alloc stop", "-detach", "-namespace="+alloc.Namespace, alloc.ID)
}

// until reads the node again and again. An operator ends a drain by making the node eligible, or by -disable.
func (d *drain) until(ctx context.Context, done func() (bool, error)) error {
	for lastRead := time.Now(); ; time.Sleep(drainPoll) {
		state, stateErr := d.session.nomad.DrainState(ctx, d.node)
		use, useErr := d.session.NodeUse(ctx, string(d.node))
		if err := cmp.Or(stateErr, useErr); err != nil && time.Since(lastRead) > readPatience {
			return err
		} else if err != nil {
			continue
		}
		if d.use, lastRead = use, time.Now(); state.Eligible || state.CancelledAt.After(d.before.CancelledAt) {
			return errDrainCancelled
		}
		if finished, err := done(); finished || err != nil {
			return err
		}
	}
}

func (d *drain) closeNode(context.Context) error {
	if !d.before.Eligible {
		return nil
	}
	return d.quietly("node eligibility", "-disable", string(d.node))
}

// controllers are those that can move ahead of the node's volumes. A monolith must unmount them, and a system job has nowhere to go.
func (d *drain) controllers() []api.NodeAlloc {
	return slices.DeleteFunc(slices.Clone(d.use.Allocs), func(alloc api.NodeAlloc) bool {
		return !runsPlugin(alloc) || alloc.System || slices.ContainsFunc(alloc.Plugins, func(role api.PluginRole) bool { return role.Node })
	})
}

func (d *drain) moveControllers(ctx context.Context) error {
	moving := d.controllers()
	if len(moving) == 0 {
		return nil
	}
	for _, alloc := range moving {
		d.progress("Moving the controller of plugin %q first.", alloc.Plugins[0].PluginID)
		if err := d.stop(alloc); err != nil {
			return err
		}
	}
	missing := func(alloc api.NodeAlloc) bool { return d.use.ControllersElsewhere[alloc.Plugins[0].PluginID] == 0 }
	began := time.Now()
	err := d.until(ctx, func() (bool, error) {
		moved := len(d.controllers()) == 0 && !slices.ContainsFunc(moving, missing)
		return moved || d.overdueBy(0) || time.Since(began) > controllerStart, nil
	})
	if err != nil || d.overdueBy(0) || !slices.ContainsFunc(moving, missing) {
		return err
	}
	// No volume can move without it, so it had better be back.
	if d.before.Eligible {
		err = d.quietly("node eligibility", "-enable", string(d.node))
	}
	return errors.Join(fmt.Errorf("no other node has started the controller of job %q within %s. Let it run on another node, or add -force",
		moving[slices.IndexFunc(moving, missing)].JobID, controllerStart), err)
}

// blocker is a held claim elsewhere that the drain's writes would make Nomad release, and that nobody has agreed to.
func (d *drain) blocker() (api.Hold, bool) {
	for _, hold := range d.use.Blockers {
		same := func(other api.Hold) bool { return other.VolumeID == hold.VolumeID && other.AllocID == hold.AllocID }
		if hold.NodeID != string(d.node) && !slices.ContainsFunc(d.accepted, same) && !d.overdueBy(0) {
			return hold, true
		}
	}
	return api.Hold{}, false
}

func (d *drain) awaitBlockers(ctx context.Context) error {
	return d.until(ctx, func() (bool, error) { return !d.holdsBack(), nil })
}

func (d *drain) holdsBack() bool {
	hold, blocked := d.blocker()
	if blocked {
		d.waiting("Waiting, since moving a volume now would make Nomad release " + doctor.Phrase(hold) + ", whose writer may not have stopped.")
	}
	return blocked
}

func (d *drain) waiting(news string) {
	if news != d.said {
		d.said = news
		d.progress("%s", news)
	}
}

// moveJobs leaves it to Nomad, which keeps to each job's migrate block, if that can be told to spare the plugins.
func (d *drain) moveJobs(ctx context.Context) error {
	if err := d.awaitBlockers(ctx); err != nil {
		return err
	}
	if slices.ContainsFunc(d.use.Allocs, func(alloc api.NodeAlloc) bool { return runsPlugin(alloc) && !alloc.System }) {
		return nil
	}
	d.progress("Draining all but the system jobs.")
	return d.drainJobs(ctx)
}

// drainJobs follows the drain itself where the stock command would wait for a ghost.
func (d *drain) drainJobs(ctx context.Context) error {
	flags, sawGhosts := []string{"-ignore-system"}, d.mayMeetGhosts()
	if sawGhosts {
		flags = append(flags, "-detach")
	}
	code, err := d.stockDrain(flags...)
	if err == nil && code != 0 {
		err = errors.New("the stock drain has failed")
	}
	if err != nil || !sawGhosts {
		return err
	}
	return d.until(ctx, func() (bool, error) {
		if d.use.JobsLeft > 0 {
			d.waiting(fmt.Sprintf("Waiting for %s to leave.", text.Count(d.use.JobsLeft, "allocation")))
		}
		return d.use.JobsLeft == 0 || d.overdueBy(0), nil
	})
}

// claims leaves out those of the system jobs that are to stay.
func (d *drain) claims() []api.Hold {
	return slices.DeleteFunc(slices.Clone(d.use.Claims), func(claim api.Hold) bool {
		return d.line.isSet("ignore-system") && slices.ContainsFunc(d.use.Allocs, func(a api.NodeAlloc) bool { return a.ID == claim.AllocID && a.System })
	})
}

func (d *drain) awaitClaims(ctx context.Context) error {
	return d.until(ctx, func() (bool, error) {
		claims := d.claims()
		if len(claims) == 0 || d.overdueBy(lastUnmounts) {
			return true, nil
		}
		if d.holdsBack() {
			return false, nil
		}
		d.waiting(fmt.Sprintf("Waiting for %s. The first is %s.", text.Count(len(claims), "claim"), doctor.Phrase(claims[0])))
		return false, d.hasten(ctx, claims)
	})
}

// hasten stops one allocation of each job at a time, and releases a claim that its client has left
// behind. A batch job may run to its end, as in a stock drain.
func (d *drain) hasten(ctx context.Context, claims []api.Hold) error {
	stoppable := map[string]api.NodeAlloc{}
	for _, alloc := range d.use.Allocs {
		if !alloc.Stopping && (!alloc.Batch || d.overdueBy(0)) {
			stoppable[alloc.ID] = alloc
		}
	}
	moving := map[structs.Key]bool{}
	for _, claim := range claims {
		if _, runs := stoppable[claim.AllocID]; !runs {
			moving[structs.Key{Namespace: claim.Namespace, ID: claim.JobID}] = !d.overdueBy(0)
		}
	}
	for _, claim := range claims {
		job := structs.Key{Namespace: claim.Namespace, ID: claim.JobID}
		if alloc, runs := stoppable[claim.AllocID]; runs && !moving[job] {
			moving[job] = true
			if err := d.stop(alloc); err != nil {
				return err
			}
		} else if claim.Verdict == api.VerdictReleasable {
			*d.session.namespace = claim.Namespace
			// The next read shows the outcome, and a watcher may do it instead.
			_, _ = d.session.Detach(ctx, claim.VolumeID, api.DetachOptions{Node: string(d.node), Wait: askFor})
		}
	}
	return nil
}

func (d *drain) warnOfMounts() {
	stopsPlugin := func(alloc api.NodeAlloc) bool {
		return runsPlugin(alloc) && (!alloc.System || !d.line.isSet("ignore-system"))
	}
	if len(d.claims()) == 0 || !slices.ContainsFunc(d.use.Allocs, stopsPlugin) {
		return
	}
	d.ui.warn("The node's plugins stop now, so these volumes can stay mounted on it. Reboot it, or unmount them, before it takes jobs again:")
	for _, claim := range d.claims() {
		d.ui.field(d.ui.err, "-", doctor.Sentence(doctor.Phrase(claim)))
	}
}
