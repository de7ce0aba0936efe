package command

import (
	"context"
	"errors"
	"flag"
	"fmt"

	"github.com/nomad-csi/nomad-csi/api"
	"github.com/nomad-csi/nomad-csi/nomad/doctor"
)

type pluginDeregister struct {
	meta
	yes bool
}

func (*pluginDeregister) Synopsis() string      { return "Remove a plugin that nothing live refers to" }
func (c *pluginDeregister) flagNames() []string { return namesOf(c.flags()) }

func (*pluginDeregister) Help() string {
	return help(`
Usage: nomad-csi plugin deregister [options] <id>

  Remove a stale CSI plugin, given by its whole ID. It is refused while a volume,
  a job, a live allocation or a node that is not down refers to it.

  Where Nomad's own call cannot drop a reference to a purged job, as before 1.8,
  the command creates a job of that ID which can never be placed, and purges it.

  When ACLs are enabled, this command needs a management token.
`, `
  -yes
    Answer yes to the question.
`+dryRunHelp, "plugin deregister old-smb")
}

func (c *pluginDeregister) flags() *flag.FlagSet {
	flags := c.writerFlagSet()
	flags.BoolVar(&c.yes, "yes", false, "")
	return flags
}

func (c *pluginDeregister) Run(args []string) int {
	return c.ui.exit(0, c.run(context.Background(), args))
}

func (c *pluginDeregister) run(ctx context.Context, args []string) error {
	args, err := parse(c.flags(), args, "plugin deregister", "<id>", 1, 1)
	if err != nil {
		return err
	}
	id := args[0]
	s, err := c.connect(ctx)
	if err != nil {
		return err
	}
	plugins, err := s.Plugins(ctx, id)
	if err != nil {
		return err
	}
	if len(plugins) == 1 && plugins[0].ID == id {
		if !plugins[0].Stale {
			c.explain(plugins[0].References, true)
			return fmt.Errorf("plugin %q was not removed: it is in use", id)
		}
		if err := c.ui.confirm(fmt.Sprintf("Nothing live refers to plugin %q. Remove it?", id), c.yes || c.dryRun); err != nil {
			return err
		}
	}
	removal, err := s.DeregisterPlugin(ctx, id)
	if err != nil {
		return err
	}
	for _, job := range removal.Placeholders {
		c.ui.say("Purged the placeholder job %q.", job)
	}
	if !removal.Removed && !removal.WouldRemove {
		c.explain(removal.References, false)
		return errors.New(removal.Message)
	}
	c.ui.say("%s", removal.Message)
	return nil
}

// explain lists references, with the fix for the first of each sort.
func (c *pluginDeregister) explain(references []api.PluginReference, onlyLive bool) {
	sorts := map[string]int{}
	for _, ref := range references {
		if sorts[ref.Why]++; onlyLive && !ref.Live || sorts[ref.Why] > shownReferences {
			continue
		}
		c.ui.note("%s", doctor.Sentence(doctor.ReferencePhrase(ref)+" "+ref.Why))
		if sorts[ref.Why] == 1 {
			c.ui.fix(c.ui.err, ref.Cure, ref.Command)
		}
	}
}
