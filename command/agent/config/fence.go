package config

import (
	"cmp"
	"maps"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/nomad-csi/nomad-csi/nomad/evidence"
	"github.com/nomad-csi/nomad-csi/nomad/outage"
)

const maxRetries = 10

func (c *checker) fences(config *Config, written []fenceBlock) {
	var blocks []fenceBlock
	for _, block := range written {
		blocks = append(blocks, block.byNode()...)
	}
	for _, block := range blocks {
		if _, again := config.Fences[block.Name]; again {
			c.fail(block.At, "there is already a fence %q: give this one another name", block.Name)
		}
		rule, agent := c.fenceRule(block), c.fenceAgent(block)
		rule.Digest, agent.Shared = agent.Digest(), servesSeveral(block, blocks)
		config.Rules.Fences, config.Fences[block.Name], config.fenceAt[block.Name] = append(config.Rules.Fences, rule), agent, block.At
	}
}

// byNode makes a fence of its own for each node in node_options, ahead of the one for the rest.
func (b fenceBlock) byNode() (blocks []fenceBlock) {
	rest := b
	rest.Plugs, rest.Nodes = maps.Clone(b.Plugs), slices.Clone(b.Nodes)
	for _, node := range slices.Sorted(maps.Keys(b.NodeOptions)) {
		own := b
		own.Name, own.Nodes, own.Plugs = b.Name+"/"+node, nil, map[string]string{node: cmp.Or(b.Plugs[node], node)}
		own.Options, own.OptionsAt, own.PlugsAt = map[string]string{}, b.NodeOptionsAt, b.NodeOptionsAt
		maps.Copy(own.Options, b.Options)
		maps.Copy(own.Options, b.NodeOptions[node])
		blocks, rest.Nodes = append(blocks, own), slices.DeleteFunc(rest.Nodes, func(pattern string) bool { return pattern == node })
		delete(rest.Plugs, node)
	}
	if len(blocks) > 0 && len(rest.Nodes)+len(rest.Plugs) == 0 {
		return blocks
	}
	return append(blocks, rest)
}

func (c *checker) fenceRule(b fenceBlock) outage.Fence {
	if len(b.Nodes)+len(b.Plugs) == 0 {
		c.fail(b.At, `the fence covers no node: give it nodes, such as ["worker-*"], or plugs`)
	}
	for _, pattern := range b.Nodes {
		if _, err := path.Match(pattern, ""); err != nil {
			c.fail(b.NodesAt, "%q is not a valid pattern: use * and ?, and close each [", pattern)
		}
	}
	for _, node := range slices.Sorted(maps.Keys(b.Plugs)) {
		if err := evidence.CheckPlug(b.Plugs[node]); err != nil {
			c.fail(b.PlugsAt, "%v", err)
		}
	}
	action := cmp.Or(strings.ToLower(strings.TrimSpace(b.Action)), "off")
	if action != "off" && action != "status" {
		c.fail(b.ActionAt, `action is %q: write "off", or "status" to only ask`, b.Action)
	}
	return outage.Fence{Name: b.Name, Nodes: b.Nodes, Plugs: b.Plugs, PowerOff: action == "off", IncludeDisconnected: b.IncludeDisconnected}
}

// servesSeveral reports whether a fence's command and options can stand for more than one node,
// also through a copy of the block.
func servesSeveral(b fenceBlock, all []fenceBlock) bool {
	var names []string
	for _, other := range all {
		if other.Command == b.Command && maps.Equal(other.Options, b.Options) {
			names = slices.Concat(names, other.Nodes, slices.Collect(maps.Keys(other.Plugs)))
		}
	}
	return slices.ContainsFunc(names, func(name string) bool { return name != names[0] || strings.ContainsAny(name, "*?[") })
}

func (c *checker) fenceAgent(b fenceBlock) *evidence.Agent {
	agent := &evidence.Agent{
		Command: b.Command, Options: b.Options,
		Timeout: c.duration(b.Timeout, b.TimeoutAt, ""), Retries: *cmp.Or(b.Retries, new(evidence.DefaultRetries)),
	}
	if strings.ContainsRune(b.Command, '/') {
		agent.Command = c.path(b.Command)
		if absolute, err := filepath.Abs(agent.Command); err == nil {
			agent.Command = absolute
		}
	}
	if _, err := exec.LookPath(agent.Command); err != nil {
		// The command is not repeated, since arguments in it may hold a password.
		c.fail(b.CommandAt, "the fence's command is not a program on this machine: install it, and put any arguments in options")
	}
	for _, name := range slices.Sorted(maps.Keys(b.Options)) {
		if err := evidence.CheckOption(name, b.Options[name]); err != nil {
			c.fail(b.OptionsAt, "%v", err)
		}
	}
	if agent.Retries < 0 || agent.Retries > maxRetries {
		c.fail(b.RetriesAt, "retries is %d: give a number from 0 to %d", agent.Retries, maxRetries)
	}
	return agent
}
