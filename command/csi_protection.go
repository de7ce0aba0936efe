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
  do, on which evidence, and the one change that would help most. A server is
  also imagined as the leader. Nothing is changed.

  The exit code is 0 if every volume would move by itself within 2 minutes and
  with one writer, 2 if one would not or is stuck now, and 1 on an error.

  When ACLs are enabled, this command needs to read nodes and plugins, and shows
  the volumes that the token may read.
`, `
  -node=<node>
    Only this machine: a name, an ID or a prefix.

  -json
    Print every volume's answer as JSON.
`, "csi protection -node worker-3")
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

// print gives a line to each volume, and then explains each answer once.
func (c *csiProtection) print(protection *api.Protection) {
	var answers []api.VolumeProtection
	rows := [][]string{{"Volume", "Node", "Power cut", "Partition"}}
	volumes, stuck, unprotected := map[api.VolumeProtection][]string{}, 0, 0
	for _, v := range protection.Volumes {
		name, answer := qualified(v.Namespace, v.VolumeID), api.VolumeProtection{PowerCut: v.PowerCut, Partition: v.Partition, AsLeader: v.AsLeader, Stuck: v.Stuck, Change: v.Change}
		if volumes[answer] == nil {
			answers = append(answers, answer)
		}
		if volumes[answer] = append(volumes[answer], name); !v.Protected() {
			unprotected++
		}
		if v.Stuck {
			stuck, rows = stuck+1, append(rows, []string{name, v.NodeName, "stuck now", "stuck now"})
			continue
		}
		if rows = append(rows, []string{name, v.NodeName, forecastCell(v.PowerCut), forecastCell(v.Partition)}); differsAsLeader(v) {
			rows = append(rows, []string{name, v.NodeName + " as leader", forecastCell(v.AsLeader.PowerCut), forecastCell(v.AsLeader.Partition)})
		}
	}
	if len(rows) > 1 {
		c.ui.table(c.ui.out, rows)
		c.ui.say("")
	}
	for _, answer := range answers {
		c.explain(answer, slices.Compact(volumes[answer]))
	}
	c.printDrills(protection)
	if protection.Blind != "" {
		c.ui.warn("%s", doctor.Sentence(protection.Blind))
	}
	total := text.Count(len(protection.Volumes)-stuck, "volume") + " in use"
	if stuck > 0 {
		total += fmt.Sprintf(" and %d stuck", stuck)
	}
	c.ui.say("%s, %d not protected.", total, unprotected)
}

// printDrills has a line for each plugin that is in use, or has been drilled.
func (c *csiProtection) printDrills(protection *api.Protection) {
	rows, drilled := [][]string{{"Plugin", "Last drill", "Fault", "Result"}}, map[string]bool{}
	for _, d := range protection.Drills {
		drilled[d.PluginID], rows = true, append(rows, []string{d.PluginID, d.At.Local().Format("2006-01-02 15:04"), string(d.Fault), doctor.DrillClause(d)})
	}
	for _, v := range protection.Volumes {
		if !drilled[v.PluginID] {
			drilled[v.PluginID], rows = true, append(rows, []string{v.PluginID, "never", "-", `not proven: see "nomad-csi csi drill -help"`})
		}
	}
	if len(rows) > 1 {
		c.ui.table(c.ui.out, rows)
		c.ui.say("")
	}
}

func differsAsLeader(v api.VolumeProtection) bool {
	return v.AsLeader != api.Failure{} && v.AsLeader != api.Failure{PowerCut: v.PowerCut, Partition: v.Partition}
}

func (c *csiProtection) explain(answer api.VolumeProtection, volumes []string) {
	label, worst := outcomeLabels[answer.Worst()], worstForecast(answer)
	why := "In a power cut, " + answer.PowerCut.Why + ". In a partition, " + answer.Partition.Why + "."
	if answer.PowerCut.Why == answer.Partition.Why {
		why = doctor.Sentence(answer.PowerCut.Why)
	}
	if worst != answer.PowerCut && worst != answer.Partition && !answer.Protected() {
		why += " If it led, Nomad would notice its loss only after failover_heartbeat_ttl, unless the watcher could cut that short."
	}
	switch {
	case answer.Stuck:
		label.words, label.colour = "STUCK", red
	case answer.Slow():
		label.words, label.colour = "SLOW", yellow
	}
	c.ui.titled(label.colour, label.words, text.List(volumes))
	c.ui.field(c.ui.out, "Why", why)
	c.ui.field(c.ui.out, "Change", answer.Change)
	c.ui.say("")
}

func qualified(namespace, id string) string {
	return strings.TrimPrefix(namespace+"/", structs.DefaultNamespace+"/") + id
}

// worstForecast is the slowest of those with the worst outcome.
func worstForecast(v api.VolumeProtection) api.Forecast {
	worst := slices.DeleteFunc(v.Forecasts(), func(f api.Forecast) bool { return f.Outcome != v.Worst() })
	return slices.MaxFunc(worst, func(a, b api.Forecast) int { return a.Seconds - b.Seconds })
}

func forecastCell(f api.Forecast) string {
	switch took := time.Duration(f.Seconds) * time.Second; {
	case f.Outcome == api.OutcomeWaits:
		return "would wait for a person"
	case f.Outcome == api.OutcomeTwoWriters:
		return "could get two writers"
	case f.AtMost:
		return fmt.Sprintf("would move within %s", took)
	default:
		return fmt.Sprintf("would move in about %s", took)
	}
}
