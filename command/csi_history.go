package command

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"time"

	"github.com/nomad-csi/nomad-csi/api"
	"github.com/nomad-csi/nomad-csi/helper/text"
	"github.com/nomad-csi/nomad-csi/nomad/doctor"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

type csiHistory struct {
	meta
	json   bool
	filter api.HistoryFilter
}

func (*csiHistory) Synopsis() string      { return "Tell what happened to the volumes" }
func (c *csiHistory) flagNames() []string { return namesOf(c.flags()) }

func (*csiHistory) Help() string {
	return help(`
Usage: nomad-csi csi history [options]

  Tell each outage, release and operator's action, oldest first. An outage is
  one entry, with the time of each step and the whole outage.

  When ACLs are enabled, a watcher shows what the token may read. Without one,
  the token must read Variables in the nomad-csi namespace.
`, `
  -volume=<id>
    Only this volume: an ID or a prefix.

  -node=<node>
    Only this node: a name, an ID or a prefix.

  -since=<duration>
    Only what went on in this time, such as 7d or 12h.

  -json
    Print the history as JSON.
`, "csi history -since 7d -node worker-3")
}

func (c *csiHistory) flags() *flag.FlagSet {
	flags := c.flagSet()
	flags.BoolVar(&c.json, "json", false, "")
	flags.StringVar(&c.filter.Volume, "volume", "", "")
	flags.StringVar(&c.filter.Node, "node", "", "")
	flags.Func("since", "", func(value string) (err error) {
		if c.filter.Since, err = text.ParseDuration(value); err != nil || c.filter.Since <= 0 {
			return errors.New("give a time such as 7d, 12h or 30m")
		}
		return nil
	})
	return flags
}

func (c *csiHistory) Run(args []string) int { return c.ui.exit(0, c.run(context.Background(), args)) }

func (c *csiHistory) run(ctx context.Context, args []string) error {
	if _, err := parse(c.flags(), args, "csi history", "", 0, 0); err != nil {
		return err
	}
	s, err := c.connect(ctx)
	if err != nil {
		return err
	}
	history, err := s.History(ctx, c.filter)
	if err != nil {
		return err
	} else if c.json {
		return printJSON(c.ui, history)
	}
	for _, story := range history.Stories {
		c.print(story)
	}
	if history.Note != "" {
		c.ui.paragraph(doctor.Sentence(history.Note))
	} else if len(history.Stories) == 0 {
		c.ui.say("Nothing is on record.")
	}
	if history.Gap != "" {
		c.ui.warn("%s", doctor.Sentence(history.Gap))
	}
	return nil
}

func (c *csiHistory) print(story api.Story) {
	began, node := story.Began.Local().Format(time.RFC3339), cmp.Or(story.NodeName, structs.ShortID(story.NodeID))
	switch {
	case story.Failover:
		c.ui.heading(text.Sprintf("%s  Failover of node %q: %s", began, node, length(story)))
	case story.Outage:
		c.ui.heading(text.Sprintf("%s  Outage of %s: %s", began, text.List(story.Steps[0].Jobs), length(story)))
	case story.NodeID == "":
		c.ui.heading(began + "  " + story.Steps[0].Text)
		return
	default:
		c.ui.heading(text.Sprintf("%s  Node %q", began, node))
	}
	for _, step := range story.Steps {
		offset := fmt.Sprintf("  %9s  ", "+"+brief(step.At.Sub(story.Began)))
		hang(c.ui.out, offset, len(offset), widthOf(c.ui.out), step.Text)
	}
}

func length(story api.Story) string {
	seconds := func(n float64) string { return brief(time.Duration(n * float64(time.Second))) }
	switch {
	case story.Ongoing:
		return "ongoing, for " + seconds(story.AgeSeconds)
	case story.OutageSeconds > 0:
		return "writing again after " + seconds(story.OutageSeconds)
	}
	return "no job was seen to write again"
}

func brief(d time.Duration) string {
	if d < time.Minute {
		return fmt.Sprintf("%.1fs", d.Seconds())
	}
	return d.Round(time.Second).String()
}
