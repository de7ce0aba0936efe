// Package config reads nomad-csi's config file, and what it needs of a stock agent's.
package config

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/gohcl"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/hashicorp/hcl/v2/json"
	"github.com/zclconf/go-cty/cty"

	"github.com/nomad-csi/nomad-csi/helper/text"
	"github.com/nomad-csi/nomad-csi/nomad/evidence"
	"github.com/nomad-csi/nomad-csi/nomad/notify"
	"github.com/nomad-csi/nomad-csi/nomad/rpc"
	"github.com/nomad-csi/nomad-csi/nomad/volumewatcher/decide"
)

// DefaultListen is the API's address unless the file gives another.
const DefaultListen = "127.0.0.1:4649"

// Config is a checked config file.
type Config struct {
	// Path is empty for the defaults. Digest changes with the file's text.
	Path   string
	Digest [sha256.Size]byte
	API    API
	// Nomad holds only what the file says.
	Nomad  rpc.Config
	Guard  Guard
	Rules  decide.Config
	Fences map[string]*evidence.Agent
	Notify []notify.Endpoint
	// WaitsForDeadServers leaves the agent's calls to a dead server to their timeouts.
	WaitsForDeadServers bool

	fenceAt map[string]hcl.Range
}

// CheckFences runs the agents to find those that would power off the wrong machine. Such an agent
// also refuses every use, so a failure to ask is no fault here.
func (c *Config) CheckFences(ctx context.Context) error {
	var faults []error
	for _, fence := range c.Rules.Fences {
		if err := c.Fences[fence.Name].CheckAim(ctx); errors.Is(err, evidence.ErrIgnoresPlug) {
			at := c.fenceAt[fence.Name]
			faults = append(faults, fmt.Errorf("%s:%d: fence %q: %w", at.Filename, at.Start.Line, fence.Name, err))
		}
	}
	return errors.Join(faults...)
}

// Source names the config in a log.
func (c *Config) Source() string { return cmp.Or(c.Path, "none, so the defaults") }

// API configures the listener.
type API struct {
	Listen string
	// URL is how people reach it, with no slash at the end. It is empty unless set.
	URL               string
	CertFile, KeyFile string
	// MaxProxied is zero unless set.
	MaxProxied int
}

// Load reads a config file, and beneath it those that "csi setup" has written beside it. An empty path gives
// the defaults. The error lists every fault with its line.
func Load(path string) (*Config, error) {
	if path == "" {
		return &Config{API: API{Listen: DefaultListen}}, nil
	}
	var merged file
	var sources string
	for i, each := range append([]string{path}, setupFiles(path)...) {
		parsed, source, err := read(each)
		if err != nil {
			return nil, err
		}
		if sources += source; i == 0 {
			merged = parsed
		} else {
			merged.fillFrom(parsed)
		}
	}
	c := &checker{dir: filepath.Dir(path)}
	config := c.check(merged)
	if config.Path, config.Digest = path, sha256.Sum256([]byte(sources)); c.faults.HasErrors() {
		return nil, faultsIn(path, c.faults)
	}
	return config, nil
}

func read(path string) (parsed file, source string, err error) {
	if source, err = text.ReadFile(path); err != nil {
		return parsed, "", fmt.Errorf("reading the config: %w", err)
	}
	source, fault := text.CleanHCL(source)
	if fault != nil {
		return parsed, "", fmt.Errorf("%s:%d: %s", path, fault.Line, fault.Message)
	}
	body, diagnostics := parse(path, source)
	if !diagnostics.HasErrors() {
		diagnostics = gohcl.DecodeBody(body, anyCaseBooleans, &parsed)
	}
	if diagnostics.HasErrors() {
		err = faultsIn(path, diagnostics)
	}
	return parsed, source, err
}

func faultsIn(path string, diagnostics hcl.Diagnostics) error {
	var faults []error
	for _, d := range diagnostics {
		name, line := path, 1
		if d.Subject != nil {
			name, line = cmp.Or(d.Subject.Filename, path), d.Subject.Start.Line
		}
		message := strings.TrimSuffix(d.Summary+": "+d.Detail, ": ")
		switch {
		case strings.HasSuffix(d.Detail, "must be known"):
			continue // it only follows from the next case
		case d.Expression != nil && d.Summary != "Unsuitable value type":
			// The library would quote the word, which may be a password.
			message = `a value needs double quotes around it, and inside them "${" is written "$${"`
		}
		faults = append(faults, fmt.Errorf("%s:%d: %s", name, line, text.Printable(message)))
	}
	return errors.Join(faults...)
}

var anyCaseBooleans = &hcl.EvalContext{Variables: map[string]cty.Value{
	"TRUE": cty.True, "True": cty.True, "FALSE": cty.False, "False": cty.False,
}}

func parse(path, source string) (hcl.Body, hcl.Diagnostics) {
	if strings.HasPrefix(strings.TrimSpace(source), "{") {
		parsed, diagnostics := json.Parse([]byte(source), path)
		return parsed.Body, diagnostics
	}
	parsed, diagnostics := hclsyntax.ParseConfig([]byte(source+"\n"), path, hcl.InitialPos)
	if body, ok := parsed.Body.(*hclsyntax.Body); ok {
		lowerKeys(body)
	}
	return parsed.Body, diagnostics
}

// lowerKeys lets settings be written in any letter case. Labels and the keys of maps are names, and stay.
func lowerKeys(body *hclsyntax.Body) {
	for name, attribute := range body.Attributes {
		if lower := strings.ToLower(name); body.Attributes[lower] == nil {
			delete(body.Attributes, name)
			attribute.Name, body.Attributes[lower] = lower, attribute
		}
	}
	for _, block := range body.Blocks {
		block.Type = strings.ToLower(block.Type)
		lowerKeys(block.Body)
	}
}
