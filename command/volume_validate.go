package command

import (
	"context"
	"flag"
	"fmt"
	"os"
	"strings"

	"github.com/nomad-csi/nomad-csi/helper/text"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
	"github.com/nomad-csi/nomad-csi/nomad/volumespec"
)

// mostProblems keeps the wrong file from filling the terminal.
const mostProblems = 50

type volumeValidate struct {
	meta
	offline bool
}

func (*volumeValidate) Synopsis() string      { return "Check a volume file" }
func (c *volumeValidate) flagNames() []string { return namesOf(c.flags()) }

func (*volumeValidate) Help() string {
	return help(`
Usage: nomad-csi volume validate [options] <input>

  Check a CSI volume file, in HCL or JSON, and list every problem with its line
  and its fix. If the input is "-", it is read from stdin. Warnings leave the
  exit code 0; an error makes it 1. Nothing is changed.

  It also checks that the namespace and the plugin exist, that the plugin is
  healthy, that no other volume is the same disk, and what registering the
  volume again would change or erase.
`, `
  -offline
    Check only the file, and contact no cluster.
`, "volume validate db.hcl")
}

func (c *volumeValidate) flags() *flag.FlagSet {
	flags := c.flagSet()
	flags.BoolVar(&c.offline, "offline", false, "")
	return flags
}

func (c *volumeValidate) Run(args []string) int { return c.ui.exit(c.run(context.Background(), args)) }

func (c *volumeValidate) run(ctx context.Context, args []string) (int, error) {
	args, err := parse(c.flags(), args, "volume validate", "<input>", 1, 1)
	if err != nil {
		return 1, err
	}
	raw, err := c.ui.readInput(args[0])
	if err != nil {
		return 1, err
	}
	file := volumespec.Read(raw, volumespec.Options{Purpose: volumespec.Validate})
	if file.Host {
		c.ui.say("This is a host volume's file, which nomad-csi leaves to Nomad and does not check.")
		return 0, nil
	}
	if !c.offline && file.Valid() {
		var s *session
		if s, err = c.connect(ctx); err == nil {
			_, err = file.CheckOnline(ctx, s.nomad, *s.namespace)
		}
	}
	c.ui.listProblems(args[0], file)
	switch {
	case err != nil:
		return 1, fmt.Errorf("%w. To check only the file, add -offline", err)
	case !file.Valid():
		return 1, nil
	}
	c.ui.say("Volume %q of plugin %q is valid: %s.", file.Spec.ID, file.Spec.PluginID, capabilityList(file.Spec.Capabilities))
	return 0, nil
}

func capabilityList(capabilities []structs.Capability) string {
	var all []string
	for _, c := range capabilities {
		all = append(all, fmt.Sprintf("%s as %s", c.AccessMode, c.AttachmentMode))
	}
	return strings.Join(all, ", ")
}

func (c *console) readInput(path string) ([]byte, error) {
	input := c.in
	if path != "-" {
		var err error
		if input, err = os.Open(path); err != nil {
			return nil, fmt.Errorf("%w: give the path of a volume file, or - for stdin", err)
		}
		defer input.Close()
	}
	raw, err := text.Read(input)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", inputName(path), err)
	}
	return raw, nil
}

func inputName(path string) string {
	if path == "-" {
		return "<stdin>"
	}
	return path
}

func (c *console) listProblems(path string, file *volumespec.File) {
	problems := file.Problems()
	for _, problem := range problems[:min(len(problems), mostProblems)] {
		colour := map[volumespec.Severity]style{volumespec.Error: red, volumespec.Warning: yellow}[problem.Severity]
		fmt.Fprintf(c.err, "%s:%d: %s: %s\n", text.Printable(inputName(path)), problem.Line,
			c.paint(c.err, colour, string(problem.Severity)), text.Printable(problem.Message))
	}
	if len(problems) > mostProblems {
		c.note("and %d more problems", len(problems)-mostProblems)
	}
}
