package evidence

import (
	"bytes"
	"context"
	"encoding/xml"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// ErrIgnoresPlug means that an agent would switch the same machine whichever node it is asked about.
var ErrIgnoresPlug = errors.New("ignores the plug")

// metadata is what an agent prints for the action of that name, which reaches no device.
type metadata struct {
	Parameters []struct {
		Name string `xml:"name,attr"`
	} `xml:"parameters>parameter"`
}

// CheckAim refuses an agent that is to serve several machines and cannot tell them apart. IPMI,
// Redfish and iLO agents accept a plug and silently go by their address.
func (a *Agent) CheckAim(ctx context.Context) error {
	if !a.Shared || a.aims.Load() {
		return nil
	}
	options, err := a.knownOptions(ctx)
	switch {
	case err != nil || len(options) == 0: // a script with no metadata is taken at its word
		return err
	case slices.Contains(options, "port_as_ip") && !a.takesPlugAsAddress():
		return fmt.Errorf(`%s %w, so it would power off one machine for all of the fence's nodes: set port_as_ip = "1" in options `+
			`and give each node's controller address in plugs, or write one fence with its own ip for each node`, a.Command, ErrIgnoresPlug)
	case !slices.Contains(options, "plug") && !slices.Contains(options, "port"):
		return fmt.Errorf("%s %w, so it would answer alike for all of the fence's nodes: write one fence with its own options for each node",
			a.Command, ErrIgnoresPlug)
	}
	a.aims.Store(true)
	return nil
}

func (a *Agent) knownOptions(ctx context.Context) ([]string, error) {
	_, output, err := a.execute(ctx, "metadata", "")
	start := bytes.Index(output, []byte("<resource-agent")) // Python's warnings can come first
	if err != nil || start < 0 {
		return nil, err
	}
	var described metadata
	if err := xml.Unmarshal(output[start:], &described); err != nil {
		return nil, fmt.Errorf("the metadata of %s cannot be read, so it may ignore the plug: write one fence for each node (%w)", a.Command, err)
	}
	var names []string
	for _, parameter := range described.Parameters {
		names = append(names, parameter.Name)
	}
	return names, nil
}

// takesPlugAsAddress counts only the values that every release of the agents reads as set.
func (a *Agent) takesPlugAsAddress() bool {
	for name, value := range a.Options {
		if strings.ReplaceAll(name, "-", "_") == "port_as_ip" {
			return slices.Contains([]string{"1", "yes", "on", "true"}, strings.ToLower(value))
		}
	}
	return false
}
