package command

import (
	"strings"

	"github.com/hashicorp/cli"

	"github.com/nomad-csi/nomad-csi/version"
)

type csiCommand struct{}

func (csiCommand) Synopsis() string    { return "Protect, watch and repair CSI volumes" }
func (csiCommand) Run([]string) int    { return cli.RunResultHelp }
func (csiCommand) flagNames() []string { return nil }

func (csiCommand) Help() string {
	return strings.TrimSpace(`
Usage: nomad-csi csi <subcommand> [options]

  nomad-csi stands in for nomad, and hands every command that is not its own to
  the stock binary. To see what is wrong, protect this machine, and prove it:

      $ nomad-csi csi doctor
      $ sudo --preserve-env=NOMAD_TOKEN nomad-csi csi setup
      $ nomad-csi csi drill -volume scratch -node worker-3 -fault partition

  Beside the subcommands below, it adds or improves these. Each has its own -help.

      agent                 The stock agent, with a watcher beside it on servers
      job run               Warns of a job that cannot work with its volumes,
                            as do "job plan" and "job validate"
      job stop              With -purge, waits for the tasks that hold volumes
      node drain            Drains in an order that strands no volume
      node out-of-service   Free the volumes of a machine that is off
      plugin deregister     Remove a plugin that nothing live refers to
      plugin status         Also shows true counts and references
      volume create         Checks the file first
      volume delete         Refuses while the volume has a claim
      volume detach         Releases claims, also those of dead nodes
      volume register       Checks the file first
      volume status         Also shows every claim
      volume validate       Check a volume file
`)
}

type csiVersion struct{ ui *console }

func (*csiVersion) Synopsis() string    { return "Print the version of nomad-csi" }
func (*csiVersion) flagNames() []string { return nil }

func (*csiVersion) Help() string {
	return "Usage: nomad-csi csi version\n\n  Print the version and commit of nomad-csi. \"nomad-csi version\" adds Nomad's."
}

func (c *csiVersion) Run([]string) int {
	for _, line := range version.Lines() {
		c.ui.say("%s", line)
	}
	return 0
}
