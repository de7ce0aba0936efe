package command

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"

	"github.com/hashicorp/cli"

	"github.com/nomad-csi/nomad-csi/command/agent"
	"github.com/nomad-csi/nomad-csi/command/agent/config"
)

const packagedConfig = "/etc/nomad-csi/config.hcl"

type csiConfig struct{}

func (csiConfig) Synopsis() string    { return "Check nomad-csi's config" }
func (csiConfig) Help() string        { return "Usage: nomad-csi csi config <subcommand> [options]" }
func (csiConfig) Run([]string) int    { return cli.RunResultHelp }
func (csiConfig) flagNames() []string { return nil }

type csiConfigValidate struct{ meta }

func (*csiConfigValidate) Synopsis() string    { return "Check a config file" }
func (*csiConfigValidate) flagNames() []string { return []string{"-config"} }

func (*csiConfigValidate) Help() string {
	return `Usage: nomad-csi csi config validate [<path>]

  Check a config file, the token and certificates that it names, and its fence
  agents' options. It contacts no cluster and no device. Run it as the user that
  Nomad runs as. Warnings leave the exit code 0; an error makes it 1.

  The path defaults to -config, NOMAD_CSI_CONFIG, or ` + packagedConfig + "."
}

func (c *csiConfigValidate) Run(args []string) int {
	return c.ui.exit(0, c.run(context.Background(), args))
}

func (c *csiConfigValidate) run(ctx context.Context, args []string) error {
	args, err := parse(c.flagSet(), args, "csi config validate", "[<path>]", 0, 1)
	if err != nil {
		return err
	}
	path := cmp.Or(cmp.Or(args...), c.configPath, os.Getenv(configSetting), packagedConfig)
	file, err := config.Load(path)
	if err != nil {
		return err
	}
	doubts, err := agent.CheckFiles(file)
	if err = errors.Join(err, file.CheckFences(ctx)); err != nil {
		return err
	}
	const others = 0o004
	if info, err := os.Stat(path); err == nil && info.Mode()&others != 0 && runtime.GOOS != "windows" && len(file.Fences)+len(file.Notify) > 0 {
		doubts = append(doubts, fmt.Sprintf("every user can read %s, and fence options and notify URLs are secrets: run chmod o= on it", path))
	}
	for _, doubt := range doubts {
		c.ui.warn("Warning: %s.", doubt)
	}
	c.ui.say("%s is valid.", path)
	return nil
}
