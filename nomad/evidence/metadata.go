package evidence

import (
	"bytes"
	"context"
	"encoding/xml"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/nomad-csi/nomad-csi/helper/text"
)

// parameters are an agent's options, by their plain names. A script with no metadata has none.
type parameters map[string]parameter

type parameter struct {
	Name    string `xml:"name,attr"`
	Content struct {
		Type    string `xml:"type,attr"`
		Default string `xml:"default,attr"`
	} `xml:"content"`
}

// plain gives the one form of a name that agents take in two.
func plain(name string) string { return strings.ReplaceAll(name, "-", "_") }

func (p parameters) has(name string) bool { return p[name].Name != "" }

func (a *Agent) option(name string) (string, bool) {
	for given, value := range a.Options {
		if plain(given) == name {
			return value, true
		}
	}
	return "", false
}

// describe runs the action "metadata", which reaches no device, until that has once succeeded.
func (a *Agent) describe(ctx context.Context) (parameters, error) {
	if known := a.known.Load(); known != nil {
		return *known, nil
	}
	_, output, err := a.execute(ctx, "metadata", "", a.timeout())
	start := bytes.Index(output, []byte("<resource-agent")) // Python's warnings can come first
	if err != nil || start < 0 {
		return nil, err
	}
	var described struct {
		Parameters []parameter `xml:"parameters>parameter"`
	}
	if err := xml.Unmarshal(output[start:], &described); err != nil {
		return nil, fmt.Errorf("the metadata of %s cannot be read, so it may ignore the plug: write one fence for each node (%w)", a.Command, err)
	}
	known := parameters{}
	for _, p := range described.Parameters {
		known[plain(p.Name)] = p
	}
	a.known.Store(&known)
	return known, nil
}

// offTimeout outlasts the agent's own wait for the machine. To kill the agent calls no power-off back.
func (a *Agent) offTimeout(ctx context.Context) time.Duration {
	if a.Timeout != 0 {
		return a.Timeout
	}
	known, _ := a.describe(ctx) // an agent that does not say gets the usual time
	timeout := DefaultTimeout
	for _, name := range []string{"delay", "power_wait", "power_timeout"} {
		seconds, given := a.option(name)
		if !given {
			seconds = known[name].Content.Default
		}
		wait, _ := time.ParseDuration(seconds + "s") // the agent refuses what is no number
		timeout += wait
	}
	return timeout
}

// Doubts lists what the agent's own description shows to be wrong with its options. None holds a value.
func (a *Agent) Doubts(ctx context.Context, plug string) []string {
	known, err := a.describe(ctx)
	if err != nil || len(known) == 0 {
		return nil
	}
	var doubts []string
	for _, name := range slices.Sorted(maps.Keys(a.Options)) {
		switch p := known[plain(name)]; {
		case p.Name == "":
			nearest := text.ByLikeness(name, slices.Collect(maps.Keys(known)))
			doubts = append(doubts, fmt.Sprintf("%s has no option %q, and ignores it. The nearest is %q", a.Command, name, nearest[0]))
		case p.Content.Type == "boolean" && p.Content.Default == "" && slices.Contains([]string{"0", "no", "off", "false"}, strings.ToLower(a.Options[name])):
			doubts = append(doubts, fmt.Sprintf("%s can take the switch %q for set, whatever its value: leave it out", a.Command, name))
		}
	}
	_, located := a.option("pve_node")
	if _, auto := a.option("pve_node_auto"); known.has("pve_node_auto") && !located && !auto {
		doubts = append(doubts, fmt.Sprintf(`%s cannot find a machine without pve_node_auto = "1" or pve_node: set one`, a.Command))
	}
	if code, output, err := a.run(ctx, "validate-all", plug, a.timeout()); err == nil && code != 0 {
		doubts = append(doubts, a.failure("validate-all", code, output).Error())
	}
	return doubts
}
