package command

import (
	"flag"

	"github.com/hashicorp/go-hclog"

	guard "github.com/nomad-csi/nomad-csi/client/guard/service"
	"github.com/nomad-csi/nomad-csi/command/agent/config"
	"github.com/nomad-csi/nomad-csi/nomad/rpc"
)

type csiGuard struct {
	meta
	logJSON, testReset, yes bool
}

func (*csiGuard) Synopsis() string      { return "Stop this node's writes before its volumes can move" }
func (c *csiGuard) flagNames() []string { return namesOf(c.flags()) }

func (*csiGuard) Help() string {
	return help(`
Usage: nomad-csi csi guard [options]

  Run the guard on a Nomad client, as root. If the node loses the servers, it
  pauses the tasks that write to CSI volumes before Nomad can give those volumes
  to another node. If nothing milder can stop their writes, its watchdog RESETS
  THE MACHINE.

  It finds the agent and its certificates in /etc/nomad.d, and writes a label for
  the agent's config. Restart Nomad once after the guard has started.

  SIGTERM removes the label. The guard then goes on in the background until
  Nomad has been restarted without it, or a new guard takes over. Never kill it.
`, `
  -dry-run
    Check the machine, and log what the guard would do. It opens no watchdog,
    sends no heartbeat, sets no label and touches no task.

  -log-json
    Log in JSON.

  -test-reset
    Prove the watchdog by letting it RESET THE MACHINE. It asks first, and
    refuses while a CSI volume is mounted. Once the machine is back, the guard
    logs how long the reset took, and adds that to the node's events.

  -yes
    Do not ask before a test reset.
`, "sudo nomad-csi csi guard -dry-run")
}

func (c *csiGuard) flags() *flag.FlagSet {
	flags := c.writerFlagSet()
	flags.BoolVar(&c.logJSON, "log-json", false, "")
	flags.BoolVar(&c.testReset, "test-reset", false, "")
	flags.BoolVar(&c.yes, "yes", false, "")
	return flags
}

func (c *csiGuard) Run(args []string) int {
	if _, err := parse(c.flags(), args, "csi guard", "", 0, 0); err != nil {
		return c.ui.fail(err)
	}
	file, err := config.LoadFound(c.configPath)
	if err != nil {
		return c.ui.fail(err)
	}
	settings, err := c.settings(file, nil)
	if err != nil {
		return c.ui.fail(err)
	}
	if c.testReset {
		return c.ui.exit(0, guard.TestReset(settings, guard.Asker{Say: c.ui.say, Confirm: func(question string) error { return c.ui.confirm(question, c.yes) }}))
	}
	log := newLog(c.ui, c.logJSON).Named("guard")
	log.Info("starting", "config", hclog.Quote(file.Source()))
	return c.ui.exit(0, guard.Run(settings, log))
}

// settings reads the agent's config each time.
func (c *csiGuard) settings(file *config.Config, agentArgs []string) (guard.Settings, error) {
	settings, err := file.Guard.SettingsFor(agentArgs)
	// NOMAD_ADDR often names a server, and the guard must reach this machine's agent.
	settings.Connection = c.connection.Or(file.Nomad).Or(settings.Connection).Or(rpc.FromEnvironment())
	settings.DryRun, settings.LogJSON, settings.Reread = c.dryRun, c.logJSON, func(args []string) (guard.Settings, error) { return c.settings(file, args) }
	return settings, err
}
