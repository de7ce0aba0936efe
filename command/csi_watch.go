package command

import (
	"cmp"
	"context"
	"flag"
	"os"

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

  It waits for a cluster that is down. SIGHUP reloads the token and certificates.
`, `
Watch Options:

  -dry-run
    Log what the watcher would do, and have it change nothing.

  -log-json
    Log in JSON.
`)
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
	file, err := config.Load(cmp.Or(c.configPath, os.Getenv(configSetting)))
	if err != nil {
		return c.ui.fail(err)
	}
	watch := agent.Watch{
		Config: file, Connection: c.connection.Or(file.Nomad).Or(rpc.FromEnvironment()), DryRun: c.dryRun, Log: newLog(c.ui, c.logJSON),
	}
	return c.ui.exit(0, watch.Run(context.Background()))
}
