package text

import (
	"fmt"
	"regexp"
	"strings"
	"unicode"
)

// MaxDepth is how deeply blocks and lists may nest. The HCL parsers recurse, so it is checked first.
const MaxDepth = 32

// LineError is a fault on one line of a file.
type LineError struct {
	Line    int
	Message string
}

func (e *LineError) Error() string { return fmt.Sprintf("line %d: %s", e.Line, e.Message) }

// opaque matches, at the start of its input, a string or a comment.
var opaque = regexp.MustCompile(`^(?s:"(?:\$\{[^}\n]*\}|\\[^\n]|[^"\\\n])*"?|(?:#|//)[^\n]*|/\*.*?(?:\*/|$))`)

var heredoc = regexp.MustCompile(`^<<-?(\w+)\n`)

// CleanHCL prepares decoded HCL or JSON for its parser. Outside strings and comments it turns
// no-break and other odd spaces into plain ones, and refuses the marks that a word processor puts
// for quotes. Lines keep their numbers.
func CleanHCL(source string) (string, *LineError) {
	var clean strings.Builder
	depth, skipTo := 0, 0
	for i, r := range source {
		if i < skipTo {
			continue
		}
		if length := opaqueLength(source[i:], r); length > 0 {
			skipTo = i + length
			clean.WriteString(source[i:skipTo])
			continue
		}
		fault := ""
		switch {
		case r == '{' || r == '[' || r == '(':
			if depth++; depth > MaxDepth {
				fault = fmt.Sprintf("nested deeper than the limit of %d: check that this is the right file", MaxDepth)
			}
		case r == '}' || r == ']' || r == ')':
			depth = max(depth-1, 0)
		case strings.ContainsRune("“”„‟‘’«»″", r):
			fault = `curly quotes: use straight ones (")`
		case r == '\'':
			fault = `single quotes: use double ones (")`
		case r != '\n' && r != '\t' && (unicode.IsSpace(r) || unicode.Is(unicode.Cf, r)):
			r = ' '
		}
		if fault != "" {
			return "", &LineError{Line: 1 + strings.Count(source[:i], "\n"), Message: fault}
		}
		clean.WriteRune(r)
	}
	return clean.String(), nil
}

func opaqueLength(rest string, first rune) int {
	switch first {
	case '"', '#', '/':
		return len(opaque.FindString(rest))
	case '<':
		match := heredoc.FindStringSubmatch(rest)
		if match == nil {
			return 0
		}
		length := len(match[0])
		for line := range strings.Lines(rest[length:]) {
			length += len(line)
			if strings.TrimSpace(line) == match[1] {
				break
			}
		}
		return length
	}
	return 0
}
