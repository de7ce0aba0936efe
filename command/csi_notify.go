package command

import (
	"cmp"
	"context"
)

type csiNotify struct{ meta }

func (*csiNotify) Synopsis() string      { return "Send a test message to the notify endpoints" }
func (c *csiNotify) flagNames() []string { return namesOf(c.writerFlagSet()) }

func (*csiNotify) Help() string {
	return help(`
Usage: nomad-csi csi notify [options] [<name>]

  Send a test message to the endpoint of one notify block, or of each. If the
  address is a watcher's, that watcher sends it; otherwise give -config. The exit
  code is 1 if an endpoint does not take it.

  When ACLs are enabled, this command needs a token that can write Variables in
  the nomad-csi namespace.
`, dryRunHelp, "csi notify phone")
}

func (c *csiNotify) Run(args []string) int { return c.ui.exit(c.run(context.Background(), args)) }

func (c *csiNotify) run(ctx context.Context, args []string) (code int, err error) {
	if args, err = parse(c.writerFlagSet(), args, "csi notify", "[<name>]", 0, 1); err != nil {
		return 1, err
	}
	s, err := c.connect(ctx)
	if err != nil {
		return 1, err
	}
	deliveries, err := s.Notify(ctx, cmp.Or(args...))
	for _, delivery := range deliveries {
		switch {
		case c.dryRun:
			c.ui.say("Would send a test message to endpoint %q.", delivery.Name)
		case delivery.Failure == "":
			c.ui.say("Endpoint %q took the test message.", delivery.Name)
		default:
			code = 1
			c.ui.warn("Endpoint %q did not take the test message: %s. Check its url and headers.", delivery.Name, delivery.Failure)
		}
	}
	return code, err
}
