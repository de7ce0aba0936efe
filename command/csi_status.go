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
)

type csiStatus struct {
	meta
	json bool
}

func (*csiStatus) Synopsis() string      { return "Say of each job with a volume whether it writes" }
func (c *csiStatus) flagNames() []string { return namesOf(c.flags()) }

func (*csiStatus) Help() string {
	return help(`
Usage: nomad-csi csi status [options]

  Show each task group that has a CSI volume, worst first: whether it is writing,
  moving or down, since when, why, and the fix. Nothing is changed.

  The exit code is 0 if every job writes, 2 if one does not or Nomad cannot be
  read, and 1 on any other error.

  When ACLs are enabled, this command shows the jobs that the token may read.
`, `
  -json
    Print every group's health as JSON.
`, "csi status")
}

func (c *csiStatus) flags() *flag.FlagSet {
	flags := c.flagSet()
	flags.BoolVar(&c.json, "json", false, "")
	return flags
}

func (c *csiStatus) Run(args []string) int { return c.ui.exit(c.run(context.Background(), args)) }

func (c *csiStatus) run(ctx context.Context, args []string) (code int, err error) {
	if _, err := parse(c.flags(), args, "csi status", "", 0, 0); err != nil {
		return 1, err
	}
	s, err := c.connect(ctx)
	if err != nil {
		return 1, err
	}
	status, err := s.Status(ctx, api.StatusOptions{})
	if err != nil {
		return 1, err
	}
	if !status.Well() {
		code = exitFaults
	}
	if c.json {
		return code, printJSON(c.ui, status)
	}
	c.print(status)
	return code, nil
}

func (c *csiStatus) print(status *api.JobsStatus) {
	if status.Blind != "" {
		c.ui.titled(red, "UNKNOWN", doctor.Sentence(strings.TrimSuffix(status.Blind, ".")))
		c.ui.say("")
	}
	c.printFaults(status)
	groups := map[string]int{}
	for _, job := range status.Jobs {
		groups[qualified(job.Namespace, job.JobID)]++
	}
	rows := [][]string{{"Job", "State", "For", "Node", "If its node fails"}}
	for _, job := range status.Jobs {
		name, outlook, nodes := qualified(job.Namespace, job.JobID), "-", []string{}
		if groups[name] > 1 {
			name += "." + job.Group
		}
		for _, writer := range job.Writers {
			nodes = append(nodes, writer.NodeName)
		}
		if job.Protection != nil {
			outlook = forecastCell(worstForecast(*job.Protection))
		}
		rows = append(rows, []string{name, stateCell(job), age(status.At, job.Since), few(nodes), outlook})
	}
	if len(status.Jobs) > 0 {
		c.ui.table(c.ui.out, rows)
		c.ui.say("")
	}
	for _, note := range status.Notes {
		c.ui.titled(yellow, "NOTE", note)
	}
	c.ui.paragraph(summary(status))
}

// printFaults tells each cause once, with all its jobs.
func (c *csiStatus) printFaults(status *api.JobsStatus) {
	type cause struct {
		state       api.JobState
		clause, fix string
	}
	var order []api.JobHealth
	jobs := map[cause][]string{}
	for _, job := range status.Jobs {
		if its := (cause{job.State, job.Cause, job.Cure}); job.State != api.JobWriting {
			if jobs[its] == nil {
				order = append(order, job)
			}
			jobs[its] = append(jobs[its], qualified(job.Namespace, job.JobID))
		}
	}
	for _, first := range order {
		names := slices.Compact(jobs[cause{first.State, first.Cause, first.Cure}])
		colour := map[bool]style{true: yellow, false: red}[first.State == api.JobMoving]
		c.ui.titled(colour, strings.ToUpper(string(first.State)), text.List(names)+": "+first.Cause+".")
		if len(names) > 1 {
			first.Why = "For " + text.Quote(names[0]) + ": " + first.Why
		}
		c.ui.field(c.ui.out, "Why", first.Why)
		c.ui.fix(c.ui.out, first.Cure, first.Command)
		c.ui.say("")
	}
}

func stateCell(job api.JobHealth) string {
	state := string(job.State)
	if job.Wanted > 1 && len(job.Writers) < job.Wanted {
		state += fmt.Sprintf(" (%d of %d write)", len(job.Writers), job.Wanted)
	}
	if job.SecondsLeft > 0 {
		state += fmt.Sprintf(", about %s left", time.Duration(job.SecondsLeft)*time.Second)
	}
	return state
}

func age(now, since time.Time) string {
	if since.IsZero() {
		return "-"
	}
	return max(now.Sub(since), 0).Round(time.Second).String()
}

// few names the first of some nodes, and counts the rest.
func few(names []string) string {
	const most = 3
	switch names = slices.Compact(slices.SortedFunc(slices.Values(names), text.Compare)); {
	case len(names) == 0:
		return "-"
	case len(names) > most:
		return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
	}
	return strings.Join(names, ", ")
}

func summary(status *api.JobsStatus) string {
	out := len(slices.DeleteFunc(slices.Clone(status.Jobs), func(j api.JobHealth) bool { return j.State == api.JobWriting }))
	words := "All is well: every job writes."
	switch {
	case out > 0:
		words = fmt.Sprintf("Not writing: %d of %s.", out, text.Count(len(status.Jobs), "job"))
	case status.Blind != "":
		words = "It is not known whether every job writes."
	case len(status.Jobs) == 0:
		words = "No job uses a CSI volume."
	case len(status.Notes) > 0:
		words = "Every job writes."
	}
	if status.Unprotected > 0 {
		words += fmt.Sprintf(` Not protected: %s; see "nomad-csi csi protection".`, text.Count(status.Unprotected, "job"))
	}
	return words
}
