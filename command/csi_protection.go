package command

import (
	"context"
	"flag"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nomad-csi/nomad-csi/api"
	"github.com/nomad-csi/nomad-csi/helper/text"
	"github.com/nomad-csi/nomad-csi/nomad/doctor"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

type csiProtection struct {
	meta
	json bool
	node string
}

func (*csiProtection) Synopsis() string {
	return "Say what a machine's failure would do to each volume"
}
func (c *csiProtection) flagNames() []string { return namesOf(c.flags()) }

func (*csiProtection) Help() string {
	return help(`
Usage: nomad-csi csi protection [options]

  For each volume in use, say what a power cut and a partition of its node would
  do, on which evidence, and the one change that would help most. Volumes with
  the same answer are shown together. Nothing is changed.

  The exit code is 0 if every volume would move by itself with one writer, 2 if
  one would not, and 1 on an error.

  When ACLs are enabled, this command needs to read nodes and plugins, and shows
  the volumes that the token may read.
`, `
Protection Options:

  -node=<node>
    Only this machine: a name, an ID or a prefix.

  -json
    Print every volume's answer as JSON.
`)
}

func (c *csiProtection) flags() *flag.FlagSet {
	flags := c.flagSet()
	flags.BoolVar(&c.json, "json", false, "")
	flags.StringVar(&c.node, "node", "", "")
	return flags
}

func (c *csiProtection) Run(args []string) int { return c.ui.exit(c.run(context.Background(), args)) }

func (c *csiProtection) run(ctx context.Context, args []string) (code int, err error) {
	if _, err := parse(c.flags(), args, "csi protection", "", 0, 0); err != nil {
		return 1, err
	}
	s, err := c.connect(ctx)
	if err != nil {
		return 1, err
	}
	protection, err := s.Protection(ctx, c.node)
	if err != nil {
		return 1, err
	}
	if !protection.Protected() {
		code = exitFaults
	}
	if c.json {
		return code, printJSON(c.ui, protection)
	}
	c.print(protection)
	return code, nil
}

var outcomeLabels = map[api.Outcome]struct {
	words  string
	colour style
}{api.OutcomeMoves: {"MOVES", green}, api.OutcomeWaits: {"WAITS", yellow}, api.OutcomeTwoWriters: {"UNSAFE", red}}

func (c *csiProtection) print(protection *api.Protection) {
	var answers []api.VolumeProtection
	volumes, nodes, unprotected := map[api.VolumeProtection][]string{}, map[api.VolumeProtection][]string{}, 0
	for _, v := range protection.Volumes {
		answer := api.VolumeProtection{PowerCut: v.PowerCut, Partition: v.Partition, Change: v.Change}
		if volumes[answer] == nil {
			answers = append(answers, answer)
		}
		volumes[answer], nodes[answer] = append(volumes[answer], qualified(v.Namespace, v.VolumeID)), append(nodes[answer], v.NodeName)
		if v.Worst() != api.OutcomeMoves {
			unprotected++
		}
	}
	for _, answer := range answers {
		label := outcomeLabels[answer.Worst()]
		c.ui.titled(label.colour, label.words, text.List(slices.Compact(volumes[answer]))+" on "+text.List(slices.Compact(slices.Sorted(slices.Values(nodes[answer])))))
		c.ui.field(c.ui.out, "Power", forecastSentence(answer.PowerCut))
		c.ui.field(c.ui.out, "Split", forecastSentence(answer.Partition))
		c.ui.field(c.ui.out, "Change", answer.Change)
		c.ui.say("")
	}
	if protection.Blind != "" {
		c.ui.warn("%s", doctor.Sentence(protection.Blind))
	}
	c.ui.say(`%s in use, %d not protected. "Power" is a power cut, and "Split" a partition from the servers.`, text.Count(len(protection.Volumes), "volume"), unprotected)
}

func qualified(namespace, id string) string {
	return strings.TrimPrefix(namespace+"/", structs.DefaultNamespace+"/") + id
}

func forecastSentence(f api.Forecast) string {
	switch f.Outcome {
	case api.OutcomeWaits:
		return "Waits for a person: " + f.Why + "."
	case api.OutcomeTwoWriters:
		return "May get two writers: " + f.Why + "."
	}
	return fmt.Sprintf("Moves in about %s: %s.", time.Duration(f.Seconds)*time.Second, f.Why)
}
