package command

import (
	"cmp"
	"context"
	"flag"

	"github.com/nomad-csi/nomad-csi/api"
	"github.com/nomad-csi/nomad-csi/nomad/doctor"
)

type nodeOutOfService struct {
	meta
	yes, undo bool
}

func (*nodeOutOfService) Synopsis() string      { return "Free the volumes of a machine that is off" }
func (c *nodeOutOfService) flagNames() []string { return namesOf(c.flags()) }

func (*nodeOutOfService) Help() string {
	return help(`
Usage: nomad-csi node out-of-service [options] <node>

  Confirm that a node's machine is off, free all its volumes, and have its
  jobs placed again. The node is a name, an ID or a prefix. One that answers is
  refused, and one that Nomad still counts as ready is marked down. That
  ends when the node returns. The exit code is 0 once its claims are gone.

  When ACLs are enabled, this command needs a token that can write Variables in
  the nomad-csi namespace. To mark a node down, it must also write nodes.
`, `
  -undo
    Put it back in service. Claims that have gone do not come back.

  -yes
    Answer yes to the question.
`+dryRunHelp, "node out-of-service worker-3")
}

func (c *nodeOutOfService) flags() *flag.FlagSet {
	flags := c.writerFlagSet()
	flags.BoolVar(&c.yes, "yes", false, "")
	flags.BoolVar(&c.undo, "undo", false, "")
	return flags
}

func (c *nodeOutOfService) Run(args []string) int {
	return c.ui.exit(c.run(context.Background(), args))
}

func (c *nodeOutOfService) run(ctx context.Context, args []string) (int, error) {
	args, err := parse(c.flags(), args, "node out-of-service", "<node>", 1, 1)
	if err != nil {
		return 1, err
	}
	s, err := c.connect(ctx)
	if err != nil {
		return 1, err
	}
	if c.undo {
		undone, err := s.UndoOutOfService(ctx, args[0])
		if err == nil && undone.Marked {
			c.ui.say("Would put node %q back in service. %s", cmp.Or(undone.NodeName, undone.NodeID), dryRunDone)
		} else if err == nil {
			c.ui.say("Node %q is not out of service.", cmp.Or(undone.NodeName, undone.NodeID))
		}
		return 0, err
	}
	plan, err := s.PlanOutOfService(ctx, args[0])
	if err != nil {
		return 1, err
	}
	name := cmp.Or(plan.NodeName, plan.NodeID)
	if c.dryRun {
		c.ui.say("Would take the machine of node %q for off, and have its jobs placed again.", name)
		return c.ui.reportDryRun(plan.Release), nil
	}
	c.ui.warn("This frees every volume of node %q. If its machine is still on, they can get two writers.", name)
	for _, hold := range plan.Release.Left {
		c.ui.field(c.ui.err, "-", doctor.Sentence(doctor.Phrase(hold)))
	}
	if err := c.ui.confirm("Is the machine off?", c.yes); err != nil {
		return 1, err
	}
	// A person has agreed to the list above, and a script to anything.
	marked, err := s.ConfirmOutOfService(ctx, plan.NodeID, plan.Release.Consent)
	if c.yes && err == nil && marked.Release.Status == api.StatusUnconfirmed {
		marked, err = s.MarkOutOfService(ctx, plan.NodeID)
	}
	if err != nil {
		return 1, err
	}
	if marked.Marked {
		c.ui.say("Node %q is out of service until it returns.", name)
	}
	if marked.Volatile {
		c.ui.warn("This release of Nomad has no Variables, so the node is out of service only for as long as the process that was told runs.")
	}
	// One request lasts only so long, and slow storage may need several.
	for c.ui.listReleased(marked.Release); marked.Release.Status == api.StatusUnfinished && len(marked.Release.Released) > 0; c.ui.listReleased(marked.Release) {
		if marked, err = s.MarkOutOfService(ctx, plan.NodeID); err != nil {
			return 1, err
		}
	}
	if doubt := marked.Release.NotConfirmed; doubt != "" {
		c.ui.warn("That the disks are detached is not confirmed: %s.", doubt)
	}
	return c.ui.reportRelease(marked.Release), nil
}
