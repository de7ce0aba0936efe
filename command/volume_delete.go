package command

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/nomad-csi/nomad-csi/api"
	"github.com/nomad-csi/nomad-csi/command/stock"
	"github.com/nomad-csi/nomad-csi/helper/text"
	"github.com/nomad-csi/nomad-csi/nomad/operations"
)

type volumeDelete struct{ meta }

func (*volumeDelete) Synopsis() string    { return "Delete a volume that has no claim" }
func (*volumeDelete) flagNames() []string { return []string{"-" + yesFlag, "-" + dryRunFlag} }

func (*volumeDelete) Help() string {
	return stockHelp("volume delete", `
  A CSI volume whose disk has a claim, also under another ID or namespace, is
  refused before any call reaches the storage. Nomad by itself destroys the data
  first. The command asks if the token cannot see every namespace.
`, yesHelp+dryRunHelp, "volume delete db")
}

func (c *volumeDelete) Run(args []string) int {
	flags := c.writerFlagSet()
	yes := flags.Bool(yesFlag, false, "")
	line := readStockLine(flags, args, yesFlag)
	if line.isCSI() && len(line.args) > 0 {
		if err := c.guard(context.Background(), line.args, *yes || c.dryRun); err != nil {
			return c.ui.fail(err)
		}
		if c.dryRun {
			c.ui.say("Would ask Nomad to delete %s from the storage: no claim is in the way. %s", text.List(line.args), dryRunDone)
			return 0
		}
	}
	return c.ui.exit(stock.Become(line.with("volume delete", line.args...)))
}

func (c *volumeDelete) guard(ctx context.Context, ids []string, yes bool) error {
	s, err := c.connect(ctx)
	if err != nil {
		return err
	}
	for _, id := range ids {
		if err := c.guardByClaims(ctx, s, id, yes); err != nil {
			return err
		}
		if err := guardByList(ctx, s, id); err != nil {
			return err
		}
	}
	return c.ui.confirmWrite(ctx, s, yes)
}

// guardByClaims looks at the volume that the ID is a prefix of too, since later releases delete that.
func (c *volumeDelete) guardByClaims(ctx context.Context, s *session, id string, yes bool) error {
	volume, err := s.FindClaims(ctx, id)
	if refused, ok := errors.AsType[*api.Error](err); ok && refused.StatusCode == http.StatusBadRequest {
		return err
	} else if err != nil {
		return nil //nolint:nilerr // no such volume, or no way to the RPC port: the list decides
	}
	if err := operations.InUse(volume.VolumeID, len(volume.Claims), len(volume.Sharing)); err != nil || volume.Blind == "" {
		return err
	}
	c.ui.warn("The disk of volume %q may be in use under another name that cannot be seen: %s.", volume.VolumeID, volume.Blind)
	return c.ui.confirm("Delete it all the same?", yes)
}

// guardByList asks over HTTP, exactly where the stock binary will. The ID may also be meant as an external one.
func guardByList(ctx context.Context, s *session, id string) error {
	stockAPI, err := s.nomad.API()
	if err != nil {
		return err
	}
	list := func(namespace string) ([]*nomad.CSIVolumeListStub, error) {
		volumes, _, err := stockAPI.CSIVolumes().List((&nomad.QueryOptions{Namespace: namespace}).WithContext(ctx))
		return volumes, err
	}
	volumes, err := list(*s.namespace)
	if err != nil {
		return fmt.Errorf("nothing was deleted, since the volume's claims cannot be read: %w", err)
	}
	everywhere, _ := list("*") // a token for one namespace has been asked about the others
	exists := slices.ContainsFunc(volumes, func(v *nomad.CSIVolumeListStub) bool { return v.ID == id })
	for _, volume := range volumes {
		if meant := volume.ID == id || !exists && (volume.ExternalID == id || strings.HasPrefix(volume.ID, id)); !meant {
			continue
		}
		sharing := 0
		for _, other := range everywhere {
			if other.PluginID == volume.PluginID && cmp.Or(other.ExternalID, other.ID) == cmp.Or(volume.ExternalID, volume.ID) {
				sharing += other.CurrentReaders + other.CurrentWriters
			}
		}
		if err := operations.InUse(volume.ID, volume.CurrentReaders+volume.CurrentWriters, sharing); err != nil {
			return err
		}
	}
	return nil
}
