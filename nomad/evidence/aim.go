package evidence

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// ErrIgnoresPlug means that an agent would switch the same machine whichever node it is asked about.
var ErrIgnoresPlug = errors.New("ignores the plug")

// CheckAim refuses an agent that is to serve several machines and cannot tell them apart. IPMI,
// Redfish and iLO agents accept a plug and silently go by their address.
func (a *Agent) CheckAim(ctx context.Context) error {
	if !a.Shared {
		return nil
	}
	known, err := a.describe(ctx)
	switch {
	case err != nil || len(known) == 0: // a script with no metadata is taken at its word
		return err
	case known.has("port_as_ip") && !a.takesPlugAsAddress():
		return fmt.Errorf(`%s %w, so it would power off one machine for all of the fence's nodes: set port_as_ip = "1" in options `+
			`and give each node's controller address in plugs, or give each node its own ip in node_options`, a.Command, ErrIgnoresPlug)
	case !known.has("plug") && !known.has("port"):
		return fmt.Errorf("%s %w, so it would answer alike for all of the fence's nodes: give each node its own options in node_options",
			a.Command, ErrIgnoresPlug)
	}
	return nil
}

// takesPlugAsAddress counts only the values that every release of the agents reads as set.
func (a *Agent) takesPlugAsAddress() bool {
	value, _ := a.option("port_as_ip")
	return slices.Contains([]string{"1", "yes", "on", "true"}, strings.ToLower(value))
}
