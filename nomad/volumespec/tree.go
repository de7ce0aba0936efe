package volumespec

import (
	"regexp"
	"strconv"
	"strings"

	"github.com/hashicorp/hcl/hcl/token"

	"github.com/nomad-csi/nomad-csi/helper/text"
)

type kind int

const (
	null kind = iota
	scalar
	list
	object
)

// value is a piece of HCL or JSON, with its line.
type value struct {
	kind kind
	line int
	// text is a scalar as Nomad reads it, and bare is how it was written if that was with no quotes.
	text, bare string
	items      []*value
	fields     []field
}

type field struct {
	key string
	// labelled means that more words stood between the key and its block.
	labelled bool
	line     int
	value    *value
}

// name is the key as it is matched.
func (f field) name() string { return strings.ToLower(strings.TrimSpace(f.key)) }

// parse returns the file's top-level object, or why there is none. The parsers' own messages are
// never passed on, since they quote the text, and that may be a secret.
func parse(source string) (*value, []Problem) {
	source, fault := text.CleanHCL(source)
	if fault != nil {
		return nil, []Problem{{Error, fault.Line, fault.Message}}
	}
	if looksLikeJSON(source) {
		return parseJSON(source)
	}
	root, problems := parseHCL(source)
	if problems != nil && jsonFurtherDown.MatchString(source) {
		return nil, []Problem{{Error, 1, "nothing may stand before the { of a JSON file, not even a comment: remove it"}}
	}
	return root, problems
}

// looksLikeJSON is false for the start of a template.
func looksLikeJSON(source string) bool {
	start := strings.TrimSpace(source)
	return strings.HasPrefix(start, "{") && !strings.HasPrefix(start, "{{") || strings.HasPrefix(start, "[") && !strings.HasPrefix(start, "[[")
}

var jsonFurtherDown = regexp.MustCompile(`(?m)^\{\s*"[^"]*"\s*:`)

// readScalar converts a token as Nomad does, which turns every value into a string.
func readScalar(t token.Token, line int) (v *value, ok bool) {
	// The library panics on a number out of range and on a bad escape.
	defer func() { ok = recover() == nil }()
	v = &value{kind: scalar, line: line}
	switch typed := t.Value().(type) {
	case string:
		v.text = typed
	case bool:
		v.text, v.bare = map[bool]string{true: "1", false: "0"}[typed], t.Text
	case int64:
		v.text, v.bare = strconv.FormatInt(typed, 10), t.Text
	case float64:
		v.text, v.bare = strconv.FormatFloat(typed, 'f', -1, 64), t.Text
	}
	return v, true
}

const badScalar = "this value cannot be read: put it in double quotes, and write each backslash twice"
