package volumespec

import (
	"encoding/json"
	"strings"

	hcltoken "github.com/hashicorp/hcl/hcl/token"
	"github.com/hashicorp/hcl/json/scanner"
	"github.com/hashicorp/hcl/json/token"
)

// jsonParser builds on HCL's JSON scanner, and not on its parser, which forgets lines, stops
// without a word at a missing comma, and flattens nested objects.
type jsonParser struct {
	scanner *scanner.Scanner
	next    token.Token
	// lastLine is the line of the token before next.
	lastLine int
	fault    *Problem
}

func parseJSON(source string) (*value, []Problem) {
	// JSON may escape a slash, which the scanner does not know.
	source = strings.NewReplacer(`\\`, `\\`, `\/`, `/`).Replace(source)
	p := &jsonParser{scanner: scanner.New([]byte(source))}
	p.scanner.Error = func(at token.Pos, _ string) {
		p.fail(at.Line, "this is not valid JSON: put each key and text in double quotes, and remove any comment")
	}
	p.advance()
	root := p.value()
	switch {
	case p.next.Type != token.EOF:
		p.fail(p.next.Pos.Line, "there is more after the closing }: one volume to a file")
	case root.kind == list:
		p.fail(root.line, "the file is a list: one volume to a file, as one object")
	}
	if p.fault != nil {
		return nil, []Problem{*p.fault}
	}
	return root, nil
}

func (p *jsonParser) fail(line int, message string) {
	if p.fault == nil {
		p.fault = &Problem{Error, max(line, 1), message}
	}
}

func (p *jsonParser) advance() token.Token {
	current := p.next
	p.lastLine, p.next = current.Pos.Line, p.scanner.Scan()
	return current
}

func (p *jsonParser) value() *value {
	t := p.advance()
	v := &value{line: t.Pos.Line}
	switch t.Type {
	case token.NULL:
	case token.LBRACE:
		v.kind = object
		p.members(token.RBRACE, "}", func() { v.fields = append(v.fields, p.field()) })
	case token.LBRACK:
		v.kind = list
		p.members(token.RBRACK, "]", func() { v.items = append(v.items, p.value()) })
	case token.STRING:
		v.kind = scalar
		if json.Unmarshal([]byte(strings.ReplaceAll(t.Text, "\t", `\t`)), &v.text) != nil {
			p.fail(v.line, badScalar)
		}
	case token.BOOL, token.NUMBER, token.FLOAT:
		var ok bool
		if v, ok = readScalar(hcltoken.Token{Type: t.HCLToken().Type, Text: t.Text}, v.line); !ok {
			p.fail(v.line, badScalar)
		}
	default:
		p.fail(v.line, "a value is missing, or needs double quotes around it")
	}
	return v
}

func (p *jsonParser) field() field {
	if p.next.Type != token.STRING {
		p.fail(p.next.Pos.Line, "a key in double quotes is missing")
		return field{value: &value{}}
	}
	key := p.value()
	if p.advance().Type != token.COLON {
		p.fail(key.line, "a colon is missing after the key")
	}
	return field{key: key.text, line: key.line, value: p.value()}
}

// members reads up to the closing token. A comma after the last member is fine, as it is for Nomad.
func (p *jsonParser) members(end token.Type, mark string, read func()) {
	for p.fault == nil && p.next.Type != end {
		if p.next.Type != token.EOF {
			read()
		}
		switch p.next.Type {
		case token.COMMA:
			p.advance()
		case end:
		case token.EOF, token.RBRACE, token.RBRACK:
			p.fail(p.lastLine, "a closing "+mark+" is missing")
		default:
			dropped := "what follows"
			if p.next.Type == token.STRING && isKnownKey(strings.Trim(p.next.Text, `"`)) {
				dropped = strings.Trim(p.next.Text, `"`) + " and all after it"
			}
			p.fail(p.lastLine, "a comma is missing at the end of this line: Nomad would drop "+dropped)
		}
	}
	p.advance()
}
