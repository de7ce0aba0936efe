// Package text reads files as people save them, and writes names so that they stay text.
package text

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// MaxSize is the largest file that is read.
const MaxSize = 1 << 20

// ErrTooLarge means that a file is over MaxSize.
var ErrTooLarge = errors.New("larger than the limit of 1 MiB: check that this is the right file")

// ReadFile reads and decodes a file.
func ReadFile(path string) (string, error) {
	f, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer f.Close()
	raw, err := Read(f)
	if err != nil {
		return "", fmt.Errorf("%s: %w", path, err)
	}
	decoded, err := Decode(raw)
	if err != nil {
		return "", fmt.Errorf("%s: %w", path, err)
	}
	return decoded, nil
}

// Read reads at most MaxSize bytes.
func Read(r io.Reader) ([]byte, error) {
	raw, err := io.ReadAll(io.LimitReader(r, MaxSize+1))
	if len(raw) > MaxSize {
		return nil, ErrTooLarge
	}
	return raw, err
}

// Decode turns UTF-8, or UTF-16 with a byte order mark, into plain UTF-8 with line feeds.
func Decode(raw []byte) (string, error) {
	decoded, _, err := transform.String(unicode.BOMOverride(unicode.UTF8.NewDecoder()), string(raw))
	// The decoder marks what it cannot read. A guess at the encoding could change a name or a secret.
	if bad := strings.IndexAny(decoded, "\ufffd\x00"); bad >= 0 {
		return "", fmt.Errorf("line %d is not UTF-8 text: save the file as UTF-8", 1+strings.Count(decoded[:bad], "\n"))
	}
	return lineEnds.Replace(strings.TrimRight(decoded, "\x1a")), err
}

var lineEnds = strings.NewReplacer("\r\r\n", "\n", "\r\n", "\n", "\r", "\n")
