package command

import (
	"context"
	"flag"
	"os"
	"os/signal"
	"syscall"

	"github.com/nomad-csi/nomad-csi/client/observer"
	"github.com/nomad-csi/nomad-csi/command/agent/config"
	"github.com/nomad-csi/nomad-csi/nomad/rpc"
)

type csiObserve struct {
	meta
	logJSON bool
}

func (*csiObserve) Synopsis() string {
	return "Report this node's dead mounts, and what uses its volumes"
}
func (c *csiObserve) flagNames() []string { return namesOf(c.flags()) }

func (*csiObserve) Help() string {
	return help(`
Usage: nomad-csi csi observe [options]

  Run an observer on a Nomad client, as root. It tells the watcher when a task's
  CSI mount has died, and whether anything still uses a volume here. It never
  pauses, stops or unmounts anything. It cuts the node off only for "csi drill".

  "nomad-csi agent" and "nomad-csi csi guard" each start one, so this command is
  for a client that runs neither. It finds the agent as the guard does, and needs
  no token.
`, `
  -log-json
    Log in JSON.
`, "sudo nomad-csi csi observe")
}

func (c *csiObserve) flags() *flag.FlagSet {
	flags := c.flagSet()
	flags.BoolVar(&c.logJSON, "log-json", false, "")
	return flags
}

func (c *csiObserve) Run(args []string) int {
	if _, err := parse(c.flags(), args, "csi observe", "", 0, 0); err != nil {
		return c.ui.fail(err)
	}
	signal.Ignore(syscall.SIGHUP)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	ctx, settings, err := c.settings(ctx)
	if err != nil {
		return c.ui.fail(err)
	}
	return c.ui.exit(0, observer.Run(ctx, settings, newLog(c.ui, settings.LogJSON).Named("observer")))
}

func (c *csiObserve) settings(ctx context.Context) (context.Context, observer.Settings, error) {
	if observer.IsChild() {
		return observer.FromParent(ctx)
	}
	file, err := config.LoadFound(c.configPath)
	if err != nil {
		return ctx, observer.Settings{}, err
	}
	node, err := file.Guard.Settings()
	connection := c.connection.Or(file.Nomad).Or(node.Connection).Or(rpc.FromEnvironment())
	connection.Token, connection.TokenFile = "", "" // the same config may serve the servers
	return ctx, observer.Settings{StateDir: node.StateDir, AllocDir: node.AllocDir, Connection: connection, LogJSON: c.logJSON}, err
}
