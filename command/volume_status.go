package command

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"strings"

	"github.com/nomad-csi/nomad-csi/api"
	"github.com/nomad-csi/nomad-csi/command/stock"
	"github.com/nomad-csi/nomad-csi/helper/text"
	"github.com/nomad-csi/nomad-csi/nomad/structs"
)

type volumeStatus struct{ meta }

func (*volumeStatus) Synopsis() string    { return "Show a volume, with every claim on it" }
func (*volumeStatus) flagNames() []string { return nil }

func (*volumeStatus) Help() string {
	return stockHelp("volume status", `
  The status of one CSI volume ends with its claims, also those whose allocation
  is gone, and what nomad-csi makes of each. The list is followed by a warning
  about the volumes that are stuck. Output with -json or -t is Nomad's.
`, "", "volume status db")
}

func (c *volumeStatus) Run(args []string) int {
	line := readStockLine(c.flagSet(), args)
	stockArgs := line.with("volume status", line.args...)
	if len(line.args) > 1 || line.machineReadable() || !line.isCSI() {
		return c.ui.exit(stock.Become(stockArgs))
	} else if len(line.args) == 0 {
		code, err := stock.Run(stockArgs, c.ui.in, c.ui.out, c.ui.err)
		if code == 0 && err == nil {
			c.warnOfStuck()
		}
		return c.ui.exit(code, err)
	}
	claims, err := c.claims(context.Background(), line.args[0])
	if err == nil && !stockCanReach(claims.VolumeID) {
		c.ui.table(c.ui.out, [][]string{
			{"ID", "= " + claims.VolumeID}, {"Namespace", "= " + claims.Namespace},
			{"External ID", "= " + claims.ExternalID}, {"Plugin ID", "= " + claims.PluginID},
		})
		c.print(claims)
		return 0
	}
	code, stockErr := stock.Run(stockArgs, c.ui.in, c.ui.out, c.ui.err)
	refused, _ := errors.AsType[*api.Error](err)
	switch {
	case stockErr != nil:
		return c.ui.fail(stockErr)
	case err == nil:
		c.print(claims)
	case refused != nil && refused.StatusCode == http.StatusNotFound:
		if code != 0 { // else it is a host volume
			c.ui.note("%s", refused.Message)
		}
	case code == 0:
		c.ui.warn("The claims cannot be shown, and there may be some that the list above lacks: %v", err)
	}
	return code
}

// warnOfStuck says nothing where it cannot find out soon.
func (c *volumeStatus) warnOfStuck() {
	ctx, cancel := context.WithTimeout(context.Background(), probeTimeout)
	defer cancel()
	s, err := c.connect(ctx)
	if err != nil {
		return
	}
	overview, err := s.Overview(ctx)
	if err != nil {
		return
	}
	var stuck []string
	for _, volume := range overview.Volumes {
		listed := *s.namespace == "*" || volume.Namespace == cmp.Or(*s.namespace, structs.DefaultNamespace)
		if listed && volume.Verdict != "" && volume.Verdict != api.VerdictInUse {
			stuck = append(stuck, qualified(volume.Namespace, volume.ID))
		}
	}
	if len(stuck) > 0 {
		c.ui.warn(`Not free for a job, whatever "Schedulable" says: %s. See "nomad-csi csi doctor".`, text.List(stuck))
	}
}

func (c *volumeStatus) claims(ctx context.Context, prefix string) (*api.VolumeClaims, error) {
	s, err := c.connect(ctx)
	if err != nil {
		return nil, err
	}
	return s.FindClaims(ctx, prefix)
}

// stockCanReach reports whether the stock CLI, which puts an ID in a URL as it is, would get that
// very volume or plugin.
func stockCanReach(id string) bool {
	return !strings.ContainsAny(id, "/?#%") && id != "." && id != ".." && !strings.ContainsFunc(id, func(r rune) bool { return r < ' ' })
}

func (c *volumeStatus) print(volume *api.VolumeClaims) {
	c.ui.heading("Claims")
	rows := [][]string{{"Allocation", "Job", "Node", "Mode", "State", "Verdict"}}
	for _, hold := range volume.Claims {
		rows = append(rows, []string{
			withStatus(structs.ShortID(hold.AllocID), hold.AllocStatus), hold.JobID, nodeCell(hold), hold.Mode, hold.State, verdictCell(hold),
		})
	}
	if len(volume.Claims) == 0 {
		c.ui.say("No claims")
	} else {
		c.ui.table(c.ui.out, rows)
	}
	if len(volume.Blockers) > 0 {
		c.ui.heading("Blocked By")
		c.ui.listHolds(c.ui.out, volume.Blockers)
	}
	if len(volume.Owed) > 0 {
		c.ui.heading("Owed Detaches")
		rows = [][]string{{"Node", "External Node ID", "Verdict"}}
		for _, hold := range volume.Owed {
			rows = append(rows, []string{nodeCell(hold), hold.ExternalNodeID, verdictCell(hold)})
		}
		c.ui.table(c.ui.out, rows)
	}
}

func verdictCell(hold api.Hold) string {
	switch {
	case hold.Verdict == api.VerdictInUse && hold.Reason == noAnswer:
		return "in use: " + hold.Why
	case hold.Verdict == api.VerdictInUse && hold.Guard != "":
		return "in use (guard: " + hold.Guard + ")"
	case hold.Verdict == api.VerdictInUse:
		return "in use"
	}
	return string(hold.Verdict) + ": " + hold.Why
}
