package command

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/nomad-csi/nomad-csi/api"
	"github.com/nomad-csi/nomad-csi/helper/text"
	"github.com/nomad-csi/nomad-csi/nomad/snapshot"
)

const (
	exitFaults = 2
	// shownPerKind keeps the report to a screen when one cause has many victims.
	shownPerKind = 3
)

type csiDoctor struct {
	meta
	fix, json, verbose bool
	snapshot           string
}

func (*csiDoctor) Synopsis() string      { return "Explain every CSI fault, and how to fix it" }
func (c *csiDoctor) flagNames() []string { return namesOf(c.flags()) }

func (*csiDoctor) Help() string {
	return help(`
Usage: nomad-csi csi doctor [options]

  List the region's CSI faults, worst first. For each: what is wrong, which jobs
  wait, why, and the command that fixes it.

  The exit code is 0 if there is no fault (there may be advice), 2 if faults
  remain, and 1 on an error.

  When ACLs are enabled, this command shows what the token may read.
`, `
  -fix
    First do what a watcher would do now, and remove stale plugins that need no
    placeholder job. It forces nothing and powers nothing off.

  -dry-run
    With -fix, say what it would do, and change nothing.

  -json
    Print the report as JSON.

  -snapshot=<path>
    Examine a snapshot archive, or the newest snapshot in a server's data
    directory, and contact no cluster.

  -verbose
    Show every finding, not just the first few of each kind, and advice in full.
`, "csi doctor", "csi doctor -fix -dry-run")
}

func (c *csiDoctor) flags() *flag.FlagSet {
	flags := c.writerFlagSet()
	flags.BoolVar(&c.fix, "fix", false, "")
	flags.BoolVar(&c.json, "json", false, "")
	flags.BoolVar(&c.verbose, "verbose", false, "")
	flags.StringVar(&c.snapshot, "snapshot", "", "")
	return flags
}

func (c *csiDoctor) Run(args []string) int {
	if _, err := parse(c.flags(), args, "csi doctor", "", 0, 0); err != nil {
		return c.ui.fail(err)
	}
	report, err := c.examine(context.Background())
	switch {
	case err != nil:
	case c.json:
		err = printJSON(c.ui, report)
	default:
		c.print(report)
	}
	if err == nil && !report.Healthy() {
		return exitFaults
	}
	return c.ui.exit(0, err)
}

func (c *csiDoctor) examine(ctx context.Context) (*api.Report, error) {
	if c.snapshot != "" {
		if c.fix {
			return nil, errors.New("a snapshot is only read: leave out -fix or -snapshot")
		}
		file, err := c.loadConfig()
		if err != nil {
			return nil, err
		}
		return snapshot.Examine(ctx, c.snapshot, file.Rules)
	}
	s, err := c.connect(ctx)
	switch {
	case err != nil:
		return nil, err
	case c.fix:
		return s.Fix(ctx)
	}
	return s.Findings(ctx)
}

func (c *csiDoctor) print(report *api.Report) {
	if taken := report.Snapshot; taken != nil {
		c.ui.say("Snapshot at index %d, taken %s (%s). The cluster may have changed since.",
			taken.Index, humanize.Time(taken.TakenAt), taken.TakenAt.UTC().Format(time.RFC3339))
		c.ui.say("")
	}
	for _, change := range report.Fixed {
		c.ui.titled(green, "FIXED", change)
	}
	for _, change := range report.WouldFix {
		c.ui.titled(cyan, "WOULD", change)
	}
	for _, failure := range report.NotFixed {
		c.ui.titled(red, "UNFIXED", failure)
	}
	if c.fix && len(report.Fixed) == 0 {
		c.ui.say("Nothing was changed.")
	}
	if c.fix {
		c.ui.say("")
	}
	faults, hidden, ofKind := 0, 0, map[api.Kind]int{}
	var advice []api.Finding
	for _, finding := range report.Findings {
		if finding.Severity != api.Advice {
			faults++
		} else if !c.verbose {
			advice = append(advice, finding)
			continue
		}
		if ofKind[finding.Kind]++; ofKind[finding.Kind] > shownPerKind && !c.verbose {
			hidden++
			continue
		}
		colour := map[api.Severity]style{api.Critical: red, api.Warning: yellow, api.Advice: cyan}[finding.Severity]
		c.ui.titled(colour, strings.ToUpper(string(finding.Severity)), finding.What)
		if len(finding.Waiting) != 1 || !strings.Contains(finding.What, text.Quote(finding.Waiting[0])) {
			c.ui.field(c.ui.out, "Waits", text.List(finding.Waiting))
		}
		c.ui.field(c.ui.out, "Why", finding.Why)
		c.ui.fix(c.ui.out, finding.Cure, finding.Command)
		c.ui.say("")
	}
	c.fold(advice)
	if hidden > 0 {
		c.ui.say("%d more of the same kinds: add -verbose to see them.", hidden)
	} else if len(advice) > 0 {
		c.ui.say("Add -verbose for the reasons and fixes of the advice.")
	}
	if report.Unobserved > 0 {
		c.ui.paragraph(fmt.Sprintf(`The mounts on %s were not looked at, for want of an observer: see "nomad-csi csi observe -help".`, text.Count(report.Unobserved, "node")))
	}
	count := "No faults"
	if faults > 0 {
		count = text.Count(faults, "fault")
	}
	c.ui.say("%s in %s and %s.", count, text.Count(report.Volumes, "volume"), text.Count(report.Plugins, "plugin"))
}

// fold gives one line to each cause, so that standing advice does not scroll a fault away.
func (c *csiDoctor) fold(advice []api.Finding) {
	for len(advice) > 0 {
		first, before := advice[0], len(advice)
		advice = slices.DeleteFunc(advice, func(f api.Finding) bool { return f.Kind == first.Kind && f.Cure == first.Cure })
		if more := before - len(advice) - 1; more > 0 {
			first.What += fmt.Sprintf(" (And %d more like it.)", more)
		}
		c.ui.titled(cyan, "ADVICE", first.What)
	}
}
