// Package text reads files as people save them, and writes names so that they stay text.
package text

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/encoding/unicode/utf32"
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

// Decode turns UTF-8, UTF-16 or UTF-32, with or without a byte order mark and with any line ends,
// into plain UTF-8 with line feeds.
func Decode(raw []byte) (string, error) {
	if wide := wideEncoding(raw); wide != nil {
		var err error
		if raw, err = wide.NewDecoder().Bytes(raw); err != nil || bytes.ContainsRune(raw, utf8.RuneError) {
			return "", errors.New("the file is damaged UTF-16 or UTF-32: save it as UTF-8")
		}
	}
	decoded := strings.TrimRight(strings.TrimLeft(string(raw), "\ufeff"), "\x1a")
	decoded = strings.NewReplacer("\r\r\n", "\n", "\r\n", "\n").Replace(decoded)
	if !strings.Contains(decoded, "\n") {
		decoded = strings.ReplaceAll(decoded, "\r", "\n")
	}
	for i, line := range strings.Split(decoded, "\n") {
		// A code page cannot be told from the bytes, and a wrong guess would change a name or a secret.
		if !utf8.ValidString(line) || strings.ContainsRune(line, 0) {
			return "", fmt.Errorf("line %d is not UTF-8 text: save the file as UTF-8", i+1)
		}
	}
	return decoded, nil
}

func wideEncoding(raw []byte) encoding.Encoding {
	switch {
	case bytes.HasPrefix(raw, []byte{0xff, 0xfe, 0, 0}):
		return utf32.UTF32(utf32.LittleEndian, utf32.IgnoreBOM)
	case bytes.HasPrefix(raw, []byte{0, 0, 0xfe, 0xff}):
		return utf32.UTF32(utf32.BigEndian, utf32.IgnoreBOM)
	case len(raw) < 2:
		return nil
	case raw[0] == 0xff && raw[1] == 0xfe, raw[0] != 0 && raw[1] == 0:
		return unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM)
	case raw[0] == 0xfe && raw[1] == 0xff, raw[0] == 0 && raw[1] != 0:
		return unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM)
	}
	return nil
}
