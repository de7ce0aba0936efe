package command

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/nomad-csi/nomad-csi/api"
	"github.com/nomad-csi/nomad-csi/command/agent"
	"github.com/nomad-csi/nomad-csi/command/stock"
)

type volumeDelete struct{ meta }

func (*volumeDelete) Synopsis() string    { return "Delete a volume that has no claim" }
func (*volumeDelete) flagNames() []string { return nil }

func (*volumeDelete) Help() string {
	return stockHelp("volume delete", `
  A CSI volume that has a claim is refused before any call reaches the storage.
  Nomad by itself destroys the data first, and then reports the volume as in use.
`)
}

func (c *volumeDelete) Run(args []string) int {
	line := readStockLine(c.flagSet(), args)
	if line.isCSI() && len(line.args) > 0 {
		ctx := context.Background()
		s, err := c.connect(ctx)
		if err != nil {
			return c.ui.fail(err)
		}
		for _, id := range line.args {
			if err := guardDelete(ctx, s, id); err != nil {
				return c.ui.fail(err)
			}
		}
		c.ui.warnOfBlockers(ctx, s)
	}
	return c.ui.exit(stock.Become(line.with("volume delete", line.args...)))
}

// guardDelete looks at the volume that the ID is a prefix of too, since later releases delete that.
func guardDelete(ctx context.Context, s *session, id string) error {
	volume, err := s.FindClaims(ctx, id)
	refused, _ := errors.AsType[*api.Error](err)
	switch {
	case err == nil && len(volume.Claims) > 0:
		return errors.New(agent.InUseMessage(volume.VolumeID, len(volume.Claims)))
	case err == nil:
		return nil
	case refused != nil && refused.StatusCode == http.StatusBadRequest:
		return err
	}
	// No such volume, or no way to the RPC port. The ID may also be meant as an external one.
	return guardByList(ctx, s, id)
}

func guardByList(ctx context.Context, s *session, id string) error {
	stockAPI, err := s.nomad.API()
	if err != nil {
		return err
	}
	volumes, _, err := stockAPI.CSIVolumes().List((&nomad.QueryOptions{Namespace: s.Namespace}).WithContext(ctx))
	if err != nil {
		return fmt.Errorf("nothing was deleted, since the volume's claims cannot be read: %w", err)
	}
	exists := slices.ContainsFunc(volumes, func(v *nomad.CSIVolumeListStub) bool { return v.ID == id })
	for _, volume := range volumes {
		meant := volume.ID == id || !exists && (volume.ExternalID == id || strings.HasPrefix(volume.ID, id))
		if claims := volume.CurrentReaders + volume.CurrentWriters; meant && claims > 0 {
			return errors.New(agent.InUseMessage(volume.ID, claims))
		}
	}
	return nil
}
