package command

import (
	"context"
	"flag"

	"github.com/nomad-csi/nomad-csi/command/agent"
	"github.com/nomad-csi/nomad-csi/command/agent/config"
	"github.com/nomad-csi/nomad-csi/nomad/rpc"
)

type csiWatch struct {
	meta
	logJSON bool
}

func (*csiWatch) Synopsis() string      { return "Run the volume watcher and its API" }
func (c *csiWatch) flagNames() []string { return namesOf(c.flags()) }

func (*csiWatch) Help() string {
	return help(`
Usage: nomad-csi csi watch [options]

  Run the volume watcher and its HTTP API until stopped. It releases the claims
  of dead nodes and collected allocations when there is reason to, finishes the
  detaches that Nomad drops, and wakes the jobs that wait for them.

  It waits for a cluster that is down. SIGHUP loads a changed config, and keeps
  the old one if the new one is bad.
`, `
  -dry-run
    Log what the watcher would do, and have it change nothing.

  -log-json
    Log in JSON.
`, "csi watch -dry-run")
}

func (c *csiWatch) flags() *flag.FlagSet {
	flags := c.writerFlagSet()
	flags.BoolVar(&c.logJSON, "log-json", false, "")
	return flags
}

func (c *csiWatch) Run(args []string) int {
	if _, err := parse(c.flags(), args, "csi watch", "", 0, 0); err != nil {
		return c.ui.fail(err)
	}
	log := newLog(c.ui, c.logJSON)
	return c.ui.exit(0, agent.Run(context.Background(), func() (agent.Watch, error) {
		file, err := config.LoadFound(c.configPath)
		if err != nil {
			return agent.Watch{}, err
		}
		return agent.Watch{Config: file, Connection: c.connection.Or(file.Nomad).Or(rpc.FromEnvironment()), DryRun: c.dryRun, Log: log}, nil
	}))
}
