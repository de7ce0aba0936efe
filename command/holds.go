package command

import (
	"cmp"
	"context"
	"fmt"
	"os"

	"github.com/nomad-csi/nomad-csi/api"
	"github.com/nomad-csi/nomad-csi/helper/text"
	"github.com/nomad-csi/nomad-csi/nomad/doctor"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

func nodeCell(hold api.Hold) string {
	return withStatus(cmp.Or(hold.NodeName, structs.ShortID(hold.NodeID)), hold.NodeStatus)
}

func withStatus(name, status string) string {
	if status == "" {
		return name
	}
	return fmt.Sprintf("%s (%s)", name, status)
}

// listHolds prints one line for each hold, with why it is held.
func (c *console) listHolds(to *os.File, holds []api.Hold) {
	for _, hold := range holds {
		c.field(to, "-", doctor.Sentence(doctor.Phrase(hold)+": "+hold.Why))
	}
}

const yesFlag = "yes"

const yesHelp = `
  -yes
    Go ahead without asking. Any write to a volume makes Nomad release every past
    claim, so the command asks first if the writer of one may not have stopped.
`

// confirmWrite is for a stock command that writes to a volume, which we cannot make safe.
func (c *console) confirmWrite(ctx context.Context, s *session, yes bool) error {
	// A token that may not look still gets its command.
	blockers, _ := s.Blockers(ctx)
	if len(blockers) == 0 {
		return nil
	}
	c.warn("Any write to a volume, this one too, makes Nomad release these claims, though their writers may not have stopped:")
	c.listHolds(c.err, blockers[:min(len(blockers), shownPerKind)])
	if len(blockers) > shownPerKind {
		c.note("  and %d more.", len(blockers)-shownPerKind)
	}
	return c.confirm("Go ahead?", yes)
}

// reportRelease prints what a release did, and what stays and why. It returns the exit code.
func (c *console) reportRelease(release *api.Release) int {
	for _, job := range release.Evaluated {
		c.say("Evaluated job %q, which was blocked on the volume.", job)
	}
	switch release.Status {
	case api.StatusDone:
		return 0
	case api.StatusHeld:
		for _, hold := range release.Left {
			fmt.Fprintln(c.err, c.paint(c.err, red, "Not released:"), text.Printable(doctor.Phrase(hold)+"."))
			c.field(c.err, "Why", doctor.Sentence(hold.Why))
			c.fix(c.err, hold.Cure, hold.Command)
		}
		if len(release.Blockers) > 0 {
			c.note("Blocked by:")
			c.listHolds(c.err, release.Blockers)
		}
		if release.Blind != "" {
			c.warn("%s", doctor.Sentence(release.Blind))
		}
	default:
		c.warn("%s", release.Message)
		for _, hold := range release.Left[:min(1, len(release.Left))] {
			if hold.Verdict == api.VerdictReleasing {
				c.fix(c.err, hold.Cure, hold.Command)
			}
		}
	}
	return 1
}

// reportDryRun prints what a release would do. The exit code is 1 if it would be refused.
func (c *console) reportDryRun(release *api.Release) (code int) {
	defer c.say(dryRunDone)
	if release.Status == api.StatusHeld {
		return c.reportRelease(release)
	}
	for _, hold := range release.Left {
		if hold.Verdict == api.VerdictReleasable || hold.Verdict == api.VerdictReleasing {
			c.say("Would release %s.", doctor.Phrase(hold))
		} else {
			c.say("Would wait for %s: %s.", doctor.Phrase(hold), hold.Why)
		}
	}
	for _, hold := range release.Collateral {
		c.say("Would also release %s, though its writer may not have stopped.", doctor.Phrase(hold))
	}
	if len(release.Left) == 0 {
		c.say("There is no past claim to release.")
	}
	return 0
}

func (c *console) listReleased(release *api.Release) {
	for _, hold := range release.Released {
		c.say("Released %s.", doctor.Phrase(hold))
	}
	for _, done := range release.Done {
		c.say("%s", done)
	}
	for _, undone := range release.NotDone {
		c.warn("%s", undone)
	}
}
