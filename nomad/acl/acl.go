// Package acl works out what a token's policies allow, for the few rights that cannot be tried with a read.
// Nomad has no call that answers that, and still judges each write itself. It does no I/O.
package acl

import (
	"maps"
	"slices"
	"strings"

	"github.com/hashicorp/hcl"
	"github.com/hashicorp/hcl/hcl/ast"
	"github.com/hashicorp/hcl/hcl/token"
	"github.com/ryanuber/go-glob"
)

// Capability is a right in a namespace, or on its Variables.
type Capability string

// The capabilities that we ask about.
const (
	ReadJob        Capability = "read-job"
	ListJobs       Capability = "list-jobs"
	AllocLifecycle Capability = "alloc-lifecycle"
	SubmitJob      Capability = "submit-job"
	EvaluateJob    Capability = "evaluate-job"
	MountVolume    Capability = "csi-mount-volume"
	WriteVariables Capability = "write"

	deny Capability = "deny"
)

// Level is the shorthand of a rule.
type Level string

// The levels.
const (
	Read  Level = "read"
	Write Level = "write"

	denied Level = "deny"
)

// shorthands give no right to Variables.
var shorthands = map[Level][]Capability{Read: {ListJobs, ReadJob}, Write: {ListJobs, ReadJob, SubmitJob, MountVolume, AllocLifecycle}, denied: {deny}}

type policy struct {
	Namespaces []struct {
		Name         string `hcl:",key"`
		Policy       Level
		Capabilities []Capability
		Variables    *struct {
			Paths []struct {
				Path         string `hcl:",key"`
				Capabilities []Capability
			} `hcl:"path,expand"`
		}
	} `hcl:"namespace,expand"`
	Node, Plugin, Agent *struct{ Policy Level }
}

// Rights are all the policies of one token.
type Rights struct {
	namespaces, variables rules
	node, plugin, agent   []Level
}

// Parse takes each policy's rules, in HCL or JSON.
func Parse(policies []string) (*Rights, error) {
	r := &Rights{namespaces: rules{}, variables: rules{}}
	for _, text := range policies {
		var p policy
		file, err := hcl.Parse(text)
		if err == nil {
			err = hcl.DecodeObject(&p, ast.Walk(file.Node, labelDefault))
		}
		if err != nil {
			return nil, err
		}
		r.add(p)
	}
	return r, nil
}

// labelDefault gives a namespace block with no label the one that it stands for.
func labelDefault(node ast.Node) (ast.Node, bool) {
	if item, ok := node.(*ast.ObjectItem); ok && len(item.Keys) == 1 && item.Keys[0].Token.Text == "namespace" {
		item.Keys = append(item.Keys, &ast.ObjectKey{Token: token.Token{Type: token.IDENT, Text: "default"}})
	}
	return node, true
}

func (r *Rights) add(p policy) {
	for _, rule := range p.Namespaces {
		name := rule.Name
		r.namespaces.add(name, slices.Concat(rule.Capabilities, shorthands[rule.Policy]))
		if rule.Variables == nil {
			continue
		}
		for _, path := range rule.Variables.Paths {
			r.variables.add(variableKey(name, path.Path), path.Capabilities)
		}
	}
	if p.Node != nil {
		r.node = append(r.node, p.Node.Policy)
	}
	if p.Agent != nil {
		r.agent = append(r.agent, p.Agent.Policy)
	}
	if p.Plugin != nil {
		r.plugin = append(r.plugin, p.Plugin.Policy)
	}
}

func variableKey(namespace, path string) string { return namespace + "\x00" + path }

// InNamespace reports whether the token has one of the capabilities there.
func (r *Rights) InNamespace(namespace string, anyOf ...Capability) bool {
	return r.namespaces.allow(namespace, anyOf...)
}

// WritesVariable reports whether the token may write that Variable.
func (r *Rights) WritesVariable(namespace, path string) bool {
	return r.variables.allow(variableKey(namespace, path), WriteVariables)
}

// WritesNodes reports whether the token may change nodes.
func (r *Rights) WritesNodes() bool { return grants(r.node, Write) }

// ReadsPlugins reports whether the token may read plugins.
func (r *Rights) ReadsPlugins() bool { return grants(r.plugin, Read) }

// OnAgents reports whether the token has one of the levels for agents.
func (r *Rights) OnAgents(anyOf ...Level) bool { return grants(r.agent, anyOf...) }

func grants(levels []Level, anyOf ...Level) bool {
	return !slices.Contains(levels, denied) && slices.ContainsFunc(anyOf, func(l Level) bool { return slices.Contains(levels, l) })
}

// NamespaceRules lists the names and patterns that some rule is about.
func (r *Rights) NamespaceRules() []string { return slices.Sorted(maps.Keys(r.namespaces)) }

// rules are by name or pattern.
type rules map[string][]Capability

func (r rules) add(pattern string, granted []Capability) { r[pattern] = append(r[pattern], granted...) }

// allow goes by one rule alone: that of the name itself, or else the pattern that spells out most of it.
func (r rules) allow(name string, anyOf ...Capability) bool {
	granted, exact := r[name]
	closest := -1
	for _, pattern := range slices.Sorted(maps.Keys(r)) {
		if spelt := len(pattern) - strings.Count(pattern, "*"); !exact && spelt > closest && glob.Glob(pattern, name) {
			granted, closest = r[pattern], spelt
		}
	}
	return !slices.Contains(granted, deny) && slices.ContainsFunc(anyOf, func(c Capability) bool { return slices.Contains(granted, c) })
}
