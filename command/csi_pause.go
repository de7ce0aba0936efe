package command

import "context"

// csiPause is both "csi pause" and "csi resume".
type csiPause struct {
	meta
	pause bool
}

func (c *csiPause) flagNames() []string { return namesOf(c.writerFlagSet()) }

func (c *csiPause) Synopsis() string {
	if c.pause {
		return "Stop every watcher's writes"
	}
	return "Let the watchers write again"
}

func (c *csiPause) Help() string {
	const rights = `
  When ACLs are enabled, this command needs a token that can write Variables in
  the nomad-csi namespace.
`
	if c.pause {
		return help(`
Usage: nomad-csi csi pause [options]

  Stop every watcher in the region from releasing, powering off, evaluating or
  recording anything, until "nomad-csi csi resume". Nomad's own releases go on,
  and so does "nomad-csi volume detach".
`+rights, dryRunHelp, "csi pause")
	}
	return help(`
Usage: nomad-csi csi resume [options]

  End a pause. Timers have run on meanwhile, so claims may be released at once.
`+rights, dryRunHelp, "csi resume")
}

func (c *csiPause) Run(args []string) int { return c.ui.exit(0, c.run(context.Background(), args)) }

func (c *csiPause) run(ctx context.Context, args []string) error {
	name, done := "csi resume", "The watchers are no longer paused."
	if c.pause {
		name, done = "csi pause", "The watchers are paused."
	}
	if _, err := parse(c.writerFlagSet(), args, name, "", 0, 0); err != nil {
		return err
	}
	s, err := c.connect(ctx)
	if err != nil {
		return err
	}
	change := s.Resume
	if c.pause {
		change = s.Pause
	}
	state, err := change(ctx)
	if err != nil {
		return err
	}
	if c.dryRun {
		c.ui.say("%s", pauseWould(state.Paused, c.pause))
		c.ui.say(dryRunDone)
		return nil
	}
	c.ui.say("%s", done)
	if state.Volatile {
		c.ui.warn("This release of Nomad has no Variables, so only this watcher is paused, and only until it restarts.")
	}
	return nil
}

func pauseWould(paused, pause bool) string {
	switch {
	case paused == pause:
		return "There is nothing to do."
	case pause:
		return "Would pause every watcher."
	}
	return "Would let the watchers write again."
}
