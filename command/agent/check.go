package agent

import (
	"fmt"
	"slices"

	"github.com/nomad-csi/nomad-csi/command/agent/config"
	routes "github.com/nomad-csi/nomad-csi/command/agent/http"
	"github.com/nomad-csi/nomad-csi/nomad/evidence"
	"github.com/nomad-csi/nomad-csi/nomad/rpc"
	"github.com/nomad-csi/nomad-csi/nomad/state"
)

// CheckFiles loads all that a config names, and says which of its fences' options look wrong.
func CheckFiles(c *config.Config) (doubts []string, err error) {
	nomad, err := rpc.New(c.Nomad)
	if err == nil && c.API.CertFile != "" {
		_, err = routes.NewDoor(nomad, c.API, c.Nomad)
	}
	for fence, its := range evidence.NewFences(fencers(c), c.Rules, state.New()).Doubts() {
		for _, doubt := range its {
			doubts = append(doubts, fmt.Sprintf("fence %q: %s", fence, doubt))
		}
	}
	slices.Sort(doubts)
	return doubts, err
}
