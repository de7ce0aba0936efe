// Package resaved writes a file again as editors and other systems do, for the tests of whatever reads one.
package resaved

import (
	"strings"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
)

// Forms returns, by name, forms of an HCL or JSON file that mean the same. The file must have no
// space inside a string.
func Forms(source string) map[string]string {
	crlf := strings.ReplaceAll(source, "\n", "\r\n")
	in := func(e encoding.Encoding) string {
		encoded, _ := e.NewEncoder().String(crlf) // these encodings have every character
		return encoded
	}
	return map[string]string{
		"CRLF":                    crlf,
		"CR":                      strings.ReplaceAll(source, "\n", "\r"),
		"CRLF converted twice":    strings.ReplaceAll(source, "\n", "\r\r\n"),
		"BOM":                     "\ufeff" + crlf,
		"end-of-file mark":        crlf + "\x1a",
		"UTF-16 LE":               in(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM)),
		"UTF-16 BE":               in(unicode.UTF16(unicode.BigEndian, unicode.UseBOM)),
		"no last line end":        strings.TrimSpace(source),
		"blank lines":             "\n\n" + source + "\n \n",
		"spaces at the line ends": strings.ReplaceAll(source, "\n", " \t\n"),
		"tabs":                    strings.ReplaceAll(source, " ", "\t"),
		"no-break spaces":         strings.ReplaceAll(source, " ", "\u00a0"),
		"zero-width spaces":       strings.ReplaceAll(source, "\n", "\n\u200b"),
	}
}
