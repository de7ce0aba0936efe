package command

import (
	"context"
	"flag"
	"slices"
	"time"

	"github.com/nomad-csi/nomad-csi/api"
	"github.com/nomad-csi/nomad-csi/nomad/doctor"
	"github.com/nomad-csi/nomad-csi/nomad/operations"
	"github.com/nomad-csi/nomad-csi/nomad/outage"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

const (
	// askFor is how long one request retries, and so how often there is progress to show.
	askFor       = 2 * time.Second
	longestPause = 15 * time.Second
)

type volumeDetach struct {
	meta
	options   api.DetachOptions
	yes, wait bool
	timeout   time.Duration
}

func (*volumeDetach) Synopsis() string      { return "Release a volume's claims and detach its disk" }
func (c *volumeDetach) flagNames() []string { return namesOf(c.flags()) }

func (*volumeDetach) Help() string {
	return help(`
Usage: nomad-csi volume detach [options] <volume> [<node>]

  Release a node's claims on a CSI volume and detach the disk from it, also when
  the allocation is collected or the node is down, disconnected or purged. The
  node is a name, an ID or a prefix. With no node, every claim that is not in use
  is meant. The volume's registration stays as it is.

  Without -force it does what is safe, or says why not. The claim of a running
  allocation on a node that answers is never released. The exit code is 0 only
  if, read back from Nomad, the claim is gone and no detach is known to be owed.
  Where the storage cannot confirm the detach, the command says so.

  When ACLs are enabled, this command needs the 'csi-mount-volume' capability in
  the volume's namespace, and to read plugins. Unless it goes through a watcher,
  it also needs to read nodes, and 'read-job' in every namespace.
`, `
  -force
    Confirm that the writer has stopped, and skip the timers. If it has
    not, the volume can get two writers. Nomad releases every other past claim
    along with it, so the command lists those and asks. If you name a node that
    is still ready and does not answer, all its claims go and it is marked down.
    If you name one with no claim, the disk is detached from it all the same.

  -yes
    Answer yes to the question of -force.

  -external-node-id=<id>
    The storage's own ID for the node, for when Nomad has forgotten it.

  -wait
    If the allocation has yet to end, wait for that. Use it after "job stop".

  -timeout=<duration>
    How long to retry while the storage refuses, or to wait. Default = 3m
`+dryRunHelp, "volume detach db", "volume detach -force db worker-3")
}

func (c *volumeDetach) flags() *flag.FlagSet {
	flags := c.writerFlagSet()
	flags.BoolVar(&c.options.Force, "force", false, "")
	flags.BoolVar(&c.wait, "wait", false, "")
	flags.BoolVar(&c.yes, "yes", false, "")
	flags.StringVar(&c.options.ExternalNodeID, "external-node-id", "", "")
	flags.DurationVar(&c.timeout, "timeout", 3*time.Minute, "")
	return flags
}

func (c *volumeDetach) Run(args []string) int { return c.ui.exit(c.run(context.Background(), args)) }

func (c *volumeDetach) run(ctx context.Context, args []string) (int, error) {
	args, err := parse(c.flags(), args, "volume detach", "<volume> [<node>]", 1, 2)
	if err != nil {
		return 1, err
	}
	if c.options.Wait = askFor; len(args) == 2 {
		c.options.Node = args[1]
	}
	s, err := c.connect(ctx)
	if err != nil {
		return 1, err
	}
	volume, err := s.FindClaims(ctx, args[0])
	if err != nil {
		return 1, err
	}
	*s.namespace = volume.Namespace
	if c.dryRun {
		release, err := s.Detach(ctx, volume.VolumeID, c.options)
		if err != nil {
			return 1, err
		}
		return c.ui.reportDryRun(release), nil
	}
	if c.options.Force {
		if err := c.confirm(ctx, s, volume.VolumeID); err != nil {
			return 1, err
		}
	}
	release, err := c.persist(ctx, s, volume.VolumeID)
	if err != nil {
		return 1, err
	}
	code := c.ui.reportRelease(release)
	if code == 0 {
		c.ui.say("%s", release.Message)
	}
	return code, nil
}

// confirm states the risk of a forced release, and binds it to the claims that were shown.
func (c *volumeDetach) confirm(ctx context.Context, s *session, volume string) error {
	options := c.options
	options.DryRun = true
	plan, err := s.Detach(ctx, volume, options)
	if err != nil {
		return err
	}
	c.options.KnownOnly = slices.ContainsFunc(plan.Left, func(hold api.Hold) bool { return hold.AllocStatus != "" })
	if c.options.Node = plan.NodeID; !c.yes {
		c.options.Accept = append([]string{}, plan.Consent...)
	}
	if plan.Status != api.StatusUnconfirmed {
		c.options.DryRun = !c.yes // nothing may be forced that was not confirmed
		return nil
	}
	c.ui.warn("Forcing a release is safe only if the writer has stopped. If it has not, it loses its disk or shares it with a second writer, and data can be damaged.")
	for _, hold := range plan.Left {
		c.ui.field(c.ui.err, "-", doctor.Sentence(doctor.Phrase(hold)))
	}
	if slices.ContainsFunc(plan.Left, func(hold api.Hold) bool { return hold.NodeStatus == string(outage.StatusOff) }) {
		c.ui.warn("Nomad counts the node as ready, but it does not answer. This takes its machine for off, and marks the node down.")
	}
	if len(plan.Collateral) > 0 {
		c.ui.warn("Nomad will release these other claims along with it, though nothing shows that their writers have stopped:")
		for _, hold := range plan.Collateral {
			c.ui.field(c.ui.err, "-", doctor.Sentence(doctor.Phrase(hold)))
		}
	}
	if plan.Blind != "" {
		c.ui.warn("More claims than these may go: %s.", plan.Blind)
	}
	return c.ui.confirm("Force the release?", c.yes)
}

// persist asks until the release is done, held for good, or out of time.
func (c *volumeDetach) persist(ctx context.Context, s *session, volume string) (*api.Release, error) {
	deadline, pause, counted, unfinished := time.Now().Add(c.timeout), time.Second, 0, false
	for {
		release, err := c.ask(ctx, s, volume)
		if err != nil {
			return nil, err
		}
		c.ui.listReleased(release)
		switch left := countdown(release); {
		case left > 0:
			if counted == 0 || left <= counted-10 || left <= 3 && left < counted {
				c.ui.note("Waiting for %s: %s.", doctor.Phrase(release.Left[0]), release.Left[0].Why)
				counted = left
			}
			time.Sleep(time.Second)
			deadline = time.Now().Add(c.timeout)
		case c.wait && release.Status == api.StatusHeld && release.Left[0].NodeStatus == string(structs.NodeReady) && time.Now().Before(deadline):
			if !unfinished {
				c.ui.note("Waiting for %s: %s.", doctor.Phrase(release.Left[0]), release.Left[0].Why)
			}
			time.Sleep(time.Second)
		case release.Status != api.StatusUnfinished || time.Now().After(deadline):
			if unfinished && release.Status == api.StatusDone {
				release.Message = operations.DoneMessage(true, release.NotConfirmed) // it went between two requests
			}
			return release, nil
		case release.Failure != "":
			c.ui.note("%s Trying again in %s.", release.Message, pause)
			time.Sleep(pause)
			pause = min(2*pause, longestPause)
		default:
			c.ui.note("%s", release.Message)
		}
		unfinished = true
	}
}

// ask makes one request, and shows that we are still there if the storage takes its time.
func (c *volumeDetach) ask(ctx context.Context, s *session, volume string) (*api.Release, error) {
	done := make(chan struct{})
	defer close(done)
	go func() {
		for start := time.Now(); ; {
			select {
			case <-done:
				return
			case <-time.After(slowAfter):
				c.ui.note("Waiting for the storage (%s).", time.Since(start).Round(time.Second))
			}
		}
	}()
	return s.Detach(ctx, volume, c.options)
}

// countdown returns the seconds to wait if all that is left are timers on ready nodes. On a silent
// node the operator should decide instead.
func countdown(release *api.Release) int {
	if release.Status != api.StatusHeld || slices.ContainsFunc(release.Left, func(hold api.Hold) bool {
		return hold.SecondsLeft == 0 || hold.NodeStatus != string(structs.NodeReady)
	}) {
		return 0
	}
	return release.Left[0].SecondsLeft
}
