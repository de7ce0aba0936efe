package command

import (
	"cmp"
	"context"
	"errors"

	"github.com/hashicorp/cli"

	"github.com/nomad-csi/nomad-csi/command/agent"
	"github.com/nomad-csi/nomad-csi/command/agent/config"
)

type csiConfig struct{}

func (csiConfig) Synopsis() string    { return "Check or reload nomad-csi's config" }
func (csiConfig) Help() string        { return "Usage: nomad-csi csi config <subcommand> [options]" }
func (csiConfig) Run([]string) int    { return cli.RunResultHelp }
func (csiConfig) flagNames() []string { return nil }

type csiConfigValidate struct{ meta }

func (*csiConfigValidate) Synopsis() string    { return "Check a config file" }
func (*csiConfigValidate) flagNames() []string { return []string{"-config", "-offline", "-token"} }

func (*csiConfigValidate) Help() string {
	return ownHelp(`
Usage: nomad-csi csi config validate [options] [<path>]

  Check a config file, the token and certificates that it names, and its fence
  agents' options. It then tries the watcher's token on the cluster, and names
  each right that it lacks. It changes nothing, and contacts no device. Run it as
  the user that Nomad runs as. Warnings leave the exit code 0; an error makes it 1.

  The path defaults to -config, NOMAD_CSI_CONFIG, or `+config.Packaged+`.
`, `
  -offline
    Do not contact the cluster.

  -token=<secret ID>
    The watcher's token, where that is not in token_file. NOMAD_TOKEN is taken to
    be your own, and is not tried.
`, "sudo nomad-csi csi config validate")
}

func (c *csiConfigValidate) Run(args []string) int {
	return c.ui.exit(0, c.run(context.Background(), args))
}

func (c *csiConfigValidate) run(ctx context.Context, args []string) error {
	flags := c.flagSet()
	offline := flags.Bool("offline", false, "")
	args, err := parse(flags, args, "csi config validate", "[<path>]", 0, 1)
	if err != nil {
		return err
	}
	path, _ := config.Find(cmp.Or(cmp.Or(args...), c.configPath))
	file, err := config.Load(cmp.Or(path, config.Packaged))
	if err != nil {
		return err
	}
	doubts, err := agent.CheckFiles(file)
	err = errors.Join(err, file.CheckFences(ctx))
	if err == nil && !*offline {
		var more []string
		more, err = agent.CheckToken(ctx, file, c.connection)
		doubts = append(doubts, more...)
	}
	for _, doubt := range doubts {
		c.ui.warn("Warning: %s.", doubt)
	}
	if err == nil {
		c.ui.say("%s is valid.", file.Path)
	}
	return err
}
