package command

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"syscall"

	"github.com/nomad-csi/nomad-csi/command/agent/supervisor"
)

type csiConfigReload struct{ meta }

func (*csiConfigReload) Synopsis() string    { return "Have the watcher beside an agent load its config" }
func (*csiConfigReload) flagNames() []string { return nil }

func (*csiConfigReload) Help() string {
	return ownHelp(`
Usage: nomad-csi csi config reload <agent's pid>

  Have the watcher beside a "nomad-csi agent" load its config again, on Linux.
  The shipped drop-in runs this for "systemctl reload nomad". If the config is
  bad, the watcher keeps the old one, and the exit code is 1.
`, "", "sudo systemctl reload nomad")
}

func (c *csiConfigReload) Run(args []string) int {
	return c.ui.exit(0, c.run(context.Background(), args))
}

func (c *csiConfigReload) run(ctx context.Context, args []string) error {
	args, err := parse(c.flagSet(), args, "csi config reload", "<agent's pid>", 1, 1)
	if err != nil {
		return err
	}
	pid, err := strconv.Atoi(args[0])
	if err != nil {
		return fmt.Errorf(`%q is no process ID: give the agent's, which "systemctl show -p MainPID nomad" prints`, args[0])
	}
	helpers, err := supervisor.Helpers(pid)
	if err != nil {
		return err
	} else if len(helpers) == 0 {
		c.ui.say("Nothing of nomad-csi runs beside process %d, so there is nothing to reload.", pid)
		return nil
	}
	path, stockArgs, _ := cutConfigFlag(helpers[0].Args) // the agent has started with them
	watch, fault := watchBeside(path, stockArgs, nil)
	if fault == nil {
		fault = watch.Check(ctx)
	}
	// The watcher judges the config for itself, and its token and certificates are reloaded either way.
	for _, helper := range helpers {
		if process, err := os.FindProcess(helper.Pid); err == nil {
			fault = errors.Join(fault, process.Signal(syscall.SIGHUP))
		}
	}
	if fault != nil {
		return fmt.Errorf("the watcher keeps its old config: %w", fault)
	}
	c.ui.say("The watcher loads its config: %s.", watch.Config.Source())
	return nil
}
