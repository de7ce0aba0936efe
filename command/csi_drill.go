package command

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/nomad-csi/nomad-csi/api"
	"github.com/nomad-csi/nomad-csi/command/agent/config"
	"github.com/nomad-csi/nomad-csi/command/background"
	"github.com/nomad-csi/nomad-csi/drill"
	"github.com/nomad-csi/nomad-csi/drill/writer"
	"github.com/nomad-csi/nomad-csi/helper/text"
	"github.com/nomad-csi/nomad-csi/nomad/doctor"
	"github.com/nomad-csi/nomad-csi/nomad/evidence"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
	"github.com/nomad-csi/nomad-csi/nomad/volumespec"
)

type csiDrill struct {
	meta
	options            drill.Options
	volumeFile         string
	yes, json, cleanUp bool
}

func (*csiDrill) Synopsis() string      { return "Prove a failover on your own storage" }
func (c *csiDrill) flagNames() []string { return namesOf(c.flags()) }

func (*csiDrill) Help() string {
	return help(`
Usage: nomad-csi csi drill [options]

  Run a small writer on a scratch volume, stage a real fault on its node, and
  read from the volume what happened. Run it on another machine than that node.
  It lists the other work that the fault would hit, and asks first.

  The exit code is 0 if the job moved with one writer and lost nothing, 2 if
  not, and 1 if the drill could not run. With ACLs it needs operate.hcl.
`, `
  -volume=<id>
    A volume with no claim and no files.

  -volume-file=<path>
    Create a volume like this one, under a new name, and delete it afterwards.

  -node=<node>
    The node to fail: a name, an ID or a prefix.

  -fault=<drain|partition|power>
    A partition cuts the node off from the servers, and ends by itself. Power
    uses the fence if you may read the config, and else asks you to pull the plug.

  -timeout=<duration>
    How long the job has to move, and a partition lasts. From 10s to 10m.

  -driver=<docker|exec>, -user=<name>
    How the writer runs. The default is Docker where the node has it.

  -clean-up
    Only remove what a killed drill has left. Every drill does that first.

  -yes
    Accept the fault and the work that it hits, without asking.

  -json
    Print the result as JSON.
`+dryRunHelp, "csi drill -volume scratch -node worker-3 -fault partition", "csi drill -volume-file db.hcl -node worker-3 -fault power")
}

func (c *csiDrill) flags() *flag.FlagSet {
	flags := c.writerFlagSet()
	flags.StringVar(&c.options.Volume, "volume", "", "")
	flags.StringVar(&c.volumeFile, "volume-file", "", "")
	flags.StringVar(&c.options.Node, "node", "", "")
	flags.StringVar((*string)(&c.options.Fault), "fault", "", "")
	flags.StringVar((*string)(&c.options.Driver), "driver", "", "")
	flags.StringVar(&c.options.User, "user", "", "")
	flags.DurationVar(&c.options.Length, "timeout", 0, "")
	flags.BoolVar(&c.cleanUp, "clean-up", false, "")
	flags.BoolVar(&c.yes, yesFlag, false, "")
	flags.BoolVar(&c.json, "json", false, "")
	return flags
}

func (c *csiDrill) Run(args []string) int {
	if os.Getenv(writer.Setting) != "" {
		return c.ui.exit(0, writer.Main())
	}
	return c.ui.exit(c.run(args))
}

func (c *csiDrill) readOptions(args []string) error {
	if _, err := parse(c.flags(), args, "csi drill", "", 0, 0); err != nil {
		return err
	}
	o := &c.options
	switch o.DryRun = c.dryRun; {
	case c.cleanUp && c.dryRun:
		return errors.New("-clean-up has no dry run: it removes only a drill's own job and volume")
	case c.cleanUp:
		return nil
	case (o.Volume == "") == (c.volumeFile == "") || o.Node == "" || !slices.Contains(api.DrillFaults, o.Fault):
		return errors.New(`give -node, -fault drain, partition or power, and one of -volume and -volume-file. See "nomad-csi csi drill -help"`)
	case o.Driver != "" && !slices.Contains(drill.Drivers, o.Driver):
		return fmt.Errorf("-driver is %q: give docker or exec", o.Driver)
	case o.Length != 0 && (o.Length < 10*time.Second || o.Length > structs.LongestCut):
		return fmt.Errorf("-timeout is %s: give a time from 10s to 10m", o.Length)
	}
	if c.volumeFile != "" {
		raw, err := c.ui.readInput(c.volumeFile)
		if err != nil {
			return err
		}
		file := volumespec.Read(raw, volumespec.Options{Purpose: volumespec.Create})
		if c.ui.listProblems(c.volumeFile, file); file.Host || !file.Valid() {
			return fmt.Errorf(`%s is no file that "volume create" takes for a CSI volume`, c.volumeFile)
		}
		o.Template, o.Namespace = &file.Spec, file.Spec.Namespace
	}
	if o.Namespace = cmp.Or(c.namespace, o.Namespace, os.Getenv("NOMAD_NAMESPACE"), structs.DefaultNamespace); o.Namespace == "*" {
		return errors.New("a drill runs in one namespace: name it with -namespace")
	}
	return nil
}

func (c *csiDrill) run(args []string) (int, error) {
	if err := c.readOptions(args); err != nil {
		return 1, err
	}
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	d, err := c.prepare(ctx)
	if err != nil {
		return 1, err
	}
	if c.cleanUp {
		if err = d.CleanUp(ctx); err == nil {
			c.ui.say("Nothing is left of any drill.")
		}
		return 0, err
	}
	d.Confirm = func(what string, hit []string) error {
		if err := c.confirm(what, hit); err != nil {
			return err
		}
		cancelOnSignal(cancel)
		return nil
	}
	report, err := d.Run(ctx)
	switch {
	case errors.Is(err, context.Canceled):
		return 1, fmt.Errorf("the drill was interrupted, and a partition that has begun ends by itself: %w", err)
	case report == nil && err == nil:
		c.ui.say(dryRunDone)
		return 0, nil
	case report == nil:
		return 1, err
	case err != nil: // the result stands all the same
		c.ui.fail(err)
	}
	code := map[bool]int{false: exitFaults}[report.Passed]
	if c.json {
		return code, printJSON(c.ui, report)
	}
	c.print(report)
	return code, nil
}

func (c *csiDrill) prepare(ctx context.Context) (*drill.Drill, error) {
	s, err := c.connect(ctx)
	if err != nil {
		return nil, err
	}
	file, configErr := c.loadConfig()
	nomad, err := s.nomad.API()
	self, selfErr := os.Executable()
	environment := s.nomad.Environment()
	return &drill.Drill{
		Options: c.options, Nomad: nomad, Progress: c.ui.note,
		Connect: func(ctx context.Context, namespace string) (drill.Service, error) {
			if watcher, remote := s.service.(*api.Client); remote {
				if _, err := watcher.Health(ctx); err != nil {
					fresh, err := c.connect(ctx)
					if err != nil {
						return nil, err
					}
					s = fresh
				}
			}
			*s.namespace = namespace
			return s.service, nil
		},
		Command: func(ctx context.Context, stdin string, args ...string) error {
			cmd := exec.CommandContext(ctx, self, args...)
			cmd.Stdin, cmd.Env = strings.NewReader(stdin), slices.Concat(os.Environ(), environment, []string{config.Setting + "=" + cmp.Or(file.Path, os.DevNull)})
			background.Apart(cmd)
			if output, err := cmd.CombinedOutput(); err != nil {
				return fmt.Errorf("%s: %w: %s", strings.Join(args[:2], " "), err, strings.Join(strings.Fields(string(output)), " "))
			}
			return nil
		},
		SwitchFor: func(node string) drill.Switch {
			if fence, machine := file.Rules.Fences.For(node); fence != nil && fence.PowerOff {
				return fenceSwitch{file.Fences[fence.Name], machine.Plug}
			}
			return nil
		},
	}, errors.Join(err, configErr, selfErr)
}

type fenceSwitch struct {
	agent *evidence.Agent
	plug  string
}

func (s fenceSwitch) IsOff(ctx context.Context) (bool, error) { return s.agent.IsOff(ctx, s.plug) }

func (s fenceSwitch) Set(ctx context.Context, on bool) error {
	if on {
		return s.agent.PowerOn(ctx, s.plug)
	}
	return s.agent.PowerOff(ctx, s.plug, func() bool { return true })
}

func (c *csiDrill) confirm(what string, hit []string) error {
	hang(c.ui.err, "", 0, cmp.Or(widthOf(c.ui.err), pageWidth), what)
	if len(hit) > 0 {
		c.ui.warn("That also hits this work. To spare it, drain the node first:")
	}
	for _, work := range hit {
		c.ui.note("  - %s", work)
	}
	return c.ui.confirm("Go ahead?", c.yes || c.dryRun)
}

var detachWords = map[api.DetachEffect]string{
	api.DetachStopsWriter:  "It stopped the old writer, so detach_fences = true is safe for this plugin.",
	api.DetachLeavesWriter: "It did not stop the old writer. Do not set detach_fences for this plugin.",
	api.DetachNotMeasured:  "Not measured: none met a writer that still ran. That takes a partition with no guard and no fence.",
	api.DetachNoStep:       "This plugin has none, so only a guard or a fence can stop a writer.",
}

func (c *csiDrill) print(report *drill.Report) {
	c.ui.heading(text.Sprintf("Drill: %s of node %q, with plugin %q", string(report.Fault), report.NodeName, report.PluginID))
	for _, event := range report.Timeline {
		offset := fmt.Sprintf("  %+8.1fs  ", event.Seconds)
		hang(c.ui.out, offset, len(offset), widthOf(c.ui.out), event.Text)
	}
	c.ui.say("")
	move := "No other node wrote."
	if report.MovedTo != "" {
		move = fmt.Sprintf("%.1fs from the fault.", report.MoveSeconds)
	}
	if report.Forecast != nil {
		move += " Forecast: " + forecastCell(*report.Forecast) + "."
	}
	c.ui.titled(bold, "Move", move)
	c.ui.titled(bold, "Outage", fmt.Sprintf("%.1fs with no write.", report.OutageSeconds))
	c.ui.titled(bold, "Overlap", fmt.Sprintf("%.1fs with two writers.", report.OverlapSeconds))
	c.ui.titled(bold, "Lost", text.Count(report.LostWrites, "acknowledged write")+".")
	c.ui.titled(bold, "Detach", detachWords[report.Detach])
	c.ui.say("")
	if report.Passed {
		c.ui.titled(green, "PASSED", doctor.Sentence(doctor.DrillClause(report.DrillResult)))
	} else {
		c.ui.titled(red, "FAILED", doctor.Sentence(doctor.DrillClause(report.DrillResult))+` "nomad-csi csi protection" names the change that would help.`)
	}
}
