package text

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"al.essio.dev/pkg/shellescape"
	"github.com/fvbommel/sortorder"
)

// Printable spells out the characters that a terminal would obey or hide, line feeds included.
func Printable(s string) string {
	var out strings.Builder
	for _, r := range s {
		if unicode.IsPrint(r) {
			out.WriteRune(r)
		} else {
			quoted := strconv.QuoteRune(r)
			out.WriteString(quoted[1 : len(quoted)-1])
		}
	}
	return out.String()
}

// Quote puts a name in quotes, and adds no backslash to a character that can be shown as it is.
func Quote(name string) string { return `"` + Printable(name) + `"` }

// name is a string whose %q is Quote.
type name string

func (n name) Format(out fmt.State, verb rune) {
	if verb == 'q' {
		fmt.Fprint(out, Quote(string(n)))
	} else {
		fmt.Fprintf(out, fmt.FormatString(out, verb), string(n))
	}
}

// Sprintf is fmt's, with Quote for the %q of a string.
func Sprintf(format string, args ...any) string {
	args = slices.Clone(args)
	for i, arg := range args {
		if s, ok := arg.(string); ok {
			args[i] = name(s)
		}
	}
	return fmt.Sprintf(format, args...)
}

// Compare orders names as people do: whatever their case, and with "pg[2]" before "pg[10]".
func Compare(a, b string) int {
	return cmp.Or(sortorder.NaturalCompare(strings.ToLower(a), strings.ToLower(b)), cmp.Compare(a, b))
}

// Command joins words into a line that a shell splits back into the same words.
func Command(words ...string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		quoted[i] = shellescape.Quote(word)
		if Printable(word) != word {
			escaped := strconv.Quote(word)
			quoted[i] = "$'" + strings.ReplaceAll(escaped[1:len(escaped)-1], "'", `\'`) + "'"
		}
	}
	return strings.Join(quoted, " ")
}

// Count is a number with its noun, which takes an s unless the number is one.
func Count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return strconv.Itoa(n) + " " + noun + "s"
}

// List quotes and joins names, up to a number that fits a message.
func List(names []string) string {
	const most = 10
	var quoted []string
	for _, name := range names[:min(len(names), most)] {
		quoted = append(quoted, Quote(name))
	}
	if len(names) > most {
		quoted = append(quoted, "and "+strconv.Itoa(len(names)-most)+" more")
	}
	return strings.Join(quoted, ", ")
}
