package volumespec

import (
	"errors"
	"regexp"
	"strings"

	"github.com/hashicorp/hcl/hcl/ast"
	"github.com/hashicorp/hcl/hcl/parser"
)

func parseHCL(source string) (root *value, problems []Problem) {
	// The parser panics on some broken input.
	defer func() {
		if recover() != nil {
			root, problems = nil, explainSyntax(source, nil)
		}
	}()
	// It also drops a last key that has no value, unless something follows.
	file, err := parser.Parse([]byte(source + "\n" + sentinel + " = 1\n"))
	if err != nil {
		return nil, explainSyntax(source, err)
	}
	c := &converter{}
	root = c.convert(file.Node)
	last := len(root.fields) - 1
	if last < 0 || root.fields[last].key != sentinel {
		return nil, explainSyntax(source, nil)
	}
	root.fields = root.fields[:last]
	return root, c.problems
}

const sentinel = "nomad_csi_end_of_file"

type converter struct{ problems []Problem }

func (c *converter) convert(node ast.Node) *value {
	switch n := node.(type) {
	case *ast.ObjectType:
		v := c.convert(n.List)
		v.line = n.Lbrace.Line
		return v
	case *ast.ObjectList:
		v := &value{kind: object, line: 1}
		for _, item := range n.Items {
			key := c.convert(&ast.LiteralType{Token: item.Keys[0].Token})
			v.fields = append(v.fields, field{key: key.text, labelled: len(item.Keys) > 1, line: key.line, value: c.convert(item.Val)})
		}
		return v
	case *ast.ListType:
		v := &value{kind: list, line: n.Lbrack.Line}
		for _, item := range n.List {
			v.items = append(v.items, c.convert(item))
		}
		return v
	case *ast.LiteralType:
		v, ok := readScalar(n.Token, n.Token.Pos.Line)
		if !ok {
			c.problems = append(c.problems, Problem{Error, v.line, badScalar})
		}
		return v
	}
	return &value{}
}

const notRendered = "the template was not rendered: run the file through the tool that fills it in"

// mistakes are the usual causes of a syntax error. The first that fits a line names it.
var mistakes = []struct {
	line *regexp.Regexp
	// message is empty for a line that is fine.
	message string
}{
	{regexp.MustCompile(`^\s*(#|//|/\*|$)`), ""},
	{regexp.MustCompile(`^\s*([\w.-]+\s*=\s*)?(\{\{|\[\[ |\[\[\.|\$\{|\{%)`), notRendered},
	{regexp.MustCompile(`^\s*[\w.-]+\s*=\s*(var|local)\.`), "a volume file has no variables: write the value itself, in double quotes"},
	{regexp.MustCompile(`^\s*[\w.-]+\s*=\s*(true|false|-?\d+(\.\d+)?)\s*(,|\}|#|//|$)`), ""},
	{regexp.MustCompile(`^\s*[\w.-]+\s*=\s*($|#|//)`), "this key has no value: give it one, or remove the line"},
	{regexp.MustCompile(`^\s*[\w.-]+\s*=\s*[^\s"\[{<]`), "the value needs double quotes around it"},
	{regexp.MustCompile(`^\s*[\w.-]+[/:@][\w./:@-]+\s*=`), "a key with / or : in it needs double quotes around it"},
	{regexp.MustCompile(`^(---|\s*(- )?[\w.-]+:(\s|$))`), `this looks like YAML, which Nomad does not read: write key = "value"`},
}

func explainSyntax(source string, err error) []Problem {
	lines := strings.Split(strings.TrimRight(source, "\n"), "\n")
	var problems []Problem
	for i, line := range lines {
		for _, mistake := range mistakes {
			if mistake.line.MatchString(line) {
				if mistake.message != "" {
					problems = append(problems, Problem{Error, i + 1, mistake.message})
				}
				break
			}
		}
	}
	if problems != nil {
		return problems
	}
	at, message := len(lines), `this is not valid HCL: write key = "value" lines and name { } blocks`
	if positioned, ok := errors.AsType[*parser.PosError](err); ok {
		at = max(1, min(at, positioned.Pos.Line))
		switch cause := positioned.Err.Error(); {
		case strings.HasPrefix(cause, "literal not terminated"):
			message = "a closing quote is missing"
		case strings.HasPrefix(cause, "illegal char escape"):
			message = badScalar
		case strings.HasPrefix(cause, "object expected closing RBRACE"):
			message = "a closing } is missing"
		case strings.HasPrefix(cause, "error parsing list"), strings.HasPrefix(cause, "unexpected token while parsing list"):
			message = "a list needs double quotes around each item, commas between them, and a closing ]"
		}
	}
	return []Problem{{Error, at, message}}
}
